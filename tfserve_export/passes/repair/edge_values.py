"""Restate the ops that LiteRT computes otherwise than TensorFlow on rare values, which examples may never reach."""

from collections.abc import Callable
from copy import deepcopy
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Spec
from tfserve_export.graph.build import add_function, splice
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, control_inputs, node_name, op_def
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
        return [node for node in self.network.nodes.values() if _is_on_floats(node) or _takes_wide_ids(node)]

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
        return _report(plans)

    def _is_minus_a_half(self, tensor: str) -> bool:
        value = self.network.value(tensor)
        return value is not None and np.array_equal(value, -0.5)

    def _is_kept_from_zero(self, tensor: str) -> bool:
        """As a variance is in every normalisation, which must stay within XNNPACK to be fast."""
        node = self.network[self.network.origin(tensor)]
        operands = with_constant(self.network, node) if node.op in ("Add", "AddV2", "Maximum") else None
        return operands is not None and bool(np.all(operands[1] > 0))


def keep_edge_values_in_bodies(network: Network) -> Network:
    """Do the same in the loops and branches that are functions, where a call takes the place of each such op."""
    network, restated = network.copy(), []
    for original in network.functions_used(network.nodes.values()):
        function = network.functions[original.signature.name] = deepcopy(original)
        for node in list(function.node_def):
            if _takes_wide_ids(node):
                narrow = add_function(network, "narrowed_ids", _within_32_bits, tf.int64, output="ids")
                call = function.node_def.add(name=f"{node.name}/restated", op=narrow, input=node.input[:1])
                node.input[0] = f"{call.name}:ids:0"
                restated.append(node.op)
            elif _is_on_floats(node) and (node.op != "Pow" or _is_reciprocal_root(node, function)):
                restated.append(node.op)
                output = cast(OpDef, op_def(node.op)).output_arg[0].name  # by which its readers know it
                node.op = add_function(network, f"restated_{node.op}", _RESTATED[node.op], tf.float32, output=output)
                node.input[:] = [node.input[0], *control_inputs(node)]
                node.ClearField("attr")
    if restated:
        network.repairs.append(_report(restated))
    return network


def _is_on_floats(node: NodeDef) -> bool:
    return node.op in _RESTATED and attr(node, "T").type == tf.float32


def _takes_wide_ids(node: NodeDef) -> bool:
    return node.op == "OneHot" and attr(node, "TI").type == tf.int64


def _is_reciprocal_root(power: NodeDef, function: FunctionDef) -> bool:
    exponent = (node for node in function.node_def if node.op == "Const" and node.name == node_name(power.input[1]))
    return any(np.array_equal(tf.make_ndarray(attr(node, "value").tensor), -0.5) for node in exponent)


def _report(ops: list[str]) -> str:
    return f"Restated {listing(sorted(set(ops)))}, which LiteRT would compute otherwise on rare values."
