"""Restate a TensorFlow.js topology as a Keras 2 config that computes the same, or refuse the layer that cannot.

The tables follow the source of tfjs-layers 4.22. Only the settings that it reads at inference are handed on.
"""

import re
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.sources.formats.keras.old.configs import MODELS, Entry, inner_entries

_CONVOLUTION = "kernel_size strides padding data_format activation use_bias"
_RECURRENT = "activation use_bias return_sequences return_state go_backwards stateful"
_POOLING = "pool_size strides padding"
# The settings that count, by the layers that have them.
_SETTINGS_OF = {
    "InputLayer": "batch_input_shape dtype",
    "Dense": "units activation use_bias",
    "Activation": "activation",
    "Embedding": "input_dim output_dim mask_zero",
    "Masking": "mask_value",
    "Conv1D": "filters dilation_rate kernel_size strides padding activation use_bias",
    "Conv2D Conv3D": f"filters dilation_rate {_CONVOLUTION}",
    "Conv2DTranspose Conv3DTranspose": f"filters {_CONVOLUTION}",
    "DepthwiseConv2D": f"depth_multiplier {_CONVOLUTION}",
    "SeparableConv2D": "filters depth_multiplier dilation_rate kernel_size strides padding activation use_bias",
    "MaxPooling1D AveragePooling1D": _POOLING,
    "MaxPooling2D AveragePooling2D MaxPooling3D AveragePooling3D": f"{_POOLING} data_format",
    "GlobalMaxPooling1D GlobalAveragePooling1D": "",
    "GlobalMaxPooling2D GlobalAveragePooling2D Flatten": "data_format",
    "ZeroPadding2D": "padding data_format",
    "Cropping2D": "cropping data_format",
    "UpSampling2D": "size interpolation data_format",
    "Reshape": "target_shape",
    "Permute": "dims",
    "RepeatVector": "n",
    "Rescaling": "scale offset",
    "BatchNormalization LayerNormalization": "axis epsilon center scale",
    "ReLU": "max_value",
    "LeakyReLU": "alpha",
    "PReLU": "shared_axes",
    "ThresholdedReLU": "theta",
    "Softmax Concatenate": "axis",
    "ELU Add Multiply Average Maximum Minimum": "",
    "Dot": "axes normalize",
    "Dropout SpatialDropout1D GaussianDropout AlphaDropout": "rate",
    "GaussianNoise": "stddev",
    "SimpleRNN": f"units {_RECURRENT}",
    "LSTM GRU": f"units recurrent_activation {_RECURRENT}",
    "ConvLSTM2D": f"filters kernel_size strides padding recurrent_activation {_RECURRENT}",
    "TimeDistributed": "layer",
    "Bidirectional": "layer merge_mode",
}
_SETTINGS = {kind: keys.split() for kinds, keys in _SETTINGS_OF.items() for kind in kinds.split()}
# A layer that does not list one of these ignores or rejects it, so it must have the value that does nothing in Keras.
_NEUTRAL = {
    "alpha": 1,
    "backward_layer": None,
    "data_format": "channels_last",
    "dilation_rate": 1,
    "groups": 1,
    "keepdims": False,
    "negative_slope": 0,
    "output_padding": None,
    "ragged": False,
    "reset_after": False,
    "rms_scaling": False,
    "sparse": False,
    "threshold": 0,
    "time_major": False,
}
_OTHER_DEFAULTS: dict[str, dict[str, Any]] = {
    "Softmax": {"axis": 1},
    "LSTM": {"recurrent_activation": "hard_sigmoid"},
    "GRU": {"recurrent_activation": "hard_sigmoid", "reset_after": False},
}
_ACTIVATIONS = (
    *("elu", "gelu", "hard_sigmoid", "linear", "log_softmax", "mish", "relu", "relu6"),
    *("selu", "sigmoid", "softmax", "softplus", "softsign", "swish", "tanh"),
)
_WORDS = ("activation", "recurrent_activation", "data_format")  # whose values may be in camel case


def as_keras_config(entry: Entry) -> Entry:
    """A model or a layer, with all that it holds."""
    restated = _model(entry) if entry["class_name"] in MODELS else _layer(entry)
    if "inbound_nodes" in entry:
        calls = [_call(entry, each) for each in entry["inbound_nodes"]]
        restated |= {"name": entry["name"], "inbound_nodes": calls}
    return restated


def require_one_meaning(model: Any) -> None:
    """Refuse what the backends of TensorFlow.js compute differently. Only the built model has the ranks for that."""
    for layer in model.submodules:
        if type(layer).__name__ == "BatchNormalization" and list(layer.axis) != [layer.input_spec.ndim - 1]:
            entry = {"class_name": "BatchNormalization", "config": {"name": layer.name}}
            raise cannot_follow(
                entry, "on another axis than the last, that answers differently on the CPU and in WebGL"
            )


def cannot_follow(entry: Entry, why: str) -> InputError:
    name = entry["config"].get("name") if isinstance(entry["config"], dict) else entry.get("name")
    return InputError(
        f"The layer {name} ({entry['class_name']}) cannot be made to answer as in TensorFlow.js: {why}. "
        "If the model was converted from Keras, name the Keras file."
    )


def _model(entry: Entry) -> Entry:
    saved = entry["config"] if isinstance(entry["config"], dict) else {"layers": entry["config"]}
    layers = list(map(as_keras_config, saved["layers"]))
    config = {"name": saved.get("name"), "layers": layers}
    if entry["class_name"] != "Sequential":
        ends = {key: saved[key] for key in ("input_layers", "output_layers")}
        return {"class_name": "Functional", "config": config | ends}
    first = _first_settings(entry)
    if layers[0]["class_name"] != "InputLayer" and first.get("batch_input_shape"):
        # Keras numbers the calls of a model as TensorFlow.js does only if it starts with an InputLayer.
        given = {"batch_input_shape": first["batch_input_shape"], "dtype": first.get("dtype")}
        name = f"{layers[0]['config']['name'] or first['name']}_input"  # as Keras would name it
        layers.insert(0, _layer({"class_name": "InputLayer", "config": given | {"name": name}}))
    return {"class_name": "Sequential", "config": config}


def _first_settings(entry: Entry) -> dict[str, Any]:
    """Of the layer that a model starts with, however deep that lies."""
    while entry["class_name"] in MODELS:
        entry = inner_entries(entry)[0]
    return _in_snake_case(entry["config"])


def _layer(entry: Entry) -> Entry:
    kind, saved = entry["class_name"], _in_snake_case(entry["config"])
    _require_known(entry, saved)
    settings = {key: saved[key] for key in ("name", *_SETTINGS[kind]) if saved.get(key) is not None}
    settings = _OTHER_DEFAULTS.get(kind, {}) | settings
    if "layer" in settings:
        settings["layer"] = as_keras_config(settings["layer"])
    if kind == "InputLayer" and not isinstance(settings.get("dtype"), str):
        settings["dtype"] = "float32"
    elif kind == "Reshape":
        settings["target_shape"] = [-1 if size is None else size for size in settings["target_shape"]]
    elif kind == "UpSampling2D" and settings.get("interpolation") == "bilinear":
        kind = "CornerUpSampling2D"
    elif kind == "Dot" and settings.pop("normalize", False):
        kind = "FlooredCosine"
    elif kind == "Bidirectional":
        kind, settings["merge_mode"] = "HoldingBidirectional", saved.get("merge_mode", "concat")
    return {"class_name": kind, "config": settings}


def _require_known(entry: Entry, saved: dict[str, Any]) -> None:
    kind = entry["class_name"]
    if kind not in _SETTINGS:
        raise cannot_follow(entry, "it is not among the layers that are known to compute the same in Keras")
    if kind == "InputLayer" and "batch_input_shape" not in saved:
        raise cannot_follow(entry, "it has no batch_input_shape, as when Keras 3 wrote it, so it does not load there")
    for key, neutral in _NEUTRAL.items():
        values = saved[key] if isinstance(saved.get(key), list) else [saved.get(key)]
        if key not in _SETTINGS[kind] and any(value not in (None, neutral) for value in values):
            raise cannot_follow(entry, f"that does not apply its {key}, as Keras would")
    for key in ("activation", "recurrent_activation"):
        if saved.get(key) not in (None, *_ACTIVATIONS):
            raise cannot_follow(entry, f"its {key}, {saved[key]}, is not one that both that and Keras have")
    if saved.get("padding") == "causal":
        raise cannot_follow(entry, "that has no causal padding")
    if saved.get("interpolation") not in (None, "nearest", "bilinear"):
        raise cannot_follow(entry, f"that has no {saved['interpolation']} interpolation")


def _call(entry: Entry, tensors: Any) -> list[list[Any]]:
    """The tensors that one call of a layer takes. TensorFlow.js predicts without the keyword arguments."""
    if not isinstance(tensors, list):
        raise cannot_follow(entry, "its inputs are listed as Keras 3 does, so it does not load there")
    keywords = [keyword for tensor in tensors if len(tensor) > 3 for keyword in (tensor[3] or {}).items()]
    for key, value in keywords:
        if value:
            raise cannot_follow(entry, f"it is called with {key}, which that ignores")
    return [[*tensor[:3], {}] for tensor in tensors]


def _in_snake_case(settings: dict[str, Any]) -> dict[str, Any]:
    """TensorFlow.js reads both spellings."""
    renamed = {_snake_case(key): value for key, value in settings.items()}
    return renamed | {key: _snake_case(renamed[key]) for key in _WORDS if isinstance(renamed.get(key), str)}


def _snake_case(word: str) -> str:
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", word).lower()
