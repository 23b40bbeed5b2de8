"""Layers that compute what an earlier Keras 3 did, mostly with a mask."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfserve_export.sources.formats.keras.old.changes import ATTENTIONS, MERGES
from tfserve_export.sources.formats.keras.old.configs import cannot_reproduce
from tfserve_export.sources.formats.keras.old.release import KerasRelease
from tfserve_export.sources.keras_internals import WithOwnSoftmax

_CONVOLUTIONS = ("Conv", "SeparableConv", "DepthwiseConv")


class _EndOfMask(keras.Layer):
    """A layer that took a list of tensors handed on no mask."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class _MaskBlindMerge(_EndOfMask):
    def call(self, inputs: list[Any]) -> Any:
        return super().call([tf.identity(each) for each in inputs])  # a copy has no mask


class _UnambiguousBias(keras.Layer):
    """On TensorFlow, a channels_first bias went along the last axis where that had as many values as it."""

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        _, channels, *_, width = self.compute_output_shape(input_shape)
        if channels == width and channels > 1:
            why = "with as many columns as channels, Keras 3.7 to 3.15 added its bias along another axis on TensorFlow"
            raise cannot_reproduce(self.name, type(self).__name__, why)


class _AdditiveSoftmax(keras.layers.Softmax):
    """A row that is masked throughout comes out even, where now it is zeros."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is not None:
            penalty = 3e4 if inputs.dtype == "float16" else 1e9
            inputs = inputs - penalty * (1 - ops.cast(mask, inputs.dtype))
        return super().call(inputs)


class _AdditiveAttention(WithOwnSoftmax, keras.layers.MultiHeadAttention):
    def softmax_class(self) -> type:
        return _named("Softmax", _AdditiveSoftmax)


class _ResizingCrop(keras.layers.RandomCrop):
    """At inference it took the largest centred window of the right proportions, and resized that."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        images = ops.cast(inputs, self.compute_dtype)
        resized = keras.preprocessing.image.smart_resize(
            images, (self.height, self.width), data_format=self.data_format
        )
        return ops.cast(resized, self.compute_dtype)


class _CornerCrop(keras.layers.RandomCrop):
    """At inference it cut its size from the corner of that window, and resized only what came out too small."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        images = ops.cast(inputs, self.compute_dtype)
        height, width = images.shape[self.height_axis], images.shape[self.width_axis]
        if height is None or width is None:
            raise cannot_reproduce(self.name, "RandomCrop", "in Keras 3.6 and 3.7 it needed images of a fixed size")
        top = (height - max(min(height, width * self.height // self.width), 1)) // 2
        left = (width - max(min(width, height * self.width // self.height), 1)) // 2
        window = [slice(None)] * len(images.shape)
        window[self.height_axis] = slice(top, top + self.height)
        window[self.width_axis] = slice(left, left + self.width)
        images, size = images[tuple(window)], (self.height, self.width)
        if (images.shape[self.height_axis], images.shape[self.width_axis]) == size:
            return images
        return ops.cast(ops.image.resize(images, size, data_format=self.data_format), self.compute_dtype)


def stand_in(kind: str, settings: dict[str, Any], release: KerasRelease) -> type | None:
    """The class that does what the layer did in that release, where today's does not."""
    if kind in MERGES and release.number < (3, 4):
        return _named(kind, _MaskBlindMerge, getattr(keras.layers, kind))
    if kind in ATTENTIONS and release.number < (3, 4):
        return _named(kind, _EndOfMask, getattr(keras.layers, kind))
    if kind == "Softmax" and release.number < (3, 10):
        return _named(kind, _AdditiveSoftmax)
    if kind == "MultiHeadAttention" and release.number < (3, 10):
        return _named(kind, _AdditiveAttention)
    if kind == "RandomCrop" and release.number < (3, 8):
        return _named(kind, _ResizingCrop if release.number < (3, 6) else _CornerCrop)
    is_convolution = kind.startswith(_CONVOLUTIONS) and "LSTM" not in kind and hasattr(keras.layers, kind)
    has_leading_bias = settings.get("data_format") == "channels_first" and settings.get("use_bias")
    if is_convolution and has_leading_bias and (3, 7) <= release.number < (3, 16):
        return _named(kind, _UnambiguousBias, getattr(keras.layers, kind))
    return None


def _named(name: str, *bases: type) -> type:
    """Keras 3 finds a layer's weights by the name of its class."""
    return type(name, bases, {})
