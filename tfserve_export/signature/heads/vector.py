"""What the heads share that work on one vector of scores or values for each row."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import ScoreSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Activation
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.meaning import Meaning, activation_for, meaning_of

Scores = TypeVar("Scores", bound=ScoreSettings, covariant=True)


class VectorHead(Head[Scores]):
    """Classify gives every class in order, and Regress the one value, unless a head says otherwise."""

    activation: Activation = "softmax"  # for logits, unless the recipe or the loss says otherwise
    units: tuple[Sequence[float], Sequence[float]] = (1,), (0,)  # the scale and the offset of a value

    def __init__(self, settings: HeadSettings[Scores], outputs: ModelOutputs, *, keeps_logits: bool = False) -> None:
        """`keeps_logits` leaves the scores of several classes as the model gives them."""
        super().__init__(settings)
        self.of = outputs.chosen(self.output.of)
        self.consumed = [self.of]
        shape = outputs.answers[0][self.of].shape[1:]
        if sum(size > 1 for size in shape) > 1:
            raise InputError(
                f"output={self.output.kind} and labels need one vector for each row, "
                f"but {self.of} is {outputs.shown(self.of)}."
            )
        self.width = math.prod(shape)
        self._outputs = outputs
        if self.reads_classes and outputs.is_ranked(self.of):
            raise InputError(
                f"The model ranks {self.of} by itself, so a place in it is no class. "
                "Name the tensor before the ranking in model.outputs, or use output=raw with Predict alone."
            )
        own_names = outputs.answers[0].get("all_classes")  # as an Estimator's head lists them
        has_names = own_names is not None and own_names.dtype == object and own_names.size == self.width
        self._own_names = own_names.ravel() if own_names is not None and has_names else None
        self._keeps_logits = keeps_logits

    @property
    def reads_classes(self) -> bool:
        """Whether it takes each place in the vector for a class."""
        return True

    @cached_property
    def meaning(self) -> Meaning:
        rows = np.array([each[self.of].ravel() for each in self._outputs.answers if each[self.of].size == self.width])
        loss = self._outputs.losses.get(self.of)
        activation = activation_for(self.output, loss, self.width) or self.activation
        return meaning_of(
            self._outputs.network, self.of, rows, loss=loss, given=self.output.given, activation=activation
        )

    @property
    def reports_probabilities(self) -> bool:
        """Whether any of its replies depends on what the output is taken to mean."""
        return "classify" in self.settings.methods and not (self._keeps_logits and self.width > 1)

    def findings(self) -> list[Finding]:
        return super().findings() + ([self.meaning.finding(self.of)] if self.reports_probabilities else [])

    def questions(self) -> list[Question]:
        return self.meaning.questions(self.of, self.settings.section) if self.reports_probabilities else []

    @property
    def what_scores_are(self) -> str:
        return "logits" if self._keeps_logits else "probabilities"

    def describe_method(self, method: str) -> dict[str, OutputDescription]:
        if method == "regress":
            return {"outputs": OutputDescription("values", units=list(map(list, self.units)))}
        classes = f"the {'names' if self.labels else 'numbers'} of classes"
        return {"classes": OutputDescription(classes), "scores": OutputDescription(self.what_scores_are)}

    def classify(self, outputs: Tensors) -> Tensors:
        x = self.matrix(outputs)
        return self.every_class(self.no_and_yes(x) if self.width == 1 else self.scores(x))

    def expected_classification(self, outputs: Batch) -> Batch:
        x = self.expected_matrix(outputs)
        return self.expected_every_class(self.expected_no_and_yes(x) if self.width == 1 else self.expected_scores(x))

    def regress(self, outputs: Tensors) -> Tensors:
        if self.width != 1:
            raise InputError(
                f"signature.methods: Regress needs one number for each row, but {self.of} has {self.width}."
            )
        return {"outputs": self.rescaled(self.matrix(outputs))}

    def expected_regression(self, outputs: Batch) -> Batch:
        return {"outputs": self.expected_rescaled(self.expected_matrix(outputs))}

    # Graph code

    def matrix(self, outputs: Tensors) -> tf.Tensor:
        x = outputs[self.of]
        return x if x.shape.rank == 2 and x.shape[1] == self.width else tf.reshape(x, [-1, self.width])

    def scores(self, x: tf.Tensor) -> tf.Tensor:
        return x if self._keeps_logits else self.meaning.probabilities(x)

    def yes(self, x: tf.Tensor) -> tf.Tensor:
        """The probability of the second of two classes."""
        probabilities = self.meaning.probabilities(x)
        return probabilities if self.width == 1 else probabilities[:, 1:]

    def no_and_yes(self, x: tf.Tensor) -> tf.Tensor:
        yes = self.yes(x)
        return tf.concat([1 - yes, yes], 1)

    def rescaled(self, x: tf.Tensor) -> tf.Tensor:
        scale, offset = self.units
        return x if (scale, offset) == ((1,), (0,)) else x * scale + offset

    def every_class(self, scores: tf.Tensor) -> Tensors:
        # A constant rather than a table, so that nothing needs initialising.
        names = self.names(scores.shape[1])[tf.newaxis]
        return {"classes": tf.tile(names, [tf.shape(scores)[0], 1]), "scores": scores}

    def names(self, count: int) -> tf.Tensor:
        """The labels, or else the model's own names for its classes, or else their numbers as text."""
        if not self.labels and self._own_names is not None:
            return tf.constant(self._own_names)
        return tf.constant(self.labels or [str(index) for index in range(count)])

    # The same in NumPy, with no code in common, so that a fault in one cannot hide in the other

    def expected_matrix(self, outputs: Batch) -> np.ndarray:
        return outputs[self.of].reshape(-1, self.width)

    def expected_scores(self, x: np.ndarray) -> np.ndarray:
        return x if self._keeps_logits else self.meaning.expected_probabilities(x)

    def expected_yes(self, x: np.ndarray) -> np.ndarray:
        return self.meaning.expected_probabilities(x)[:, -1:]

    def expected_no_and_yes(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([1 - self.expected_yes(x), self.expected_yes(x)])

    def expected_rescaled(self, x: np.ndarray) -> np.ndarray:
        scale, offset = self.units
        return x * np.array(scale, x.dtype) + np.array(offset, x.dtype)

    def expected_every_class(self, scores: np.ndarray) -> Batch:
        return {"classes": np.broadcast_to(self.expected_names(scores.shape[1]), scores.shape), "scores": scores}

    def expected_names(self, count: int) -> np.ndarray:
        if not self.labels and self._own_names is not None:
            return self._own_names
        return np.array([name.encode() for name in self.settings.labels or map(str, range(count))], object)
