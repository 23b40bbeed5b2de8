"""Stop a small file that declares huge layers, before Keras allocates them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError

FREE_BYTES, TIMES_THE_FILE = 256_000_000, 20


def variables_within_reason(file: Path, *shards: Path) -> AbstractContextManager[None]:
    """Within it, variables may be only so much larger than the file that is to fill them."""
    stored = layout.folder_size(file) if file.is_dir() else file.stat().st_size
    stored += sum(shard.stat().st_size for shard in shards)
    limit, declared = FREE_BYTES + TIMES_THE_FILE * stored, 0

    def counted(create: Callable[..., Any], **options: Any) -> Any:
        nonlocal declared
        declared += _bytes_of(options)
        if declared > limit:
            raise InputError(
                f"{file} has {stored:,} bytes, but its layers declare more than {limit:,} bytes of weights, "
                "so it cannot hold them. Copy it again, or save the model again."
            )
        return create(**options)

    return tf.variable_creator_scope(counted)


def _bytes_of(options: dict[str, Any]) -> int:
    shape, initializer = tf.TensorShape(options.get("shape")), options.get("initial_value")
    if not shape.is_fully_defined() and callable(initializer):
        with tf.Graph().as_default():  # in which it gives a shape, and computes nothing
            shape = tf.convert_to_tensor(initializer()).shape
    return (shape.num_elements() or 0) * tf.as_dtype(options.get("dtype") or tf.float32).size
