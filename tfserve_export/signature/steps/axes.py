"""The steps that work along the axes of one example."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.signature.steps.base import Step


class MeanStep(Step[steps.Mean]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        axis, rank = self.settings.axis, batch.shape.rank - 1
        if not -rank <= axis < rank:
            raise ValueError(f"an example has no axis {axis}")
        return tf.reduce_mean(tf.cast(batch, tf.float32), axis % rank + 1)

    def expected(self, row: np.ndarray) -> np.ndarray:
        return np.asarray(row.mean(self.settings.axis, dtype=float), np.float32)


class TransposeStep(Step[steps.Transpose]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        axes = self.settings.axes or reversed(range(batch.shape.rank - 1))
        return tf.transpose(batch, [0, *(axis + 1 for axis in axes)])

    def expected(self, row: np.ndarray) -> np.ndarray:
        return row.transpose(self.settings.axes)
