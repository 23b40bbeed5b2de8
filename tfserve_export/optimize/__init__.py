"""Passes that make a network faster, with stock ops, and leave its answers equal up to rounding."""

from tfserve_export.graph.network import Network
from tfserve_export.optimize.simplify import fold_constants, remove_idle_ops


def optimized(source: Network) -> Network:
    network = source.copy()
    for rewrite in (remove_idle_ops, fold_constants):
        rewrite(network)
        network.prune()
    return network
