"""What the steps share that change the size of images [rows, height, width, channels]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.core.errors import InputError
from tfserve_export.images.reading import checked


def settles_size(step: steps.StepSection) -> bool:
    return isinstance(step, steps.Geometric) and step.settles_size


def with_sizes(pipeline: Sequence[steps.StepSection], size: tuple[int, int] | None) -> list[steps.StepSection]:
    """The pipeline with the model's input size in each step that leaves its own out."""
    filled = []
    for step in pipeline:
        if isinstance(step, steps.Geometric) and step.needs_size:
            if size is None:
                raise InputError(
                    f"preprocess: {step.type} needs a size, and the model takes any. Set input.image_size."
                )
            step = step.model_copy(update={"size": size})
        filled.append(step)
    return filled


def sides_of(images: tf.Tensor) -> list[Any]:
    """Height and width: numbers where they are known, so that the next step's are known too, else tensors."""
    return [images.shape[axis] or tf.shape(images)[axis] for axis in (1, 2)]


def not_negative(amount: Any) -> Any:
    return max(amount, 0) if isinstance(amount, int) else tf.maximum(amount, 0)


def bounded(step: steps.Pad | steps.Resize, images: tf.Tensor, height: Any, width: Any) -> tf.Tensor:
    """The images, unless the step would blow them up: a strip of a few bytes can ask for gigabytes."""
    assert step.size
    if images.shape[1:3].is_fully_defined():  # the recipe chose this size, and no request can change it
        return images
    limit = steps.MAX_SQUARES * max(step.size) ** 2
    own, made = (tf.cast(a, tf.float64) * tf.cast(b, tf.float64) for a, b in (sides_of(images), (height, width)))
    message = (
        f"The image is too long and thin: {step.type} would enlarge it to more than {limit} pixels. "
        f"Images up to {steps.MAX_SQUARES}:1 are always taken."
    )
    return checked(images, made <= tf.maximum(own, limit), message)


def require_bounded(step: steps.Pad | steps.Resize, image: np.ndarray, height: int, width: int) -> None:
    assert step.size
    limit = steps.MAX_SQUARES * max(step.size) ** 2
    if int(height) * int(width) > max(limit, image.shape[0] * image.shape[1]):
        raise ValueError(f"it is too long and thin: {step.type} would enlarge it to more than {limit} pixels")
