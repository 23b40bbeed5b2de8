"""OpenCV's `resize` of 8-bit images, in the fixed-point arithmetic of its portable code.

Its builds differ from each other by a level, since they hand some methods to a CPU vendor's library.
"""

from typing import Any

import tensorflow as tf

from tfserve_export.signature.steps import resampling
from tfserve_export.signature.steps.resampling import HEIGHT, WIDTH, double, places, quotient

_BITS = 11
# How far each filter reaches, and its weight at a distance.
_FILTERS = {
    "bicubic": (2, lambda distance: resampling.cubic(distance, -0.75)),
    "lanczos": (4, lambda distance: resampling.lanczos(distance, 4)),
}


def resize(images: tf.Tensor, size: Any, method: str) -> tf.Tensor:
    """From uint8 to uint8."""
    if method == "nearest":
        for axis, count in ((HEIGHT, size[0]), (WIDTH, size[1])):
            images = resampling.picked(images, axis, places(count) * _stride(images, axis, count))
        return images
    if method == "bilinear":
        return _blended(images, _centres(images, HEIGHT, size[0]), _centres(images, WIDTH, size[1]))
    if method == "area":
        return tf.cond(
            tf.reduce_all(tf.shape(images)[1:3] >= size),
            lambda: _averaged(images, size),
            lambda: _blended(images, _area_centres(images, HEIGHT, size[0]), _area_centres(images, WIDTH, size[1])),
        )
    radius, kernel = _FILTERS[method]
    for axis, count in ((WIDTH, size[1]), (HEIGHT, size[0])):
        centres = _centres(images, axis, count)
        sources = tf.floor(centres) + tf.range(1 - radius, 1 + radius, dtype=tf.float64)
        images = resampling.weighted(images, axis, sources, _fixed(resampling.normalised(kernel(sources - centres))))
    return resampling.as_levels(images, 2 * _BITS)


def _stride(images: tf.Tensor, axis: int, count: Any) -> tf.Tensor:
    """OpenCV inverts the magnification, which can differ in the last bit from dividing the other way round."""
    return quotient(1, quotient(count, tf.shape(images)[axis]))


def _centres(images: tf.Tensor, axis: int, count: Any) -> tf.Tensor:
    """Where the new pixels lie among the old ones, which OpenCV holds in float32."""
    return double(tf.cast((places(count) + 0.5) * _stride(images, axis, count) - 0.5, tf.float32))


def _area_centres(images: tf.Tensor, axis: int, count: Any) -> tf.Tensor:
    """Where `area` enlarges either side, it blends two pixels by how far the new one reaches into the second."""
    first = tf.floor(places(count) * _stride(images, axis, count))
    beyond = places(count) + 1 - (first + 1) * quotient(count, tf.shape(images)[axis])
    beyond = tf.maximum(double(tf.cast(beyond, tf.float32)), 0)
    return first + (beyond - tf.floor(beyond))


def _fixed(weights: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.round(weights * 2**_BITS), tf.int32)


def _blended(images: tf.Tensor, down: tf.Tensor, across: tf.Tensor) -> tf.Tensor:
    """Between the two nearest pixels along each axis. The shifts drop the bits that OpenCV's 16-bit products drop."""
    sources = tf.floor(across) + double([0, 1])
    lines = resampling.weighted(images, WIDTH, sources, _fixed(1 - tf.abs(sources - across)))
    lines, quarters = tf.bitwise.right_shift(lines, 4), 0
    for source in (tf.floor(down), tf.floor(down) + 1):
        share = resampling.weighted(lines, HEIGHT, source, _fixed(1 - tf.abs(source - down)))
        quarters += tf.bitwise.right_shift(share, 16)
    return resampling.as_levels(quarters, 2)


def _averaged(images: tf.Tensor, size: Any) -> tf.Tensor:
    """The mean of what each new pixel covers. Overlaps are counted in whole numbers, so that the sums are exact."""
    sides = tf.shape(images)[1:3]
    for axis, dtype in ((WIDTH, tf.int32), (HEIGHT, tf.float64)):
        side, count = double(sides[axis - 1]), double(size[axis - 1])
        starts = places(size[axis - 1]) * side
        sources = tf.floor(quotient(starts, count)) + tf.range(tf.math.ceil(side / count) + 1, dtype=tf.float64)
        overlaps = tf.minimum(starts + side, (sources + 1) * count) - tf.maximum(starts, sources * count)
        images = resampling.weighted(images, axis, sources, tf.cast(tf.maximum(overlaps, 0), dtype))
    means = quotient(images, tf.reduce_prod(double(sides)))
    is_halved = tf.reduce_all(tf.equal(sides, tf.multiply(size, 2)))  # only then is a half rounded up
    return tf.cast(tf.where(is_halved, tf.floor(means + 0.5), tf.round(means)), tf.uint8)
