"""Fold batch norm, and any other scaling and shifting by channel, into the convolution or product beside it."""

from typing import TypeGuard

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.nodes import attr
from tfserve_export.passes.patterns import window
from tfserve_export.passes.rule import LeftAlone, Rule

Affine = tuple[np.ndarray, np.ndarray]  # x * scale + shift
_MAX_SHIFT = 16  # folded forward, a larger one would cancel in the sum of many terms, and take digits with it


class FoldAffine(Rule[tuple[NodeDef, Affine]]):
    """Fold what follows a layer into it. That leaves the op and one BiasAdd, which fuse with an activation."""

    name = "fold scales and shifts"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Conv2D", "DepthwiseConv2dNative", "MatMul")

    def check(self, linear: NodeDef) -> tuple[NodeDef, Affine]:
        """The last node to fold, and what all of them do together."""
        kernel = self.constant_kernel(linear)
        channels = int(np.prod(_channel_shape(linear, kernel)))
        scale, shift, chain = np.ones(channels), np.zeros(channels), [linear]
        while node := self.view.only_reader(chain[-1]):
            step = _affine(self, node, before=f"{chain[-1].name}:0", rank=kernel.ndim, channels=channels)
            if step is None:
                break
            scale, shift = scale * step[0], shift * step[0] + step[1]
            chain.append(node)
        if [node.op for node in chain[1:]] in ([], ["BiasAdd"]):
            raise LeftAlone("nothing but a bias scales or shifts its output by channel")
        if not np.isfinite([scale, shift]).all():
            raise LeftAlone("the scale or the shift is not finite")
        return chain[-1], (scale, shift)

    def rewrite(self, linear: NodeDef, plan: tuple[NodeDef, Affine]) -> None:
        last, (scale, shift) = plan
        network, kernel = self.network, self.constant_kernel(linear)
        if (scale != 1).any():
            scaled = kernel * scale.astype(np.float32).reshape(_channel_shape(linear, kernel))
            network.edit(linear.name).input[1] = network.add_weight(f"{linear.name}/kernel", scaled)
        bias = network.add_weight(f"{linear.name}/bias", shift.astype(np.float32))
        network.put(last.name, "BiasAdd", f"{linear.name}:0", bias, T=tf.float32)

    def report(self, plans: list) -> str:
        return f"Folded what scales or shifts their output into {counted(len(plans), 'layer')}."


class FoldAffineForward(Rule[tuple[str, Affine]]):
    """Fold batch norm after an activation, or the scaling of an input, into the next layer."""

    name = "fold scales forward"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Conv2D", "MatMul")

    def check(self, linear: NodeDef) -> tuple[str, Affine]:
        """The tensor that the layer's input is a scaled and shifted form of, and how."""
        kernel = self.constant_kernel(linear)
        if attr(linear, "transpose_a").b or attr(linear, "transpose_b").b:
            raise LeftAlone("it transposes an operand")
        x, (scale, shift) = self._steps_before(linear, kernel)
        if (scale == 1).all():
            raise LeftAlone("nothing scales its input by channel")
        if not scale.all() or not np.isfinite([scale, shift]).all():
            raise LeftAlone("a scale is zero, or a scale or a shift is not finite")
        shape = self.view.shapes.get(x) or ()
        if len(shape) != kernel.ndim or shape[-1] != kernel.shape[-2]:
            raise LeftAlone("it is a grouped convolution, or its input is broadcast or of unknown depth")
        return x, (scale, shift)

    def rewrite(self, linear: NodeDef, plan: tuple[str, Affine]) -> None:
        x, (scale, shift) = plan
        network, kernel, padding = self.network, self.constant_kernel(linear), window(linear).padding

        def weight(role: str, value: np.ndarray) -> str:
            return network.add_weight(f"{linear.name}/{role}", value.astype(np.float32))

        is_padded = linear.op == "Conv2D" and padding != b"VALID" and kernel.shape[:2] != (1, 1)
        if is_padded or padding == b"EXPLICIT" or np.abs(shift).max() > _MAX_SHIFT:  # the shift stays in front
            if shift.any():
                x = network.add(f"{linear.name}/shifted", "BiasAdd", x, weight("shift", shift / scale), T=tf.float32)
            shift = np.zeros_like(shift)
        last, bias = linear, (shift @ kernel).reshape(-1, kernel.shape[-1]).sum(0)
        bias_add = self.view.only_reader(linear, "BiasAdd")
        if bias_add:
            own_bias = self.view.kernel(bias_add)
            if own_bias is not None:
                last, bias = bias_add, bias + own_bias
        scaled = weight("kernel", kernel * scale.astype(np.float32)[:, np.newaxis])
        product = network.add(f"{linear.name}/folded", linear.op, x, scaled, **linear.attr)
        network.put(last.name, "BiasAdd", product, weight("bias", bias), T=tf.float32)

    def report(self, plans: list) -> str:
        return f"Folded what scales or shifts their input into {counted(len(plans), 'layer')}."

    def _steps_before(self, linear: NodeDef, kernel: np.ndarray) -> tuple[str, Affine]:
        x, channels = linear.input[0], kernel.shape[-2]
        scale, shift = np.ones(channels), np.zeros(channels)
        while True:
            node = self.network[x]
            if not self.view.is_plain(node) or not self.view.only_reader(node) or node.op == "BiasAdd":
                break
            before = next((edge for edge in node.input if self.network.value(edge) is None), None)
            if before is None:
                break
            step = _affine(self, node, before=before, rank=kernel.ndim, channels=channels)
            if step is None:
                break
            x, scale, shift = before, scale * step[0], shift + scale * step[1]
        return x, (scale, shift)


def _channel_shape(linear: NodeDef, kernel: np.ndarray) -> tuple[int, ...]:
    """The shape in which a value for each output channel broadcasts against the kernel."""
    if linear.op == "DepthwiseConv2dNative":
        return kernel.shape[2:]
    return (kernel.shape[0], 1) if attr(linear, "transpose_b").b else kernel.shape[-1:]


def _affine(rule: Rule, node: NodeDef, *, before: str, rank: int, channels: int) -> Affine | None:
    """How the node scales and shifts each channel of the tensor `before`. None if it does anything else."""
    comes_first = node.input[0] == before
    values = [rule.network.value(edge) for edge in node.input if edge != before]
    by_channel = [each.astype(float).ravel() for each in values if _is_by_channel(each, rank, channels)]
    if len(by_channel) < len(values):
        return None
    one, zero = np.ones(1), np.zeros(1)
    match node.op, by_channel:
        case "Add" | "AddV2", [value]:
            return one, value
        case "BiasAdd", [value] if comes_first:
            return one, value
        case "Sub", [value]:
            return (one, -value) if comes_first else (-one, value)
        case "Mul", [value]:
            return value, zero
        case "RealDiv" | "Div", [value] if comes_first and value.all():
            return 1 / value, zero
        case "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3", [gamma, beta, mean, variance]:
            if comes_first and not attr(node, "is_training").b and rule.view.uses_only_first_output(node):
                scale = gamma / np.sqrt(variance + attr(node, "epsilon").f)
                return scale, beta - mean * scale
    return None


def _is_by_channel(value: np.ndarray | None, rank: int, channels: int) -> TypeGuard[np.ndarray]:
    if value is None or value.ndim > rank:
        return False
    return value.size == 1 or value.size == value.shape[-1] == channels
