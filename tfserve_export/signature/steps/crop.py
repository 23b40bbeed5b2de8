"""`crop`: keep the centre of each image, or a box."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.images.reading import checked
from tfserve_export.signature.steps.base import Step
from tfserve_export.signature.steps.sizes import not_negative, sides_of


class CropStep(Step[steps.Crop]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step = self.settings
        if step.box:
            left, top, right, bottom = step.box
            fits = tf.reduce_all(tf.shape(batch)[1:3] >= [bottom, right])
            batch = checked(batch, fits, f"The image is too small: crop needs {right} x {bottom} pixels for its box.")
            return tf.slice(batch, [0, top, left, 0], [-1, bottom - top, right - left, -1])
        spans = []
        for axis, side in enumerate(sides_of(batch)):
            if step.size:
                start = not_negative(side - step.size[axis]) // 2
                spans.append(slice(start, start + step.size[axis]))
            else:  # rounds as tf.image.central_crop does
                exact = side if isinstance(side, int) else tf.cast(side, tf.float64)
                margin = (exact - exact * (step.fraction or 1)) / 2
                start = int(margin) if isinstance(side, int) else tf.cast(margin, tf.int32)
                spans.append(slice(start, side - start))
        return batch[:, spans[0], spans[1]]

    def expected(self, row: np.ndarray) -> np.ndarray:
        step, sides = self.settings, np.array(row.shape[:2])
        if step.box:
            left, top, right, bottom = step.box
            if (sides < (bottom, right)).any():
                raise ValueError(f"it is too small: crop needs {right} x {bottom} pixels for its box")
            return row[top:bottom, left:right]
        if step.size:
            top, left = np.maximum(sides - step.size, 0) // 2
            return row[top : top + step.size[0], left : left + step.size[1]]
        top, left = ((sides - sides * (step.fraction or 1)) / 2).astype(int)
        return row[top : sides[0] - top, left : sides[1] - left]
