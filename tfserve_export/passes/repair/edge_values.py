"""Restate the ops that LiteRT computes otherwise than TensorFlow on rare values, which examples may never reach."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Spec
from tfserve_export.graph.build import splice
from tfserve_export.graph.nodes import attr, control_inputs
from tfserve_export.passes.patterns import with_constant
from tfserve_export.passes.rule import LeftAlone, Rule

Function = Callable[[tf.Tensor], tf.Tensor]


def _softplus(x: tf.Tensor) -> tf.Tensor:
    """The converter's log(1 + exp(x)) is infinite from 89 on, and zero below -17."""
    small = tf.exp(-tf.abs(x))
    rounded = 1 + small
    return tf.nn.relu(x) + tf.math.log(rounded) + (small - (rounded - 1)) / rounded


def _root(x: tf.Tensor) -> tf.Tensor:
    """One that the converter cannot fuse with a division. XNNPACK's reciprocal root of zero is NaN."""
    return tf.where(tf.equal(x, 0), x, tf.sqrt(x))


def _reciprocal_root(x: tf.Tensor) -> tf.Tensor:
    return 1 / _root(x)


def _keeping_nan(function: Function) -> Function:
    """XNNPACK's exp of NaN is zero, so a missing value would get an ordinary answer."""
    return lambda x: tf.where(tf.math.is_nan(x), x, function(x))


def _within_32_bits(ids: tf.Tensor) -> tf.Tensor:
    """LiteRT's OneHot reads only the low half of an id."""
    return tf.minimum(tf.maximum(ids, -1), tf.int32.max)


_RESTATED: dict[str, Function] = {
    "Softplus": _softplus,
    "Sqrt": _root,
    "Rsqrt": _reciprocal_root,
    "Pow": _reciprocal_root,
    "Exp": _keeping_nan(tf.exp),
    "Expm1": _keeping_nan(tf.math.expm1),
    "Selu": _keeping_nan(tf.nn.selu),
}


class KeepEdgeValues(Rule[str]):
    name = "keep edge values"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        on_floats = [node for node in self.network.of_type(*_RESTATED) if attr(node, "T").type == tf.float32]
        return on_floats + [node for node in self.network.of_type("OneHot") if attr(node, "TI").type == tf.int64]

    def check(self, node: NodeDef) -> str:
        """The op's name."""
        if node.op == "Pow" and not self._is_minus_a_half(node.input[1]):
            raise LeftAlone("it is no reciprocal root")
        if node.op in ("Sqrt", "Rsqrt", "Pow") and self._is_kept_from_zero(node.input[0]):
            raise LeftAlone("an epsilon keeps it from zero")
        return node.op

    def rewrite(self, node: NodeDef, op: str) -> None:
        scope, source = f"{node.name}/restated", node.input[0]
        if op == "OneHot":
            ids = splice(self.network, scope, source, Spec("int64", None), _within_32_bits)
            self.network.edit(node.name).input[0] = ids
            return
        result = splice(self.network, scope, source, Spec("float32", None), _RESTATED[op])
        self.network.put(node.name, "Identity", result, *control_inputs(node), T=self.network.dtype(result))

    def report(self, plans: list[str]) -> str:
        return f"Restated {listing(sorted(set(plans)))}, which LiteRT would compute otherwise on rare values."

    def _is_minus_a_half(self, tensor: str) -> bool:
        value = self.network.value(tensor)
        return value is not None and np.array_equal(value, -0.5)

    def _is_kept_from_zero(self, tensor: str) -> bool:
        """As a variance is in every normalisation, which must stay within XNNPACK to be fast."""
        node = self.network[self.network.origin(tensor)]
        operands = with_constant(self.network, node) if node.op in ("Add", "AddV2", "Maximum") else None
        return operands is not None and bool(np.all(operands[1] > 0))
