"""The ops that change a variable while a request runs."""

from collections.abc import Iterable

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.phrases import counted, listing
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import data_inputs, node_name, output_index
from tfserve_export.graph.screen import VARIABLES, WRITE

_WRITTEN = (*VARIABLES, "ReadVariableOp", "Const")  # what a variable may have been turned into


def without_updates(network: Network) -> Network:
    """Without the updates and summaries that outputs merely wait for. Refuses a model whose answers need an update."""
    network = network.copy()
    updates = updates_in(network)
    reaching = value_sources(network, network.outputs.values())
    if needed := [update for update in updates if _is_read_afterwards(network, update, reaching)]:
        _refuse(needed)
    logging = (node for node in network.nodes.values() if "Summary" in node.op or node.op == "PrintV2")
    network.drop_controls({node.name for node in logging} | _only_carrying(network, updates))
    network.prune()
    if remaining := updates_in(network):
        _refuse(remaining)
    if updates:
        network.repairs.append(f"Dropped {counted(len(updates), 'variable update')}, so no state outlives a request.")
    return network


def can_drop_updates(network: Network) -> bool:
    """Whether the outputs of one request are the same without its updates."""
    reaching = value_sources(network, network.outputs.values())
    return not any(
        each.name in reaching or _is_read_afterwards(network, each, reaching) for each in updates_in(network)
    )


def value_sources(graph: Graph, tensors: Iterable[str]) -> set[str]:
    """The nodes whose values go into `tensors`. An inlined call's result does not depend on its other results."""
    seen: set[str] = set()
    pending = list(tensors)
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            node = graph[tensor]
            pending += [node.input[output_index(tensor)]] if node.op == "IdentityN" else data_inputs(node)
    return set(map(node_name, seen))


def updates_in(graph: Graph) -> list[NodeDef]:
    writes = (node for node in graph.nodes.values() if WRITE.fullmatch(node.op))
    return [node for node in writes if graph[graph.outer_origin(node.input[0])].op in _WRITTEN]


def _is_read_afterwards(graph: Graph, update: NodeDef, reaching: set[str]) -> bool:
    """By one of the nodes whose values reach an output."""
    target = graph.outer_origin(update.input[0])
    later = (graph[name] for name in graph.descendants([update.name]) & reaching - {update.name})
    return any(target in map(graph.outer_origin, data_inputs(node)) for node in later if not WRITE.fullmatch(node.op))


def _only_carrying(graph: Graph, updates: list[NodeDef]) -> set[str]:
    """The updates, and the copies of their results, as a resolved conditional leaves behind."""
    names = {node.name for node in updates}
    return {name for name in graph.nodes if node_name(graph.origin(name)) in names} if names else names


def _refuse(updates: list[NodeDef]) -> None:
    names = listing(node.name for node in updates)
    message = f"The outputs depend on writing a variable, so each request would change the next: {names}."
    remedy = "Name that state in model.inputs and model.outputs, or bind it in model.constants."
    raise CheckFailed([error("ops", message, remedy)])
