"""How many tokens a network takes, where a table of learned positions limits that."""

from collections.abc import Callable

from tfserve_export.core.tensors import Batch
from tfserve_export.graph.execute import RUN_ERRORS, Runner
from tfserve_export.graph.hints import weight_shape
from tfserve_export.graph.network import Network

_READ_A_TABLE = ("Gather", "GatherV2", "ResourceGather", "Slice", "StridedSlice")
_FEWEST, _MOST = 8, 8192  # rows of a table that may be one of positions; a longer text takes too long to try
_MOST_RESERVED = 2  # RoBERTa and MPNet count positions from 2


def longest_accepted(network: Network, row_of_length: Callable[[int], Batch]) -> int | None:
    """The length at which the network runs, while it fails on one more. The sizes of its tables say where to look."""
    shapes = (weight_shape(network, node.input[0]) or () for node in network.of_type(*_READ_A_TABLE))
    sizes = sorted({size for shape in shapes for size in shape[-2:-1] if size and _FEWEST <= size <= _MOST})
    if not sizes:
        return None
    with Runner(network) as run:

        def runs(length: int) -> bool:
            try:
                run(network.batching.feeds(row_of_length(length)))
            except RUN_ERRORS:
                return False
            return True

        for size in sizes:
            if not runs(size + 1):
                return next(filter(runs, range(size, size - _MOST_RESERVED - 1, -1)), None)
    return None
