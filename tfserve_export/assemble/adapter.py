"""What turns a request's inputs into one input of the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.errors import InputError
from tfserve_export.findings import Finding
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.execute import reason
from tfserve_export.tensors import Batch, Spec, row_count


class Adapter(ABC):
    specs: dict[str, Spec]  # the request inputs that it takes

    def __init__(self, into: str, port: Spec) -> None:
        self.into, self.port = into, port
        self.findings: list[Finding] = []

    @abstractmethod
    def convert(self, request: Tensors) -> tf.Tensor:
        """As served: the whole batch."""

    @abstractmethod
    def examples(self) -> Batch: ...

    def convert_plainly(self, request: Tensors) -> tf.Tensor:
        return self.convert(request)

    def reference(self, request: Batch, names: Sequence[str]) -> np.ndarray:
        """Eagerly, and row by row. `names` say where the rows came from."""
        rows = []
        for row in range(row_count(request)):
            one = {alias: tf.constant(request[alias][row : row + 1]) for alias in self.specs}
            try:
                rows.append(self.convert_plainly(one))
            except tf.errors.OpError as cause:
                example = names[row] if names else "A made-up image"
                raise InputError(
                    f"{example} cannot be preprocessed: {reason(cause)}. Check it, and preprocess."
                ) from cause
        return np.concatenate(rows)

    def _as_model_type(self, values: tf.Tensor) -> tf.Tensor:
        dtype = tf.as_dtype(self.port.dtype)
        is_rounded = values.dtype.is_floating and dtype.is_integer
        return tf.saturate_cast(tf.round(values), dtype) if is_rounded else tf.cast(values, dtype)
