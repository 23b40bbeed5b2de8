"""The base of a head that the user writes."""

from abc import abstractmethod

import tensorflow as tf

from tfserve_export.config.heads import HeadSection
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.own_code import running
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
