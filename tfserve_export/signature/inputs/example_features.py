"""`input=dense` on a model that parses tf.Example: requests carry its features by name."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.artefacts.savedmodel.api import to_examples
from tfserve_export.config.inputs import DenseSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, Port, Spec, joined
from tfserve_export.graph.analysis.expectations import known_keys
from tfserve_export.graph.analysis.parsers import ParsedFeature
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS, InputMaker
from tfserve_export.graph.network import Network
from tfserve_export.graph.strings import PLAIN_WORDS
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import SingleInput

_LISTS = {"float32": ("FloatList", "float_list"), "int64": ("Int64List", "int64_list")}
_LISTS["string"] = ("BytesList", "bytes_list")


class ExampleFeatures(SingleInput):
    """The graph writes each row's tf.Example, so the model's own parser, and all that follows it, stay as they are."""

    def __init__(self, given: DenseSettings, network: Network, features: Sequence[ParsedFeature]) -> None:
        ((into, port),) = network.batched_inputs().items()
        super().__init__(into, port)
        specs = {each.name: _spec(each) for each in features}
        names = given.features if isinstance(given.features, tuple) else specs
        if not specs or not specs.keys() >= set(names):
            raise InputError(f"input.features must name features that the model parses. It has: {listing(specs, 20)}.")
        self.specs = {name: specs[name] for name in names}
        words = [key for key in known_keys(network) if isinstance(key, bytes)] or PLAIN_WORDS
        self._maker = InputMaker(network, {into: Port("string", (None,), port.tensor)}, words=words)

    def convert(self, request: Tensors) -> Tensors:
        entries = []
        for name, spec in self.specs.items():
            kind, field = _LISTS[spec.dtype]
            values = tf.reshape(request[name], [-1, _size(spec)])
            feature = _encoded("Feature", {field: _encoded(kind, {"value": values})})
            entries.append(
                _encoded("Features.FeatureEntry", {"key": tf.fill(tf.shape(feature), name), "value": feature})
            )
        example = _encoded("Example", {"features": _encoded("Features", {"feature": tf.concat(entries, 1)})})
        return {self.into: tf.reshape(example, self._shape)}

    def expected(self, row: Batch) -> Batch:
        (example,) = to_examples({name: row[name] for name in self.specs})
        return {self.into: np.array([example.SerializeToString()], object).reshape(self._shape)}

    def examples(self) -> Batch:
        return joined([self._as_sent(each) for each in self._maker.batch(ROWS)[self.into]])

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return [
            Varied(self._as_sent(each.values[self.into].flat[0]), each.is_usual) for each in for_the_model[self.into]
        ]

    @property
    def _shape(self) -> list[int]:
        return [-1, *[1] * (len(self.port.shape or (None,)) - 1)]

    def _as_sent(self, serialized: bytes) -> Batch:
        features, row = tf.train.Example.FromString(serialized).features.feature, {}
        for name, spec in self.specs.items():
            values = list(getattr(features[name], _LISTS[spec.dtype][1]).value) or [
                b"" if spec.dtype == "string" else 0
            ]
            row[name] = np.resize(spec.array(values), [1, *(size or 1 for size in (spec.shape or ())[1:])])
        return row


def _spec(feature: ParsedFeature) -> Spec:
    """One that may have any number of values takes one."""
    shape = tuple(size or 1 for size in feature.shape or ())
    return Spec(feature.dtype.name, (None,) if math.prod(shape) == 1 else (None, *shape))


def _size(spec: Spec) -> int:
    return math.prod(size or 1 for size in spec.shape or ())


def _encoded(message: str, fields: Tensors) -> tf.Tensor:
    """[rows, 1] messages, from [rows, values] for each field."""
    first = next(iter(fields.values()))
    sizes = tf.tile([[tf.shape(each)[1] for each in fields.values()]], [tf.shape(first)[0], 1])
    return tf.io.encode_proto(sizes, list(fields.values()), list(fields), f"tensorflow.{message}")[:, tf.newaxis]
