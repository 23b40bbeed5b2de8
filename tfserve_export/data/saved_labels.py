"""The classes in what a training program saved: a label encoder, a pickled list or map, or a NumPy file."""

from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.data.pickles import read_pickle, unpickle

ENCODERS = [
    f"sklearn.preprocessing.{module}.{name}"
    for module in ("_label", "label")
    for name in ("LabelEncoder", "LabelBinarizer", "MultiLabelBinarizer")
]


class _SavedEncoder:
    """Takes the attributes of one of scikit-learn's encoders, so that scikit-learn is not needed."""


def from_pickle(file: Path) -> Any:
    """Plain lists and maps, as JSON would give them."""
    allowed = dict.fromkeys([*ENCODERS, "sklearn.preprocessing._encoders.OneHotEncoder"], _SavedEncoder)
    try:
        saved = read_pickle(file, allowed)
    except InputError as cause:
        raise InputError(f"labels.file: {cause}") from cause
    if isinstance(saved, set | frozenset):
        raise InputError(f"labels.file: {file} holds a set, which has no order. Save a list in the model's order.")
    return _plain(_classes(file, vars(saved)) if isinstance(saved, _SavedEncoder) else saved)


def from_array_file(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            is_first_format = np.lib.format.read_magic(stream) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_format else np.lib.format.read_array_header_2_0
            _, _, dtype = read(stream)
            # An encoder's `classes_` from pandas are objects, which NumPy saves as a pickle.
            return _plain(unpickle(stream.read(), file, {}) if dtype.hasobject else np.load(file))
    except (ValueError, EOFError) as cause:
        raise InputError(f"labels.file: {file} is not a whole NumPy file: {cause}.") from cause


def _classes(file: Path, state: dict[str, Any]) -> Any:
    if "classes_" in state:
        return state["classes_"]
    categories = state.get("categories_", ())
    if len(categories) == 1 and state.get("drop") is None and not state.get("_infrequent_enabled"):
        return categories[0]
    raise InputError(
        f"labels.file: the encoder in {file} must be fitted, on one column, with a place for each of its classes."
    )


def _plain(value: Any, depth: int = 2) -> Any:
    """Classes that are floats or truth values become their text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict) and depth:
        return {_plain(key, 0): _plain(entry, depth - 1) for key, entry in value.items()}
    if isinstance(value, list | tuple) and depth:
        return [_plain(entry, depth - 1) for entry in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, bool | float) else value
