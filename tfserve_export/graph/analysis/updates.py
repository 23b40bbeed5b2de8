"""The ops that change a variable while a request runs."""

from collections.abc import Iterable

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import data_inputs, node_name, output_index
from tfserve_export.graph.screen import VARIABLES, WRITE

_WRITTEN = (*VARIABLES, "ReadVariableOp", "Const")  # what a variable may have been turned into


def can_drop_updates(network: Network) -> bool:
    """Whether the outputs of one request are the same without its updates."""
    reaching = value_sources(network, network.outputs.values())
    return not any(each.name in reaching or is_read_afterwards(network, each, reaching) for each in updates_in(network))


def value_sources(graph: Graph, tensors: Iterable[str]) -> set[str]:
    """The nodes whose values go into `tensors`. An inlined call's result does not depend on its other results."""
    seen: set[str] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor not in seen:
            seen.add(tensor)
            node = graph[tensor]
            pending += [node.input[output_index(tensor)]] if node.op == "IdentityN" else data_inputs(node)
    return set(map(node_name, seen))


def updates_in(graph: Graph) -> list[NodeDef]:
    writes = (node for node in graph.nodes.values() if WRITE.fullmatch(node.op))
    return [node for node in writes if graph[graph.outer_origin(node.input[0])].op in _WRITTEN]


def is_read_afterwards(graph: Graph, update: NodeDef, reaching: set[str]) -> bool:
    """Whether the variable is read after the update by one of `reaching`, the nodes whose values reach an output."""
    target = graph.outer_origin(update.input[0])
    later = (graph[name] for name in graph.descendants([update.name]) & reaching - {update.name})
    return any(target in map(graph.outer_origin, data_inputs(node)) for node in later if not WRITE.fullmatch(node.op))
