"""Convolve in the frequency domain where that takes far less arithmetic: large kernels on small feature maps.

On a small map the Fourier transform is one matrix product, and the convolution is then one small product for each
frequency. Complex numbers are pairs of floats throughout, so only stock real-valued ops are needed.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.optimize.patterns import View, is_dense_window, window
from tfserve_export.phrases import counted

MIN_BATCH = 24  # below it, reading the larger weights costs more than the arithmetic saves
MIN_SAVING = 2.5  # times fewer multiplications; the products run slower than a plain convolution does
MAX_BYTES = 8_000_000  # of one layer's weights in the frequency domain, which should stay in cache
_ROWS, _SWAP = np.array(0, np.int32), np.array([1, 0], np.int32)


@dataclass(frozen=True)
class Transform:
    """For maps of `size` and a kernel of `taps`, with SAME padding or with none."""

    size: tuple[int, int]
    taps: tuple[int, int]
    is_padded: bool

    @property
    def period(self) -> np.ndarray:
        """Just long enough that what wraps around lands on zeros."""
        return np.add(self.size, np.floor_divide(self.taps, 2) * self.is_padded)

    @property
    def output_size(self) -> tuple[int, ...]:
        return self.size if self.is_padded else tuple(np.subtract(self.size, self.taps) + 1)

    @cached_property
    def _frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        """One of each conjugate pair, and for how many it stands."""
        every = _grid(tuple(self.period))
        own, mirrored = (np.ravel_multi_index(each.T, tuple(self.period)) for each in (every, -every % self.period))
        return every[own <= mirrored], np.where(own == mirrored, 1, 2)[own <= mirrored]

    def forward(self) -> np.ndarray:
        """[2 * frequencies, positions]: the real and the imaginary part of each."""
        waves = self._waves(_grid(self.size)).conj()
        return np.stack([waves.real, waves.imag], 1).reshape(2 * len(waves), -1)

    def of_kernel(self) -> np.ndarray:
        """[frequencies, 2, 2, taps]: multiplying by a complex number, as a real 2x2 matrix."""
        waves = self._waves(_grid(self.taps) - np.subtract(self.taps, 1) // 2 * self.is_padded)
        return np.array([[waves.real, waves.imag], [-waves.imag, waves.real]]).transpose(2, 0, 1, 3)

    def inverse(self) -> np.ndarray:
        """[output positions, 2 * frequencies]."""
        waves = self._waves(_grid(self.output_size)) * self._frequencies[1][:, None] / self.period.prod()
        return np.stack([waves.real, -waves.imag], 1).reshape(2 * len(waves), -1).T

    def pays(self, inputs: int, outputs: int) -> bool:
        points, before, after = self.period.prod(), np.prod(self.size), np.prod(self.output_size)
        weights = 2 * points * inputs * outputs
        spectral = points * (before * inputs + after * outputs) + weights
        return bool(after * np.prod(self.taps) * inputs * outputs >= MIN_SAVING * spectral and 4 * weights <= MAX_BYTES)

    def _waves(self, positions: np.ndarray) -> np.ndarray:
        return np.exp(2j * np.pi * (self._frequencies[0] / self.period) @ positions.T)


def convolve_spectrally(network: Network) -> None:
    view = View(network)
    convs = [
        (node, kernel)
        for node in view.plain("Conv2D")
        if is_dense_window(node) and (kernel := view.kernel(node)) is not None and kernel[..., 0, 0].size > 9
    ]
    shapes, count = known_shapes(network) if convs else {}, 0
    for conv, kernel in convs:
        _, height, width, depth = shapes.get(network[conv.name].input[0]) or (None,) * 4
        if not height or not width or depth != kernel.shape[2]:
            continue
        transform = Transform((height, width), kernel.shape[:2], window(conv)[2] == b"SAME")
        if transform.pays(*kernel.shape[2:]):
            _by_batch_size(network, view.fused_chain(conv), transform, kernel)
            count += 1
    if count:
        network.batch_thresholds |= {MIN_BATCH}
        network.optimizations.append(
            f"Batches of {MIN_BATCH} or more run {counted(count, 'convolution')} in the frequency domain."
        )


def _by_batch_size(network: Network, chain: list[NodeDef], transform: Transform, kernel: np.ndarray) -> None:
    """Small batches keep the convolution, with the ops that TensorFlow fuses into it."""
    scope, x = f"{chain[0].name}/spectral", chain[0].input[0]
    zero, threshold = (network.add_const(f"{scope}/const", np.array(each, np.int32)) for each in (0, MIN_BATCH))
    shape = network.add(f"{scope}/shape", "Shape", x, T=tf.float32)
    types = dict.fromkeys(("Tparams", "Tindices", "Taxis"), tf.int32)
    rows = network.add(f"{scope}/rows", "GatherV2", shape, zero, zero, **types)
    is_large = network.add(f"{scope}/is_large", "GreaterEqual", rows, threshold, T=tf.int32)
    small = network.add(f"{scope}/switch", "Switch", x, is_large, T=tf.float32)
    weights = _weights_at_load(network, scope, transform, kernel)
    weights = network.add(f"{scope}/switch", "Switch", weights, is_large, T=tf.float32)
    large = _spectral(network, scope, f"{node_name(small)}:1", f"{node_name(weights)}:1", transform, kernel)
    for node in chain:
        small = network.add(f"{node.name}/direct", node.op, small, *node.input[1:], **node.attr)
    for node in chain[1:]:
        large = network.add(f"{scope}/{node.op}", node.op, large, *node.input[1:], **node.attr)
    network.put(chain[-1].name, "Merge", small, large, T=tf.float32, N=2)


def _spectral(network: Network, scope: str, x: str, weights: str, transform: Transform, kernel: np.ndarray) -> str:
    """The batch axis goes last, which makes each step a plain MatMul. On some CPUs BatchMatMul is thrice as slow."""
    forward, inverse, (inputs, outputs) = transform.forward(), transform.inverse(), kernel.shape[2:]
    (parts, positions), frequencies = forward.shape, len(forward) // 2

    def op(kind: str, *operands: str | np.ndarray, **attrs: object) -> str:
        tensors = [each if isinstance(each, str) else network.add_const(f"{scope}/const", each) for each in operands]
        return network.add(f"{scope}/{kind}", kind, *tensors, T=tf.float32, **attrs)

    def by_frequency(matrix: str) -> list[str]:
        split = node_name(op("Split", _ROWS, matrix, num_split=frequencies))
        return [f"{split}:{index}" for index in range(frequencies)]

    reshaped = partial(network.add_reshape, scope)
    x = op("Transpose", reshaped(x, -1, positions * inputs), _SWAP)
    x = reshaped(op("MatMul", forward.astype(np.float32), reshaped(x, positions, -1)), parts * inputs, -1)
    products = [op("MatMul", *pair) for pair in zip(by_frequency(weights), by_frequency(x), strict=True)]
    x = op("MatMul", inverse.astype(np.float32), reshaped(op("ConcatV2", *products, _ROWS, N=frequencies), parts, -1))
    x = op("Transpose", reshaped(x, len(inverse) * outputs, -1), _SWAP)
    return reshaped(x, -1, *transform.output_size, outputs)


def _weights_at_load(network: Network, scope: str, transform: Transform, kernel: np.ndarray) -> str:
    """They are many times the size of the kernel, so they are computed from it rather than stored."""
    setup, basis, (inputs, outputs) = network.setup, transform.of_kernel(), kernel.shape[2:]
    shape = len(basis) * 2 * outputs, 2 * inputs
    factors = [
        setup.add_const(f"{scope}/basis", basis.astype(np.float32)),
        setup.add_const(f"{scope}/kernel", kernel.reshape(-1, inputs, outputs)),
    ]
    blocks = setup.add(f"{scope}/blocks", "Einsum", *factors, equation="fabt,tio->fboai", N=2, T=tf.float32)
    variable = network.assign_at_load(f"{scope}/weights", setup.add_reshape(scope, blocks, *shape), shape)
    handle = network.add(f"{scope}/weights", "VarHandleOp", **variable)
    return network.add(f"{scope}/read", "ReadVariableOp", handle, dtype=tf.float32)


def _grid(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(2, -1).T
