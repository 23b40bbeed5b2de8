"""What the last ops of a network show about the values of an output, and about its axes."""

import math

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis.bounds import REARRANGING
from tfserve_export.graph.cut import shape_of
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index

_SAME_VALUES = REARRANGING | {"Cast", "ResizeNearestNeighbor", "Tile", "Unpack", "ReverseV2"}
_ENDS_A_COSINE = ("Sum", "MatMul", "BatchMatMul", "Einsum", "RealDiv")
_KEEPS_AXES = PASS_THROUGH | {
    *("IdentityN", "EnsureShape", "Cast", "Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Neg"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "Exp", "Log"),
    *("ClipByValue", "Pad", "PadV2", "MirrorPad", "Slice", "ConcatV2"),
}
_WITH_CHANNELS = (
    "Conv",
    "DepthwiseConv2d",
    "FusedBatchNorm",
    "BiasAdd",
    "Resize",
    "MaxPool",
    "AvgPool",
    "DepthToSpace",
)


def last_op(network: Network, tensor: str) -> NodeDef:
    """The op that computed the values, whatever has moved or converted them since."""
    return network[network.origin(tensor, _SAME_VALUES)]


def holds_indices(network: Network, tensor: str) -> bool:
    origin = network.origin(tensor, _SAME_VALUES)
    op = network[origin].op
    return op in ("ArgMax", "ArgMin") or (op == "TopKV2" and output_index(origin) == 1)


def follows_from_indices(network: Network, tensor: str, values: np.ndarray) -> bool:
    """Whether those values of the tensor are whole numbers that were made of an argmax, as by adding 1."""
    is_whole = values.min() >= 0 and np.ptp(values) > 0 and (values == np.rint(values)).all()
    return bool(is_whole) and has_ancestor(network, tensor, "ArgMax", "ArgMin")


def may_be_a_cosine(network: Network, tensor: str) -> bool:
    """Whether it ends in a product without a bias, after something was scaled by its own length."""
    varying = network.depends_on_inputs()
    roots = (name for name in network.data_ancestors([tensor]) if network[name].op in ("Sqrt", "Rsqrt"))
    return last_op(network, tensor).op.startswith(_ENDS_A_COSINE) and any(name in varying for name in roots)


def choices_behind(network: Network, tensor: str) -> int | None:
    """How many values the indices in a tensor choose from, where the graph tells."""
    node = last_op(network, tensor)
    axis = -1 if node.op == "TopKV2" else network.value(node.input[1])
    shape = shape_of(network, node.input[0])
    return None if axis is None or shape is None else shape[int(axis)]


def has_ancestor(network: Network, tensor: str, *op_starts: str) -> bool:
    """Whether an op whose name starts in one of those ways leads to the tensor, also inside a loop."""
    return any(node.op.startswith(op_starts) for node in network.with_bodies(network.data_ancestors([tensor])))


def channel_axis(network: Network, tensor: str, rank: int) -> int | None:
    """The axis of `tensor` that holds the channels of the last layer. None where the graph does not show it."""
    node, axes = _last_layer(network, tensor, rank)
    if not node.op.startswith(_WITH_CHANNELS):
        return None
    return axes[1 if attr(node, "data_format").s.startswith(b"NC") else -1]


def moves_the_last_axis(network: Network, tensor: str, rank: int) -> bool:
    """Whether a transpose after the last layer has put that layer's last axis elsewhere."""
    return _last_layer(network, tensor, rank)[1][-1] != rank - 1


def _last_layer(network: Network, tensor: str, rank: int) -> tuple[NodeDef, list[int]]:
    """The last op that gave the axes a meaning, and for each of its axes, which one of `tensor` it becomes."""
    varying = network.depends_on_inputs()
    axes = list(range(rank))
    for _ in network.nodes:
        node = network[network.origin(tensor)]
        if node.op == "Squeeze" and rank == 3 and list(attr(node, "squeeze_dims").list.i) in ([-3], [-2]):
            return network[network.origin(node.input[0])], axes  # a layer over steps runs as one over an image
        operands = [edge for edge in data_inputs(node) if node_name(edge) in varying]
        order = network.value(node.input[1]) if node.op == "Transpose" else None
        if order is not None and len(order) == rank:
            axes = [axes[order.tolist().index(axis)] for axis in range(rank)]
        elif node.op not in _KEEPS_AXES or not operands:
            break
        tensor = operands[0]
    return node, axes


def axis_that_starts_with(network: Network, tensor: str, count: int) -> int | None:
    """The axis along which the tensor was joined from pieces, if the first of them are `count` long together."""
    node = network[network.origin(tensor, PASS_THROUGH | {"Cast"})]
    axis = network.value(data_inputs(node)[-1]) if node.op == "ConcatV2" else None
    if axis is None:
        return None
    length = 0.0
    for piece in data_inputs(node)[:-1][:count]:
        shape = shape_of(network, piece)
        length += (shape and shape[int(axis)]) or math.inf
        if shape and length == count:
            return int(axis) % len(shape)
    return None
