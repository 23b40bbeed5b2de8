"""Whether the user's code runs on Keras 2 or on Keras 3, which compute differently under the same names."""

from collections.abc import Sequence
from typing import Any

from tfserve_export.config.model import ModelSection
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.sources.keras.old.changes import ATTENTIONS, MERGES
from tfserve_export.sources.keras.rebuild import library_of
from tfserve_export.sources.keras.saved import UNDATED, SavedKeras
from tfserve_export.sources.written_for import KERAS_2_UNLESS_PORTED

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


def questions_on_builder(model: Any, saved: SavedKeras, section: ModelSection) -> list[Question]:
    """Ask where the builder ran on Keras 3, but Keras 2 may have trained the weights and would answer otherwise."""
    is_settled = section.written_for or saved.release >= (3,) or library_of(model).__name__ == "tf_keras"
    if is_settled or not (differing := _layers_that_differ(model)):
        return []
    if saved.version == UNDATED:
        evidence = f"{saved.file.name} does not say which Keras wrote it"
    else:
        evidence = f"Keras {saved.version} wrote {saved.file.name}, but {section.target} builds only on Keras 3"
    seen = f"{evidence}. Keras 2 and Keras 3 compute {listing(differing)} differently."
    return [Question("model.written_for", seen, _READINGS)]


def _layers_that_differ(model: Any) -> list[str]:
    layers = list(model._flatten_layers())
    has_masks = any(type(each).__name__ == "Masking" or getattr(each, "mask_zero", False) for each in layers)
    kinds = ("RandomCrop", *MERGES, *ATTENTIONS) if has_masks else ("RandomCrop",)
    return [each.name for each in layers if type(each).__name__ in kinds or _has_hard_sigmoid(each)]


def _has_hard_sigmoid(layer: Any) -> bool:
    return any(getattr(each, "__name__", None) == "hard_sigmoid" for each in vars(layer).values() if callable(each))
