"""Which sizes a graph really takes, where its inputs declare them free."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice, product

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis.hints import weight_shape
from tfserve_export.graph.execute import RUN_ERRORS, evaluate, static_nodes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name

Sizes = tuple[int, int]  # for the free axes of an input: all but the last, and the last
ShapeAt = Callable[[str, Sizes], tuple[int, ...]]  # the shape of a tensor for one row; () where that does not run

USUAL_SIZE = 32
_LARGE_SIZE, _LARGEST_SIDE, _LONGEST = 224, 1024, 2**16
_MOST_FLATTENINGS = 4
_HAS_KERNEL = re.compile("MatMul|Conv|Gather")


def reshaped_batch_sizes(network: Network) -> list[int]:
    """The fixed first dimensions that rows are reshaped to."""
    shapes = (network.value(node.input[1]) for node in _served(network) if node.op == "Reshape")
    sizes = (int(shape[0]) for shape in shapes if shape is not None and shape.size > 1 and shape[0] > 1)
    return list(dict.fromkeys(sizes))


def baked_batch_sizes(network: Network) -> list[int]:
    """The likeliest first: those of reshapes, of transposed convolutions, and of constants such as a zero state."""
    served, static = _served(network), static_nodes(network)
    shapes = [node.input[0] for node in served if node.op == "Conv2DBackpropInput"]
    operands = [edge for node in served if not _HAS_KERNEL.search(node.op) for edge in data_inputs(node)]
    shapes, operands = ([edge for edge in edges if node_name(edge) in static] for edges in (shapes, operands))
    operands = [edge for edge in operands if network.dtype(edge).is_floating]
    sizes = reshaped_batch_sizes(network)
    with suppress(*RUN_ERRORS):
        sizes += [int(shape[0]) for shape in evaluate(network, shapes)]
        sizes += [len(value) for value in evaluate(network, operands) if value.ndim > 1]
    return [size for size in dict.fromkeys(sizes) if size > 1]


def fitting_sizes(network: Network, shape_at: ShapeAt) -> Iterator[Sizes]:
    """Sizes at which the first flattening that depends on them gets as many values as it was built for."""
    for tensor, wanted in islice(_flattenings(network), _MOST_FLATTENINGS):
        shape = shape_at(tensor, (USUAL_SIZE, USUAL_SIZE))
        # Otherwise it fits already, or it folds steps into the batch and so takes any number of them.
        if all(math.prod(shape[axis:]) != wanted for axis in range(len(shape))):
            return _solved(partial(shape_at, tensor), wanted)
    return iter(())


def _solved(shape_at: Callable[[Sizes], tuple[int, ...]], wanted: int) -> Iterator[Sizes]:
    @cache
    def count(height: int, width: int) -> int:
        return math.prod(shape_at((height, width)) or [0])

    if not count(USUAL_SIZE, USUAL_SIZE) and not count(_LARGE_SIZE, _LARGE_SIZE):
        return
    side = _least(lambda size: count(size, size), wanted, _LARGEST_SIDE)
    if count(side, side) == wanted:
        yield side, side
    # The sides from training cannot be told, but any that give the same count serve as well for a proof.
    height = _least(lambda size: count(size, side), 1, side)
    yield height, _least(lambda size: count(height, size), wanted, _LONGEST)


def recurrent_sizes(network: Network) -> Iterator[Sizes]:
    """Steps and features that would suit the first matrix product, if it is that of a recurrent cell."""
    served = _served(network)
    kernels = (weight_shape(network, node.input[1]) for node in served if "MatMul" in node.op)
    *_, rows, columns = (size or 0 for size in next(filter(None, kernels), (0, 0)))
    widths = [rows - columns // gates for gates in (4, 2, 1)] + [rows]  # an LSTM, a GRU, a plain cell, no state
    unrolled = (attr(node, "num").i or attr(node, "num_split").i for node in served if node.op in ("Unpack", "Split"))
    return product([*islice(unrolled, 1), USUAL_SIZE], [width for width in widths if width > 0])


def _served(network: Network) -> list[NodeDef]:
    served = network.depends_on_inputs()
    return [node for node in network.in_order() if node.name in served]


def _flattenings(network: Network) -> Iterator[tuple[str, int]]:
    """Tensors that are reshaped, each with the number of values that a row of it must hold."""
    consumers = network.consumers()
    for node in (node for node in _served(network) if node.op == "Reshape"):
        shape = network.value(node.input[1])
        if shape is not None and shape.size > 1 and (shape[1:] > 0).all():
            is_one_image = shape.size == 3 and shape[0] > 1 and shape[2] in (1, 3)
            yield node.input[0], math.prod(shape[0 if is_one_image else 1 :].tolist())
            continue
        for reader in consumers[node.name]:
            kernel = weight_shape(network, reader.input[1]) if reader.op == "MatMul" else None
            if kernel:
                yield node.input[0], kernel[1 if attr(reader, "transpose_b").b else 0] or 0


def _least(count: Callable[[int], int], wanted: int, limit: int) -> int:
    """The least size whose count reaches `wanted`. It doubles before it bisects, as large sizes are slow to run."""
    high = 1
    while high < limit and count(high) < wanted:
        high *= 2
    return bisect_left(range(high), wanted, lo=high // 2 + 1, key=count)
