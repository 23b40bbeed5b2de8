"""Resample one axis of images as a sparse product, which is exact in integers and linear in the pixels."""

import math
from typing import Any

import tensorflow as tf

HEIGHT, WIDTH = 1, 2


def double(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.float64)


def quotient(dividend: Any, divisor: Any) -> tf.Tensor:
    """Grappler turns a plain division by a constant into a product, whose last bit can choose another pixel."""
    return tf.math.divide_no_nan(double(dividend), double(divisor))


def places(count: Any) -> tf.Tensor:
    """0, 1, 2 ... as a float64 column."""
    return double(tf.range(count))[:, tf.newaxis]


def weighted(images: tf.Tensor, axis: int, sources: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """In the type of `weights`. Both tables are [new pixels, taps], and a source beyond an edge is that edge."""
    order = [axis, *(other for other in range(4) if other != axis)]
    lines = tf.transpose(images, order)
    shape, count = tf.shape(lines), tf.shape(weights)[0]
    sources = tf.clip_by_value(tf.cast(sources, tf.int32), 0, shape[0] - 1)
    targets = tf.broadcast_to(tf.range(count)[:, tf.newaxis], tf.shape(sources))
    sums = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.reshape(tf.stack([targets, sources], -1), [-1, 2]),
        a_values=tf.reshape(weights, [-1]),
        a_shape=tf.cast(tf.stack([count, shape[0]]), tf.int64),
        b=tf.cast(tf.reshape(lines, [shape[0], tf.reduce_prod(shape[1:])]), weights.dtype),
    )
    sums = tf.reshape(sums, [count, shape[1], shape[2], shape[3]])
    return tf.transpose(sums, [order.index(each) for each in range(4)])


def picked(images: tf.Tensor, axis: int, sources: tf.Tensor) -> tf.Tensor:
    """The pixels in which those positions lie."""
    last = tf.shape(images)[axis] - 1
    return tf.gather(images, tf.minimum(tf.cast(tf.reshape(sources, [-1]), tf.int32), last), axis=axis)


def as_levels(sums: tf.Tensor, bits: int) -> tf.Tensor:
    """uint8 from fixed-point numbers with that many bits after the point. A half is rounded up."""
    return tf.saturate_cast(tf.bitwise.right_shift(sums + 2 ** (bits - 1), bits), tf.uint8)


def cubic(distance: tf.Tensor, slope: float) -> tf.Tensor:
    """Keys's kernel, with that slope at a distance of 1."""
    x = tf.abs(distance)
    near, far = ((slope + 2) * x - (slope + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * slope
    return tf.where(x < 1, near, far * double(x < 2))


def lanczos(distance: tf.Tensor, lobes: int) -> tf.Tensor:
    angle = distance * math.pi
    value = quotient(tf.sin(angle) * tf.sin(angle / lobes) * lobes, angle * angle)
    return tf.where(tf.abs(distance) < 1e-9, tf.ones_like(value), value * double(tf.abs(distance) < lobes))


def normalised(weights: tf.Tensor) -> tf.Tensor:
    return quotient(weights, tf.reduce_sum(weights, 1, keepdims=True))
