"""Where the model's pixels lie in the image that was sent, so that a head can answer in that image's own pixels."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.images.orientation import TURNS
from tfserve_export.signature.steps import expected_of_steps
from tfserve_export.signature.steps.resampling import double, quotient

PLACEMENT = "/placement"  # the key under which a head finds float64 [rows, 6, 2], beside the model's outputs
Values = TypeVar("Values", tf.Tensor, np.ndarray)


class Placement(NamedTuple, Generic[Values]):
    """Each is a pair, for the height and the width of the upright image."""

    sides: Values  # of that image
    model_sides: Values  # of what the model got
    start: Values  # where the model's first pixel begins in the image
    stride: Values  # the image's pixels in one of the model's
    is_reversed: Values  # 1 where turning the file upright reversed that axis
    is_swapped: Values  # both 1 where it swapped the axes


def placements(pipeline: Sequence[steps.StepSection], stored: tf.Tensor, orientations: tf.Tensor) -> tf.Tensor:
    """The graph code, from the files' sides [rows, 2] and their EXIF orientations."""
    turns = tf.gather([TURNS[each] for each in sorted(TURNS)], orientations - 1)
    is_swapped = tf.tile(turns[:, :1], [1, 2])
    upright = sides = double(tf.where(is_swapped, stored[:, ::-1], stored))
    start, stride = tf.zeros_like(sides), tf.ones_like(sides)
    for step in pipeline:
        if isinstance(step, steps.Resize):
            resized = _resized(step, sides)
            stride, sides = stride * quotient(sides, resized), resized
        elif isinstance(step, steps.Crop | steps.Pad):
            margin, sides = _framed(step, sides)
            start += margin * stride
    placement = Placement(
        sides=upright,
        model_sides=sides,
        start=start,
        stride=stride,
        is_reversed=double(turns[:, 1:]),
        is_swapped=double(is_swapped),
    )
    return tf.stack(list(placement), 1)


def _resized(step: steps.Resize, sides: tf.Tensor) -> tf.Tensor:
    size = tf.zeros_like(sides) + step.size
    if not step.keep_aspect:
        return size
    choose = tf.reduce_max if step.keep_aspect == "cover" else tf.reduce_min
    return tf.maximum(tf.round(sides * choose(quotient(size, sides), 1, keepdims=True)), 1)


def _framed(step: steps.Crop | steps.Pad, sides: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels that the step takes off the top and the left, and the sides that it leaves."""
    if isinstance(step, steps.Pad):
        padded = tf.maximum(sides, step.size)
        return -tf.floor((padded - sides) / 2), padded
    if step.box:
        left, top, right, bottom = step.box
        return double([top, left]), tf.zeros_like(sides) + double([bottom - top, right - left])
    if step.size:
        kept = tf.minimum(sides, step.size)
        return tf.floor((sides - kept) / 2), kept
    margin = tf.floor((sides - sides * step.fraction) / 2)
    return margin, sides - 2 * margin


def expected_placement(pipeline: Sequence[steps.StepSection], stored: Sequence[int], orientation: int) -> np.ndarray:
    """The placement of one image in NumPy, found by watching what each step does to a probe."""
    is_swapped = orientation > 4
    is_reversed = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    upright = sides = np.array(stored[::-1] if is_swapped else stored)
    start, stride = np.zeros(2), np.ones(2)
    for step in (step for step in pipeline if isinstance(step, steps.Geometric)):
        after = np.array(expected_of_steps([step], np.zeros((*sides, 1), np.float32)).shape[:2])
        if isinstance(step, steps.Resize):
            stride = stride * sides / after
        elif isinstance(step, steps.Crop):
            numbered = np.arange(sides.prod()).reshape(*sides, 1)
            start = start + stride * np.unravel_index(expected_of_steps([step], numbered)[0, 0, 0], sides)
        else:
            start = start - stride * ((after - sides) // 2)
        sides = after
    return np.array([upright, sides, start, stride, is_reversed, (is_swapped, is_swapped)], float)
