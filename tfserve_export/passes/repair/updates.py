"""Drop the ops that change a variable while a request runs, so that no request affects the next."""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.phrases import counted, listing
from tfserve_export.graph.analysis.updates import is_read_afterwards, updates_in, value_sources
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name


def without_updates(network: Network) -> Network:
    """Drop the updates and summaries that outputs merely wait for. Refuses a model whose answers need an update."""
    network = network.copy()
    updates = updates_in(network)
    reaching = value_sources(network, network.outputs.values())
    needed = [update for update in updates if is_read_afterwards(network, update, reaching)]
    if needed:
        _refuse(needed)
    logging = (node for node in network.nodes.values() if "Summary" in node.op or node.op == "PrintV2")
    network.drop_controls({node.name for node in logging} | _only_carrying(network, updates))
    network.prune()
    remaining = updates_in(network)
    if remaining:
        _refuse(remaining)
    if updates:
        network.repairs.append(f"Dropped {counted(len(updates), 'variable update')}, so no state outlives a request.")
    return network


def _only_carrying(graph: Graph, updates: list[NodeDef]) -> set[str]:
    """The updates, and the copies of their results, as a resolved conditional leaves behind."""
    names = {node.name for node in updates}
    return {name for name in graph.nodes if node_name(graph.origin(name)) in names} if names else names


def _refuse(updates: list[NodeDef]) -> None:
    names = listing(node.name for node in updates)
    message = f"The outputs depend on writing a variable, so each request would change the next: {names}."
    remedy = "Name that state in model.inputs and model.outputs, or bind it in model.constants."
    raise CheckFailed([error("ops.writes-variable", message, remedy)])
