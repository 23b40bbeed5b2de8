"""`output=regression`: the model's values, in the units of the problem."""

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import RegressionSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import HeadSettings, ModelOutputs
from tfserve_export.signature.heads.vector import VectorHead
from tfserve_export.signature.transformers.target import TargetScaler


class Regression(VectorHead[RegressionSettings]):
    def __init__(self, settings: HeadSettings[RegressionSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings, outputs)
        self.units = self.output.scale, self.output.offset
        if not {len(self.output.scale), len(self.output.offset)} <= {1, self.width}:
            raise InputError(
                f"output.scale and output.offset need one value, or one for each of the {self.width} outputs."
            )
        self._require_labels_for(self.width)
        self._target = None
        if self.output.transform:
            self._target = TargetScaler(self.output.transform, self.output.column, self.width, settings.section)
            self.units = self._target.units()

    def questions(self) -> list[Question]:
        return super().questions() + (self._target.questions if self._target else [])

    def rescaled(self, x: tf.Tensor) -> tf.Tensor:
        return self._target.undone(x) if self._target else super().rescaled(x)

    def expected_rescaled(self, x: np.ndarray) -> np.ndarray:
        return self._target.expected_undone(x) if self._target else super().expected_rescaled(x)

    @property
    def reads_classes(self) -> bool:
        return "classify" in self.settings.methods

    def predict(self, outputs: Tensors) -> Tensors:
        return {"prediction": self.rescaled(self.matrix(outputs))}

    def expected_prediction(self, outputs: Batch) -> Batch:
        return {"prediction": self.expected_rescaled(self.expected_matrix(outputs))}

    def describe(self) -> dict[str, OutputDescription]:
        return {"prediction": OutputDescription("values", self.labels, units=list(map(list, self.units)))}

    def answer(self) -> Answer:
        return Answer("prediction", "value", self.labels)
