"""A Keras file's weights by name, for an architecture that is no Keras model."""

from collections import Counter

import h5py
import numpy as np

from tfserve_export.sources.formats.keras.saved import SavedKeras
from tfserve_export.sources.weights.store import Store

_BATCH_NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def weights_store(saved: SavedKeras) -> Store:
    """Each answers to LAYER/ROLE, as `model.layers` asks for it."""
    choices: list[tuple[list[str], np.ndarray]] = []

    def collect(path: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not path.startswith("optimizer"):
            names = _legacy_names(path) if saved.form == "legacy HDF5" else [_name(path, item)]
            choices.append((names, np.asarray(item)))

    with saved.weights() as weights:
        weights.visititems(collect)
    claims = Counter(name for names, _ in choices for name in set(names))
    arrays = {next(name for name in names if claims[name] == 1): value for names, value in choices}
    return Store({name: value.shape for name, value in arrays.items()}, lambda key, _: arrays[key])


def _legacy_names(path: str) -> list[str]:
    """The shortest first. A nested model or a wrapper holds several arrays of one role, which need longer ones."""
    parts = path.removeprefix("model_weights/").removesuffix(":0").split("/")
    return [f"{parts[0]}/{parts[-1]}", "/".join(parts[-2:]), path]


def _name(path: str, dataset: h5py.Dataset) -> str:
    parts = path.replace("\\", "/").split("/")
    if len(parts) != 4 or parts[2] != "vars":  # the usual form is layers/dense_1/vars/0
        return path
    layer, place = parts[1], int(parts[3])
    if layer.startswith("batch_normalization"):
        return f"{layer}/{_BATCH_NORM[place]}" if len(dataset.parent) == len(_BATCH_NORM) else path
    kernel = "depthwise_kernel" if layer.startswith("depthwise") else "kernel"
    return (
        f"{layer}/{(kernel, 'bias')[place]}" if layer.startswith(("dense", "conv", "depthwise")) and place < 2 else path
    )
