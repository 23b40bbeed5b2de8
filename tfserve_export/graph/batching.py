"""How a network takes its rows, and how it gives them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import LENGTHS, Batch, cycled

# An output [steps, rows, ...], or one whose first axis is rows times steps, with either of the two outermost.
Arrangement = Literal["time-major", "flat by row", "flat by step"]


class NoBatchAxis(ValueError):
    """An output that was thought to have a row for each that is fed has not."""

    def __init__(self, alias: str, rows: int, *, is_empty: bool) -> None:
        super().__init__(f"{alias} does not have one row for each of the {rows} that were fed")
        self.alias, self.is_empty = alias, is_empty


@dataclass(frozen=True)
class Padding:
    """How to pad an output whose size depends on the row."""

    value: Any = 0
    has_lengths: bool = True  # whether a second output says how much of each row is real


@dataclass(frozen=True)
class Batching:
    rows: int | None = None  # how many rows a run takes; None for any number
    unbatched: frozenset[str] = frozenset()  # the inputs that hold one example, with no batch axis
    stacked: frozenset[str] = frozenset()  # the outputs that have no batch axis
    mixing: str | None = None  # why the rows of one run may affect each other
    time_major: frozenset[str] = frozenset()  # the inputs whose rows are along their second axis
    arranged: Mapping[str, Arrangement] = field(default_factory=dict)  # the outputs whose rows do not come first
    padded: Mapping[str, Padding] = field(default_factory=dict)

    @property
    def is_free(self) -> bool:
        """Whether any batch can be fed as it is."""
        return self == Batching()

    def feeds(self, row: Batch) -> Batch:
        """What to feed for the answer to one row, which no other can then affect: as many copies as a run takes."""
        copies = cycled(row, self.rows or 1)
        copies |= {alias: copies[alias].swapaxes(0, 1) for alias in self.time_major}
        return copies | {alias: copies[alias][0, ...] for alias in self.unbatched}

    def answer(self, run: Runner, row: Batch) -> Batch:
        return self.one_row_of(run(self.feeds(row)))

    def one_row_of(self, results: Batch) -> Batch:
        """The answer to one row from the run that `feeds` gave, with a batch axis on every output."""
        rows, answers = self.rows or 1, {}
        for alias, values in results.items():
            values = rows_first(values, self.arranged.get(alias), rows)
            if alias not in self.stacked and values.shape[:1] != (rows,):
                raise NoBatchAxis(alias, rows, is_empty=values.shape[:1] == (0,))
            answers[alias] = values[np.newaxis] if alias in self.stacked else values[:1]
            if alias in self.padded and self.padded[alias].has_lengths:
                answers[alias + LENGTHS] = length_of(answers[alias])
        return answers

    def joined(self, answers: Sequence[Batch]) -> Batch:
        """Join answers into one batch, in which each padded output is as large as its largest row."""
        batch = {}
        for alias in answers[0]:
            rows = [each[alias] for each in answers]
            if alias in self.padded:
                largest = np.max([each.shape for each in rows], axis=0)
                rows = [_padded(each, largest, self.padded[alias].value) for each in rows]
            batch[alias] = np.concatenate(rows)
        return batch


def length_of(row: np.ndarray) -> np.ndarray:
    """What an output of lengths holds for that batch of one row."""
    return np.array(row.shape[1:2], np.int32)


def rows_first(values: np.ndarray, arrangement: Arrangement | None, rows: int) -> np.ndarray:
    """Rearrange an output so that its rows come first. Raises ValueError where the arrangement does not fit."""
    if arrangement == "flat by row":
        return values.reshape(rows, -1, *values.shape[1:])
    if arrangement == "flat by step":
        values = values.reshape(-1, rows, *values.shape[1:])
    return values.swapaxes(0, 1) if arrangement else values


def _padded(values: np.ndarray, shape: Sequence[int] | np.ndarray, padding: Any) -> np.ndarray:
    result = np.full(tuple(shape), padding or (b"" if values.dtype == object else 0), values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result
