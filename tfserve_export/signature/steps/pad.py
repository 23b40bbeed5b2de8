"""`pad`: put each image into the centre of a larger one."""

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.signature.steps.base import Step
from tfserve_export.signature.steps.sizes import bounded, not_negative, require_bounded, sides_of


class PadStep(Step[steps.Pad]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step, batch = self.settings, tf.cast(batch, tf.float32)
        assert step.size
        gaps = [not_negative(size - side) for size, side in zip(step.size, sides_of(batch), strict=True)]
        batch = bounded(step, batch, *(side + gap for side, gap in zip(sides_of(batch), gaps, strict=True)))
        return tf.pad(
            batch, [[0, 0], *([gap // 2, gap - gap // 2] for gap in gaps), [0, 0]], constant_values=step.value
        )

    def expected(self, row: np.ndarray) -> np.ndarray:
        step, sides = self.settings, np.array(row.shape[:2])
        assert step.size
        require_bounded(step, row, *np.maximum(sides, step.size))
        around = [(gap // 2, (gap + 1) // 2) for gap in np.maximum(step.size - sides, 0)]
        return np.pad(row, [*around, (0, 0)], constant_values=step.value)
