"""Convolve along a kernel's long axis in the frequency domain, where that takes far less arithmetic.

On a small map the Fourier transform is one matrix product. What is left for each frequency is a convolution along the
other axis alone. All of it is real-valued, so only stock ops are needed.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.passes.exact.by_batch_size import THRESHOLDS, FloatOps, switch_by_batch_size
from tfserve_export.passes.exact.fourier import Transform
from tfserve_export.passes.patterns import is_dense_window, window
from tfserve_export.passes.rule import LeftAlone, Rule

MIN_SAVING = 2.6  # times fewer multiplications; the many small products and the copies between them eat the rest
MIN_GAIN = 6_000_000  # multiplications that a batch must save for each op that is added
MAX_BYTES = 8_000_000  # of one layer's weights in the frequency domain, which should stay in cache


@dataclass(frozen=True)
class SpectralConvolution:
    """A convolution of maps of `size`, to be transformed along `axis`: 0 for their height, 1 for their width."""

    kernel: np.ndarray
    size: tuple[int, int]
    is_padded: bool
    axis: int

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.size[self.axis], self.kernel.shape[self.axis], self.is_padded)

    @property
    def across(self) -> Transform:
        """The other axis, which stays as it is."""
        return Transform(self.size[1 - self.axis], self.kernel.shape[1 - self.axis], self.is_padded)

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.transform.points, self.across.taps, *self.kernel.shape[2:]

    @property
    def multiplications(self) -> int:
        """How many multiplications one row of a batch takes."""
        along, across, (inputs, outputs) = self.transform, self.across, self.kernel.shape[2:]
        values = along.size * across.size * inputs + along.output_size * across.output_size * outputs
        return along.points * (values + across.output_size * across.taps * inputs * outputs)

    def threshold(self) -> int | None:
        """The batch size from which this is faster than the plain convolution."""
        plain = self.transform.output_size * self.across.output_size * self.kernel.size
        if plain < MIN_SAVING * self.multiplications or 4 * np.prod(self.weights_shape) > MAX_BYTES:
            return None
        gain = (plain - self.multiplications) / self.transform.points
        return next((rows for rows in THRESHOLDS if rows * gain - self.kernel.size >= MIN_GAIN), None)

    def convolve(self, ops: FloatOps, x: str, kernel: str) -> str:
        """The transformed axis goes first, which spares BatchMatMul. On some CPUs that is thrice as slow as MatMul."""
        along, across, (inputs, outputs) = self.transform, self.across, self.kernel.shape[2:]
        order = [1 + self.axis, 0, 2 - self.axis, 3]

        # Transforming the kernel for each request is as fast as reading the result, which is four times its size.
        kernel = ops.reshaped(ops.transposed(kernel, self.axis, 1 - self.axis, 2, 3), along.taps, -1)
        weights = ops.reshaped(ops("MatMul", along.of_kernel(), kernel), *self.weights_shape)
        x = ops("MatMul", along.forward(), ops.reshaped(ops.transposed(x, *order), along.size, -1))
        if across.taps == 1:
            product = partial(ops, "MatMul")
            x, weights = ops.reshaped(x, -1, inputs), ops.reshaped(weights, -1, outputs)
        else:
            product = partial(ops, "Conv2D", strides=[1, 1, 1, 1], padding="SAME" if self.is_padded else "VALID")
            x = ops.reshaped(x, -1, 1, across.size, inputs)  # as one tall map, it would take oneDNN seconds on AVX2
        x = ops.joined(list(map(product, ops.split(x, along.points), ops.split(weights, along.points))))
        x = ops("MatMul", along.inverse(), ops.reshaped(x, along.points, -1))
        x = ops.reshaped(x, along.output_size, -1, across.output_size, outputs)
        return ops.transposed(x, *np.argsort(order))


class ConvolveSpectrally(Rule[tuple[SpectralConvolution, int]]):
    name = "convolve spectrally"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Conv2D")

    def check(self, conv: NodeDef) -> tuple[SpectralConvolution, int]:
        """The cheaper of its two forms, and the batch size from which to run that."""
        kernel = self.constant_kernel(conv)
        if max(kernel.shape[:2]) <= 3:
            raise LeftAlone("neither side of its kernel is longer than 3")
        if not is_dense_window(conv):
            raise LeftAlone("it is strided, dilated or explicitly padded")
        size, is_padded = self.map_size(conv.input[0], kernel), window(conv).padding == b"SAME"
        forms = [SpectralConvolution(kernel, size, is_padded=is_padded, axis=axis) for axis in (0, 1)]
        form = min(forms, key=lambda each: each.multiplications)
        threshold = form.threshold()
        if threshold is None:
            raise LeftAlone("it would save too little, or its transformed kernel would be too large")
        return form, threshold

    def rewrite(self, conv: NodeDef, plan: tuple[SpectralConvolution, int]) -> None:
        form, threshold = plan
        ops = FloatOps(self.network, f"{conv.name}/spectral")
        switch_by_batch_size(ops, self.view.fused_chain(conv), threshold, form.convolve)

    def report(self, plans: list[tuple[SpectralConvolution, int]]) -> str:
        rows = max(threshold for _, threshold in plans)
        return f"Batches of {rows} or more run {counted(len(plans), 'convolution')} in the frequency domain."
