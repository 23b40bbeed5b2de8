"""The steps of `preprocess` and `postprocess`. Their keys are in config/steps.py."""

from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name

import numpy as np
import tensorflow as tf

from tfserve_export.config.steps import StepSection
from tfserve_export.core.errors import InputError
from tfserve_export.graph.execute import reason
from tfserve_export.signature.steps.base import Step


def apply_steps(steps: Sequence[StepSection], batch: tf.Tensor) -> tf.Tensor:
    for step in steps:
        try:
            batch = _made(step).apply(batch)
        except (ValueError, TypeError, tf.errors.OpError) as cause:
            given = f"{batch.dtype.name} {batch.shape}"
            raise InputError(f"The step {step.type} does not take {given}: {reason(cause)}.") from cause
    return batch


def expected_of_steps(steps: Sequence[StepSection], row: np.ndarray) -> np.ndarray:
    """For one row, without the batch axis."""
    for step in steps:
        row = _made(step).expected(row)
    return row


def _made(step: StepSection) -> Step:
    return _class_named(step.code)(step)


@cache  # it is asked for at every row
def _class_named(path: str) -> type[Step]:
    return resolve_name(path)
