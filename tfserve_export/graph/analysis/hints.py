"""What the ops downstream of an input say about the values that it takes."""

import math
import re
from collections.abc import Iterator

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.graph import PASS_THROUGH, Graph
from tfserve_export.graph.nodes import as_shape, attr, node_name
from tfserve_export.graph.screen import VARIABLES

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_KEEPS_SHAPE = PASS_THROUGH | {"Cast", "Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum", "Relu"}
_KEEPS_FIRST_AXES = _KEEPS_SHAPE | {
    "IdentityN",
    "Gather",
    "GatherV2",
    "ResourceGather",
    "OneHot",
    "BatchMatMulV2",
    "Tanh",
}
_TAKES_STEPS = re.compile(r"TensorArray(Scatter|Unpack)\w*|TensorListFromTensor|Unpack|BlockLSTM\w*")
_ONE_FILE = ("DecodeJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeImage", "DecodeWav", "ParseSingleExample")


def first_uses(graph: Graph, tensor: str) -> Iterator[NodeDef]:
    """The nearest ops that do more with `tensor` than elementwise arithmetic."""
    consumers, seen, pending = graph.consumers(), set(), [node_name(tensor)]
    for name in pending:
        for node in consumers[name]:
            if node.name not in seen:
                seen.add(node.name)
                if node.op in _KEEPS_SHAPE:
                    pending.append(node.name)
                elif node_name(node.input[0]) == name:
                    yield node


def implied_shape(graph: Graph, tensor: str) -> Shape | None:
    for node in first_uses(graph, tensor):
        if node.op in _ONE_FILE:
            return ()
        if node.op.startswith("ParseExample"):
            return (None,)
        kernel = weight_shape(graph, node.input[1]) if node.op in ("MatMul", *CONVOLUTIONS) else None
        if kernel and node.op == "MatMul":
            return None, kernel[1 if attr(node, "transpose_b").b else 0]
        if kernel:
            channels_first = attr(node, "data_format").s == b"NCHW"
            return (None, kernel[2], None, None) if channels_first else (None, None, None, kernel[2])
        shape = graph.value(node.input[1]) if node.op == "Reshape" else None
        if shape is not None and (shape[1:] > 0).all():
            return None, math.prod(shape[1:].tolist())
    return None


def gains_batch_axis(graph: Graph, tensor: str) -> bool:
    """Whether the graph puts an axis in front of `tensor`, which shows that it is a single example."""
    axes = (graph.value(node.input[1]) for node in first_uses(graph, tensor) if node.op == "ExpandDims")
    return any(axis is not None and axis.item() == 0 for axis in axes)


def is_stepped_through(graph: Graph, tensor: str) -> bool:
    """Whether the graph takes `tensor`, or its embedding, apart along its first axis, as a time-major RNN does.

    That axis is followed through transposes.
    """
    consumers, seen, pending = graph.consumers(controls=False), set(), [(node_name(tensor), 0)]
    for name, axis in pending:
        for node in consumers[name]:
            if _TAKES_STEPS.fullmatch(node.op) and attr(node, "axis").i == axis:
                return True
            if node.name in seen:
                continue
            seen.add(node.name)
            if node.op in _KEEPS_FIRST_AXES:
                pending.append((node.name, axis))
            elif node.op == "Transpose":
                order = graph.value(node.input[1])
                if order is not None:
                    pending += [(node.name, place) for place, each in enumerate(order) if each == axis]
    return False


def weight_shape(graph: Graph, tensor: str) -> Shape | None:
    node = graph[graph.outer_origin(tensor)]
    if node.op == "ReadVariableOp":
        node = graph[graph.outer_origin(node.input[0])]
    if node.op == "Const":
        return as_shape(attr(node, "value").tensor.tensor_shape)
    return as_shape(attr(node, "shape").shape) if node.op in VARIABLES else None
