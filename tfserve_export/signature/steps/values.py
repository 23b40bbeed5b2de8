"""The steps that change values, and keep the shape."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.signature.steps.base import Step


class ScaleStep(Step[steps.Scale]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step = self.settings
        if step.range:
            low, high = step.range
            return tf.cast(batch, tf.float32) * ((high - low) / 255) + low
        return tf.cast(batch, tf.float32) * step.factor + step.offset

    def expected(self, row: np.ndarray) -> np.ndarray:
        step, values = self.settings, row.astype(np.float32)
        if step.range:
            low, high = step.range
            return values * np.float32((high - low) / 255) + np.float32(low)
        return values * np.float32(step.factor) + np.float32(step.offset)


class NormalizeStep(Step[steps.Normalize]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        return (tf.cast(batch, tf.float32) - self.settings.mean) / self.settings.std

    def expected(self, row: np.ndarray) -> np.ndarray:
        mean, std = np.array(self.settings.mean, np.float32), np.array(self.settings.std, np.float32)
        return (row.astype(np.float32) - mean.squeeze()) / std.squeeze()


class StandardizeStep(Step[steps.Standardize]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        """tf.image.per_image_standardization, in fewer passes over the pixels."""
        images = tf.cast(batch, tf.float32)
        centred = images - tf.reduce_mean(images, [1, 2, 3], keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), [1, 2, 3], keepdims=True)
        count = images.shape[1:].num_elements() or tf.cast(tf.reduce_prod(tf.shape(images)[1:]), tf.float32)
        return centred * tf.math.rsqrt(tf.maximum(variance, 1 / count))

    def expected(self, row: np.ndarray) -> np.ndarray:
        return ((row - row.mean(dtype=float)) / max(row.std(dtype=float), row.size**-0.5)).astype(np.float32)


class ReverseChannelsStep(Step[steps.ReverseChannels]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        return tf.reverse(batch, [3])

    def expected(self, row: np.ndarray) -> np.ndarray:
        return row[..., ::-1]
