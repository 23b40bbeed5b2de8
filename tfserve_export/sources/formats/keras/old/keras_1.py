"""Put the layers of Keras 1 in the terms of Keras 2."""

from typing import Any

from tfserve_export.core.phrases import listing
from tfserve_export.sources.formats.keras.old.configs import Entry, layer_entries, refusal
from tfserve_export.sources.formats.keras.old.release import KerasRelease

_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}
_CLASSES = {
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "SeparableConvolution2D": "SeparableConv2D",
    "Deconvolution2D": "SizedConv2DTranspose",
    "TimeDistributedDense": "Dense",
}
_WINDOW = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "pool_length": "pool_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
}
_UNITS = {"output_dim": "units", "bias": "use_bias", "inner_activation": "recurrent_activation"}
_OF_EACH_RANK = ("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling", "ZeroPadding", "Cropping")
# The renamed keys of each class that Keras 1 had. A class that is not here is the user's, or needs no change.
_KEYS: dict[str, dict[str, str]] = {
    **dict.fromkeys((*_CLASSES, "LocallyConnected1D", "LocallyConnected2D", "ConvLSTM2D"), _WINDOW),
    **{f"{kind}{rank}D": _WINDOW for kind in _OF_EACH_RANK for rank in (1, 2, 3)},
    **{f"UpSampling{rank}D": {"length": "size"} for rank in (1, 2, 3)},
    **{f"SpatialDropout{rank}D": {"p": "rate"} for rank in (1, 2, 3)},
    **dict.fromkeys(("Dense", "TimeDistributedDense", "SimpleRNN", "GRU", "LSTM"), _UNITS),
    **dict.fromkeys(("Dropout", "GaussianDropout"), {"p": "rate"}),  # noqa: RUF024
    "GaussianNoise": {"sigma": "stddev"},
    "BatchNormalization": {},
    "Embedding": {},
    "PReLU": {},
}
_KERNEL_SIDES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_FOR_TRAINING = ("init", "_regularizer", "_constraint", "dropout", "dropout_W", "dropout_U", "consume_less")
# These have a dim_ordering, which Keras 1 did not save.
_ORDER_UNSAVED = {f"{kind}{rank}D" for kind in ("ZeroPadding", "Cropping", "UpSampling") for rank in (2, 3)}


def upgrade_keras_1(model: Entry, release: KerasRelease) -> list[str]:
    """Edit the config in place, and return notes for the report."""
    layers = layer_entries(model)
    notes = _fill_in_orderings(layers)
    for entry in layers:
        if entry["class_name"] == "BatchNormalization":
            _batch_normalization(entry, release)
        if entry["class_name"] in _KEYS:
            _rename(entry)
    return notes


def _fill_in_orderings(layers: list[Entry]) -> list[str]:
    """A layer took its ordering from the user's keras.json, and so as a rule did the layers that saved theirs."""
    stated = {each["config"]["dim_ordering"] for each in layers if "dim_ordering" in each["config"]}
    silent = [each for each in layers if each["class_name"] in _ORDER_UNSAVED and "dim_ordering" not in each["config"]]
    if not silent:
        return []
    if len(stated) != 1:
        raise refusal(silent[0], "Keras 1 did not save its dim_ordering, and the other layers do not settle it")
    (ordering,) = stated
    for entry in silent:
        entry["config"]["dim_ordering"] = ordering
    names = listing([each["config"]["name"] for each in silent])
    return [f"Keras 1 did not save the dim_ordering of {names}. It is taken to be {ordering}, as in the other layers."]


def _batch_normalization(entry: Entry, release: KerasRelease) -> None:
    mode = entry["config"].pop("mode", 0)
    if mode == 2:
        raise refusal(entry, "with mode=2 each answer depends on the other rows of its batch")
    if release.number < (1, 1):
        raise refusal(entry, "before Keras 1.1 the file does not say whether it holds a variance or a deviation")
    if mode == 1:
        entry["class_name"] = "SampleNormalization"


def _rename(entry: Entry) -> None:
    kind, old = entry["class_name"], entry["config"]
    if old.get("border_mode") == "full":
        raise refusal(entry, "TensorFlow has no border_mode='full'")
    new = {_KEYS[kind].get(key, key): value for key, value in old.items() if not key.endswith(_FOR_TRAINING)}
    if kind != "Embedding":
        new.pop("input_dim", None)
    new.pop("input_length", None)
    sides = [new.pop(key) for key in _KERNEL_SIDES if key in new]
    if sides:
        new["kernel_size"] = sides
    if "dim_ordering" in new:
        new["data_format"] = _DATA_FORMATS[new.pop("dim_ordering")]
    if kind.startswith("ZeroPadding"):
        new["padding"] = _padding(new["padding"], kind)
    if kind == "Deconvolution2D":
        shape = new.pop("output_shape")
        new["output_size"] = shape[-2:] if new["data_format"] == "channels_first" else shape[-3:-1]
    entry.update(class_name=_CLASSES.get(kind, kind), config=new)


def _padding(padding: Any, kind: str) -> Any:
    if isinstance(padding, dict):
        sides = ("left", "right") if kind == "ZeroPadding1D" else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    is_each_side = isinstance(padding, list) and len(padding) == 4
    return [padding[:2], padding[2:]] if is_each_side else padding
