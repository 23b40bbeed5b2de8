"""`resize`."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.images.reading import checked
from tfserve_export.signature.steps import opencv, opencv_reference, pillow
from tfserve_export.signature.steps.base import Step
from tfserve_export.signature.steps.sizes import bounded, require_bounded, sides_of

_TOO_LONG = f"too long: resize takes at most {steps.MAX_RESIZED_SIDE} pixels on a side"


class ResizeStep(Step[steps.Resize]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step = self.settings
        size: Any = step.size
        if step.keep_aspect:
            sides = tf.cast(tf.stack(sides_of(batch)), tf.float64)
            factor = (tf.reduce_max if step.keep_aspect == "cover" else tf.reduce_min)(size / sides)
            rounded = tf.maximum(tf.round(sides * factor), 1)
            if step.keep_aspect == "cover":
                batch = bounded(step, batch, rounded[0], rounded[1])
            size = tf.cast(rounded, tf.int32)
        if step.is_in_8_bits:
            return self._in_8_bits(batch, size)
        if step.antialias:
            batch = bounded(step, batch, size[0], sides_of(batch)[1])  # it changes the height first, at the full width
            return tf.image.resize(batch, size, step.method, antialias=True)
        corners = step.convention == "align_corners"
        if step.method == "area":
            return tf.raw_ops.ResizeArea(images=batch, size=size, align_corners=corners)
        op = {
            "bilinear": tf.raw_ops.ResizeBilinear,
            "nearest": tf.raw_ops.ResizeNearestNeighbor,
            "bicubic": tf.raw_ops.ResizeBicubic,
        }
        half_pixel = step.convention == "half_pixel"
        return op[step.method](images=batch, size=size, align_corners=corners, half_pixel_centers=half_pixel)

    def _in_8_bits(self, batch: tf.Tensor, size: Any) -> tf.Tensor:
        step, channels = self.settings, batch.shape[-1]
        batch = checked(
            batch, tf.reduce_max(tf.shape(batch)[1:3]) <= steps.MAX_RESIZED_SIDE, f"The image is {_TOO_LONG}."
        )
        batch = bounded(step, batch, sides_of(batch)[0], size[1])  # the width may change first, at the full height
        levels = tf.saturate_cast(tf.round(batch) if batch.dtype.is_floating else batch, tf.uint8)
        resize = pillow.resize if step.convention == "pillow" else opencv.resize
        resized = tf.cast(resize(levels, size, step.method), tf.float32)
        resized.set_shape([batch.shape[0], *((None, None) if step.keep_aspect else size), channels])
        return resized

    def expected(self, row: np.ndarray) -> np.ndarray:
        step = self.settings
        size, sides = np.array(step.size), np.array(row.shape[:2])
        if step.keep_aspect:
            factor = (size / sides).max() if step.keep_aspect == "cover" else (size / sides).min()
            size = np.maximum(np.round(sides * factor), 1).astype(int)
        require_bounded(step, row, *size)
        if step.is_in_8_bits:
            if sides.max() > steps.MAX_RESIZED_SIDE:
                raise ValueError(f"it is {_TOO_LONG}")
            require_bounded(step, row, sides[0], size[1])
            library = pillow.expected if step.convention == "pillow" else opencv_reference.expected
            levels = row.round().clip(0, 255).astype(np.uint8)
            return library(levels, (int(size[0]), int(size[1])), step.method).astype(np.float32)
        if step.antialias:  # TensorFlow changes the height first
            require_bounded(step, row, size[0], sides[1])
        if step.convention == "half_pixel":
            return tf.image.resize(row, size, step.method, antialias=step.antialias).numpy()
        # The function for any method would skip an image that has the size already, which the op does not always do.
        resize = getattr(tf.compat.v1.image, f"resize_{step.method.replace('nearest', 'nearest_neighbor')}")
        return resize(row[np.newaxis], size, align_corners=step.convention == "align_corners")[0].numpy()
