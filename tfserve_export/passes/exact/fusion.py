"""Put ops into the forms that TensorFlow runs fastest, fused with their neighbours or apart."""

import math
from functools import cached_property

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.nodes import node_name
from tfserve_export.passes.exact.by_batch_size import FloatOps
from tfserve_export.passes.patterns import scaled_tensor, window
from tfserve_export.passes.rule import LeftAlone, Rule

# Beside any of these, a dense layer is either a small part of the work, or runs on many steps or pixels of each row.
_HEAVY_OPS = "Conv2D", "Conv3D", "DepthwiseConv2dNative", "BatchMatMul", "BatchMatMulV2", "Einsum"


class RestateGelu(Rule[tuple[NodeDef, str]]):
    """`0.5 * x * erfc(-x / sqrt(2))`, as Keras 3 writes it, becomes `x * 0.5 * (1 + erf(x / sqrt(2)))`."""

    name = "restate GELU"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Erfc")

    def check(self, erfc: NodeDef) -> tuple[NodeDef, str]:
        """The last product, and `x`."""
        product = self.view.only_reader(erfc, "Mul")
        if product is None:
            raise LeftAlone("its only reader is not a product")
        (other,) = (edge for edge in product.input if edge != f"{erfc.name}:0")
        x, inner_factor = self._unscaled(erfc.input[0])
        outer_x, outer_factor = self._unscaled(other)
        if x != outer_x or outer_factor != 0.5 or not math.isclose(inner_factor, -math.sqrt(0.5), rel_tol=1e-7):
            raise LeftAlone("the factors around it are not those of a GELU")
        return product, x

    def rewrite(self, erfc: NodeDef, plan: tuple[NodeDef, str]) -> None:
        product, x = plan
        ops = FloatOps(self.network, f"{product.name}/gelu")
        erf = ops("Erf", ops("Mul", x, np.array(math.sqrt(0.5), np.float32)))
        share = ops("AddV2", erf, np.array(1, np.float32))
        self.network.put(product.name, "Mul", ops("Mul", x, np.array(0.5, np.float32)), share, T=tf.float32)

    def report(self, plans: list) -> str:
        return f"Wrote {counted(len(plans), 'GELU')} with Erf, which is faster than Erfc."

    def _unscaled(self, tensor: str) -> tuple[str, float]:
        """The tensor that this one is a multiple of, and the factor."""
        factor = 1.0
        while self.view.is_plain(self.network[tensor]):
            scaled = scaled_tensor(self.network, self.network[tensor])
            if scaled is None:
                break
            tensor, factor = scaled[0], factor * scaled[1]
        return tensor, factor


class AbsorbPadding(Rule[NodeDef]):
    """Leave padding to the convolution. A Pad that adds just what SAME would add is a needless copy of the map."""

    name = "absorb padding"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Pad")

    def check(self, pad: NodeDef) -> NodeDef:
        conv = self.view.only_reader(pad, "Conv2D", "DepthwiseConv2dNative")
        if conv is None or conv.input[0] != f"{pad.name}:0":
            raise LeftAlone("its only reader is not a convolution over it")
        kernel = self.constant_kernel(conv)
        strides, dilations, padding = window(conv)
        if padding != b"VALID" or dilations != (1, 1, 1, 1):
            raise LeftAlone("the convolution pads too, or is dilated")
        _, height, width, _ = self.view.shapes.get(pad.input[0]) or (None,) * 4
        if not height or not width:
            raise LeftAlone("the size of its map is not known")
        same = map(same_padding, (height, width), kernel.shape[:2], strides[1:3])
        added = self.network.value(pad.input[1])
        if added is None or added.tolist() != [[0, 0], *same, [0, 0]]:
            raise LeftAlone("it does not add what SAME would")
        return conv

    def rewrite(self, pad: NodeDef, conv: NodeDef) -> None:
        edited = self.network.edit(conv.name)
        edited.input[0] = pad.input[0]
        edited.attr["padding"].s = b"SAME"

    def report(self, plans: list) -> str:
        return f"Left the padding of their input to {counted(len(plans), 'convolution')}."


def same_padding(size: int, taps: int, stride: int) -> list[int]:
    """What SAME adds before and after."""
    total = max((math.ceil(size / stride) - 1) * stride + taps - size, 0)
    return [total // 2, total - total // 2]


class FuseResiduals(Rule[None]):
    """Write a residual sum as AddN, the only form that oneDNN adds inside the convolution. AddN cannot broadcast."""

    name = "fuse residuals"

    def pattern(self) -> list[NodeDef]:
        sums = {}
        for conv in self.view.plain("Conv2D"):
            last = self.view.fused_chain(conv)[-1]
            total = self.view.only_reader(last, "Add", "AddV2")
            if last.op == "BiasAdd" and total:
                sums[total.name] = total
        return list(sums.values())

    def check(self, total: NodeDef) -> None:
        one, other = (self.view.shapes.get(edge) or (None, None) for edge in total.input)
        if one != other or None in one[1:]:
            raise LeftAlone("its terms are not known to have one shape")
        if not self._by_row.issuperset(map(node_name, total.input)):
            raise LeftAlone("one of its terms does not depend on the request")

    def rewrite(self, total: NodeDef, plan: None) -> None:
        self.network.put(total.name, "AddN", *total.input, T=tf.float32, N=2)

    def report(self, plans: list) -> str:
        return f"Wrote {counted(len(plans), 'residual sum')} in the form that oneDNN fuses."

    @cached_property
    def _by_row(self) -> set[str]:
        return self.view.unedited.depends_on_inputs()


class UnfuseDenseLayers(Rule[NodeDef]):
    """Subtract the negated bias, which is not fused. A few rows do not repay the fixed cost of oneDNN's fused op."""

    name = "unfuse dense layers"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("MatMul")

    def check(self, product: NodeDef) -> NodeDef:
        if self._has_heavy_ops:
            raise LeftAlone("the model has convolutions or batched products too")
        bias = self.view.only_reader(product, "BiasAdd")
        if bias is None or self.view.kernel(bias) is None:
            raise LeftAlone("its only reader does not add a constant bias")
        if len(self.view.readers(bias) or ()) > 1:
            raise LeftAlone("several ops read the layer, as in a GELU or a swish, and those are better fused")
        return bias

    def rewrite(self, product: NodeDef, bias: NodeDef) -> None:
        # TensorFlow folds this when it loads the model. Until then the bias keeps its name, which `diff` goes by.
        negated = self.network.add(f"{bias.name}/Neg", "Neg", bias.input[1], T=tf.float32)
        self.network.put(bias.name, "Sub", bias.input[0], negated, T=tf.float32)

    def report(self, plans: list) -> str:
        return f"Kept {counted(len(plans), 'dense layer')} unfused, which is faster on a few rows."

    @cached_property
    def _has_heavy_ops(self) -> bool:
        return bool(self.network.of_type(*_HEAVY_OPS))
