"""How many tokens a network takes."""

from collections.abc import Callable

from tfserve_export.core.tensors import Batch
from tfserve_export.graph.analysis.hints import weight_shape
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name

_READ_A_TABLE = ("Gather", "GatherV2", "ResourceGather", "Slice", "StridedSlice")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_FEWEST, _MOST = 8, 8192  # rows of a table that may be one of positions; a longer text takes too long to try
_MOST_RESERVED = 2  # RoBERTa and MPNet count positions from 2


def longest_accepted(network: Network, row_of_length: Callable[[int], Batch]) -> int | None:
    """The length at which the network runs, while it fails on one more. The sizes of its tables say where to look."""
    shapes = (weight_shape(network, node.input[0]) or () for node in network.of_type(*_READ_A_TABLE))
    sizes = sorted({size for shape in shapes for size in shape[-2:-1] if size and _FEWEST <= size <= _MOST})
    if not sizes:
        return None
    with NetworkRunner(network) as run:
        for size in sizes:
            if not _runs(run, network, row_of_length(size + 1)):
                lengths = range(size, size - _MOST_RESERVED - 1, -1)
                return next((each for each in lengths if _runs(run, network, row_of_length(each))), None)
    return None


def takes_long_rows(network: Network, row: Batch) -> bool:
    """Whether it answers that row, at a cost that grows only with the length. Attention's grows with the square."""
    inputs = [port.tensor for port in network.inputs.values()]
    from_tokens = network.descendants(inputs, controls=False, stop_at=("Shape",))
    if any(all(node_name(each) in from_tokens for each in node.input[:2]) for node in network.of_type(*_PRODUCTS)):
        return False
    with NetworkRunner(network) as run:
        return _runs(run, network, row)


def _runs(run: NetworkRunner, network: Network, row: Batch) -> bool:
    try:
        run(network.batching.feeds(row))
    except RUN_ERRORS:
        return False
    return True
