"""Score ways of preprocessing against each other on labelled samples, with the network loaded once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, each_row
from tfserve_export.data.records import Record, in_batches, stacked
from tfserve_export.graph.execute import RUN_ERRORS
from tfserve_export.images.pipelines import Pipeline
from tfserve_export.metrics import scorer_for
from tfserve_export.metrics.accuracy import Score
from tfserve_export.metrics.base import Scorer
from tfserve_export.signature.heads.vector import VectorHead
from tfserve_export.signature.inputs.base import Input
from tfserve_export.signature.interface import Interface

_HEATS = (48, 128)  # after this many samples, those that have no chance drop out
_BATCH = 16
_CLEAR = 2  # standard errors, of the difference between two pipelines on the same samples
_HOPELESS = 3


@dataclass(eq=False)
class Entrant:
    pipeline: Pipeline
    interface: Interface
    scorer: Scorer
    count: int = 0  # of the samples that it has answered
    surprise: float = 0  # the sum of -log(probability) of the labelled classes, which breaks ties

    @property
    def score(self) -> Score:
        return Score(self.scorer.metrics(), self.count, self.scorer.chance())

    def lead_over(self, other: "Entrant") -> float:
        """In standard errors."""
        gains = self.scorer.merits()[: other.count].astype(float) - other.scorer.merits()[: self.count]
        return float(gains.sum() / np.sqrt(gains @ gains)) if gains.any() else 0

    def is_clearly_ahead_of(self, other: "Entrant") -> bool:
        return self.lead_over(other) > _CLEAR


@dataclass
class Race:
    run: Runner  # takes any batch
    interface: Interface
    front_for: Callable[[Pipeline], Input | None]
    records: Sequence[Record]
    samples: Path
    entrants: dict[Pipeline, Entrant | None] = field(default_factory=dict)  # None where it does not fit the model

    def ranking(self, pipelines: Iterable[Pipeline], *, must_beat: Entrant | None = None) -> list[Entrant]:
        """Those that finish, best first. With `must_beat`, one also drops out as soon as it is not ahead of that."""
        left = [each for each in map(self._entrant, dict.fromkeys(pipelines)) if each]
        for count in (*(heat for heat in _HEATS if heat < len(self.records)), len(self.records)):
            left = [each for each in left if self._advance(each, count)]
            if must_beat:
                left = [each for each in left if each.lead_over(must_beat) > 0]
            if count < len(self.records):
                left = [each for each in left if all(other.lead_over(each) < _HOPELESS for other in left)]
        return sorted(left, key=lambda each: (-each.score.merit, round(each.surprise, 3)))

    def _entrant(self, pipeline: Pipeline) -> Entrant | None:
        if pipeline not in self.entrants:
            answer = self.interface.answer()
            assert answer
            try:
                request = replace(self.interface.request, front=self.front_for(pipeline))
            except InputError:
                self.entrants[pipeline] = None
                return None
            interface = replace(self.interface, request=request)
            self.entrants[pipeline] = Entrant(pipeline, interface, scorer_for(answer, self.samples))
        return self.entrants[pipeline]

    def _advance(self, entrant: Entrant, count: int) -> bool:
        """Have it answer the first `count` samples. False where it cannot."""
        for records in in_batches(self.records[entrant.count : count], _BATCH):
            request = stacked(records)
            try:
                answers = self.run(entrant.interface.request.expected_together(each_row(request)))
            except (*RUN_ERRORS, InputError):
                self.entrants[entrant.pipeline] = None
                return False
            reply = entrant.interface.expected(DEFAULT_SIGNATURE, request, answers)
            for row, record in enumerate(records):
                entrant.scorer.add(record, {alias: values[row, ...] for alias, values in reply.items()})
            entrant.count += len(records)
            entrant.surprise += _surprise(entrant, records, answers)
        return True


def _surprise(entrant: Entrant, records: Sequence[Record], answers: Batch) -> float:
    head, scorer = entrant.interface.head, entrant.scorer
    if not isinstance(head, VectorHead) or not scorer.answer.is_a_class:
        return 0
    x = head.expected_matrix(entrant.interface.postprocess.expected(answers))
    probabilities = head.expected_no_and_yes(x) if head.width == 1 else head.meaning.expected_probabilities(x)
    classes = [scorer.labelled_class(record, record.label or "") for record in records]
    return float(-np.log(probabilities[np.arange(len(classes)), classes].clip(1e-12)).sum())
