"""What every scorer has."""

import re
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.data.table import plain_name

NO_CLASS = -1  # for a reply such as "unsure", which a head of the user's may give


class Scorer(ABC):
    """Takes labelled samples one at a time, and keeps only what its metrics need."""

    allows_no_label = False  # whether an empty label means that a sample has none of the classes

    def __init__(self, answer: Answer, samples: Path) -> None:
        self.answer, self.samples = answer, samples
        self._merits: list[float] = []

    @abstractmethod
    def add(self, record: Record, reply: Batch) -> None:
        """`reply` is to that one row, without a batch axis."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """One of them is among MEASURES."""

    def merits(self) -> np.ndarray:
        """How good the answer to each sample was. It tells whether two models differ by more than chance."""
        return np.array(self._merits)

    def chance(self) -> float | None:
        """What answers that had nothing to do with the samples would score, where that is known."""
        return None

    def better_order(self) -> dict[int, int]:
        """For each class that the samples clearly take for another: that other one."""
        return {}

    def labelled_class(self, record: Record, label: str) -> int:
        names, count = self._indices, self.answer.classes or len(self.answer.labels)
        plain = plain_name(label)
        index = names.get(label, names.get(plain))
        if index is not None:
            return index
        number = re.fullmatch(r"(\d{1,18})(\.0*)?", {"false": "0", "true": "1"}.get(plain, label))
        if number and (not count or int(number[1]) < count):
            return self._first_of_its_name(int(number[1]))
        index_text = f"an index from 0 to {count - 1}" if count else "a class index"
        choices = (
            f"one of {listing(self.answer.labels)}, or {index_text}"
            if names
            else f"{index_text}, as the recipe has no labels"
        )
        raise self.bad_label(record, f"It must be {choices}.", label)

    def answered_class(self, found: bytes | int) -> int:
        """The index of the class in a reply, or NO_CLASS."""
        if isinstance(found, bytes):
            name = found.decode(errors="replace")
            return self._indices.get(name, NO_CLASS)
        if found < 0 or (self.answer.labels and found >= len(self.answer.labels)):
            return NO_CLASS
        return self._first_of_its_name(int(found))

    def bad_label(self, record: Record, wish: str, label: str | None = None) -> InputError:
        return InputError(
            f"verify.samples: {record.where} has the label {(label or record.label or '')[:80]!r}. {wish}"
        )

    def _first_of_its_name(self, index: int) -> int:
        """Classes of one name are one class."""
        return self._indices[self.answer.labels[index]] if self.answer.labels else index

    @cached_property
    def _indices(self) -> dict[str, int]:
        """By exact name, and otherwise by plain name."""
        last_first = list(enumerate(self.answer.labels))[::-1]
        return {plain_name(name): index for index, name in last_first} | {name: index for index, name in last_first}
