"""Find the other half of a Keras model that was saved as an architecture and weights, in two files."""

import re
from collections.abc import Callable
from pathlib import Path

import h5py

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.sources.model_json import is_model_json

_HEAD_BYTES = 4096
_MARKS_OF_KERAS = ("model_config", "model_weights", "layer_names", "layers", "vars", "_layer_checkpoint")
_PART_OF_THE_PAIR = re.compile(r"[._-]*(weights?|architecture|arch|structure|config)[._-]*")


def is_architecture(file: Path) -> bool:
    if is_model_json(file):  # of TensorFlow.js, which is often converted into the same folder
        return False
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return re.match(rb'(\xef\xbb\xbf)?\s*"?\{', head) is not None and (b"class_name" in head or b'"layers' in head)


def holds_only_weights(file: Path) -> bool:
    try:
        with h5py.File(file) as hdf5:
            return "model_config" not in hdf5.attrs
    except OSError:  # no HDF5, or damaged, which its reader will say
        return False


def holds_other_data(file: Path) -> bool:
    """Whether it is HDF5 that Keras did not write, such as a data set."""
    try:
        with h5py.File(file) as hdf5:
            return not any(name.startswith(_MARKS_OF_KERAS) for name in (*hdf5, *hdf5.attrs))
    except OSError:
        return False


def architecture_for(weights: Path) -> Path | None:
    return _partner(weights, is_architecture, "Name one in model.architecture.")


def weights_for(architecture: Path) -> Path:
    remedy = f"Name the weights as source, with model.architecture={architecture}."
    weights = _partner(architecture, h5py.is_hdf5, remedy)
    if weights:
        return weights
    raise InputError(f"{architecture} is a Keras architecture, but no HDF5 file of weights lies beside it. {remedy}")


def _partner(file: Path, fits: Callable[[Path], bool], remedy: str) -> Path | None:
    """The only file beside this one that fits, or else the only one of the same name."""
    found = [each for each in sorted(file.parent.iterdir()) if each.is_file() and each.name[0] != "." and fits(each)]
    namesakes = [each for each in found if _name(each) == _name(file)]
    found = namesakes or found
    if len(found) > 1:
        raise InputError(f"Several files could go with {file}: {listing(each.name for each in found)}. {remedy}")
    return next(iter(found), None)


def _name(file: Path) -> str:
    return _PART_OF_THE_PAIR.sub("", file.stem.lower())
