"""The error of a value, and how well embeddings keep samples of one label together."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.data.table import plain_name
from tfserve_export.metrics.base import Scorer

MAX_EMBEDDINGS = 50_000  # each is compared with every other
_AT_ONCE = 256


class ValueScorer(Scorer):
    """Where a row has several values, each counts the same."""

    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._squares: list[float] = []

    def add(self, record: Record, reply: Batch) -> None:
        row = reply[self.answer.output].ravel()
        label = _numbers(record)
        if len(label) != len(row):
            wish = "one number" if len(row) == 1 else f"a list of {len(row)} numbers, in brackets and with commas"
            raise self.bad_label(record, f"It must be {wish}, as the model gives.")
        errors = np.abs(row - label)
        self._merits.append(-float(errors.mean()))
        self._squares.append(float(np.mean(errors**2)))

    def metrics(self) -> dict[str, float]:
        return {"mae": float(-self.merits().mean()), "rmse": float(np.sqrt(np.mean(self._squares)))}


def _numbers(record: Record) -> np.ndarray:
    """A label's number, or its list of them. Empty if it is neither."""
    if record.number is not None:
        return np.array([record.number])
    try:
        numbers = np.array(json.loads(record.label or ""), float).ravel()
    except (ValueError, TypeError):
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)


class NeighbourScorer(Scorer):
    """How often the nearest other sample has the same label. One whose label no other has is not asked."""

    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._vectors: list[np.ndarray] = []
        self._labels: list[str] = []

    def add(self, record: Record, reply: Batch) -> None:
        if len(self._labels) == MAX_EMBEDDINGS:
            raise InputError(
                f"verify.samples: embeddings are scored on at most {MAX_EMBEDDINGS:,} samples. Give fewer."
            )
        self._vectors.append(reply[self.answer.output])
        self._labels.append(plain_name(record.label or ""))

    def merits(self) -> np.ndarray:
        vectors = np.array(self._vectors)
        _, labels, counts = np.unique(self._labels, return_inverse=True, return_counts=True)
        nearest = []
        for start in range(0, len(vectors), _AT_ONCE):
            likeness = vectors[start : start + _AT_ONCE] @ vectors.T
            np.fill_diagonal(likeness[:, start:], -np.inf)
            nearest += likeness.argmax(1).tolist()
        return (labels[nearest] == labels)[counts[labels] > 1].astype(float)

    def metrics(self) -> dict[str, float]:
        merits = self.merits()
        if not len(merits):
            raise InputError("verify.samples: embeddings are scored by their neighbours, so a label needs two samples.")
        return {"neighbour_accuracy": float(merits.mean())}

    def chance(self) -> float | None:
        counts = np.array([count for count in Counter(self._labels).values() if count > 1])
        chance = float(counts @ (counts - 1) / counts.sum() / (len(self._labels) - 1))
        return chance if chance < 1 else None
