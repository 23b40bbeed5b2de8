"""The moving averages of the weights that a Keras optimizer keeps with `use_ema`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.sources.formats.keras.saved import SavedKeras


def saved_optimizer(keras: Any, model: Any, saved: SavedKeras) -> Any:
    """The file's optimizer with its state, if it kept averages; otherwise None."""
    stated, group = saved.optimizer if isinstance(saved.optimizer, dict) else {}, "optimizer"
    inner = stated.get("config", {}).get("inner_optimizer")
    if inner:  # mixed precision wraps the real one
        stated, group = inner, "optimizer/inner_optimizer"
    settings = stated.get("config", {})
    if not settings.get("use_ema"):
        return None
    # Only the layout of its variables matters. A schedule, which may be the user's own class, would add nothing to it.
    rate = settings.get("learning_rate")
    kind = getattr(keras.optimizers, stated["class_name"].rpartition(">")[2])
    optimizer = kind.from_config(settings | {"learning_rate": rate if isinstance(rate, float) else 0.0})
    optimizer.build(model.trainable_variables)
    with saved.weights() as weights:
        if saved.form == "legacy HDF5":
            stored = weights.get("optimizer_weights")
            state = [stored[name][()] for name in stored.attrs["weight_names"]] if stored else []
        else:
            stored = weights.get(f"{group}/vars", {})
            state = [stored[str(index)][()] for index in range(len(stored))]
    if not state:
        return None
    if isinstance(rate, dict) and len(state) < len(optimizer.variables):
        state.insert(1, np.float32(0))  # Keras 3 has a variable for the rate, unless it is a schedule
    optimizer.set_weights(state)
    return optimizer


def averages(model: Any, optimizer: Any, trainable: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    """The optimizer's moving average of each variable. There are none before the first step, when all are zero."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not getattr(optimizer, "use_ema", False) or not int(optimizer.iterations):
        return {}
    weights = [each.numpy() for each in model.trainable_variables]
    try:
        optimizer.finalize_variable_values(model.trainable_variables)  # Keras shows them in no other way
        return {name: variable.numpy() for name, variable in trainable.items()}
    finally:
        for variable, value in zip(model.trainable_variables, weights, strict=True):
            variable.assign(value)
