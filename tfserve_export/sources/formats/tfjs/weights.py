"""Read the shards of a TensorFlow.js model, and give each array to the variable that TensorFlow.js would."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.graph.files import file_within, refuse_placeholder_file
from tfserve_export.sources.formats.keras.old.configs import WeightsMisfit

Group = Mapping[str, Any]  # of the weights manifest: its `paths`, and the `weights` that these hold end to end
_STORED_AS = {"float32": "<f4", "int32": "<i4", "bool": "?", "uint8": "u1", "uint16": "<u2", "float16": "<f2"}


def shards(file: Path, manifest: list[Group]) -> list[Path]:
    """The files that the manifest of a model.json names. None may lie outside its folder."""
    found = [_shard(file, name) for group in manifest for name in group["paths"]]
    if len({each.resolve() for each in found}) < len(found):
        raise InputError(f"{file} names a file of weights twice. Save the model again.")
    return found


def read_arrays(file: Path, manifest: list[Group]) -> dict[str, np.ndarray]:
    arrays = {}
    for group in manifest:
        content = b"".join(_shard(file, name).read_bytes() for name in group["paths"])
        sizes = [math.prod(spec["shape"]) * _stored_type(spec).itemsize for spec in group["weights"]]
        if sum(sizes) != len(content):
            raise InputError(
                f"{file} lists {sum(sizes):,} bytes of weights in {listing(group['paths'])}, but there are "
                f"{len(content):,}. They are truncated, or belong to another model. Copy them again."
            )
        start = 0
        for spec, size in zip(group["weights"], sizes, strict=True):
            if spec["name"] in arrays:
                raise InputError(f"{file} lists the weight {spec['name']} twice. Give each layer a name of its own.")
            if spec.get("group") != "optimizer":
                stored = np.frombuffer(memoryview(content)[start : start + size], _stored_type(spec))
                arrays[spec["name"]] = _dequantised(stored, spec).reshape(spec["shape"])
            start += size
    return arrays


def fill(model: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Every variable must get one array, and every array a variable."""
    unfilled: dict[str, Any] = {}
    for name, variable in _named_variables(model, model.name):
        if unfilled.setdefault(name, variable) is not variable:
            raise _misfit(f"two layers have a weight called {name}")
    for stored_name, array in arrays.items():
        parts = stored_name.split("/")
        without_cell = "/".join([*parts[:-2], parts[-1]])  # Keras names a recurrent layer's weights after its cell
        variable = unfilled.pop(stored_name if stored_name in unfilled else without_cell, None)
        if variable is None:
            raise _misfit(f"no layer has a weight called {stored_name}")
        if tuple(variable.shape) != array.shape:
            raise _misfit(f"{stored_name} is {shape_text(array.shape)}, not {shape_text(tuple(variable.shape))}")
        variable.assign(array.astype(np.float32))
    if unfilled:
        raise _misfit(f"there are none for {listing(unfilled)}")


def _shard(file: Path, name: str) -> Path:
    shard = file_within(file.parent, name)
    if shard is None:
        raise InputError(
            f"{file} takes weights from {name!r}, which is not in its folder, and nothing outside that is read. "
            "Put each file that its weightsManifest names beside it."
        )
    refuse_placeholder_file(shard)
    return shard


def _stored_type(spec: Mapping[str, Any]) -> np.dtype:
    return np.dtype(_STORED_AS[(spec.get("quantization") or spec)["dtype"]])


def _dequantised(stored: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    if stored.dtype.kind != "u":
        return stored
    values = stored * np.float64(spec["quantization"]["scale"]) + spec["quantization"]["min"]
    return (np.round(values) if spec["dtype"] == "int32" else values).astype(np.float32)


def _named_variables(layer: Any, scope: str) -> Iterator[tuple[str, Any]]:
    """By TensorFlow.js's names, to which a wrapper adds its own and a model around the layer does not."""
    if hasattr(layer, "layers"):
        for inner in layer.layers:
            yield from _named_variables(inner, inner.name)
    elif hasattr(layer, "forward_layer"):
        for inner in (layer.forward_layer, layer.backward_layer):
            yield from _named_variables(inner, f"{scope}/{inner.name}")
    elif hasattr(layer, "layer"):
        yield from _named_variables(layer.layer, scope)
    else:
        for variable in layer.weights:
            role = variable.name.rpartition("/")[2].removesuffix(":0")
            yield f"{scope}/{role}", variable


def _misfit(why: str) -> WeightsMisfit:
    return WeightsMisfit(
        f"The weights do not fit the layers of the TensorFlow.js model: {why}. "
        "Save it again or, if it was converted from Keras, name the Keras file."
    )
