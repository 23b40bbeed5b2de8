"""Passes that make a network faster, with stock ops, and leave its answers equal up to rounding."""

from tfserve_export.graph.network import Network
from tfserve_export.optimize.affine import fold_affine
from tfserve_export.optimize.lrn import expand_lrn
from tfserve_export.optimize.narrow import pair_pixels
from tfserve_export.optimize.pooling import pool_after_projection
from tfserve_export.optimize.simplify import fold_constants, remove_idle_ops
from tfserve_export.optimize.spectral import convolve_spectrally

PASSES = (
    remove_idle_ops,
    fold_constants,
    fold_affine,
    pool_after_projection,
    expand_lrn,
    pair_pixels,
    convolve_spectrally,
)


def optimize(network: Network, *, keep_small: bool = False) -> None:
    """With `keep_small`, leave out the pass that stores a second copy of some kernels."""
    for rewrite in PASSES:
        if not (keep_small and rewrite is convolve_spectrally):
            rewrite(network)
            network.prune()
