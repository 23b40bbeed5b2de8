"""Follow the rows of a batch through every op, to learn whether each output row depends on its own input row alone.

Examples can show that rows mix, but never that they do not, since a threshold can hide it. So the network is run op by
op, and every value carries a mark for each row that went into it, whatever its size. An op without a rule passes every
mark to all of its results, which can only err towards saying that rows mix. The run is repeated for each side of a
branch that the example does not take.
"""

from collections.abc import Collection
from itertools import chain

import numpy as np

from tfserve_export.core.tensors import Batch, cycled, take
from tfserve_export.graph.analysis.stretch import ever_larger, free_axes
from tfserve_export.graph.network import Network
from tfserve_export.graph.rows.interpreter import CannotFollow, Interpreter
from tfserve_export.graph.rows.marks import ANY_ROW, WHOLE_BATCH, Marked, row_marks
from tfserve_export.graph.rows.sides import Forced, Sides, Site

_FREE_SIZES = 1, 3  # what differs between the shapes at these two is what depends on the batch size


def why_rows_may_mix(network: Network, example: Batch, fixed_size: int | None = None) -> str | None:
    """Say why one row of a batch may affect another's answer.

    None where rows are shown to stay apart. `example` holds at least one row that the network accepts.
    """
    sizes = [fixed_size] if fixed_size else _FREE_SIZES
    pending: list[Forced] = [{}]
    seen: set[tuple[Site, int]] = set()
    for forced in pending:
        try:
            fault, sides = _at_a_size_that_runs(network, example, sizes, forced)
        except CannotFollow as cause:
            fault = str(cause)
        if fault:
            return f"{fault}, once {list(forced)[-1][1]} goes the other way" if forced else fault
        seen |= sides.taken
        pending += [{**forced, site: side} for site, side in sorted(sides.possible - seen)]
        seen |= sides.possible
    return None


def outputs_that_read_later_rows(network: Network, feeds: Batch, batched: Collection[str]) -> set[str]:
    """Those that depend on more than the first row of the `batched` inputs. All, where that cannot be followed."""
    inputs = {alias: Marked.unmarked(values) for alias, values in feeds.items()}
    inputs |= {alias: Marked(feeds[alias], row_marks(len(feeds[alias]), feeds[alias].ndim)) for alias in batched}
    try:
        outputs = Interpreter(network).run(inputs, Sides())
    except CannotFollow:
        return set(network.outputs)
    return {alias for alias, each in outputs.items() if (each.all_marks | each.selected_by) & ANY_ROW > 1}


def _at_a_size_that_runs(
    network: Network, example: Batch, sizes: Collection[int], forced: Forced
) -> tuple[str | None, Sides]:
    """A side that only larger inputs take may need one to run at all."""
    failures = []
    larger = ever_larger(network.inputs, take(example, slice(1))) if forced else ()
    for rows in chain([example], larger):
        try:
            return _followed(network, rows, sizes, forced)
        except CannotFollow as cause:
            failures.append(cause)
    raise failures[0]


def _followed(network: Network, example: Batch, sizes: Collection[int], forced: Forced) -> tuple[str | None, Sides]:
    interpreter, fault = Interpreter(network), None
    sizes_vary = any(port.shape is None or free_axes(port) for port in network.inputs.values())
    for size in sizes:
        inputs = {alias: Marked(rows, row_marks(size, rows.ndim)) for alias, rows in cycled(example, size).items()}
        sides = Sides(forced, sizes_vary)
        faults = (_fault(alias, output, size) for alias, output in interpreter.run(inputs, sides).items())
        fault = next(filter(None, faults), fault)  # several rows say more about the cause than one does
    return fault, sides


def _fault(alias: str, output: Marked, size: int) -> str | None:
    if output.mixed_by:
        return output.mixed_by
    if output.selected_by or np.shape(output.value)[:1] != (size,):
        return f"{alias} does not have one row for each that is fed"
    if (output.marks & WHOLE_BATCH).any():
        return f"{alias} depends on the size of the batch"
    if (output.marks & ~row_marks(size, output.marks.ndim)).any():
        return f"{alias} takes values from other rows"
    return None
