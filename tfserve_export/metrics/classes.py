"""Accuracy, where a sample has one class, and F1, where it has any number."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.data.table import plain_name
from tfserve_export.metrics.base import NO_CLASS, Scorer
from tfserve_export.metrics.order import better_order


class ClassScorer(Scorer):
    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._labelled: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._pairs: Counter[tuple[int, int]] = Counter()

    def add(self, record: Record, reply: Batch) -> None:
        row = reply[self.answer.output].ravel()
        found = self.answered_class(int(row.argmax()) if self.answer.reading == "argmax" else row[0])
        wanted = self.labelled_class(record, record.label or "")
        self._labelled[wanted] += 1
        self._answered[found] += 1
        if found != NO_CLASS:
            self._pairs[found, wanted] += 1
        self._merits.append(found == wanted)

    def better_order(self) -> dict[int, int]:
        return better_order(self._pairs)

    def metrics(self) -> dict[str, float]:
        return {"accuracy": float(np.mean(self._merits))}

    def chance(self) -> float | None:
        if len(self._labelled) == 1:
            return 1 / self.answer.classes if self.answer.classes else None
        return sum(count * self._answered[each] for each, count in self._labelled.items()) / len(self._merits) ** 2


class LabelSetScorer(Scorer):
    """F1 over all pairs of a sample and a class."""

    allows_no_label = True

    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._labelled: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._right = 0

    def add(self, record: Record, reply: Batch) -> None:
        found = set(map(self.answered_class, reply[self.answer.output][reply[self.answer.beside["present"]]]))
        wanted = self._labelled_classes(record)
        self._labelled.update(wanted)
        self._answered.update(found)
        self._right += len(found & wanted)
        self._merits.append(-len(found ^ wanted))

    def metrics(self) -> dict[str, float]:
        return {"f1": self._f1(self._right)}

    def chance(self) -> float:
        return self._f1(sum(count * self._answered[each] for each, count in self._labelled.items()) / len(self._merits))

    def _f1(self, right: float) -> float:
        total = self._labelled.total() + self._answered.total()
        return 2 * right / total if total else 1

    def _labelled_classes(self, record: Record) -> set[int]:
        text = record.label or ""
        parts = [text] if plain_name(text) in self._indices else re.split(r"[;|,]", text)
        with suppress(ValueError):
            parts = list(map(str, json.loads(text))) if text.startswith("[") else parts
        parts = [part.strip() for part in parts if part.strip()]
        flags = [{"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}.get(part.lower()) for part in parts]
        if len(parts) == self.answer.classes and None not in flags:
            if flags == [0, 1]:
                raise self.bad_label(record, "That could be both classes, or a flag for each. Give class names.")
            return {self.answered_class(index) for index, flag in enumerate(flags) if flag}
        return {self.labelled_class(record, part) for part in parts}
