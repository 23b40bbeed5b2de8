"""`output=raw`: the model's outputs as they are. With labels, also the best classes."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import RawSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.analysis.provenance import choices_behind, holds_indices
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads import several
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.heads.top_k import TopK
from tfserve_export.signature.heads.vector import VectorHead


def make(settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> Head:
    if settings.output.heads:
        return several.make(settings, outputs)
    is_predict_only = set(settings.methods) <= {"predict"}
    if settings.labels and is_predict_only and outputs.is_ranked(outputs.chosen(settings.output.of)):
        return LabelledRanks(settings, outputs)
    if settings.labels:
        return Labelled(settings, outputs)
    return Raw(settings, outputs) if is_predict_only else RawVector(settings, outputs)


class Raw(Head[RawSettings]):
    def __init__(self, settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        self._of = outputs.chosen(self.output.of) if self.output.of or len(outputs.floats) == 1 else None
        self._width = outputs.answers[0][self._of].size if self._of else 1
        self._is_ranked = bool(self._of and outputs.is_ranked(self._of))
        self._ranked_indices = _ranked_indices(outputs, self._of) if self._of and self._is_ranked else []

    def predict(self, outputs: Tensors) -> Tensors:
        return {}

    def expected_prediction(self, outputs: Batch) -> Batch:
        return {}

    def describe(self) -> dict[str, OutputDescription]:
        return _as_given(self._of, self.output)

    def answer(self) -> Answer | None:
        if self._is_ranked:
            return Answer(self._ranked_indices[0], "first", []) if len(self._ranked_indices) == 1 else None
        return Answer(self._of, "argmax", [], self._width) if self._of and self._width != 1 else None


class RawVector(VectorHead[RawSettings]):
    """For Classify and Regress, which need one vector for each row."""

    def __init__(self, settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings, outputs, keeps_logits=settings.output.keeps_logits)
        self.consumed, self.units = (), (self.output.scale, self.output.offset)

    def predict(self, outputs: Tensors) -> Tensors:
        return {}

    def expected_prediction(self, outputs: Batch) -> Batch:
        return {}

    def describe(self) -> dict[str, OutputDescription]:
        return _as_given(self.of, self.output)

    def answer(self) -> Answer | None:
        return Answer(self.of, "argmax", [], self.width) if self.width > 1 else None


class Labelled(TopK[RawSettings]):
    """Where the model's output is itself called `scores`, `classes` names those in their own order."""

    def __init__(self, settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings, outputs, keeps_logits=settings.output.keeps_logits)
        taken = {"classes"} if self.of == "scores" else {"classes", "scores"}
        self.consumed = sorted(taken & outputs.answers[0].keys())

    @property
    def reports_probabilities(self) -> bool:
        return super().reports_probabilities and (self.of != "scores" or "classify" in self.settings.methods)

    def predict(self, outputs: Tensors) -> Tensors:
        if self.of == "scores":
            return {"classes": self.every_class(self.matrix(outputs))["classes"]}
        return super().predict(outputs)

    def expected_prediction(self, outputs: Batch) -> Batch:
        if self.of == "scores":
            return {"classes": self.expected_every_class(self.expected_matrix(outputs))["classes"]}
        return super().expected_prediction(outputs)

    def expected_unranked(self, outputs: Batch) -> Batch:
        return {} if self.of == "scores" else super().expected_unranked(outputs)

    def describe(self) -> dict[str, OutputDescription]:
        described = super().describe()
        if self.of == "scores":
            described = {"classes": replace(described["classes"], holds="classes in the model's order")}
        return _as_given(self.of, self.output) | described

    classify, expected_classification = VectorHead.classify, VectorHead.expected_classification

    def answer(self) -> Answer:
        return Answer(self.of, "argmax", self.labels, self.width)


class LabelledRanks(Head[RawSettings]):
    """For a model that gives its best classes by itself. `classes` names the indices that it gives."""

    def __init__(self, settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        scores = outputs.chosen(self.output.of)
        found = _ranked_indices(outputs, scores)
        if len(found) != 1:
            raise InputError(
                f"The model ranks {scores} by itself, and no one output holds the indices that labels could name. "
                "Leave out labels, or name the tensor before the ranking in model.outputs."
            )
        (self._indices,) = found
        self.consumed = sorted({"classes"} & outputs.answers[0].keys())
        count = choices_behind(outputs.network, outputs.network.outputs[self._indices])
        highest = max(int(each[self._indices].max()) for each in outputs.answers)
        self._require_labels_for(count or max(len(self.labels), highest + 1))

    def predict(self, outputs: Tensors) -> Tensors:
        return {"classes": tf.gather(self.labels, outputs[self._indices])}

    def expected_prediction(self, outputs: Batch) -> Batch:
        return {"classes": np.array([name.encode() for name in self.labels], object)[outputs[self._indices]]}

    def describe(self) -> dict[str, OutputDescription]:
        return {"classes": OutputDescription("classes, best first", self.labels, len(self.labels))}

    def answer(self) -> Answer:
        return Answer("classes", "first", self.labels, len(self.labels))


def _ranked_indices(outputs: ModelOutputs, scores: str) -> list[str]:
    """The outputs that say which class each of the ranked scores belongs to."""
    first, network = outputs.answers[0], outputs.network
    alike = [alias for alias in network.outputs if first[alias].shape == first[scores].shape]
    return [
        alias for alias in alike if first[alias].dtype.kind == "i" and holds_indices(network, network.outputs[alias])
    ]


def _as_given(alias: str | None, stated: RawSettings) -> dict[str, OutputDescription]:
    """For an output that passes through, where `output.given` says what it holds."""
    return {alias: OutputDescription(stated.given, is_own=True)} if alias and stated.given != "auto" else {}
