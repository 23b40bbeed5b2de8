"""`output=binary`: the probability of the second of two classes, and whether it is above a threshold."""

import tensorflow as tf

from tfserve_export.config.heads import BinarySettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import HeadSettings, ModelOutputs
from tfserve_export.signature.heads.vector import VectorHead


class Binary(VectorHead[BinarySettings]):
    def __init__(self, settings: HeadSettings[BinarySettings], outputs: ModelOutputs) -> None:
        super().__init__(settings, outputs)
        if self.width > 2:
            raise InputError(
                f"output=binary needs one or two values for each row, but {self.of} has {self.width}. Use output=top_k."
            )
        self._require_labels_for(2)

    @property
    def reports_probabilities(self) -> bool:
        return True

    def predict(self, outputs: Tensors) -> Tensors:
        score = self.yes(self.matrix(outputs))
        is_yes = score > self.output.threshold
        label = {"label": tf.gather(self.names(2), tf.cast(is_yes, tf.int32))} if self.labels else {}
        return {"prediction": is_yes, "score": score} | label

    def expected_prediction(self, outputs: Batch) -> Batch:
        score = self.expected_yes(self.expected_matrix(outputs))
        is_yes = score > self.output.threshold
        label = {"label": self.expected_names(2)[is_yes.astype(int)]} if self.labels else {}
        return {"prediction": is_yes, "score": score} | label

    def classify(self, outputs: Tensors) -> Tensors:
        return self.every_class(self.no_and_yes(self.matrix(outputs)))

    def expected_classification(self, outputs: Batch) -> Batch:
        return self.expected_every_class(self.expected_no_and_yes(self.expected_matrix(outputs)))

    def regress(self, outputs: Tensors) -> Tensors:
        return {"outputs": self.yes(self.matrix(outputs))}

    def expected_regression(self, outputs: Batch) -> Batch:
        return {"outputs": self.expected_yes(self.expected_matrix(outputs))}

    def describe(self) -> dict[str, OutputDescription]:
        decisions = OutputDescription("decisions", self.labels, threshold=self.output.threshold)
        label = {"label": OutputDescription(note="the name of the predicted class")} if self.labels else {}
        return {"prediction": decisions, "score": OutputDescription("probabilities"), **label}

    def describe_method(self, method: str) -> dict[str, OutputDescription]:
        return (
            {"outputs": OutputDescription("probabilities")} if method == "regress" else super().describe_method(method)
        )

    def answer(self) -> Answer:
        return Answer("prediction", "first", self.labels, 2)
