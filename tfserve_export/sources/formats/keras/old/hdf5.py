"""Read the HDF5 layout of Keras 1 and 2, which lists layers and their weights by name."""

from typing import Any

import h5py
import numpy as np

from tfserve_export.sources.formats.keras.old.release import KerasRelease

NamedArray = tuple[str, np.ndarray]


def arrays_by_layer(file: h5py.File) -> dict[str, list[NamedArray]]:
    """The arrays of each layer that has any, in the order of the file."""
    group = _weights_group(file)
    by_layer = {name: _arrays(group[name]) for name in _names(group, "layer_names")}
    return {name: arrays for name, arrays in by_layer.items() if arrays}


def arrays_of_model(file: h5py.File) -> list[NamedArray]:
    """Those that belong to no layer."""
    group = _weights_group(file).get("top_level_model_weights")
    return [] if group is None else _arrays(group)


def weights_release(file: h5py.File) -> KerasRelease:
    """The release that wrote the weights, which beside a model.json need not be the one that wrote that."""
    group = _weights_group(file)
    version = _text(group.attrs.get("keras_version", file.attrs.get("keras_version", "1")))
    backend = group.attrs.get("backend", file.attrs.get("backend"))
    if backend:
        return KerasRelease(version, _text(backend))
    # Keras 1 did not save its backend, but only TensorFlow ends the name of a variable with ":0".
    names = [name for layer in _names(group, "layer_names") for name in _names(group[layer], "weight_names")]
    if version < "2" and not names:
        return KerasRelease(version, "an unknown backend")
    is_theano = version < "2" and not any(name.endswith(":0") for name in names)
    return KerasRelease(version, "theano" if is_theano else "tensorflow")


def _weights_group(file: h5py.File) -> h5py.Group:
    return file["model_weights"] if "model_weights" in file and "layer_names" not in file.attrs else file


def _arrays(group: h5py.Group) -> list[NamedArray]:
    return [(name, np.asarray(group[name])) for name in _names(group, "weight_names")]


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list too long for one attribute is saved in several, numbered from 0."""
    names = list(group.attrs.get(key, []))
    part = 0
    while f"{key}{part}" in group.attrs:
        names.extend(group.attrs[f"{key}{part}"])
        part += 1
    return [_text(name) for name in names]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
