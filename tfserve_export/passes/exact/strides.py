"""Where only strided 1x1 convolutions read a map, compute only the pixels that they read."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.passes.exact.fusion import same_padding
from tfserve_export.passes.patterns import BINARY, UNARY, View, is_dense_window, window
from tfserve_export.passes.rule import LeftAlone, Rule

Strides = tuple[int, ...]


class Subsampler:
    """Builds `tensor[:, ::stride, ::stride]` from as little of the tensor's sources as it can."""

    def __init__(self, network: Network, view: View, strides: Strides) -> None:
        self.network, self._view, self._strides = network, view, strides
        self.convolutions = 0

    def computed(self, tensor: str) -> str:
        """Build the subsampled form of a tensor whose other pixels nothing needs."""
        node = self.network[tensor]
        kernel = self._view.kernel(node) if node.op == "Conv2D" else None
        if not self._view.is_plain(node):
            return self._sliced(tensor)
        if kernel is not None and is_dense_window(node):
            self.convolutions += 1
            return self._convolved(node, kernel)
        if node.op in UNARY | BINARY and all(self._fits(edge, tensor) for edge in node.input):
            operands = (edge if self._is_by_channel(edge) else self._operand(edge) for edge in node.input)
            return self.network.add(f"{node.name}/subsampled", node.op, *operands, **node.attr)
        return self._sliced(tensor)

    def _operand(self, tensor: str) -> str:
        return self.computed(tensor) if self._view.only_reader(self.network[tensor]) else self._sliced(tensor)

    def _is_by_channel(self, tensor: str) -> bool:
        value = self.network.value(tensor)
        return value is not None and value.ndim <= 1

    def _fits(self, operand: str, result: str) -> bool:
        shape = self._view.shapes.get(result) or (None, None)
        return self._is_by_channel(operand) or (self._view.shapes.get(operand) == shape and None not in shape[1:])

    def _convolved(self, conv: NodeDef, kernel: np.ndarray) -> str:
        network, scope, (x, weights) = self.network, f"{conv.name}/subsampled", conv.input
        if kernel.shape[:2] == (1, 1):
            return network.add(scope, "Conv2D", self._operand(x), weights, **conv.attr)
        if window(conv).padding == b"SAME":  # with a stride, SAME would pad another side
            sides = [[0, 0], *(same_padding(1, taps, 1) for taps in kernel.shape[:2]), [0, 0]]
            amounts = network.add_const(f"{scope}/amounts", np.array(sides, np.int32))
            x = network.add(f"{scope}/Pad", "Pad", x, amounts, T=tf.float32)
        return network.add(scope, "Conv2D", x, weights, T=tf.float32, strides=self._strides, padding="VALID")

    def _sliced(self, tensor: str) -> str:
        """A pool over single pixels is several times faster than StridedSlice."""
        name, one_pixel = f"{self.network[tensor].name}/subsampled", [1, 1, 1, 1]
        return self.network.add(
            name, "AvgPool", tensor, T=tf.float32, ksize=one_pixel, strides=self._strides, padding="VALID"
        )


class SubsampleEarly(Rule[tuple[Subsampler, str]]):
    name = "subsample early"

    def pattern(self) -> list[NodeDef]:
        """For each map, the first convolution that skips some of its pixels."""
        first_readers: dict[str, NodeDef] = {}
        for conv in self.view.plain("Conv2D"):
            if self._skips_pixels(conv):
                first_readers.setdefault(conv.input[0], conv)
        return list(first_readers.values())

    def check(self, conv: NodeDef) -> tuple[Subsampler, str]:
        """The subsampled map, built in a copy of the network to see whether that saves any work."""
        tensor, readers = conv.input[0], self._readers(conv)
        if not readers or not all(self._reads_alike(each, conv) for each in readers):
            raise LeftAlone("something else needs other pixels of its map")
        subsampler = Subsampler(self.network.copy(), self.view, window(conv).strides)
        subsampled = subsampler.computed(tensor)
        if not subsampler.convolutions:
            raise LeftAlone("no convolution before it would have less to do")
        return subsampler, subsampled

    def rewrite(self, conv: NodeDef, plan: tuple[Subsampler, str]) -> None:
        subsampler, subsampled = plan
        self.network.nodes = subsampler.network.nodes
        for reader in self._readers(conv):
            edited = self.network.edit(reader.name)
            edited.input[0] = subsampled
            edited.attr["strides"].list.i[:] = [1, 1, 1, 1]

    def report(self, plans: list[tuple[Subsampler, str]]) -> str:
        count = sum(subsampler.convolutions for subsampler, _ in plans)
        return f"Left out the pixels that nothing reads from {counted(count, 'convolution')}."

    def _readers(self, conv: NodeDef) -> list[NodeDef]:
        """All readers of the convolution's map. Empty if the map is an output."""
        return self.view.readers(self.network[conv.input[0]]) or []

    def _reads_alike(self, node: NodeDef, conv: NodeDef) -> bool:
        if node.op != "Conv2D" or not self.view.is_plain(node):
            return False
        return node.input[0] == conv.input[0] and window(node) == window(conv) and self._skips_pixels(node)

    def _skips_pixels(self, conv: NodeDef) -> bool:
        strides, _, padding = window(conv)
        kernel = self.view.kernel(conv)
        return kernel is not None and kernel.shape[:2] == (1, 1) and max(strides) > 1 and padding != b"EXPLICIT"
