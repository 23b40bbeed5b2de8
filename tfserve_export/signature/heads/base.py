"""What every head has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tfserve_export.config.heads import HeadSection, LabelsSection
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import counted, listing, shape_text
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Answer, Loss
from tfserve_export.core.tensors import Batch
from tfserve_export.core.tolerance import is_float
from tfserve_export.graph.analysis.provenance import has_ancestor
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.signature.tokens import Tokens

Keys = TypeVar("Keys", bound=HeadSection, covariant=True)


@dataclass(frozen=True)
class HeadSettings(Generic[Keys]):
    output: Keys
    labels: Sequence[str]
    labels_from: LabelsSection
    methods: Sequence[str]  # of the signatures that it must answer
    section: str = "output"  # where its keys are in the recipe


@dataclass(frozen=True)
class ModelOutputs:
    """What is known of the outputs that a head works on."""

    network: Network
    answers: Sequence[Batch]  # to one row each, over inputs of many magnitudes
    losses: Mapping[str, Loss]
    input_shapes: Sequence[Mapping[str, tuple[int, ...]]]  # of the model's inputs, for each of the answers
    tokens: Tokens | None  # where the request's text is padded

    @property
    def floats(self) -> list[str]:
        return [alias for alias, values in self.answers[0].items() if is_float(values)]

    def shown(self, alias: str) -> str:
        """An output's shape for a message. A size that differs between the examples is free."""
        sizes = zip(*(each[alias].shape[1:] for each in self.answers), strict=False)
        return shape_text((None, *(each[0] if len(set(each)) == 1 else None for each in sizes)))

    def is_ranked(self, alias: str) -> bool:
        """Whether the model sorts that output itself, so that a place in it is a rank and not a class."""
        steps = np.concatenate([np.diff(each[alias].ravel().astype(float)) for each in self.answers])
        is_sorted = steps.any() and ((steps <= 0).all() or (steps >= 0).all())
        return bool(is_sorted) and has_ancestor(self.network, self.network.outputs[alias], "TopK")

    def chosen(self, named: str | None) -> str:
        """The output that `output.of` names, or the only one that could be meant."""
        if named in self.floats or (named is None and len(self.floats) == 1):
            return named or self.floats[0]
        if named is None and {"logits", "probabilities"} <= set(self.floats):  # as an Estimator's head has them
            return "probabilities"
        raise InputError(
            f"output.of must name the float output that the head works on. The model has: {listing(self.floats)}."
        )


class Head(ABC, Generic[Keys]):
    """From the model's outputs to a reply. The proof holds each piece of graph code to its twin in NumPy."""

    consumed: Sequence[str] = ()  # the model's outputs that it replaces; the others pass through
    masks: Sequence[str] = ()  # those of its own outputs that are PNGs of classes
    is_in_image = False  # whether it answers in the sent image's pixels, and so finds PLACEMENT among the outputs
    selects = False  # whether it picks among values, so that a tie can move floats too
    tokens: Tokens | None = None  # set if it needs to know the real tokens, which it then finds under REAL
    needs_spans = False  # whether it also needs their places in the text, which it then finds under SPANS

    def __init__(self, settings: HeadSettings[Keys]) -> None:
        self.settings, self.output, self.labels = settings, settings.output, list(settings.labels)

    @abstractmethod
    def predict(self, outputs: Tensors) -> Tensors: ...

    def in_reply(self, outputs: Tensors) -> Tensors:
        """What the export calls in place of `predict`, so that a head of the user's can be guarded."""
        return self.predict(outputs)

    @abstractmethod
    def expected_prediction(self, outputs: Batch) -> Batch: ...

    @abstractmethod
    def describe(self) -> dict[str, OutputDescription]:
        """What the outputs of `predict` mean, by alias. A later version is held to that."""

    def describe_method(self, method: str) -> dict[str, OutputDescription]:
        """What the outputs of `classify` or `regress` mean, by alias."""
        return {}

    def classify(self, outputs: Tensors) -> Tensors:
        raise self._has_no("Classify")

    def expected_classification(self, outputs: Batch) -> Batch:
        raise self._has_no("Classify")

    def regress(self, outputs: Tensors) -> Tensors:
        raise self._has_no("Regress")

    def expected_regression(self, outputs: Batch) -> Batch:
        raise self._has_no("Regress")

    def answer(self) -> Answer | None:
        return None

    def expected_unranked(self, outputs: Batch) -> Batch:
        """For each output of its reply that lists the best scores: all the scores, each in its class's own place."""
        return {}

    def findings(self) -> list[Finding]:
        return []

    def questions(self) -> list[Question]:
        return []

    def _question(self, key: str, seen: str, readings: Mapping[str, str]) -> Question:
        return Question(f"{self.settings.section}.{key}", seen, readings)

    def _require_labels_for(self, classes: int) -> None:
        given, count = self.settings.labels_from, len(self.labels)
        if count in (0, classes):
            return
        offset = f"set labels.offset={given.offset + classes - count}."
        remedy = {
            1: f"If the model's class 0 is a background class, {offset} Blank lines are not counted.",
            -1: f"If the first label is a heading, or a background class that the model lacks, {offset}",
        }.get(classes - count, "Give one name for each.")
        raise InputError(
            f"{given.file or 'labels.names'} gives {counted(count, 'label')} ({listing(self.labels, 3)}), "
            f"but the model has {counted(classes, 'class')}. {remedy}"
        )

    def _has_no(self, method: str) -> InputError:
        return InputError(f"signature.methods: output={self.output.kind} has no {method} form. Leave that method out.")
