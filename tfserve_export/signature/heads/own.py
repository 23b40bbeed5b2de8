"""The base of a head that the user writes."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import HeadSection
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.own_code import running
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch, as_array, each_row, joined
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.own_graph import called, require_tensors_by_alias


class OwnHead(Head):
    """Makes a reply of one of the model's outputs, `self.of`. The others pass through.

    A subclass writes `predict`. Its keys are the fields of its `Settings`, and it finds their values in `self.output`
    and the recipe's labels in `self.labels`.
    """

    Settings = HeadSection

    def __init__(self, settings: HeadSettings, outputs: ModelOutputs) -> None:
        super().__init__(settings)
        self.of = outputs.chosen(self.output.of)
        self.consumed, self._example = [self.of], outputs.answers[0]

    @abstractmethod
    def predict(self, outputs: Tensors) -> Tensors:
        """From a batch of the model's outputs to a batch of replies, each by alias."""

    def in_reply(self, outputs: Tensors) -> Tensors:
        what = f"The head {self.output.kind}"
        reply = called(what, self.predict, outputs)
        require_tensors_by_alias(what, reply)
        return reply

    def expected_prediction(self, outputs: Batch) -> Batch:
        """What the reply should be. Unless a subclass states that in NumPy, it is `predict` run eagerly, row by row."""
        with running(f"The head {self.output.kind}"):
            replies = [self.in_reply(tf.nest.map_structure(tf.constant, row)) for row in each_row(outputs)]
            return joined([{alias: as_array(each.numpy()) for alias, each in reply.items()} for reply in replies])

    def describe(self) -> dict[str, OutputDescription]:
        """Unless a subclass says more, each output depends on this class and on the order of the labels."""
        described = OutputDescription(f"what {self.output.kind} gives", self.labels)
        return dict.fromkeys(self.expected_prediction(self._example), described)

    def answer(self) -> Answer | None:
        return self._described_answer

    @cached_property
    def _described_answer(self) -> Answer | None:
        """The one output that `describe` gives the meaning of a built-in head's. With several, none is guessed."""
        with running(f"The head {self.output.kind}"):
            described, reply = self.describe(), self.expected_prediction(self._example)
            readable = [_as_answer(alias, described[alias], reply[alias]) for alias in reply if alias in described]
        answers = [each for each in readable if each]
        if any(each.reading == "first" for each in answers):  # scores beside the classes only go with those
            answers = [each for each in answers if each.reading != "argmax"]
        return answers[0] if len(answers) == 1 else None


def _as_answer(alias: str, described: OutputDescription, example: np.ndarray) -> Answer | None:
    """How an output is scored, if its description calls for that and its values in one row fit the description."""
    labels = list(described.labels or [])
    is_text, is_whole, is_float = (example.dtype.kind in kinds for kinds in ("OSU", "biu", "f"))
    if described.holds == "values" and not is_text:
        return Answer(alias, "value", labels)
    if described.labels is None:  # nothing ties its places or numbers to the classes
        return None
    if described.holds == "classes, best first" and (is_whole or (is_text and labels)):
        return Answer(alias, "first", labels, described.classes or len(labels) or None)
    has_one_for_each_class = example.size > 1 and len(labels) in (0, example.size)
    if described.holds in ("probabilities", "logits") and is_float and has_one_for_each_class:
        return Answer(alias, "argmax", labels, example.size)
    return None
