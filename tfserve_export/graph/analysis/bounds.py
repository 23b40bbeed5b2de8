"""The range that a tensor's values lie in whatever the inputs are, as far as the ops before it show."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index

REARRANGING = PASS_THROUGH | {"Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice", "Slice", "EnsureShape"}
_WITHIN_THEIR_INPUT = REARRANGING | {"Gather", "GatherV2", "GatherNd", "Unpack", "SplitV", "Tile", "ReverseV2"}
_WITHIN_THEIR_INPUT |= {"Mean", "Max", "Min", "AvgPool", "MaxPool", "ResizeBilinear", "ResizeNearestNeighbor"}
_WITHIN_THEIR_INPUT |= {"Cast", "CheckNumerics", "Switch", "TopKV2"}


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf


_FIXED = {
    "Softmax": Bounds(0, 1),
    "Sigmoid": Bounds(0, 1),
    "Tanh": Bounds(-1, 1),
    "Softsign": Bounds(-1, 1),
    "Erf": Bounds(-1, 1),
    "Sign": Bounds(-1, 1),
    "Sqrt": Bounds(low=0),
    "LogSoftmax": Bounds(high=0),
    "Softplus": Bounds(low=0),
    "Abs": Bounds(low=0),
    "Square": Bounds(low=0),
}
# Functions whose extremes are at the ends of their operands' ranges.
_MONOTONIC: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), np.add),
    "Sub": np.subtract,
    "Mul": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "Neg": np.negative,
    "Exp": np.exp,
    "Log": np.log,
    "Log1p": np.log1p,
    **dict.fromkeys(("Round", "Rint"), np.rint),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "ClipByValue": np.clip,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
}


def bounds_of(network: Network, tensor: str) -> Bounds:
    known: dict[str, Bounds] = {}

    def of(edge: str) -> Bounds:
        edge = network.origin(edge)
        is_index = network[edge].op in ("TopKV2", "Merge") and output_index(edge) == 1
        return Bounds() if is_index else known.get(node_name(edge), Bounds())

    for node in network.subgraph([tensor]).in_order():
        known[node.name] = _after(network, node, [of(edge) for edge in data_inputs(node)])
    return of(tensor)


def _after(network: Network, node: NodeDef, inputs: Sequence[Bounds]) -> Bounds:
    if node.op in ("Const", "ReadVariableOp"):
        value = network.value(node.name)
        is_numbers = value is not None and value.size and value.dtype.kind in "fiu"
        return Bounds(float(value.min()), float(value.max())) if value is not None and is_numbers else Bounds()
    if node.op == "Cast" and attr(node, "SrcT").type == tf.bool:
        return Bounds(0, 1)
    if node.op in _WITHIN_THEIR_INPUT:
        return inputs[0]
    if node.op in _MONOTONIC:
        return _at_the_corners(_MONOTONIC[node.op], inputs)
    match node.op:
        case "RealDiv" | "Div" | "Reciprocal" if inputs[-1].low > 0:
            inverse = Bounds(1 / inputs[-1].high, 1 / inputs[-1].low)
            return inverse if node.op == "Reciprocal" else _at_the_corners(_MONOTONIC["Mul"], [inputs[0], inverse])
        case "AddN":
            return Bounds(sum(each.low for each in inputs), sum(each.high for each in inputs))
        case "Sum" | "Prod" if inputs[0].low >= 0:
            return Bounds(0, 1 if node.op == "Prod" and inputs[0].high <= 1 else math.inf)
        case "Pack" | "Merge":
            return _any_of(inputs)
        case "ConcatV2":
            return _any_of(inputs[:-1])
        case "Select" | "SelectV2" | "Concat" | "Split":
            return _any_of(inputs[1:])
        case "MatMul" if inputs[0].low >= 0 and inputs[1].low >= 0:  # a weighted average, as in an ensemble
            kernel = network.value(node.input[1])
            if kernel is not None:
                summed_axis = 1 if attr(node, "transpose_b").b else 0
                return Bounds(0, inputs[0].high * float(kernel.sum(summed_axis).max()))
    return _FIXED.get(node.op, Bounds())


def _at_the_corners(function: Callable[..., np.ndarray], inputs: Sequence[Bounds]) -> Bounds:
    with np.errstate(all="ignore"):
        corners = function(*np.meshgrid(*np.array(inputs, float)))
    return Bounds() if np.isnan(corners).all() else Bounds(float(np.nanmin(corners)), float(np.nanmax(corners)))


def _any_of(inputs: Sequence[Bounds]) -> Bounds:
    return Bounds(min(each.low for each in inputs), max(each.high for each in inputs))
