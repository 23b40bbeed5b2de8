"""Bring every kind of variable and large constant into the one form that a network holds its weights in."""

import copy
import math
from collections.abc import Container, Iterable, Mapping

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.memory import on_own_pages
from tfserve_export.core.phrases import listing
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network, resource_identity
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.screen import VARIABLES

_MIN_WEIGHT_SIZE = 256  # values; smaller constants stay in the graph


def with_variables_initialized(network: Network) -> Network:
    network = network.copy()
    for node in network.of_type("IsVariableInitialized", "VarIsInitializedOp"):
        network.put_const(node.name, np.array(True))
    return network


def with_initial_values(network: Network, source: Graph, init_ops: Iterable[str], saved: Container[str]) -> Network:
    """Each variable that an init op sets, and that no checkpoint holds, gives way to the value that it is set to."""
    network = network.copy()
    in_init = [source[name] for name in sorted(source.ancestors(init_ops))]
    for assignment in (node for node in in_init if node.op in ("Assign", "AssignVariableOp")):
        target, value = source[source.origin(assignment.input[0])], assignment.input[1]
        for variable in network.of_type(*VARIABLES):
            if resource_identity(variable) != resource_identity(target) or variable.name in saved:
                continue
            network.nodes = source.subgraph([value]).nodes | network.nodes
            reads = network.of_type("ReadVariableOp")
            reads = [node for node in reads if network[network.origin(node.input[0])] is variable]
            for node in reads if variable.op == "VarHandleOp" else [variable]:
                network.put_identity(node.name, value)
    network.prune()
    return network


def large_constants(network: Network, live: Container[str]) -> dict[str, np.ndarray]:
    """The weights of a frozen graph, by node. Those in `live` must be sound."""
    values = {}
    for node in network.of_type("Const"):
        tensor = attr(node, "value").tensor
        size = math.prod(dimension.size for dimension in tensor.tensor_shape.dim)
        is_stored_in_full = tensor.tensor_content or len(tensor.float_val) == size
        if tf.as_dtype(tensor.dtype).is_floating and size >= _MIN_WEIGHT_SIZE and is_stored_in_full:
            values[node.name] = on_own_pages(tf.make_ndarray(tensor))
    refuse_nan({name: value for name, value in values.items() if name in live})
    return values


def refuse_nan(weights: Mapping[str, np.ndarray]) -> None:
    # min() finds a NaN without a second array of the same size.
    spoilt = [name for name, each in weights.items() if each.dtype.kind == "f" and np.isnan(each.min(initial=0))]
    if spoilt:
        message = f"These weights hold NaN: {listing(spoilt)}."
        raise CheckFailed([error("weights.nan", message, "Training diverged; choose an earlier restore.step.")])


def with_weights(network: Network, variables: Mapping[str, np.ndarray], constants: Mapping[str, np.ndarray]) -> Network:
    """Both are by node. Each becomes a resource, whose shared name is its key in the network's weights."""
    network = network.copy()
    network.weights |= variables
    for graph in (network, network.setup):
        _turn_variables_into_resources(graph)
    for name, value in constants.items():
        network.put_weight(name, value)
    for graph in (network, network.setup):  # any one node keeps all of the parsed file in memory
        graph.nodes, graph.functions = copy.deepcopy(graph.nodes), copy.deepcopy(graph.functions)
    return network


def _turn_variables_into_resources(graph: Graph) -> None:
    for node in graph.of_type("RefSwitch", "RefEnter", "RefIdentity"):
        if graph[graph.outer_origin(node.name)].op in (*VARIABLES, "Const"):
            graph.edit(node.name).op = node.op.removeprefix("Ref")
    for node in graph.of_type(*VARIABLES):
        attrs = {"shared_name": node.name, "dtype": attr(node, "dtype"), "shape": attr(node, "shape")}
        if node.op == "VarHandleOp":
            graph.put(node.name, "VarHandleOp", **attrs)
        else:
            handle = graph.add(f"{node.name}/handle", "VarHandleOp", **attrs)
            graph.put(node.name, "ReadVariableOp", handle, dtype=attrs["dtype"])
