"""Turn a network's weights into constants of its graph."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfserve_export.graph.network import Network, resource_name
from tfserve_export.graph.nodes import attr


def freeze(network: Network, *, budget: float, is_wanted: Callable[[np.ndarray], bool] = lambda _: True) -> None:
    """Freeze the weights that are only ever read whole, the smallest first, until `budget` bytes are spent."""
    consumers, handles = network.consumers(), network.of_type("VarHandleOp")
    uses = Counter(map(resource_name, handles))
    held_once = [node for node in handles if uses[resource_name(node)] == 1 and resource_name(node) in network.weights]
    weights = {node.name: network.weights[resource_name(node)] for node in held_once}
    for handle in (network[name] for name in sorted(weights, key=lambda name: weights[name].nbytes)):
        value, carriers = weights[handle.name], [handle]
        if value.nbytes > budget or not is_wanted(value):
            continue
        for carrier in carriers:
            carriers += [
                node
                for node in consumers[carrier.name]
                if node.op in ("Identity", "Enter") and node.input[0] == f"{carrier.name}:0"
            ]
        users = [node for carrier in carriers for node in consumers[carrier.name] if node not in carriers]
        if all(node.op == "ReadVariableOp" for node in users):
            budget -= value.nbytes
            network.put_const(handle.name, network.weights.pop(resource_name(handle)))
            for node in carriers[1:]:
                network.edit(node.name).attr["T"].CopyFrom(handle.attr["dtype"])
            for node in users:
                network.put(node.name, "Identity", node.input[0], T=handle.attr["dtype"])


def read_tables_whole(network: Network) -> None:
    """Look rows up in a weight's value and not through its handle, so that it can be frozen."""
    for node in network.of_type("ResourceGather"):
        (handle, indices), dtype = node.input[:2], attr(node, "dtype")
        table = network.add(f"{node.name}/table", "ReadVariableOp", handle, dtype=dtype)
        batch_axes = attr(node, "batch_dims").i
        axis = network.add_const(f"{node.name}/axis", np.array(batch_axes, np.int32), f"^{network[indices].name}")
        types = {"Tparams": dtype, "Tindices": attr(node, "Tindices"), "Taxis": tf.int32}
        network.put(node.name, "GatherV2", table, indices, axis, batch_dims=batch_axes, **types)
