"""`input=dense`: numeric features, as one matrix or by name."""

import math

import numpy as np
import tensorflow as tf

from tfserve_export.assemble.adapter import Adapter
from tfserve_export.config.schema import Config
from tfserve_export.errors import InputError
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.tensors import Batch, Spec


class Features(Adapter):
    def __init__(self, config: Config, into: str, port: Spec) -> None:
        super().__init__(into, port)
        self._given = given = config.input
        sizes = port.shape[1:] if port.shape else (None,)
        width = None if None in sizes else math.prod(size or 1 for size in sizes)
        count = len(given.features) if isinstance(given.features, tuple) else given.features or width
        if count is None:
            raise InputError(
                f"input.features is not set, and the model's input {into} {port} does not say how many it takes."
            )
        if width not in (None, count):
            raise InputError(
                f"input.features gives {count} features, but the model's input {into} {port} takes {width}."
            )
        for key, values in (("mean", given.mean), ("scale", given.scale)):
            if values and len(values) not in (1, count):
                raise InputError(
                    f"input.{key} has {len(values)} values. Give one, or one for each of the {count} features."
                )
        self._count, self._shape = count, [-1, count] if width is None else [-1, *sizes]
        dtype = "float64" if port.dtype == "float64" else "float32"
        names = given.features if isinstance(given.features, tuple) else ()
        self._is_named = bool(names)
        self.specs = dict.fromkeys(names, Spec(dtype, (None,))) or {into: Spec(dtype, (None, count))}

    def convert(self, request: Tensors) -> tf.Tensor:
        x = tf.stack([request[name] for name in self.specs], 1) if self._is_named else request[self.into]
        if self._given.mean:
            x -= self._given.mean
        if self._given.scale:
            x /= self._given.scale
        return self._as_model_type(x if self._shape == [-1, self._count] else tf.reshape(x, self._shape))

    def examples(self) -> Batch:
        noise = np.random.default_rng(0).uniform(0, 1, (ROWS, self._count))
        x = (noise * (self._given.scale or 1) + (self._given.mean or 0)).astype(next(iter(self.specs.values())).dtype)
        return dict(zip(self.specs, x.T, strict=True)) if self._is_named else {self.into: x}
