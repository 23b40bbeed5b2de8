"""Examples from NumPy's .npy and .npz files."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import DAMAGE, require_small_zip
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.data.table import plain_name

ARRAYS = (".npy", ".npz")


def read_arrays(file: Path, specs: Mapping[str, Spec], keys: Collection[str], label: str) -> Batch:
    """The arrays under the names of the inputs and the label, all with the same number of rows."""
    stored = _stored(file)
    wanted = {plain_name(name): name for name in (label, *specs)}
    arrays = {wanted[plain_name(name)]: values for name, values in stored.items() if plain_name(name) in wanted}
    others = [values for name, values in stored.items() if plain_name(name) not in wanted]
    inputs = [alias for alias in specs if alias not in keys]
    if not arrays.keys() & inputs:
        if len(inputs) > 1 or len(others) != 1:
            raise InputError(
                f"{file} holds {listing(stored)}, but the model takes {listing(inputs)}. "
                f"Save each array under its input's name with numpy.savez, and labels as {label}."
            )
        arrays[inputs[0]] = others[0]
    if all(_is_one_example(arrays[alias], specs[alias]) for alias in arrays.keys() & inputs):
        arrays = {name: values[np.newaxis] for name, values in arrays.items()}
    counts = {values.shape[:1] for values in arrays.values()}
    if len(counts) > 1 or () in counts:
        shapes = listing(f"{name} {list(values.shape)}" for name, values in arrays.items())
        raise InputError(f"The arrays of {file} do not have the same number of rows: {shapes}.")
    return arrays


def in_own_type(alias: str, values: np.ndarray, spec: Spec) -> np.ndarray:
    """One example in its input's type. Raises ValueError where that would do more than round it."""
    if values.dtype.kind not in ("SU" if spec.dtype == "string" else "biuf"):
        raise ValueError(f"{alias} holds {values.dtype.name}, but the model takes {spec.dtype}")
    if spec.dtype == "string":
        return (np.char.encode(values) if values.dtype.kind == "U" else values).astype(object)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.array(values, spec.dtype)
    fits = np.isfinite(cast) if cast.dtype.kind == "f" else cast == values
    if not fits.all():
        raise ValueError(f"{alias} holds {values[~fits].flat[0]}, which is not a plain {spec.dtype}")
    return cast


def _stored(file: Path) -> Batch:
    try:
        if file.suffix.lower() == ".npy":
            values = np.lib.format.open_memmap(file, mode="r")
            return {name: values[name] for name in values.dtype.names} if values.dtype.names else {"one array": values}
        require_small_zip(file)
        with np.load(file, allow_pickle=False) as stored:
            return {name: np.asarray(values) for name, values in stored.items()}
    except (*DAMAGE, ValueError, MemoryError) as cause:
        raise InputError(
            f"{file} cannot be read: {cause}. Save it with numpy.save or numpy.savez, as numbers or with dtype str."
        ) from cause


def _is_one_example(values: np.ndarray, spec: Spec) -> bool:
    """Whether it was saved without a batch axis."""
    if not spec.shape or values.ndim != len(spec.shape) - 1:
        return False
    return all(wanted in (size, None) for size, wanted in zip(values.shape, spec.shape[1:], strict=True))
