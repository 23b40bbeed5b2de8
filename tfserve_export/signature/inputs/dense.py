"""`input=dense`: the columns of a table, as one matrix or by name."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import DenseSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import doubt
from tfserve_export.core.tensors import Batch, Port, Spec, over_json
from tfserve_export.graph.analysis.parsers import parsed_features, parser_of
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings, SingleInput, chosen_input, require_numbers
from tfserve_export.signature.inputs.example_features import ExampleFeatures
from tfserve_export.signature.inputs.transformed import TransformedTable
from tfserve_export.signature.made_up import varied_rows

_HARMLESS_ROUNDING, _MOST_ROUNDING_IN_EXAMPLES = 1e-5, 1e-3  # of a feature, once it is scaled


def make(settings: InputSettings[DenseSettings], network: Network) -> Input:
    ports = network.batched_inputs()
    given, columns = settings.given, {alias: port for alias, port in ports.items() if port.shape == (None, 1)}
    if given.transform or given.categories:
        into = chosen_input(given, ports, least_rank=2)
        return TransformedTable(settings, into, ports[into])
    is_scaled = bool(given.mean or given.scale or settings.steps)
    if not is_scaled and (parser := parser_of(network)):
        return ExampleFeatures(given, network, parsed_features(network, parser))
    names_all_or_none = given.features is None or (isinstance(given.features, tuple) and {*given.features} == {*ports})
    is_several_or_text = len(columns) > 1 or (
        len(ports) == 1 and any(each.dtype == "string" for each in columns.values())
    )
    if is_several_or_text and names_all_or_none and not (given.into or is_scaled):
        return OneValueEach(columns)
    into = chosen_input(given, ports, least_rank=2)
    return Features(settings, into, ports[into])


class OneValueEach(Input):
    """For a model with an input [rows, 1] for each column."""

    def __init__(self, ports: Mapping[str, Port]) -> None:
        super().__init__(ports)
        self.specs = {alias: Spec(over_json(port.dtype), (None,)) for alias, port in ports.items()}

    def convert(self, request: Tensors) -> Tensors:
        return {alias: tf.cast(tf.expand_dims(request[alias], 1), port.dtype) for alias, port in self.ports.items()}

    def expected(self, row: Batch) -> Batch:
        return {alias: port.array(row[alias]).reshape(-1, 1) for alias, port in self.ports.items()}

    def examples(self) -> Batch:
        return {}

    def as_sent(self, model_inputs: Batch) -> Batch:
        return {alias: spec.array(model_inputs[alias])[:, 0] for alias, spec in self.specs.items()}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        rows = zip(*(for_the_model[alias] for alias in self.ports), strict=True)
        return [
            Varied(self.as_sent(dict(ChainMap(*(each.values for each in row)))), all(each.is_usual for each in row))
            for row in rows
        ]


class Features(SingleInput):
    def __init__(self, settings: InputSettings[DenseSettings], into: str, port: Port) -> None:
        super().__init__(into, port)
        given, self._steps = settings.given, settings.steps
        require_numbers(into, port)
        self._mean, self._scale = given.mean, given.scale
        self._names = given.features if isinstance(given.features, tuple) else ()
        sizes = port.shape[1:] if port.shape else (None,)
        if given.features and not all(step.keeps_shape for step in self._steps):
            sizes = (given.feature_count,)
        self._count = self._feature_count(given, None if None in sizes else math.prod(size or 1 for size in sizes))
        self._shape = (self._count,) if None in sizes else tuple(size or 1 for size in sizes)
        self._dtypes = self._sent_types(in_examples=settings.in_examples)  # of each feature
        self._dtype = "float64" if "float64" in self._dtypes else self._dtypes[0]
        by_name = {name: Spec(dtype, (None,)) for name, dtype in zip(self._names, self._dtypes, strict=False)}
        self.specs = by_name or {into: Spec(self._dtype, (None, self._count))}

    def convert(self, request: Tensors) -> Tensors:
        columns = [tf.cast(request[name], self._dtype) for name in self._names]
        x = tf.stack(columns, 1) if columns else request[self.into]
        if self._mean:
            x -= np.array(self._mean, self._dtype)
        if self._scale:
            x /= np.array(self._scale, self._dtype)
        return self._after_steps(self._steps, x if self._shape == (self._count,) else tf.reshape(x, [-1, *self._shape]))

    def expected(self, row: Batch) -> Batch:
        x = np.column_stack([row[name] for name in self._names]) if self._names else row[self.into]
        if self._mean or self._scale:
            x = (x - np.array(self._mean or 0, x.dtype)) / np.array(self._scale or 1, x.dtype)
        return self._expected_after_steps(self._steps, x.reshape(-1, *self._shape))

    def examples(self) -> Batch:
        noise = np.random.default_rng(0).uniform(0, 1, (ROWS, self._count))
        return self._as_sent(noise.round() if tf.as_dtype(self._dtype).is_integer else noise)

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        if self._steps:
            return varied_rows(self.examples())
        fitting = (each for each in for_the_model[self.into] if each.values[self.into].size == self._count)
        return [Varied(self._as_sent(each.values[self.into].reshape(1, -1)), each.is_usual) for each in fitting]

    def describe(self) -> RequestDescription:
        return RequestDescription(is_scaled=bool(self._mean or self._scale or self._steps))

    def _as_sent(self, matrix: np.ndarray) -> Batch:
        """The request for which the model gets that."""
        if self._mean or self._scale:
            matrix = matrix * np.array(self._scale or 1, float) + (self._mean or 0)
        if not self._names:
            return {self.into: matrix.astype(self._dtype)}
        return {name: self.specs[name].array(column) for name, column in zip(self._names, matrix.T, strict=True)}

    def _feature_count(self, given: DenseSettings, width: int | None) -> int:
        count = given.feature_count or width
        own = f"the model's input {self.into} {self.port}"
        if count is None:
            raise InputError(f"input.features is not set, and {own} does not say how many it takes.")
        if width not in (None, count):
            raise InputError(f"input.features gives {count} features, but {own} takes {width}.")
        for key, values in (("mean", given.mean), ("scale", given.scale)):
            if values and len(values) not in (1, count):
                raise InputError(
                    f"input.{key} has {len(values)} values. Give one, or one for each of the {count} features."
                )
        return count

    def _sent_types(self, *, in_examples: bool) -> list[str]:
        """Integers stay integers, since float32 cannot tell large ids apart."""
        takes_integers, is_scaled = tf.as_dtype(self.port.dtype).is_integer, bool(self._mean or self._scale)
        takes_integers &= not self._steps  # which may well make ids of floats
        if self.port.dtype == "float64" or (takes_integers and not is_scaled):
            return [over_json(self.port.dtype)] * self._count
        if takes_integers:
            seen = f"What input.mean and input.scale give is rounded, since {self.into} takes {self.port.dtype}."
            self.questions.append(doubt("preprocess", seen, "training rounded its scaled features too"))
        # A feature far from zero, such as a Unix time, would lose its digits in float32 before its mean is subtracted.
        rounding = np.spacing(np.abs(np.array(self._mean or 0, np.float32))) / 2 / np.array(self._scale or 1)
        rounding = np.broadcast_to(rounding, self._count)
        if not in_examples:
            return ["float64" if each > _HARMLESS_ROUNDING else "float32" for each in rounding]
        if rounding.max() > _MOST_ROUNDING_IN_EXAMPLES:
            feature = (self._names or range(self._count))[int(rounding.argmax())]
            raise InputError(
                f"signature.methods: a tf.Example holds float32, which would move the scaled feature {feature} "
                f"by up to {rounding.max():.2g}. Leave out classify and regress, or send smaller numbers."
            )
        return ["float32"] * self._count
