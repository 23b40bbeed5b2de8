"""Scores on labelled samples, one for each way to read an answer."""

from pathlib import Path

from tfserve_export.core.scores import Answer, Reading
from tfserve_export.metrics.base import Scorer
from tfserve_export.metrics.boxes import BoxScorer
from tfserve_export.metrics.classes import ClassScorer, LabelSetScorer
from tfserve_export.metrics.entities import EntityScorer
from tfserve_export.metrics.masks import MaskScorer
from tfserve_export.metrics.vectors import NeighbourScorer, ValueScorer

_SCORERS: dict[Reading, type[Scorer]] = {
    "argmax": ClassScorer,
    "first": ClassScorer,
    "label set": LabelSetScorer,
    "value": ValueScorer,
    "neighbour": NeighbourScorer,
    "mask": MaskScorer,
    "boxes": BoxScorer,
    "entities": EntityScorer,
}


def scorer_for(answer: Answer, samples: Path) -> Scorer:
    return _SCORERS[answer.reading](answer, samples)
