"""Load what a .keras or .weights.h5 file holds into a model, so that every array ends up in its own layer."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.phrases import listing
from tfserve_export.graph.execute import reason
from tfserve_export.sources.formats.keras.lambdas import entries
from tfserve_export.sources.formats.keras.old.configs import WeightsMisfit
from tfserve_export.sources.formats.keras.places import Places, possible_places
from tfserve_export.sources.formats.keras.saved import SavedKeras
from tfserve_export.sources.formats.keras.vocabularies import load_vocabulary
from tfserve_export.sources.keras_internals import layers_within, lookup_of

_TRAINING_STATE = re.compile(r"optimizer|metric|(^|/)_?(compile_|compiled_)?loss")
_MAX_COMPRESSION = 2000  # deflate reaches about 1,000
_QUANTISABLE = ("Dense", "EinsumDense", "Embedding")
_ADVICE = "Use the weights that were saved with this model."


def load_state(keras: Any, model: Any, saved: SavedKeras, *, is_rebuilt: bool) -> None:
    """Load the weights and vocabularies of a .keras or .weights.h5 file into a model.

    `is_rebuilt` says that the model was made from the file's own config.
    """
    with saved.weights() as file, _assets(saved) as assets:
        groups = _groups(file)
        folders = {each.parent.relative_to(assets).as_posix() for each in assets.rglob("*") if each.is_file()}
        places = _places(keras, model, groups, folders)
        placed = set(map(id, places.values()))
        absent = [each for each in layers_within(model) if id(each) not in placed]
        sizes = _vocabulary_sizes(saved, is_by_name=is_rebuilt)
        for path, part in places.items():
            with _loading(part):
                _load_variables(part, {key: _array(each) for key, each in groups.get(path, {}).items()})
                if (path or ".") in folders:
                    _load_assets(part, assets / path, sizes)
        for layer in absent:
            if not isinstance(layer, keras.metrics.Metric):
                with _loading(layer):
                    layer.load_own_variables({})  # which fails where it has any


def _groups(file: h5py.File) -> dict[str, h5py.Group]:
    """The file's groups, by the path of their part. Keras 2 on Windows joined that with backslashes."""
    groups = {}

    def collect(path: str, item: Any) -> None:
        owner, _, last = path.replace("\\", "/").rpartition("/")
        if last == "vars" and isinstance(item, h5py.Group):
            groups[owner] = item

    file.visititems(collect)
    return groups


def _places(keras: Any, model: Any, groups: Mapping[str, h5py.Group], folders: set[str]) -> Places:
    """The layout that has a layer for everything that the file holds."""
    filled = {path for path, group in groups.items() if len(group)}
    needed = {path for path in filled if not _is_training_state(path, groups[path])}
    if keras.__name__ == "tf_keras":  # a model of lookups alone shows its layout in nothing else
        needed |= folders - {"."}
    names = {path: str(group.attrs["name"]) for path, group in groups.items() if "name" in group.attrs}
    unused: list[set[str]] = []
    for places in possible_places(keras, model, filled | folders, names):
        unused.append(needed - places.keys())
        if not unused[-1]:
            return places
    fewest = min(map(sorted, unused), key=len)
    raise WeightsMisfit(f"The model has no layer for what the file holds at {listing(fewest)}. {_ADVICE}")


def _is_training_state(path: str, group: h5py.Group) -> bool:
    """An optimizer under any name starts with its step, and a running mean is nothing but numbers."""
    if _TRAINING_STATE.search(path):
        return True
    is_in_a_layer_list = path.startswith(("layers/", "_layer_checkpoint_dependencies/")) and path.count("/") == 1
    return not is_in_a_layer_list and getattr(group.get("0"), "shape", None) == ()


def _array(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.nbytes > _MAX_COMPRESSION * (dataset.id.get_storage_size() + 1024):
        raise InputError(f"The array {dataset.name} states {dataset.nbytes:,} bytes, but the file does not hold them.")
    value = np.asarray(dataset)
    is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16" and value.dtype.kind == "V"
    return value.view(tf.bfloat16.as_numpy_dtype) if is_bfloat16 else value


def _load_variables(part: Any, arrays: dict[str, np.ndarray]) -> None:
    if not hasattr(part, "load_own_variables"):
        return
    if type(part).__name__ in _QUANTISABLE and "0" in arrays and arrays["0"].dtype == np.int8:
        arrays = _for_int8(part, arrays)
    part.load_own_variables(arrays)
    # Keras 2 loads what Discretization learnt, and leaves it unused.
    if arrays and hasattr(part, "input_bin_boundaries"):
        part.finalize_state()


def _for_int8(layer: Any, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Quantise the layer if its config did not, and give the scales the shape that it has for them."""
    if layer.quantization_mode is None:  # a layer inside another, whose policy early releases did not save
        layer.quantize("int8")
    last, scale = str(len(arrays) - 1), getattr(layer, "kernel_scale", None)
    if scale is None or arrays[last].squeeze().shape != np.empty(scale.shape).squeeze().shape:
        return arrays
    return arrays | {last: arrays[last].reshape(scale.shape)}


def _load_assets(part: Any, folder: Path, sizes: Mapping[str, set[int]]) -> None:
    if not hasattr(part, "load_assets"):
        return
    if not part.load_assets.__module__.endswith((".index_lookup", ".text_vectorization")):
        part.load_assets(str(folder))
        return
    lookup = lookup_of(part)
    if lookup.input_vocabulary is None:
        stated = sizes.get(part.name) or set().union(*sizes.values())
        load_vocabulary(lookup, folder / "vocabulary.txt", part.name, stated)


def _vocabulary_sizes(saved: SavedKeras, *, is_by_name: bool) -> dict[str, set[int]]:
    """The sizes that the config states, by layer. A builder's layers may be named otherwise, so it gets them as one."""
    sizes: dict[str, set[int]] = {}
    for entry in entries(saved.config):
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        size = settings.get("vocabulary_size")
        if isinstance(size, int) and size:
            sizes.setdefault(str(settings.get("name")) if is_by_name else "", set()).add(size)
    return sizes


@contextmanager
def _loading(part: Any) -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as cause:  # a layer's own loader can raise anything
        name = getattr(part, "name", type(part).__name__)
        raise WeightsMisfit(f"The weights do not fit the layer {name}: {reason(cause)}. {_ADVICE}") from cause


@contextmanager
def _assets(saved: SavedKeras) -> Iterator[Path]:
    """A copy of the files that its layers saved, without any that would lead out of the model."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        if saved.file.is_dir():
            for file in (saved.file / "assets").rglob("*"):
                if file.is_file() and file.resolve().is_relative_to(saved.file.resolve()):
                    target = copy / file.relative_to(saved.file)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, target)
        elif saved.form == "archive":
            with zipfile.ZipFile(saved.file) as archive:
                for member in archive.infolist():
                    member.filename = member.filename.replace("\\", "/")
                    if member.filename.startswith("assets/"):
                        archive.extract(member, copy)
        yield copy / "assets"
