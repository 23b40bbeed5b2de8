"""What every kind of input has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.steps import StepSection
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Batch, Port, Spec
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.steps import apply_steps, expected_of_steps
from tfserve_export.signature.tokens import Tokens

Keys = TypeVar("Keys", bound=InputSection, covariant=True)


@dataclass(frozen=True)
class InputSettings(Generic[Keys]):
    given: Keys
    steps: Sequence[StepSection] = ()
    fast_decode: bool = False
    webp: bool = True  # whether the server decodes it
    in_examples: bool = False  # whether requests also come as tf.Example, for Classify or Regress


class Input(ABC):
    """Turns some of a request's inputs into some of the model's."""

    specs: dict[str, Spec]  # the request's inputs that it takes
    may_be_blank: Sequence[str] = ()  # those of them for which NaN or an empty string is a value like any other
    tokens: Tokens | None = None  # where it gives the model padded tokens
    longest: int | None = None  # where it pads to the longest row of a batch: the most tokens that a row can have

    def __init__(self, ports: Mapping[str, Port]) -> None:
        self.ports = ports  # the model's inputs that it fills
        self.findings: list[Finding] = []
        self.questions: list[Question] = []

    @abstractmethod
    def convert(self, request: Tensors) -> Tensors:
        """The graph code, for a whole batch."""

    @abstractmethod
    def expected(self, row: Batch) -> Batch:
        """What `convert` should give for one row, stated without it. Raises one of RUN_ERRORS for a bad row."""

    @abstractmethod
    def examples(self) -> Batch:
        """A few ordinary rows. Empty where only trying the model can show what it takes."""

    @abstractmethod
    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        """Rows of every sort that it takes. It may start from those that were made up for the model's own inputs."""

    def as_sent(self, model_inputs: Batch) -> Batch:
        """Where it has no `examples`: the request for which the model gets these."""
        return {}

    def describe(self) -> RequestDescription:
        """What its clients rely on, beyond `specs`."""
        return RequestDescription()

    def departs_from_training(self, row: Batch) -> bool:
        """Whether it treats that row differently from a training program on purpose, as with a photo on its side."""
        return False

    def expected_spans(self, row: Batch) -> np.ndarray:
        """Where its `tokens` have spans: those that `convert` should give under SPANS for one row, as [tokens, 3]."""
        raise NotImplementedError

    def padded(self, model_inputs: Batch, length: int) -> Batch:
        """What `expected` gave for a row, as it is in a batch whose longest row has that length."""
        return model_inputs


class SingleInput(Input):
    """Fills one input of the model."""

    def __init__(self, into: str, port: Port) -> None:
        super().__init__({into: port})
        self.into, self.port = into, port

    def _after_steps(self, steps: Sequence[StepSection], values: tf.Tensor) -> Tensors:
        """What the model gets, once `preprocess` has had those values."""
        values = apply_steps(steps, values)
        shape = self._fitted(steps, values.shape[1:])
        return self._in_model_type(values if shape is None else tf.reshape(values, [-1, *shape]))

    def _expected_after_steps(self, steps: Sequence[StepSection], rows: np.ndarray) -> Batch:
        values = np.stack([expected_of_steps(steps, rows[index, ...]) for index in range(len(rows))]) if steps else rows
        shape = self._fitted(steps, tf.TensorShape(values.shape[1:]))
        return self._expected_in_model_type(values if shape is None else values.reshape(-1, *shape))

    def _fitted(self, steps: Sequence[StepSection], shape: tf.TensorShape) -> list[int] | None:
        """The shape with a last axis of 1, where the model takes one channel. None where it fits as it is."""
        if not (steps and self.port.shape) or shape.is_compatible_with(self.port.shape[1:]):
            return None
        if shape.is_fully_defined() and shape.concatenate([1]).is_compatible_with(self.port.shape[1:]):
            return [*shape, 1]
        given = shape_text(tuple(shape))
        raise InputError(f"preprocess gives rows of {given}, but the model's input {self.into} is {self.port}.")

    def _in_model_type(self, values: tf.Tensor) -> Tensors:
        dtype = tf.as_dtype(self.port.dtype)
        is_rounded = values.dtype.is_floating and dtype.is_integer
        return {self.into: tf.saturate_cast(tf.round(values), dtype) if is_rounded else tf.cast(values, dtype)}

    def _expected_in_model_type(self, values: np.ndarray) -> Batch:
        dtype = tf.as_dtype(self.port.dtype)
        if values.dtype.kind == "f" and dtype.is_integer:
            values = values.round().astype(float).clip(dtype.min, dtype.max)
        return {self.into: values.astype(dtype.as_numpy_dtype)}


def chosen_input(given: InputSection, ports: Mapping[str, Port], least_rank: int) -> str:
    """The model's input that `input.into` names, or the only one that could be meant."""
    fitting = [alias for alias, port in ports.items() if len(ports) == 1 or len(port.shape or ()) >= least_rank]
    if given.into in ports or (given.into is None and len(fitting) == 1):
        return given.into or fitting[0]
    raise InputError(
        f"input.into must name the model input that the request is converted for: one of {listing(ports)}."
    )


def require_numbers(into: str, port: Port) -> None:
    if port.dtype == "string":
        raise InputError(
            f"The model's input {into} takes bytes, which it decodes by itself. "
            "To preprocess instead, cut it after its decoder with model.inputs."
        )
