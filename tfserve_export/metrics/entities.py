"""F1 over entities, as CoNLL has it: one counts only if its class, its start and its end are all right."""

import json
from pathlib import Path

from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.metrics.base import Scorer


class EntityScorer(Scorer):
    allows_no_label = True

    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._right = self._answered = self._labelled = 0

    def add(self, record: Record, reply: Batch) -> None:
        starts, ends, count = (reply[self.answer.beside[role]] for role in ("starts", "ends", "count"))
        classes = reply[self.answer.output]
        answered = {(self.answered_class(classes[at]), int(starts[at]), int(ends[at])) for at in range(int(count))}
        labelled = self._labelled_entities(record)
        self._right += len(answered & labelled)
        self._answered += len(answered)
        self._labelled += len(labelled)
        self._merits.append(-len(answered ^ labelled))

    def metrics(self) -> dict[str, float]:
        in_all = self._answered + self._labelled
        return {
            "f1": 2 * self._right / in_all if in_all else 1.0,
            "precision": self._right / max(self._answered, 1),
            "recall": self._right / max(self._labelled, 1),
        }

    def chance(self) -> float:
        return 0

    def _labelled_entities(self, record: Record) -> set[tuple[int, int, int]]:
        try:
            entries = json.loads(record.label or "[]")
            entries = [entries] if isinstance(entries, dict) else entries
            named = [(str(entry["class"]), int(entry["start"]), int(entry["end"])) for entry in entries]
        except (ValueError, KeyError, TypeError) as cause:
            wish = 'It must be a list such as [{"class": "PER", "start": 0, "end": 5}].'
            raise self.bad_label(record, wish) from cause
        return {(self.labelled_class(record, name), start, end) for name, start, end in named}
