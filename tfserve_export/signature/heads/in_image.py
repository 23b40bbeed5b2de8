"""`output.coordinates=image`: boxes and masks, taken back to the pixels of the image as it was sent."""

import numpy as np
import tensorflow as tf

from tfserve_export.signature.placement import Placement

_NUDGE = 1e-6  # so that rounding never decides the cell of a pixel whose centre is on a border


def boxes_in_image(boxes: tf.Tensor, placements: tf.Tensor, *, x_first: bool, in_fractions: bool) -> tf.Tensor:
    """Corners [rows, boxes, 4] keep their order of axes. They are cut off at the image's edges."""
    place = Placement(*tf.unstack(placements[:, tf.newaxis, tf.newaxis], 6, 3))
    points = tf.cast(tf.stack(tf.split(boxes, 2, -1), 2), tf.float64)
    points = points[..., ::-1] if x_first else points
    points = points * place.model_sides if in_fractions else points
    points = tf.minimum(tf.maximum(place.start + points * place.stride, 0), place.sides)
    points = tf.where(place.is_reversed > 0, place.sides - points, points)
    points = tf.where(place.is_swapped > 0, points[..., ::-1], points)
    points = points[..., ::-1] if x_first else points
    return tf.cast(tf.concat([tf.reduce_min(points, 2), tf.reduce_max(points, 2)], -1), tf.float32)


def mask_in_image(mask: tf.Tensor, placement: tf.Tensor) -> tf.Tensor:
    """For one mask [height, width, 1]. Each pixel gets the class at its centre, or 0 where it was cropped away."""
    place, cells = Placement(*tf.unstack(placement, 6)), tf.shape(mask)
    mask = tf.pad(mask, [[1, 1], [1, 1], [0, 0]])
    for axis in (0, 1):
        centres = tf.range(place.sides[axis], dtype=tf.float64) + 0.5
        centres = tf.where(place.is_reversed[axis] > 0, centres[::-1], centres)
        count = tf.cast(cells[axis], tf.float64)
        share = (centres - place.start[axis]) / (place.stride[axis] * place.model_sides[axis])
        cell = tf.clip_by_value(tf.floor(share * count + _NUDGE), -1, count)
        mask = tf.gather(mask, tf.cast(cell, tf.int32) + 1, axis=axis)
    return tf.transpose(mask, tf.where(place.is_swapped[0] > 0, [1, 0, 2], [0, 1, 2]))


# The same in NumPy, with no code in common


def expected_box(box: np.ndarray, placement: np.ndarray, *, x_first: bool, in_fractions: bool) -> np.ndarray:
    place, spans = Placement(*placement), []
    for axis, ends in enumerate((box[1::2], box[::2]) if x_first else (box[::2], box[1::2])):
        unit = place.stride[axis] * (place.model_sides[axis] if in_fractions else 1)
        span = (place.start[axis] + unit * ends.astype(float)).clip(0, place.sides[axis])
        spans.append(np.sort(place.sides[axis] - span if place.is_reversed[axis] else span))
    return np.stack(spans[::-1] if x_first != bool(place.is_swapped[0]) else spans, 1).ravel()


def expected_mask(mask: np.ndarray, placement: np.ndarray) -> np.ndarray:
    place, cells = Placement(*placement), []
    for axis in (0, 1):
        borders = np.linspace(0, place.stride[axis] * place.model_sides[axis], mask.shape[axis] + 1)
        centres = np.arange(place.sides[axis]) + 0.5 - place.start[axis]
        cells.append(np.searchsorted(borders, centres + _NUDGE * borders[1]))
    upright = np.pad(mask, [(1, 1), (1, 1), (0, 0)])[np.ix_(*cells)]
    unreversed = np.flip(upright, tuple(np.flatnonzero(place.is_reversed)))
    return unreversed.swapaxes(0, 1) if place.is_swapped[0] else unreversed
