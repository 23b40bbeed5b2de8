"""Run 3x3 convolutions in Winograd's form, where a 4x4 tile of the result takes 36 multiplications instead of 144.

A tile is treated as a polynomial: it is evaluated at six points along each axis, multiplied point by point, and
interpolated. On a small map, evaluating or interpolating all tiles along one axis is one matrix product.
"""

import math
from dataclasses import dataclass

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.passes.exact.by_batch_size import THRESHOLDS, FloatOps, switch_by_batch_size
from tfserve_export.passes.patterns import is_dense_window, window
from tfserve_export.passes.rule import LeftAlone, Rule

MIN_SAVING = 2.1  # times fewer multiplications; the copies between the steps eat the rest
MIN_CHANNELS = 128  # below that, the products are too small to run at speed
MAX_BYTES = 10_000_000  # of one layer's transformed kernel, which is made anew for each request
_TILE, _TAPS = 4, 3
_FINITE_POINTS = 0, 1, -1, 0.5, -2  # these round less than the usual 0, 1, -1, 2, -2
_POINTS = _TILE + _TAPS - 1  # the last one is infinity


def _evaluation(coefficients: int) -> np.ndarray:
    """[points, coefficients]. At infinity, a polynomial counts as its highest coefficient."""
    return np.vstack([np.vander(_FINITE_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


@dataclass(frozen=True)
class TiledAxis:
    size: int
    is_padded: bool

    @property
    def output_size(self) -> int:
        return self.size if self.is_padded else self.size - _TAPS + 1

    @property
    def tiles(self) -> int:
        return math.ceil(self.output_size / _TILE)

    @property
    def values(self) -> int:
        """How many it holds once it is transformed."""
        return _POINTS * self.tiles

    def forward(self) -> np.ndarray:
        """[points * tiles, positions]."""
        matrix = np.zeros((_POINTS, self.tiles, self.tiles * _TILE + _TAPS - 1), np.float32)
        for tile in range(self.tiles):
            matrix[:, tile, tile * _TILE : tile * _TILE + _POINTS] = np.linalg.inv(_evaluation(_POINTS)).T
        start = 1 if self.is_padded else 0
        return matrix[:, :, start : start + self.size].reshape(self.values, self.size)

    def inverse(self) -> np.ndarray:
        """[output positions, points * tiles]."""
        matrix = np.zeros((self.tiles, _TILE, _POINTS, self.tiles), np.float32)
        for tile in range(self.tiles):
            matrix[tile, :, :, tile] = _evaluation(_TILE).T
        return matrix.reshape(-1, self.values)[: self.output_size]


@dataclass(frozen=True)
class WinogradConvolution:
    down: TiledAxis
    across: TiledAxis
    inputs: int
    outputs: int

    def threshold(self) -> int | None:
        """The batch size from which this is faster than the plain convolution."""
        down, across, weights = self.down, self.across, self.inputs * self.outputs
        if 4 * _POINTS**2 * weights > MAX_BYTES:
            return None
        plain = down.output_size * across.output_size * _TAPS**2 * weights
        forward = down.values * across.size * (down.size + across.values) * self.inputs
        inverse = down.output_size * across.values * (down.values + across.output_size) * self.outputs
        for_a_row = forward + down.values * across.values * weights + inverse
        for_the_kernel = (_POINTS * _TAPS) ** 2 * weights
        return next((rows for rows in THRESHOLDS if plain >= MIN_SAVING * (for_a_row + for_the_kernel / rows)), None)

    def convolve(self, ops: FloatOps, x: str, kernel: str) -> str:
        """The rows of the batch stay in an axis that no step sums over."""
        down, across = self.down, self.across
        x = ops("MatMul", down.forward(), ops.reshaped(ops.transposed(x, 1, 2, 0, 3), down.size, -1))
        x = ops("BatchMatMulV2", across.forward(), ops.reshaped(x, down.values, across.size, -1))
        x = ops.transposed(ops.reshaped(x, _POINTS, down.tiles, _POINTS, -1), 0, 2, 1, 3)

        of_kernel = np.kron(_evaluation(_TAPS), _evaluation(_TAPS)).astype(np.float32)
        kernel = ops("MatMul", of_kernel, ops.reshaped(kernel, _TAPS**2, -1))
        maps = ops.split(ops.reshaped(x, -1, self.inputs), _POINTS**2)
        kernels = ops.split(ops.reshaped(kernel, -1, self.outputs), _POINTS**2)
        x = ops.joined([ops("MatMul", *pair) for pair in zip(maps, kernels, strict=True)])

        x = ops.transposed(ops.reshaped(x, _POINTS, _POINTS, down.tiles, -1), 0, 2, 1, 3)
        x = ops("MatMul", down.inverse(), ops.reshaped(x, down.values, -1))
        x = ops("BatchMatMulV2", across.inverse(), ops.reshaped(x, down.output_size, across.values, -1))
        return ops.transposed(ops.reshaped(x, down.output_size, across.output_size, -1, self.outputs), 2, 0, 1, 3)


class ConvolveInTiles(Rule[tuple[WinogradConvolution, int]]):
    name = "convolve in tiles"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Conv2D")

    def check(self, conv: NodeDef) -> tuple[WinogradConvolution, int]:
        """Its tiled form, and the batch size from which to run that."""
        kernel = self.constant_kernel(conv)
        if kernel.shape[:2] != (_TAPS, _TAPS):
            raise LeftAlone("its kernel is not 3x3")
        if min(kernel.shape[2:]) < MIN_CHANNELS:
            raise LeftAlone(f"it reads or writes fewer than {MIN_CHANNELS} channels")
        if not is_dense_window(conv):
            raise LeftAlone("it is strided, dilated or explicitly padded")
        is_padded = window(conv).padding == b"SAME"
        down, across = (TiledAxis(size, is_padded) for size in self.map_size(conv.input[0], kernel))
        form = WinogradConvolution(down, across, inputs=kernel.shape[2], outputs=kernel.shape[3])
        threshold = form.threshold()
        if threshold is None:
            raise LeftAlone("it would save too little, or its transformed kernel would be too large")
        return form, threshold

    def rewrite(self, conv: NodeDef, plan: tuple[WinogradConvolution, int]) -> None:
        form, threshold = plan
        ops = FloatOps(self.network, f"{conv.name}/winograd")
        switch_by_batch_size(ops, self.view.fused_chain(conv), threshold, form.convolve)

    def report(self, plans: list[tuple[WinogradConvolution, int]]) -> str:
        rows = max(threshold for _, threshold in plans)
        return f"Batches of {rows} or more run {counted(len(plans), 'convolution')} in Winograd's form."
