"""`crop`: keep the centre of each image."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.signature.steps.base import Step
from tfserve_export.signature.steps.sizes import not_negative, sides_of


class CropStep(Step[steps.Crop]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step = self.settings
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
        if step.size:
            top, left = np.maximum(sides - step.size, 0) // 2
            return row[top : top + step.size[0], left : left + step.size[1]]
        top, left = ((sides - sides * (step.fraction or 1)) / 2).astype(int)
        return row[top : sides[0] - top, left : sides[1] - left]
