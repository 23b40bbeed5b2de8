"""Grow inputs until outputs have more than one frame. A single frame looks like a batch of one, and proves little."""

import time
from collections.abc import Collection
from dataclasses import replace

from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, cycled, is_finite, take
from tfserve_export.graph.analysis.stretch import ever_larger, free_axes, stretched
from tfserve_export.graph.execute import RUN_ERRORS
from tfserve_export.graph.network import Network
from tfserve_export.passes.batch.loop import shapes_for_one_run

# A model that works this long, and this much longer than at first, has taken in more than one frame's worth.
_SLOW_SECONDS, _SLOWER = 0.1, 3


def with_several_frames(network: Network, run: Runner, batch: Batch, fixed: Collection[str]) -> Batch | None:
    """`batch`, grown until each axis of an output that can be longer than 1 is. None where growing changes none.

    The `fixed` inputs keep their size.
    """
    ports = {alias: port for alias, port in network.batched_inputs().items() if alias not in fixed and free_axes(port)}
    if not ports:
        return None

    def answer(rows: Batch) -> tuple[Batch, float]:
        start = time.monotonic()
        return run(network.batching.feeds(take(rows, slice(1)))), time.monotonic() - start

    first, first_seconds = answer(batch)
    short, found = _short_axes(network, first), None
    if not short or _is_flattened_at_one_size(network, run, batch):
        return None
    for larger in ever_larger(ports, batch):
        try:
            outputs, seconds = answer(larger)
        except RUN_ERRORS:
            break
        grown = {
            (alias, axis)
            for alias, axis in short
            if outputs[alias].ndim == first[alias].ndim and outputs[alias].shape[axis] > 1
        }
        if grown and is_finite(outputs):
            short, found = short - grown, larger
        if not short or seconds > max(_SLOW_SECONDS, _SLOWER * first_seconds):
            break
    return found


def _short_axes(network: Network, outputs: Batch) -> set[tuple[str, int]]:
    """The axes of size 0 or 1 that the graph does not fix at that size."""
    # A time-major input's first axis holds steps, which must stay free.
    batching = replace(network.batching, unbatched=network.batching.unbatched | network.batching.time_major)
    shapes = shapes_for_one_run(replace(network, batching=batching))
    short = set()
    for alias, values in outputs.items():
        known = shapes.get(network.outputs[alias]) or (None,) * values.ndim
        if alias not in batching.padded and len(known) == values.ndim:
            short |= {(alias, axis) for axis, size in enumerate(values.shape) if size <= 1 and known[axis] is None}
    return short


def _is_flattened_at_one_size(network: Network, run: Runner, batch: Batch) -> bool:
    """Whether it was built for this size, and would only spill a larger input over into further rows."""
    ports, row = network.batched_inputs(), take(batch, slice(1))
    is_sequence = all(len(free_axes(port)) <= 1 for port in ports.values())
    if is_sequence and not _gives_two_rows_for_two(network, run, row):
        return False
    half_as_large_again = {
        alias: stretched(values, {axis: values.shape[axis] * 3 // 2 + 1 for axis in free_axes(ports[alias])})
        for alias, values in row.items()
    }
    try:
        run(network.batching.feeds(half_as_large_again))
    except RUN_ERRORS:
        return True
    return False


def _gives_two_rows_for_two(network: Network, run: Runner, row: Batch) -> bool:
    if network.batching.rows is not None or network.batching.time_major:
        return False
    try:
        return all(values.shape[:1] == (2,) for values in run(cycled(row, 2)).values())
    except RUN_ERRORS:
        return False
