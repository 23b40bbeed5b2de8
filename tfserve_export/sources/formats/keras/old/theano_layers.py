"""Convolutions and pools with padding='same', as Theano padded them."""

from typing import Any

import tensorflow as tf
from tf_keras import layers

from tfserve_export.sources.formats.keras.old.layers import from_channels_last, to_channels_last


def _padded_convolution(layer: Any, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Theano puts half a window before the first value, whatever the stride."""
    spans = [(size - 1) * rate + 1 for size, rate in zip(layer.kernel_size, layer.dilation_rate, strict=True)]
    margins = [(span // 2, (span - 1) // 2) for span in spans]
    padded = tf.pad(to_channels_last(inputs, layer.data_format), [(0, 0), *margins, (0, 0)])
    outputs = tf.nn.convolution(padded, kernel, list(layer.strides), "VALID", dilations=list(layer.dilation_rate))
    return from_channels_last(outputs, layer.data_format)


class TheanoConv1D(layers.Conv1D):
    convolution_op = _padded_convolution


class TheanoConv2D(layers.Conv2D):
    convolution_op = _padded_convolution


class TheanoConv3D(layers.Conv3D):
    convolution_op = _padded_convolution


class TheanoPooling(layers.Layer):
    def __init__(
        self, kind: str, rank: int, pool_size: Any, strides: Any, padding: str, data_format: Any = None, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.kind, self.data_format = kind, data_format or "channels_last"
        self.window = (pool_size,) * rank if isinstance(pool_size, int) else tuple(pool_size)
        self.strides = (strides,) * rank if isinstance(strides, int) else tuple(strides)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = to_channels_last(inputs, self.data_format)
        if self.kind == "Max":
            pooled = self._pool(tf.nn.max_pool, values, values.dtype.min)
        else:  # the padding does not count towards an average
            pooled = self._pool(tf.nn.avg_pool, values, 0) / self._pool(tf.nn.avg_pool, tf.ones_like(values), 0)
        return from_channels_last(pooled, self.data_format)

    def _pool(self, pool: Any, values: tf.Tensor, filler: float) -> tf.Tensor:
        before = [size - 2 if size > 2 and size % 2 else size - 1 for size in self.window]
        margins = [(count, size - 1 - count) for count, size in zip(before, self.window, strict=True)]
        padded = tf.pad(values, [(0, 0), *margins, (0, 0)], constant_values=filler)
        return pool(padded, list(self.window), list(self.strides), "VALID")


THEANO_STAND_INS = (TheanoConv1D, TheanoConv2D, TheanoConv3D, TheanoPooling)
