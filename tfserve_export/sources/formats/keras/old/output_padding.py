"""Keras 3 long left output_padding out of a transposed convolution's config. The shapes that it saved tell it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tfserve_export.sources.formats.keras.lambdas import entries
from tfserve_export.sources.formats.keras.old.configs import MODELS, Entry, inner_entries

_TRANSPOSED = ("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")
_Shape = list[Any]


def restore_output_padding(config: Entry) -> None:
    for model in (each for each in entries(config) if each["class_name"] in MODELS):
        for layer, before, after in _recorded_shapes(model):
            settings = layer["config"]
            space = slice(2, None) if settings["data_format"] == "channels_first" else slice(1, -1)
            if None not in before[space] + after[space]:
                _fit(settings, before[space], after[space])


def _recorded_shapes(model: Entry) -> Iterator[tuple[Entry, _Shape, _Shape]]:
    """Each layer that lacks the key, with the shapes of its input and output where the file has both."""
    layers = inner_entries(model)
    for layer, following in pairwise(layers):
        if layer["class_name"] not in _TRANSPOSED or "output_padding" in layer["config"]:
            continue
        if model["class_name"] == "Sequential":
            before, after = ((each.get("build_config") or {}).get("input_shape") for each in (layer, following))
        else:
            first_output = [layer["config"]["name"], 0, 0]
            taken = (tensor for each in layers for tensor in _tensors_taken(each))
            before = next((each["shape"] for each in _tensors_taken(layer)), None)
            after = next((each["shape"] for each in taken if each["keras_history"] == first_output), None)
        if before and after:
            yield layer, before, after


def _tensors_taken(layer: Entry) -> list[dict[str, Any]]:
    return [each["config"] for each in entries(layer.get("inbound_nodes")) if each["class_name"] == "__keras_tensor__"]


def _fit(settings: dict[str, Any], before: list[int], after: list[int]) -> None:
    is_same = settings["padding"] == "same"
    by_default, padding = [], []
    for axis, (size, wanted) in enumerate(zip(before, after, strict=True)):
        stride = settings["strides"][axis]
        span = (settings["kernel_size"][axis] - 1) * settings["dilation_rate"][axis] + 1
        by_default.append(size * stride + (0 if is_same else max(span - stride, 0)))
        trimmed = 2 * (span // 2) if is_same else 0
        padding.append(wanted - ((size - 1) * stride + span - trimmed))
    if by_default != after:
        settings["output_padding"] = padding
