"""The base of an input that the user writes, and what stands between it and the export."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfserve_export.config.inputs import InputSection
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import Batch, Spec, as_array
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings
from tfserve_export.signature.made_up import varied_rows
from tfserve_export.signature.own_graph import called, require_tensors_by_alias


class OwnInput(ABC):
    """Turns a request into inputs of the model.

    A subclass sets `specs`, and writes `convert` and `examples`. Its keys are the fields of its `Settings`, and it
    finds their values in `self.input`.
    """

    Settings = InputSection
    specs: dict[str, Spec]  # the request's inputs that it takes

    def __init__(self, settings: InputSettings, network: Network) -> None:
        self.input = settings.given

    @abstractmethod
    def convert(self, request: Tensors) -> Tensors:
        """From a batch of the request's inputs to a batch of the model's, each by alias."""

    @abstractmethod
    def examples(self) -> Batch:
        """A few varied requests, as arrays with a row for each."""

    def expected(self, row: Batch) -> Batch:
        """What one row should become. Unless a subclass states that in NumPy, it is `convert` run eagerly."""
        return {alias: as_array(each.numpy()) for alias, each in self.convert(_as_tensors(row, self.specs)).items()}


class GuardedInput(Input):
    """Gives the user's input its own part of a request, holds it to the model, and reports what it raises."""

    def __init__(self, settings: InputSettings, network: Network) -> None:
        self._kind, self._what = settings.given.kind, f"The input {settings.given.kind}"
        if settings.steps:
            raise InputError(f"preprocess: the input {self._kind} takes no steps. Call them in its convert.")
        with running(self._what):
            self._own: OwnInput = settings.given.maker()(settings, network)
            self.specs = self._own.specs
            self._examples = _as_tensors(self._own.examples(), self.specs)
        filled, ports = self.convert(self._examples), network.batched_inputs()
        if filled.keys() - ports.keys():
            raise InputError(f"{self._what} gives {listing(filled)}, but the model takes: {listing(ports)}.")
        for alias, tensor in filled.items():
            port = ports[alias]
            if tensor.dtype != port.dtype or (port.shape and not tensor.shape[1:].is_compatible_with(port.shape[1:])):
                given = f"{tensor.dtype.name} {shape_text((None, *tensor.shape[1:]))}"
                raise InputError(f"{self._what} gives {alias} as {given}, but the model takes {port}.")
        super().__init__({alias: ports[alias] for alias in filled})

    def convert(self, request: Tensors) -> Tensors:
        filled = called(self._what, self._own.convert, {alias: request[alias] for alias in self.specs})
        require_tensors_by_alias(self._what, filled)
        return filled

    def expected(self, row: Batch) -> Batch:
        try:
            with running(self._what):
                filled = self._own.expected({alias: row[alias] for alias in self.specs})
                return {alias: port.array(filled[alias]) for alias, port in self.ports.items()}
        except InputError as error:
            if isinstance(error.__cause__, ValueError | tf.errors.OpError):  # which is how an input refuses a row
                raise error.__cause__ from None
            raise

    def examples(self) -> Batch:
        return {alias: as_array(each.numpy()) for alias, each in self._examples.items()}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return varied_rows(self.examples())

    def describe(self) -> RequestDescription:
        return RequestDescription(f"what {self._kind} takes")


def _as_tensors(rows: Batch, specs: Mapping[str, Spec]) -> Tensors:
    return {alias: tf.constant(rows[alias], spec.dtype) for alias, spec in specs.items()}
