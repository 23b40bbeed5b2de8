"""Whether the user's code runs on Keras 2 or on Keras 3, which compute differently under the same names."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Spec
from tfserve_export.sources.formats.keras.old.changes import ATTENTIONS, MERGES
from tfserve_export.sources.formats.keras.rebuild import library_of
from tfserve_export.sources.formats.keras.saved import UNDATED, SavedKeras
from tfserve_export.sources.formats.keras.trace import Traced
from tfserve_export.sources.formats.recipe.written_for import KERAS_2_UNLESS_PORTED
from tfserve_export.sources.keras_internals import layers_within

# RandomCrop resized at inference, and the gates of a ConvLSTM were hard_sigmoid by default.
_CHANGED = ("RandomCrop", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_FREE_SIZE = 32
_ROUNDING = 1e-4  # of the largest value
_READINGS = {
    "keras2": "it was trained with Keras 2, which is tf.keras up to TensorFlow 2.15",
    "keras3": "it was trained with Keras 3, or is meant to answer as it does there",
}


def readings_of_file(saved: SavedKeras, section: ModelSection) -> Sequence[str]:
    """What the user's code may mean by `tf.keras` and `keras`, the likeliest first."""
    if section.written_for:
        return [section.written_for]
    if saved.version == UNDATED:
        return ["keras3", "keras2"]
    if saved.release >= (3,):
        return ["keras3"]
    return KERAS_2_UNLESS_PORTED if section.code or section.target or section.lambdas else ["keras2"]


def questions_on_builder(
    model: Any, traced: Traced, saved: SavedKeras, section: ModelSection, on_keras_2: Callable[[], Traced]
) -> list[Question]:
    """Ask where the builder ran on Keras 3, but Keras 2 may have trained the weights and would answer otherwise.

    `on_keras_2` builds and fills the model there.
    """
    if section.written_for or saved.release >= (3,) or library_of(model).__name__ == "tf_keras":
        return []
    differing = _layers_that_differ(model)
    if saved.version == UNDATED:
        evidence = f"{saved.file.name} does not say which Keras wrote it"
        try:
            other = on_keras_2()
        except InputError:  # so the code cannot have trained it there
            return []
        if not differing and _answer_differently(traced, other):
            differing = [section.target or model.name]
    else:
        evidence = f"Keras {saved.version} wrote {saved.file.name}, but {section.target} builds only on Keras 3"
    seen = f"{evidence}. Keras 2 and Keras 3 compute {listing(differing)} differently."
    return [Question("model.written_for", seen, _READINGS)] if differing else []


def _answer_differently(first: Traced, second: Traced) -> bool:
    """On one made-up batch. A model that cannot take it shows no difference."""
    try:
        pairs = list(zip(_answers(first), _answers(second), strict=True))
    except (ValueError, TypeError, tf.errors.OpError):
        return False
    return not all(_is_close(ours, theirs) for ours, theirs in pairs)


def _is_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape or ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, rtol=0, atol=_ROUNDING * np.abs(ours).max(initial=0), equal_nan=True)


def _answers(traced: Traced) -> list[np.ndarray]:
    state = [(each, each.numpy()) for each in traced.variables.values() if not each.trainable]
    inputs = {name: _made_up(spec) for name, spec in traced.caller.specs.items()}
    try:
        return [np.asarray(each) for each in traced.caller.call(inputs).outputs.values()]
    finally:
        for variable, value in state:
            variable.assign(value)


def _made_up(spec: Spec) -> tf.Tensor:
    """Each row ends in zeros, which a mask takes for padding."""
    rows, *sizes = spec.shape or (None,)
    shape = [rows or 2, *(size or _FREE_SIZE for size in sizes)]
    if spec.dtype == "string":
        return tf.fill(shape, "a")
    values = np.random.default_rng(0).normal(0, 2, shape) if "float" in spec.dtype else np.ones(shape)
    if sizes and shape[1] > 1:
        values[:, -1] = 0
    return tf.cast(values, spec.dtype)


def _layers_that_differ(model: Any) -> list[str]:
    layers = layers_within(model)
    has_masks = any(type(each).__name__ == "Masking" or getattr(each, "mask_zero", False) for each in layers)
    kinds = (*_CHANGED, *MERGES, *ATTENTIONS) if has_masks else _CHANGED
    return [each.name for each in layers if type(each).__name__ in kinds or _has_hard_sigmoid(each)]


def _has_hard_sigmoid(layer: Any) -> bool:
    return any(getattr(each, "__name__", None) == "hard_sigmoid" for each in vars(layer).values() if callable(each))
