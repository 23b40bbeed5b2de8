"""The base of an input that the user writes."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfserve_export.config.inputs import InputSection
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, as_array
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings
from tfserve_export.signature.inputs.made_up import varied_rows


class OwnInput(Input):
    """Turns a request into inputs of the model.

    A subclass sets `specs`, and writes `convert` and `examples`. Its keys are the fields of its `Settings`, and it
    finds their values in `self.input`.
    """

    Settings = InputSection

    def __init__(self, settings: InputSettings, network: Network) -> None:
        self.input, name = settings.given, settings.given.kind
        if settings.steps:
            raise InputError(f"preprocess: the input {name} takes no steps. Call them in its convert.")
        ports = network.batched_inputs()
        with running(f"The input {name}"):
            filled = self._eagerly(self.examples())
        if not filled or filled.keys() - ports.keys():
            raise InputError(f"The input {name} gives {listing(filled)}, but the model takes: {listing(ports)}.")
        super().__init__({alias: ports[alias] for alias in filled})

    @abstractmethod
    def convert(self, request: Tensors) -> Tensors:
        """From a batch of the request's inputs to a batch of the model's, each by alias."""

    @abstractmethod
    def examples(self) -> Batch:
        """A few varied requests, as arrays with a row for each. Text is bytes, in an array of objects."""

    def expected(self, row: Batch) -> Batch:
        """What one row should become. Unless a subclass states that in NumPy, it is `convert` run eagerly."""
        return self._eagerly(row)

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return varied_rows(self.examples())

    def describe(self) -> RequestDescription:
        return RequestDescription(f"what {self.input.kind} takes")

    def _eagerly(self, rows: Batch) -> Batch:
        request = {alias: tf.constant(values, self.specs[alias].dtype) for alias, values in rows.items()}
        return {alias: as_array(each.numpy()) for alias, each in self.convert(request).items()}
