"""Values that know which rows of the batch they depend on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

# A mark is a set of bits: one for each row, and one for what depends on the batch as a whole, such as its size.
_ROW_BITS = 29  # a larger batch uses them over again; being prime, this number divides none of the usual sizes
ANY_ROW = 2**_ROW_BITS - 1
WHOLE_BATCH = 2**_ROW_BITS


@dataclass(frozen=True)
class Marked:
    value: Any  # an array, or what stands for a tensor list or a table
    marks: np.ndarray  # of the value's rank, and of size 1 along the axes on which they are all the same
    selected_by: int = 0  # for a list of entries whose length depends on data, as from Where: the marks of that data
    mixed_by: str | None = None  # how one of its values came to depend on several rows

    @classmethod
    def unmarked(cls, value: Any) -> Self:
        return cls(value, np.zeros((1,) * getattr(value, "ndim", 0), np.int32))

    @property
    def all_marks(self) -> int:
        return int(np.bitwise_or.reduce(self.marks, axis=None))

    @property
    def full_marks(self) -> np.ndarray:
        """One for each value."""
        return np.broadcast_to(self.marks, self.value.shape)

    def depending_on(self, other: "Marked", bits: int) -> Self:
        """This value, once the `bits` of another have had a say in all of it."""
        return replace(self, marks=self.marks | bits, mixed_by=self.mixed_by or other.mixed_by) if bits else self


def row_marks(count: int, rank: int) -> np.ndarray:
    return to_rank(np.left_shift(1, np.arange(count, dtype=np.int32) % _ROW_BITS), rank)


def to_rank(marks: np.ndarray, rank: int) -> np.ndarray:
    """Add axes of size 1 at the end, up to that rank."""
    return marks.reshape(marks.shape + (1,) * (rank - marks.ndim))


def joined_along(marks: np.ndarray, axes: Iterable[int], *, keepdims: bool = True) -> np.ndarray:
    axes = tuple(axes)
    joined = np.asarray(np.bitwise_or.reduce(marks, axis=axes, keepdims=True))
    return joined if keepdims else joined.squeeze(axes)


def compact(marks: np.ndarray) -> np.ndarray:
    """Cut down to size 1 every axis along which nothing changes."""
    for axis in range(marks.ndim):
        if marks.shape[axis] <= 1:
            continue
        first = marks.take([0], axis)
        if (marks == first).all():
            marks = first
    return marks


def mixes_rows(marks: np.ndarray | int) -> bool:
    rows = marks & ANY_ROW
    return bool(np.any(rows & (rows - 1)))  # taking away the lowest bit leaves another
