"""Remove dropout that is turned off."""

import numpy as np

from tfserve_export.core.phrases import counted
from tfserve_export.graph.analysis.dropout import Mask, masks
from tfserve_export.graph.execute import evaluate, static_nodes
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name


def without_disabled_dropout(network: Network) -> Network:
    network = network.copy()
    found = list(masks(network))
    static = static_nodes(network) if found else set()
    found = [mask for mask in found if node_name(mask.setting) in static]
    settings = evaluate(network, [mask.setting for mask in found])
    disabled = [mask for mask, setting in zip(found, settings, strict=True) if (setting == mask.off).all()]
    for mask in disabled:
        gate = [f"^{node_name(_inside_same_loop(network, mask))}"] if network.of_type("Enter") else []
        network.put_const(mask.node, np.ones((), network.dtype(mask.node).as_numpy_dtype), *gate)
    if disabled:
        network.prune()
        network.repairs.append(f"Removed {counted(len(disabled), 'dropout mask')} that kept every value.")
    return network


def _inside_same_loop(graph: Graph, mask: Mask) -> str:
    """A tensor that the mask's replacement can wait for, and that needs no noise."""
    is_drawn_outside = graph[mask.noise].op == "Enter"
    return mask.setting if is_drawn_outside else graph[mask.uniform].input[0]
