"""Bring every kind of variable and large constant into the one form that a network holds its weights in."""

import copy
import math
from collections.abc import Container, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.errors import CheckFailed
from tfserve_export.findings import error
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network, resource_identity
from tfserve_export.graph.nodes import attr, data_inputs, node_name
from tfserve_export.graph.screen import VARIABLES, WRITE
from tfserve_export.phrases import counted, listing

_MIN_WEIGHT_SIZE = 256  # values; smaller constants stay in the graph


def assume_initialized(network: Network) -> None:
    for node in network.of_type("IsVariableInitialized", "VarIsInitializedOp"):
        network.put_const(node.name, np.array(True))


def drop_side_effects(network: Network) -> None:
    """Drop the updates and summaries that outputs merely wait for. Refuse a model whose answers need an update."""
    updates = _updates(network)
    for update in updates:
        target = network.outer_origin(update.input[0])
        later = [network[name] for name in network.descendants([update.name]) - {update.name}]
        reads = (node for node in later if not WRITE.fullmatch(node.op))
        if any(target in map(network.outer_origin, data_inputs(node)) for node in reads):
            _refuse([update])
    logging = (node for node in network.nodes.values() if "Summary" in node.op or node.op == "PrintV2")
    network.drop_controls({node.name for node in logging} | _only_carrying(network, updates))
    network.prune()
    if remaining := _updates(network):
        _refuse(remaining)
    if updates:
        network.repairs.append(f"Dropped {counted(len(updates), 'variable update')}, so no state outlives a request.")


def _updates(graph: Graph) -> list[NodeDef]:
    writes = (node for node in graph.nodes.values() if WRITE.fullmatch(node.op))
    return [node for node in writes if graph[graph.outer_origin(node.input[0])].op in (*VARIABLES, "Const")]


def _only_carrying(graph: Graph, updates: list[NodeDef]) -> set[str]:
    """The updates, and the copies of their results, as a resolved conditional leaves behind."""
    names = {node.name for node in updates}
    return {name for name in graph.nodes if node_name(graph.origin(name)) in names} if names else names


def _refuse(updates: list[NodeDef]) -> None:
    names = listing(node.name for node in updates)
    message = f"The outputs depend on writing a variable, so each request would change the next: {names}."
    remedy = "Name that state in model.inputs and model.outputs, or bind it in model.constants."
    raise CheckFailed([error("ops", message, remedy)])


def fold_initialized(graph: Graph, source: Graph, init_ops: Iterable[str], saved: Container[str]) -> None:
    """Replace each variable that an init op sets, and that no checkpoint holds, by the value that it is set to."""
    in_init = [source[name] for name in sorted(source.ancestors(init_ops))]
    for assignment in (node for node in in_init if node.op in ("Assign", "AssignVariableOp")):
        target, value = source[source.origin(assignment.input[0])], assignment.input[1]
        for variable in graph.of_type(*VARIABLES):
            if resource_identity(variable) != resource_identity(target) or variable.name in saved:
                continue
            graph.nodes = source.subgraph([value]).nodes | graph.nodes
            reads = [node for node in graph.of_type("ReadVariableOp") if graph[graph.origin(node.input[0])] is variable]
            for node in reads if variable.op == "VarHandleOp" else [variable]:
                graph.put_identity(node.name, value)


def as_resources(graph: Graph) -> None:
    """Make every variable a resource whose shared name is the name that its node had."""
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


def detach_constants(network: Network) -> None:
    for node in network.of_type("Const"):
        tensor = attr(node, "value").tensor
        size = math.prod(dimension.size for dimension in tensor.tensor_shape.dim)
        is_stored_in_full = tensor.tensor_content or len(tensor.float_val) == size
        if tf.as_dtype(tensor.dtype).is_floating and size >= _MIN_WEIGHT_SIZE and is_stored_in_full:
            network.put_weight(node.name, tf.make_ndarray(tensor))
    # Any one node keeps all of the parsed file in memory.
    for graph in (network, network.setup):
        graph.nodes, graph.functions = copy.deepcopy(graph.nodes), copy.deepcopy(graph.functions)
