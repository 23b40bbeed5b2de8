"""Ask what an input's first axis is, where the source does not treat it as a batch."""

import numpy as np

from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Batch, cycled, each_row, row_count, take
from tfserve_export.core.tolerance import Tolerance, is_float
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.graph.rows import outputs_that_read_later_rows
from tfserve_export.study.evidence import Evidence
from tfserve_export.study.rows import is_made_for_one_row, require_rows_apart, usual_inputs
from tfserve_export.study.time_major import with_rows_second

_MOST_DIFFERENT_ROWS = 24
# A stride, a window or a delay along the first axis shows only in a long batch, which is cheap where rows are small.
_LONG_BATCH_ROWS, _LONG_BATCH_VALUES = 1024, 2**14
_READINGS = {
    "add": "the whole input is one example, such as a waveform or a history; requests send a list of those",
    "time_major": "the input is [steps, rows, ...]; requests send it with the rows first",
    "loop": "each entry along that axis is an example, to be answered as if it came alone",
}


def first_axis_questions(
    network: Network, evidence: Evidence, batching: Batching, tolerance: Tolerance
) -> list[Question]:
    """None for a model that keeps the rows of a batch apart, or that reads only the first of them.

    Raises CheckFailed where batch norm in training mode is as likely a cause, since no reading would mend that.
    """
    is_shown_apart = not (batching.mixing or batching.rows == 1 or batching.stacked or batching.padded)
    batched = _inputs_that_take_several(network, batching)
    if is_shown_apart or batching.time_major or batching.arranged or not batched:
        return []
    rows = usual_inputs(evidence)
    # A plain list of numbers is as likely to be one example as a batch, so there extreme rows count too.
    are_lists = all(rows[alias].ndim == 1 and rows[alias].dtype != object for alias in batched)
    if are_lists:
        rows = evidence.model_inputs(evidence.groups()[0][:_MOST_DIFFERENT_ROWS])
    seen = _Observed(network, batching, rows, batched, tolerance)
    reshaped = seen.reshaped()
    changed = [] if is_made_for_one_row(network) else seen.changed()
    if not reshaped and not changed:
        return []

    readings = dict(_READINGS)
    if with_rows_second(network) is None:
        del readings["time_major"]
        if not reshaped and not are_lists:
            require_rows_apart(network, evidence, batching.mixing, "auto", tolerance)
    fed = listing([f"{alias} {shape_text(seen.feeds[alias].shape)}" for alias in batched])
    if reshaped:
        outcome = f"comes back as {listing([f'{each} {shape_text(seen.together[each].shape)}' for each in reshaped])}"
    else:
        outcome = f"gives each entry another {listing(changed)} than it gets alone"
    message = f"The first axis of {listing(batched)} may be no batch: {fed} {outcome}."
    return [Question("model.batch", message, readings)]


def _inputs_that_take_several(network: Network, batching: Batching) -> list[str]:
    leading = {alias: (network.input_shape(alias) or (None,))[0] for alias in network.inputs}
    return [alias for alias, size in leading.items() if alias not in batching.unbatched and size != 1]


def _batch_size(batching: Batching, rows: Batch) -> int:
    if batching.rows not in (None, 1):
        return batching.rows
    few = max(row_count(rows), 2)
    # A row of ids, or a string, is small and yet may take long.
    if any(each.dtype == object or (each.ndim > 1 and not is_float(each)) for each in rows.values()):
        return few
    row_size = max(sum(each[0].size for each in rows.values()), 1)
    return max(few, min(_LONG_BATCH_ROWS, _LONG_BATCH_VALUES // row_size))


class _Observed:
    """What the source gives for a batch that repeats `rows`, and for each of its rows alone.

    Inputs that are not `batched` are always those of the first row.
    """

    def __init__(
        self, network: Network, batching: Batching, rows: Batch, batched: list[str], tolerance: Tolerance
    ) -> None:
        self._network, self._batched, self._padded, self._tolerance = network, batched, batching.padded, tolerance
        first, varying = take(rows, slice(1)), {alias: rows[alias] for alias in batched}
        self._count, self._copies = _batch_size(batching, varying), batching.rows or 1
        self.feeds = batching.feeds(first) | cycled(varying, self._count)
        with NetworkRunner(network) as run:
            try:
                self.together = run(self.feeds)
                alone = [run(batching.feeds(first | row)) for row in each_row(varying)]
            except RUN_ERRORS:  # it was written for one row
                self.together = {}
                return
        self._alone = [alone[row % len(alone)] for row in range(self._count)]

    def reshaped(self) -> list[str]:
        """The outputs that read several rows, and are not those rows' own answers in some other arrangement."""
        odd = [alias for alias in self.together if not self._has_rows_first(alias) and not self._is_rearranged(alias)]
        if not odd:
            return []
        reading = outputs_that_read_later_rows(self._network, self.feeds, self._batched)
        return [alias for alias in odd if alias in reading or not self._is_answer_to_first_row(alias)]

    def changed(self) -> list[str]:
        """The outputs that have a row for each that was fed, which is not the one that it gets alone."""
        changed = []
        for alias, values in self.together.items():
            sizes = {each[alias].size for each in self._alone}
            if self._has_rows_first(alias) and alias not in self._padded and sizes == {self._copies * values[0].size}:
                alone = [each[alias].reshape(self._copies, *values.shape[1:])[0] for each in self._alone]
                if not self._are_alike(values, np.array(alone, values.dtype)):
                    changed.append(alias)
        return changed

    def _has_rows_first(self, alias: str) -> bool:
        values, alone = self.together[alias], self._alone[0][alias]
        if values.shape[:1] != (self._count,):
            return False
        may_be_padded_to_the_longest = alias in self._padded or alone.shape[:1] == (self._copies,)
        return may_be_padded_to_the_longest or values.size * self._copies == alone.size * self._count

    def _is_rearranged(self, alias: str) -> bool:
        """Sorted values can be compared whichever axis holds the rows."""
        values = self.together[alias]
        if not values.size:
            return False
        alone = np.concatenate([each[alias].ravel() for each in self._alone])
        return self._are_alike(np.sort(values, None).repeat(self._copies), np.sort(alone))

    def _is_answer_to_first_row(self, alias: str) -> bool:
        """An empty one is no answer to a list: a short waveform makes no frame at all."""
        values = self.together[alias]
        if not values.size and all(self.feeds[each].ndim == 1 for each in self._batched):
            return False
        return self._are_alike(values, self._alone[0][alias])

    def _are_alike(self, actual: np.ndarray, expected: np.ndarray) -> bool:
        return not self._tolerance.compare(actual={"": actual}, expected={"": expected}).faults
