"""Passes that make a network faster, with stock ops, and leave its answers equal up to rounding."""

from tfserve_export.graph.network import Network
from tfserve_export.optimize.affine import fold_affine
from tfserve_export.optimize.lrn import expand_lrn
from tfserve_export.optimize.narrow import pair_pixels
from tfserve_export.optimize.pooling import pool_after_projection
from tfserve_export.optimize.simplify import fold_constants, remove_idle_ops

PASSES = (remove_idle_ops, fold_constants, fold_affine, pool_after_projection, expand_lrn, pair_pixels)


def optimize(network: Network) -> None:
    for rewrite in PASSES:
        rewrite(network)
        network.prune()
