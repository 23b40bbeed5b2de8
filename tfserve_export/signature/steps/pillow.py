"""Pillow's `Image.resize` of 8-bit images, in its own fixed-point arithmetic."""

from typing import Any

import numpy as np
import PIL
import tensorflow as tf
from PIL import Image

from tfserve_export.signature.steps import resampling
from tfserve_export.signature.steps.resampling import HEIGHT, WIDTH, double, places, quotient

_BITS = 22
_RELEASE = tuple(int(part) for part in PIL.__version__.split(".")[:2])
# How far each filter reaches, and its weight at a distance.
_FILTERS = {
    "bilinear": (1, lambda distance: tf.maximum(1 - tf.abs(distance), 0)),
    "bicubic": (2, lambda distance: resampling.cubic(distance, -0.5)),
    "lanczos": (3, lambda distance: resampling.lanczos(distance, 3)),
}


def resize(images: tf.Tensor, size: Any, method: str) -> tf.Tensor:
    """From uint8 to uint8."""
    if method == "nearest":
        return _nearest(_nearest(images, HEIGHT, size[0]), WIDTH, size[1])
    if images.shape[-1] != 4:
        return _filtered(images, size, method)
    has_the_size = tf.reduce_all(tf.equal(tf.shape(images)[1:3], size))
    return tf.cond(has_the_size, lambda: images, lambda: _over_alpha(_filtered(_times_alpha(images), size, method)))


def expected(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    picture = Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
    return np.atleast_3d(np.array(picture.resize(size[::-1], Image.Resampling[method.upper()])))


def _nearest(images: tf.Tensor, axis: int, count: Any) -> tf.Tensor:
    """Pillow adds the stride up pixel by pixel, and the rounding of that sum decides ties."""
    stride = quotient(tf.shape(images)[axis], count)
    return resampling.picked(images, axis, tf.cumsum(tf.where(tf.range(count) > 0, stride, stride / 2)))


def _filtered(images: tf.Tensor, size: Any, method: str) -> tf.Tensor:
    """Pixels are rounded between the two passes, so their order matters."""
    return tf.cond(
        _starts_with_the_height(tf.shape(images)[HEIGHT], tf.shape(images)[WIDTH], size),
        lambda: _along(_along(images, HEIGHT, size[0], method), WIDTH, size[1], method),
        lambda: _along(_along(images, WIDTH, size[1], method), HEIGHT, size[0], method),
    )


def _starts_with_the_height(height: tf.Tensor, width: tf.Tensor, size: Any) -> tf.Tensor:
    """Whether the installed Pillow resizes the height first (python-pillow/Pillow#9524 and #9549)."""
    shrinks = height > size[0]
    if _RELEASE >= (13, 0):
        return shrinks & (height - size[0] > 2 * (width - size[1]))
    return shrinks & (height > 100 * width) & (_RELEASE >= (12, 2))


def _along(images: tf.Tensor, axis: int, count: Any, method: str) -> tf.Tensor:
    radius, kernel = _FILTERS[method]
    side = double(tf.shape(images)[axis])
    stride = quotient(side, count)
    stretch = tf.maximum(stride, 1)
    reach, centres = stretch * radius, (places(count) + 0.5) * stride
    first = tf.maximum(tf.floor(centres - reach + 0.5), 0)
    end = tf.minimum(tf.floor(centres + reach + 0.5), side)
    sources = first + tf.range(tf.reduce_max(end - first), dtype=tf.float64)
    weights = resampling.normalised(kernel(quotient(sources - centres + 0.5, stretch)) * double(sources < end))
    fixed = tf.cast(weights * 2**_BITS + tf.sign(weights) / 2, tf.int32)
    return resampling.as_levels(resampling.weighted(images, axis, sources, fixed), _BITS)


def _times_alpha(images: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.split(tf.cast(images, tf.int32), [3, 1], -1)
    return tf.cast(tf.concat([(colours * alpha + 127) // 255, alpha], -1), tf.uint8)


def _over_alpha(images: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.split(tf.cast(images, tf.int32), [3, 1], -1)
    return tf.saturate_cast(tf.concat([255 * colours // tf.where(alpha > 0, alpha, 255), alpha], -1), tf.uint8)
