"""Give a convolution over very few channels, such as the first one on an image, enough of them to run at speed."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.passes.patterns import is_dense_window, window
from tfserve_export.passes.rule import LeftAlone, Rule

MAX_CHANNELS = 4


class PairPixels(Rule[tuple[int, int]]):
    """Take two neighbouring pixels for one with twice the channels. They lie side by side, so nothing is copied."""

    name = "pair pixels"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Conv2D")

    def check(self, conv: NodeDef) -> tuple[int, int]:
        """The size of its map."""
        kernel = self.constant_kernel(conv)
        _, taps, channels, _ = kernel.shape
        if channels > MAX_CHANNELS:
            raise LeftAlone(f"it reads more than {MAX_CHANNELS} channels")
        if taps == 1 or taps % 4 != 1:  # at these widths the taps fill whole pairs but for one
            raise LeftAlone("its kernel is not 5, 9, 13 ... wide, so too many products would be with zeros")
        if not is_dense_window(conv) or window(conv).padding != b"SAME":
            raise LeftAlone("it is strided or dilated, or its padding is not SAME")
        height, width = self.map_size(conv.input[0], kernel)
        if width % 2:
            raise LeftAlone("the width of its map is odd")
        return height, width

    def rewrite(self, conv: NodeDef, size: tuple[int, int]) -> None:
        network, scope = self.network, f"{conv.name}/pairs"
        kernel, chain = self.constant_kernel(conv), self.view.fused_chain(conv)
        height, width = size
        rows, taps, inputs, outputs = kernel.shape
        for_each_pixel = [np.pad(kernel, [(0, 0), (shift, 1 - shift), (0, 0), (0, 0)]) for shift in (0, 1)]
        paired = np.concatenate(for_each_pixel, 3).reshape(rows, (taps + 1) // 2, 2 * inputs, 2 * outputs)

        x = network.add_reshape(scope, conv.input[0], -1, height, width // 2, 2 * inputs)
        x = network.add(f"{scope}/Conv2D", "Conv2D", x, network.add_weight(f"{scope}/kernel", paired), **conv.attr)
        for node in chain[1:]:
            biases = [np.tile(value, 2) for value in map(network.value, node.input[1:]) if value is not None]
            weights = [network.add_weight(f"{scope}/bias", bias) for bias in biases]
            x = network.add(f"{scope}/{node.op}", node.op, x, *weights, T=tf.float32)
        network.put_identity(chain[-1].name, network.add_reshape(scope, x, -1, height, width, outputs))

    def report(self, plans: list) -> str:
        return f"Ran {counted(len(plans), 'convolution')} over few channels on pairs of pixels."
