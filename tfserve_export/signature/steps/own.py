"""A step that is the user's own TensorFlow function of a batch. It is proved by running it eagerly, row by row."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import resolved
from tfserve_export.core.tensors import as_array
from tfserve_export.signature.own_graph import called
from tfserve_export.signature.steps.base import Step


class OwnFunction(Step[steps.Own]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        target = self.settings.target
        function = resolved("The step's _target_", target)
        if batch.dtype == tf.uint8 and batch.shape.rank == 4:  # pixels, which its eager run gets as floats
            batch = tf.cast(batch, tf.float32)
        arguments = self.settings.model_extra or {}
        result = called(f"The step {target}", lambda values: function(values, **arguments), batch)
        if not isinstance(result, tf.Tensor) or result.shape.rank == 0:
            raise InputError(f"The step {target} must return one tensor with a row for each row, not {result!r:.80}.")
        return result

    def expected(self, row: np.ndarray) -> np.ndarray:
        result = as_array(self.apply(tf.constant(row[np.newaxis])).numpy())
        if len(result) != 1:
            raise InputError(f"The step {self.settings.target} gives {len(result)} rows for one. It takes a batch.")
        return result[0, ...]
