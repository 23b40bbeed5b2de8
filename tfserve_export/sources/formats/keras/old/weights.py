"""Load the weights of an HDF5 file in the layout of Keras 1 and 2, which Keras 3 also writes on request."""

import re
from collections import defaultdict
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.sources.formats.keras.old.by_name import in_stored_order, is_out_of_order
from tfserve_export.sources.formats.keras.old.configs import WeightsMisfit
from tfserve_export.sources.formats.keras.old.hdf5 import NamedArray, arrays_by_layer, arrays_of_model, weights_release
from tfserve_export.sources.formats.keras.old.release import KerasRelease
from tfserve_export.sources.keras_internals import layers_within, weights_outside_layers

# Names that have meant the same in every release, and so show when weights are in another order than we expect.
_ROLE = re.compile(r"(?:^|/)(kernel|recurrent_kernel|bias|gamma|beta|moving_mean|moving_variance)(?:_\d+)?(?::0)?$")


def load_weights(model: Any, file: h5py.File, *, is_keras_3: bool = False) -> None:
    stored, release = arrays_by_layer(file), weights_release(file)
    layers = [layer for layer in model.layers if layer.weights]
    if len(stored) != len(layers):
        raise InputError(
            f"The model has {len(layers)} layers with weights, and the file holds weights for {len(stored)}. "
            "Use the weights that were saved with this model."
        )
    # Releases order the layers of one graph differently, so names decide where they all agree.
    names = [layer.name for layer in layers]
    for layer, name in zip(layers, names if set(names) == set(stored) else stored, strict=True):
        if is_keras_3:
            for variable, (_, value) in zip(_variables_for(layer, stored[name]), stored[name], strict=True):
                _assign(layer, variable, value)
        else:
            _load_layer(layer, stored[name], release)
    own = weights_outside_layers(model, is_keras_3=is_keras_3)
    arrays = arrays_of_model(file)
    if len(own) != len(arrays):
        raise _misfit(model, f"it has {len(own)} weights of its own and the file {len(arrays)}")
    for variable, (_, value) in zip(own, arrays, strict=True):
        _assign(model, variable, value)
    for layer in layers_within(model):
        if not is_keras_3 or (layer.weights and hasattr(layer, "finalize_state")):
            layer.finalize_state()  # Normalization, for one, computes with a copy of its weights


def _variables_for(layer: Any, stored: list[NamedArray]) -> list[Any]:
    """The layer's variables, in the order of the arrays."""
    variables = layer.trainable_weights + layer.non_trainable_weights
    if len(variables) != len(stored):
        raise _misfit(layer, f"it has {len(variables)} weights and the file {len(stored)}")
    by_name = in_stored_order(variables, stored)
    if by_name:
        return by_name
    if is_out_of_order(stored) and all(inner.trainable for inner in layers_within(layer)):
        raise WeightsMisfit(
            f"Some layers of {layer.name} seem to have been frozen when it was saved, which changes the order of their "
            "weights, and their names in the file are not those in the model. Name or freeze them as they were then."
        )
    return variables if _roles_agree(variables, stored) else _other_order(layer, stored)


def _load_layer(layer: Any, stored: list[NamedArray], release: KerasRelease) -> None:
    from tfserve_export.sources.formats.keras.old.layouts import (  # it imports tf_keras, which is slow
        join_gates,
        todays_layout,
    )

    stored = join_gates(stored) if release.is_keras_1 else stored
    variables = _variables_for(layer, stored)
    owners = {id(variable): inner for inner in layers_within(layer) for variable in inner.weights}
    values = {id(variable): value for variable, (_, value) in zip(variables, stored, strict=True)}
    by_owner = defaultdict(list)
    for variable in variables:
        by_owner[owners[id(variable)]].append(variable)
    for owner, own in by_owner.items():
        converted = todays_layout(owner, [values[id(variable)] for variable in own], release)
        for variable, value in zip(own, converted, strict=True):
            _assign(owner, variable, value)


def _assign(layer: Any, variable: Any, value: np.ndarray) -> None:
    if hasattr(variable, "set_weights"):  # the table of a lookup layer
        variable.set_weights([value])
    elif tf.TensorShape(variable.shape).is_compatible_with(value.shape):
        variable.assign(value.astype(tf.as_dtype(variable.dtype).as_numpy_dtype))
    else:
        raise _misfit(layer, f"{variable.name} has the shape {variable.shape} and the file's {value.shape}")


def _roles_agree(variables: list[Any], stored: list[NamedArray]) -> bool:
    pairs = zip(variables, stored, strict=True)
    roles = [(_ROLE.search(getattr(variable, "name", "")), _ROLE.search(name)) for variable, (name, _) in pairs]
    return all(ours[1] == theirs[1] for ours, theirs in roles if ours and theirs)


def _other_order(layer: Any, stored: list[NamedArray]) -> list[Any]:
    """Some releases saved a nested model layer by layer, and not with all its trainable weights first."""
    if not _roles_agree(layer.weights, stored):
        raise _misfit(layer, "the file holds them in an unknown order")
    return layer.weights


def _misfit(layer: Any, why: str) -> WeightsMisfit:
    return WeightsMisfit(
        f"The weights do not fit the layer {layer.name}: {why}. Use the weights that were saved with this model."
    )
