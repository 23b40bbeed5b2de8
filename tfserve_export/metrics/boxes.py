"""Mean average precision, as PASCAL VOC has it since 2010. A sample's label lists its boxes."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from tfserve_export.core.boxes import overlaps
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.metrics.base import Scorer

_LEAST_OVERLAP = 0.5


class BoxScorer(Scorer):
    allows_no_label = True

    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._labelled: Counter[int] = Counter()
        self._answered: dict[int, list[tuple[float, bool]]] = defaultdict(list)  # each box's score, and if it is right

    def add(self, record: Record, reply: Batch) -> None:
        classes, boxes = self._labelled_boxes(record)
        self._labelled.update(classes.tolist())
        found = {role: reply[alias] for role, alias in self.answer.beside.items()}
        matched: set[int] = set()
        for place in range(int(found["count"])):
            index = self.answered_class(found["classes"][place])
            overlap = np.where(classes == index, overlaps(reply[self.answer.output][place], boxes), 0)
            is_right = overlap.max(initial=0) >= _LEAST_OVERLAP and int(overlap.argmax()) not in matched
            matched |= {int(overlap.argmax())} if is_right else set()
            self._answered[index].append((float(found["scores"][place]), bool(is_right)))
        self._merits.append(2 * len(matched) - len(boxes) - int(found["count"]))

    def metrics(self) -> dict[str, float]:
        return {"mean_ap": float(np.mean([self._average_precision(index) for index in self._labelled] or 0))}

    def chance(self) -> float:
        return 0

    def _average_precision(self, index: int) -> float:
        are_right = np.array([is_right for _, is_right in sorted(self._answered[index], key=lambda box: -box[0])], bool)
        precisions = are_right.cumsum() / np.arange(1, len(are_right) + 1)
        best_from_there_on = np.maximum.accumulate(precisions[::-1])[::-1]
        return best_from_there_on[are_right].sum() / self._labelled[index]

    def _labelled_boxes(self, record: Record) -> tuple[np.ndarray, np.ndarray]:
        try:
            entries = json.loads(record.label or "[]")
            entries = [entries] if isinstance(entries, dict) else entries
            names = [str(entry["class"]) for entry in entries]
            boxes = np.array([entry["box"] for entry in entries], float).reshape(len(entries), 4)
        except (ValueError, KeyError, TypeError) as cause:
            raise self.bad_label(
                record, 'It must be a list such as [{"class": "cat", "box": [0, 0, 9, 9]}].'
            ) from cause
        return np.array([self.labelled_class(record, name) for name in names], int), boxes
