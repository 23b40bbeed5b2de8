"""A saved Keras model as data, in any of the forms that Keras has written."""

import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import h5py

from tfserve_export.core.archives import require_zip_within_limits
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing
from tfserve_export.sources.location import Location

KERAS_WEIGHTS = "model.weights.h5"  # inside a .keras file, or its folder
UNDATED = "2 or 3"
MAX_CONFIG_BYTES = 256_000_000
_DAMAGE = (OSError, KeyError, ValueError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile)
# An archive is a .keras file or its folder. Legacy HDF5 lists layers by name; .weights.h5 lists them by structure.
Form = Literal["archive", "legacy HDF5", "weights.h5"]


@dataclass(frozen=True)
class SavedKeras:
    file: Path  # that holds the weights
    form: Form
    version: str  # of the Keras that wrote it
    config: dict[str, Any] | None = None  # the architecture; None where there are only weights
    backend: str = "tensorflow"
    optimizer: dict[str, Any] | None = None
    loss: Any = None
    fill: Callable[[Any], None] | None = None  # gives a model its weights, where they are not in HDF5

    @property
    def format(self) -> str:
        return f"Keras {self.version} file"

    @property
    def release(self) -> tuple[int, ...]:
        """Such as (2, 2), or nothing where the file is undated."""
        return tuple(int(part) for part in self.version.split(".")[:2] if part.isdecimal())

    @contextmanager
    def weights(self) -> Iterator[h5py.File]:
        if self.form != "archive" or self.file.is_dir():
            with h5py.File(self.file / KERAS_WEIGHTS if self.file.is_dir() else self.file) as weights:
                yield weights
        else:
            with (  # unpacked, as each backward seek in a member of an archive reads it again from its start
                zipfile.ZipFile(self.file) as archive,
                tempfile.TemporaryDirectory() as folder,
                h5py.File(archive.extract(KERAS_WEIGHTS, folder)) as weights,
            ):
                yield weights


def read_saved(location: Location) -> SavedKeras:
    file = location.path
    try:
        if file.is_file() and zipfile.is_zipfile(file):
            require_zip_within_limits(file)
        saved = _from_archive(file) if file.is_dir() or zipfile.is_zipfile(file) else _from_hdf5(file)
        with saved.weights() as weights:
            outside = _links_out(weights)
    except _DAMAGE as cause:
        raise InputError(f"{file} is truncated, or is no Keras model: {cause}. Copy it again.") from cause
    if outside:
        raise InputError(
            f"{file} takes {listing(outside)} from other files, which are never read. Save it in one piece."
        )
    return _with_architecture(saved, location.architecture) if location.architecture else saved


def _from_archive(file: Path) -> SavedKeras:
    def read(name: str) -> Any:
        with ((file if file.is_dir() else zipfile.Path(file)) / name).open("rb") as stream:
            text = stream.read(MAX_CONFIG_BYTES + 1)
            if len(text) > MAX_CONFIG_BYTES:
                raise ValueError(f"its {name} is above {MAX_CONFIG_BYTES:,} bytes")
        return json.loads(text)

    config = read("config.json")
    compiled = config.get("compile_config") or {}
    version = read("metadata.json")["keras_version"]
    return SavedKeras(file, "archive", version, config, optimizer=compiled.get("optimizer"), loss=compiled.get("loss"))


def _from_hdf5(file: Path) -> SavedKeras:
    with h5py.File(file) as hdf5:
        attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in hdf5.attrs.items()}
        if "model_weights" not in hdf5 and not any(key.startswith("layer_names") for key in attrs):
            return SavedKeras(file, "weights.h5", _release_of_weights(hdf5))
    compiled = json.loads(attrs.get("training_config", "{}"))
    return SavedKeras(
        file=file,
        form="legacy HDF5",
        version=attrs.get("keras_version", "1"),
        config=json.loads(attrs["model_config"]) if "model_config" in attrs else None,
        backend=attrs.get("backend", "tensorflow"),
        optimizer=compiled.get("optimizer_config"),
        loss=compiled.get("loss"),
    )


def _release_of_weights(hdf5: h5py.File) -> str:
    """A .weights.h5 file does not state it, but some releases leave a mark."""
    if any(name.startswith("_layer_checkpoint_dependencies") for name in hdf5):
        return "2"
    names_its_layers = hdf5.visititems(lambda _, item: "name" in item.attrs or None)
    return "3" if names_its_layers else UNDATED


def _with_architecture(saved: SavedKeras, file: Path) -> SavedKeras:
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is above {MAX_CONFIG_BYTES:,} bytes")
        config = json.loads(read_text(file))
        config = json.loads(config) if isinstance(config, str) else config  # as json.dump(model.to_json()) leaves it
        if "class_name" not in config:
            raise ValueError("it names no class")
    except _DAMAGE as cause:
        raise InputError(f"{file} is not what Keras's model.to_json() writes: {cause}.") from cause
    return replace(
        saved,
        config=config,
        version=str(
            config.get("keras_version", "3" if "module" in config or saved.version == UNDATED else saved.version)
        ),
        backend=config.get("backend", saved.backend),
        loss=(config.get("compile_config") or {}).get("loss", saved.loss),
    )


def _links_out(hdf5: h5py.File) -> list[str]:
    found = []

    def visit(name: str, link: Any) -> None:
        item = hdf5[name] if isinstance(link, h5py.HardLink) else None
        is_stored_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        if is_stored_elsewhere or isinstance(link, h5py.ExternalLink):
            found.append(name)

    hdf5.visititems_links(visit)
    return found
