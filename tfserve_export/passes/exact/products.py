"""Run dense layers over sequences as plain matrix products, which TensorFlow fuses with their bias and activation."""

import math
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.passes.exact.affine import FoldAffine
from tfserve_export.passes.patterns import BINARY, UNARY, View

_BATCHED_PRODUCTS = "BatchMatMulV2", "Einsum"


@dataclass(frozen=True)
class FlatTensor:
    """A tensor that is `matrix`, reshaped to `shape`. Each row of the matrix becomes the `last_axes`."""

    matrix: str
    shape: str
    last_axes: tuple[int, ...]


def flatten_products(network: Network) -> Network:
    """Each product gives a matrix, and the reshape that follows it moves past the ops that go value by value."""
    network = network.copy()
    view = View(network)
    has_batched_layer = any(view.kernel(node) is not None for node in view.plain(*_BATCHED_PRODUCTS))
    has_reshaped_layer = any(view.only_reader(node, "Reshape") for node in view.plain("MatMul"))
    if not has_batched_layer and not has_reshaped_layer:
        return network
    products = 0
    flat: dict[str, FlatTensor] = {}
    for node in filter(view.is_plain, network.in_order()):
        name = f"{node.name}:0"
        result = None
        if node.op in _BATCHED_PRODUCTS:
            result = _as_matrix_product(network, node, view.shapes.get(node.input[0]))
        elif node.op == "Reshape":
            result = _reshaped_matrix(network, node, flat, view.shapes.get(name))
        elif node.op in UNARY | BINARY:
            result = _on_matrices(network, node, flat)
        if result is None:
            continue
        flat[name] = result
        if node.op in _BATCHED_PRODUCTS:
            products += 1
        if node.op != "Reshape":
            network.put(name, "Reshape", result.matrix, result.shape, T=tf.float32, Tshape=network.dtype(result.shape))
    _join_reshapes(network, view)
    network.prune()
    if products:
        network.optimizations.append(f"Ran {counted(products, 'dense layer')} over sequences as one matrix product.")
    # Scales and shifts now lie next to their products. Folding them is part of this pass, and gets no note of its own.
    return replace(FoldAffine.apply(network), optimizations=network.optimizations)


def _as_matrix_product(network: Network, node: NodeDef, shape: tuple[int | None, ...] | None) -> FlatTensor | None:
    kernel = network.value(node.input[1]) if len(node.input) == 2 else None
    if kernel is None or shape is None:
        return None
    summed = _summed_axes(node, len(shape), kernel.ndim)
    if not summed or shape[-summed:] != kernel.shape[:summed]:
        return None
    scope, x = f"{node.name}/flat", node.input[0]
    width, last_axes = math.prod(kernel.shape[:summed]), kernel.shape[summed:]
    weights = node.input[1] if kernel.ndim == 2 else network.add_weight(f"{scope}/kernel", kernel.reshape(width, -1))
    matrix = network.add(f"{scope}/MatMul", "MatMul", network.add_reshape(scope, x, -1, width), weights, T=tf.float32)
    return FlatTensor(matrix, _shape_with(network, scope, x, len(shape) - summed, last_axes), last_axes)


def _summed_axes(node: NodeDef, rank: int, kernel_rank: int) -> int:
    """How many of its first operand's last axes it sums against the kernel's first ones. 0 for any other product."""
    if node.op != "Einsum":
        is_transposed = attr(node, "adj_x").b or attr(node, "adj_y").b
        return 1 if kernel_rank == 2 and rank > 2 and not is_transposed else 0
    operands, _, result = attr(node, "equation").s.decode().partition("->")
    x, kernel = operands.split(",")
    if "." in kernel or any(len(set(each)) < len(each) for each in (x.replace(".", ""), kernel)):
        return 0
    for summed in range(1, min(kernel_rank, rank)):
        kept, added = x[:-summed], kernel[summed:]
        if x.endswith(kernel[:summed]) and result == kept + added and not set(kept) & set(added):
            return summed
    return 0


def _shape_with(network: Network, scope: str, x: str, kept: int, last_axes: tuple[int, ...]) -> str:
    """The first `kept` sizes of `x`, and then `last_axes`."""
    start, end, step, last, axis = (
        network.add_const(f"{scope}/const", np.array(each, np.int32)) for each in ([0], [kept], [1], last_axes, 0)
    )
    shape = network.add(f"{scope}/Shape", "Shape", x, T=tf.float32)
    first = network.add(f"{scope}/first", "StridedSlice", shape, start, end, step, T=tf.int32, Index=tf.int32)
    return network.add(f"{scope}/sizes", "ConcatV2", first, last, axis, T=tf.int32, N=2)


def _reshaped_matrix(
    network: Network, node: NodeDef, flat: dict[str, FlatTensor], shape: tuple[int | None, ...] | None
) -> FlatTensor | None:
    """For a reshape of a product's result that keeps its rows whole."""
    source = network[node.input[0]]
    kernel = network.value(source.input[1]) if source.op == "MatMul" else None
    if node.input[0] in flat:
        matrix, width = flat[node.input[0]].matrix, math.prod(flat[node.input[0]].last_axes)
    elif kernel is not None:
        matrix, width = node.input[0], kernel.shape[0 if attr(source, "transpose_b").b else 1]
    else:
        return None
    last_axes: tuple[int, ...] = ()
    for size in reversed((shape or ())[1:]):
        last_axes = (size or 0, *last_axes)
        if math.prod(last_axes) == width:
            return FlatTensor(matrix, node.input[1], last_axes)
    return None


def _on_matrices(network: Network, node: NodeDef, flat: dict[str, FlatTensor]) -> FlatTensor | None:
    """The node's result, if its operands are matrices of one shape, or constants that are the same for each row."""
    first = next((flat[edge] for edge in node.input if edge in flat), None)
    if first is None:
        return None
    operands: list[str | np.ndarray] = []
    for edge in node.input:
        if edge in flat and (flat[edge].shape, flat[edge].last_axes) == (first.shape, first.last_axes):
            operands.append(flat[edge].matrix)
            continue
        value = network.value(edge)
        if value is None or value.ndim > len(first.last_axes):
            return None
        if value.ndim == 0 or value.shape == first.last_axes[-value.ndim :]:
            operands.append(np.broadcast_to(value, first.last_axes).ravel() if value.ndim else edge)
        else:
            return None
    name = f"{node.name}/flat"
    inputs = [each if isinstance(each, str) else network.add_weight(f"{name}/operand", each) for each in operands]
    return FlatTensor(network.add(name, node.op, *inputs, **node.attr), first.shape, first.last_axes)


def _join_reshapes(network: Network, view: View) -> None:
    for node in filter(view.is_plain, network.in_order()):
        if node.op != "Reshape":
            continue
        before = network[node.input[0]]
        if before.op == "Reshape" and view.is_plain(before):
            network.edit(node.name).input[0] = before.input[0]
