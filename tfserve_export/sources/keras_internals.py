"""Every use of a private Keras API, so that a new release of Keras has one file to be checked against.

pyproject.toml caps both Keras 3 and tf_keras at the series that these are tested with. Neither is imported here, since
that is slow: a `keras` argument is the one that the model is made with.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

OP_MODULES = [f"keras.src.ops.{name}" for name in ("numpy", "nn", "core", "math", "image", "linalg")]
TOKENIZER_HOMES = [  # the packages that a pickle of Keras's Tokenizer may name
    *("keras_preprocessing", "keras.preprocessing", "keras.src.preprocessing", "keras.src.legacy.preprocessing"),
    *("tf_keras.src.preprocessing", "tensorflow.python.keras._impl.keras.preprocessing"),
]
KERAS_2_SOURCES = "tf_keras.src"
KERAS_2_FOR_TF1 = "tf_keras.api._v1.keras"
KERAS_2_TF1_LAYERS = f"{KERAS_2_FOR_TF1}.__internal__.legacy.layers"


# What a model holds


def layers_within(layer: Any) -> list[Any]:
    """The layer and all that it holds, each before what it holds."""
    return list(layer._flatten_layers())


def first_layer(model: Any) -> Any:
    """The first layer, or None. For a Sequential model that may be the input layer, which `.layers` hides."""
    return next(iter(getattr(model, "_layers", [])), None)


def weights_outside_layers(model: Any, *, is_keras_3: bool) -> list[Any]:
    """The weights that belong to the model itself, the trainable ones first."""
    if not is_keras_3:
        return [*model._trainable_weights, *model._non_trainable_weights]
    weights = set(map(id, model.weights))  # without those of its metrics
    return [each for each in model._trainable_variables + model._non_trainable_variables if id(each) in weights]


def mask_of(tensor: Any) -> Any:
    """Which steps of a layer's output are real, or None."""
    return getattr(tensor, "_keras_mask", None)


def lookup_of(layer: Any) -> Any:
    """The layer that holds the vocabulary: the one inside a TextVectorization, or else the layer itself."""
    return getattr(layer, "_lookup_layer", layer)


def lacks_vocabulary(layer: Any) -> bool:
    """Whether it is a lookup layer whose table has not been filled."""
    initializer = getattr(getattr(layer, "lookup_table", None), "_initializer", None)
    return type(initializer).__name__ == "NullInitializer"


# How a model is laid out in a file


def saved_attributes(keras: Any, part: Any) -> list[tuple[str, Any]]:
    """The attributes that Keras searches for state, by name and in its own order."""
    saving = keras.src.saving.saving_lib
    return list(saving._walk_saveable(part) if keras.__name__ == "keras" else saving._walk_trackable(part))


def checkpoint_dependencies(part: Any) -> list[tuple[str, Any]]:
    """The further attribute that Keras 2 searched before 2.15, if the part has it."""
    name = "_layer_checkpoint_dependencies"
    return [(name, getattr(part, name))] if hasattr(type(part), name) else []


def is_saveable(keras: Any, thing: Any) -> bool:
    """Whether Keras 3 gives it a place in a file."""
    return isinstance(thing, keras.src.saving.keras_saveable.KerasSaveable)


def saved_class_name(keras: Any, part: Any) -> str:
    """The name that a part has in a file, where a list holds it."""
    naming = keras.src.utils.naming if keras.__name__ == "keras" else keras.src.utils.generic_utils
    return str(naming.to_snake_case(type(part).__name__))


# Building a model from its config


def safe_mode(keras: Any, *, is_on: bool) -> AbstractContextManager[Any]:
    """A scope in which Keras refuses, or agrees, to run the Python that a config stores."""
    return keras.src.saving.serialization_lib.SafeModeScope(is_on)


def sharing_objects(keras: Any) -> AbstractContextManager[Any]:
    """A scope in which an object that a config lists several times is built once."""
    return keras.src.saving.serialization_lib.ObjectSharingScope()


@contextmanager
def reading_an_archive(keras: Any) -> Iterator[None]:
    """Tell the layers of Keras 2 that their configs are in the form of a .keras file."""
    switch = keras.src.saving.saving_lib._SAVING_V3_ENABLED
    before = getattr(switch, "value", False)
    switch.value = True
    try:
        yield
    finally:
        switch.value = before


def model_from_hdf5_config(keras: Any, config: dict[str, Any], objects: dict[str, Any]) -> Any:
    """Build a model with Keras 3 from a config in the form of an .h5 file."""
    legacy = keras.src.legacy.saving
    with legacy.saving_options.keras_option_scope(use_legacy_config=True):
        return legacy.saving_utils.model_from_config(legacy.json_utils.decode(json.dumps(config)), objects)


# Keras 2 in a graph


@contextmanager
def keras_2_left_as_it_is() -> Iterator[None]:
    """Undo what building in a graph does to Keras 2: its classes get other bases, which breaks earlier models."""
    versions = sys.modules.get("tf_keras.src.utils.version_utils")
    classes = [versions.LayerVersionSelector, versions.ModelVersionSelector] if versions else []
    for each in classes:
        classes += each.__subclasses__()
    bases = {each: each.__bases__ for each in classes}
    try:
        yield
    finally:
        for each, before in bases.items():
            if each.__bases__ != before:
                each.__bases__ = before


@contextmanager
def keras_2_inference() -> Iterator[None]:
    """Pass `training=False` to the layers of a model under construction, which Keras 2 does not do in a graph."""
    calls = sys.modules.get("tf_keras.src.engine.base_layer_utils")
    state = calls.call_context()._state if calls else {}
    before = dict(state)
    state.update(training=False, call_context_args={"training": False})  # releases of tf_keras read one or the other
    try:
        yield
    finally:
        state.update(before)


# Hooks of MultiHeadAttention, as bases to put before it


class WithoutInputMasks:
    """Makes Keras 2's attention use only the attention_mask that it is given."""

    def _compute_attention_mask(self, *inputs: Any, attention_mask: Any = None, **others: Any) -> Any:
        return attention_mask


class WithOwnSoftmax:
    """Makes Keras 3's attention use the class that `softmax_class` returns."""

    def softmax_class(self) -> type:
        raise NotImplementedError

    def _build_attention(self: Any, rank: int) -> None:
        super()._build_attention(rank)  # type: ignore[misc]
        self._softmax.__class__ = self.softmax_class()
