"""What the first layers of a network say about the values that it was trained on."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.analysis.hints import first_uses, weight_shape
from tfserve_export.graph.cut import shape_of
from tfserve_export.graph.execute import RUN_ERRORS, evaluate, static_nodes
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name
from tfserve_export.graph.screen import TABLE_FILLER

_KEEPS_PLACES = PASS_THROUGH | {"Cast", "IdentityN", "EnsureShape"}
_MOVES_VALUES = {"Reshape", "Transpose", "ExpandDims", "Squeeze", "Pad", "StridedSlice", "ReverseV2"}
_MOVES_VALUES |= {"ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea"}
_ARITHMETIC = {"Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Div"}
_GATHERS = ("Gather", "GatherV2", "ResourceGather")
_LAYERS = ("MatMul", "Conv2D", "BatchMatMulV2", "Einsum", "Shape")
_WORDS_OF_A_TABLE = 200


@dataclass(frozen=True)
class Scaling:
    """The network starts by computing x * factor + offset."""

    factor: np.ndarray
    offset: np.ndarray

    def input_for(self, scaled: np.ndarray) -> np.ndarray:
        return (scaled - self.offset) / self.factor


def first_scaling(network: Network, tensor: str, shape: tuple[int, ...]) -> Scaling | None:
    """What rescaling and normalising layers do to an input of that shape before anything else sees it."""
    consumers = network.consumers(controls=False)
    weights = (node.name for node in network.of_type("ReadVariableOp"))
    static = network.remembered("static", lambda: static_nodes(network, weights))
    factor, offset, has_moved = np.ones(()), np.zeros(()), False
    name = node_name(tensor)
    while True:
        readers = [node for node in consumers[name] if node.op != "Shape"]
        if len(readers) != 1:
            break
        (node,) = readers
        has_moved |= node.op in _MOVES_VALUES
        if node.op not in _KEEPS_PLACES | _MOVES_VALUES:
            step = _scaling_by(network, node, name, static)
            if step is None:
                break
            own_factor, own_offset = (each if not has_moved and _fits(each, shape) else each.mean() for each in step)
            factor, offset = factor * own_factor, offset * own_factor + own_offset
        name = node.name
    is_usable = factor.all() and np.isfinite(factor).all() and np.isfinite(offset).all()
    return Scaling(factor, offset) if is_usable and ((factor != 1).any() or offset.any()) else None


def _scaling_by(network: Network, node: NodeDef, source: str, static: set[str]) -> tuple[np.ndarray, np.ndarray] | None:
    operands = [edge for edge in data_inputs(node) if node_name(edge) != source]
    is_batch_norm = node.op.startswith("FusedBatchNorm") and not attr(node, "is_training").b
    if not (node.op in _ARITHMETIC or is_batch_norm) or not operands or not static.issuperset(map(node_name, operands)):
        return None
    try:
        *_, before_last, value = [np.ones(()), *(each.astype(float) for each in _values(network, operands))]
    except RUN_ERRORS:
        return None
    one, zero, comes_first = np.ones(()), np.zeros(()), node_name(node.input[0]) == source
    if is_batch_norm:
        deviation = np.sqrt(value + attr(node, "epsilon").f)
        return 1 / deviation, -before_last / deviation
    match node.op:
        case "Mul":
            return value, zero
        case "Sub":
            return (one, -value) if comes_first else (-one, value)
        case "RealDiv" | "Div":
            return (1 / value, zero) if comes_first and value.all() else None
    return one, value


def _values(network: Network, tensors: list[str]) -> list[np.ndarray]:
    stored = [value for value in map(network.value, tensors) if value is not None]
    return stored if len(stored) == len(tensors) else evaluate(network, tensors)


def _fits(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(values.shape), reversed(shape), strict=False)
    return values.ndim <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def id_limit(network: Network, tensor: str) -> int | None:
    """The size of the smallest embedding or one-hot code that the input's values index."""
    reached = network.descendants([tensor], controls=False, stop_at=(*_GATHERS, "OneHot", *_LAYERS))
    consumers, sizes = network.consumers(controls=False), []
    for node in (node for name in reached for node in consumers[name] if node.op in (*_GATHERS, "OneHot")):
        if node.op == "OneHot" and node_name(node.input[0]) in reached:
            depth = network.value(node.input[1])
            sizes.append(None if depth is None else int(depth))
        elif node.op != "OneHot" and node_name(node.input[1]) in reached:
            sizes.append((weight_shape(network, node.input[0]) or (None,))[0])
    return min(filter(None, sizes), default=None)


def known_keys(network: Network) -> list[bytes | int]:
    """Some of the keys of each of its tables. Made-up ones would all be unknown to them, and so look alike."""
    return network.remembered("keys", lambda: _keys_of_tables(network))


def _keys_of_tables(network: Network) -> list[bytes | int]:
    keys: list[bytes | int] = []
    for node in (node for node in network.setup.nodes.values() if TABLE_FILLER.fullmatch(node.op)):
        file = network.assets.get(node.input[1])
        if file:
            with file.open("rb") as lines:
                keys += [line.rstrip(b"\r\n").partition(b"\t")[0] for line in islice(lines, _WORDS_OF_A_TABLE)]
        elif (values := network.setup.value(node.input[1])) is not None:
            keys += values.ravel()[:: values.size // _WORDS_OF_A_TABLE + 1].tolist()
    return keys


def unflattened_shape(network: Network, tensor: str) -> Shape | None:
    """The shape of one row, where the network starts by reshaping an input."""
    for node in first_uses(network, tensor):
        shape = shape_of(network, f"{node.name}:0") if node.op == "Reshape" else None
        if shape:
            return shape[1:]
    return None
