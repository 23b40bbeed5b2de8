"""Find the model that a path means, and the reader of its format."""

from dataclasses import replace
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.graph.files import refuse_placeholder_file
from tfserve_export.sources.foreign import refuse_foreign
from tfserve_export.sources.formats import READERS
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source
from tfserve_export.sources.within import FolderSearch, is_pretrained, which_model


def open_source(path: Path, options: ReadOptions) -> Source:
    """Read the model at `path`, whatever its format."""
    reader, location = locate(path, options)
    if options.model.architecture and not location.architecture:
        raise InputError(f"model.architecture goes with a Keras file of weights, but {path} is a {reader.name}.")
    return reader.read(location, options)


def locate(path: Path, options: ReadOptions) -> tuple[Reader, Location]:
    """Ask each reader in turn. A folder that none recognises stands for the version or the one model inside it."""
    if path.is_file():
        refuse_placeholder_file(path)
        refuse_foreign(path)
        if any(path.name in reader.index_files for reader in READERS):
            path = path.parent
    for reader in READERS:
        location = reader.recognise(path, options)
        if location:
            if location.graph_file:
                refuse_foreign(location.graph_file)
            elif location.checkpoint and path.is_dir() and not options.model.is_built:
                _require_no_other(path, location.path, FolderSearch(READERS, options).whole_models_in(path))
            return reader, location
    if not path.is_dir():
        nearby = sorted(each.name for each in path.parent.glob("*"))
        hint = f" Beside it are: {listing(nearby)}." if nearby else ""
        raise InputError(f"source: {path} does not exist.{hint}")
    return _within(path, options)


def _within(folder: Path, options: ReadOptions) -> tuple[Reader, Location]:
    search = FolderSearch(READERS, options)
    if is_pretrained(folder):
        inner = folder / "saved_model"
    elif search.has_versions(folder):
        version = _chosen_version(folder, options.restore.step)
        if not isinstance(options.restore.step, int):
            _require_no_other(folder, version, search.model_files_in(folder))
        latest = options.restore.model_copy(update={"step": "latest"})  # the step is spent on the version
        return locate(version, replace(options, restore=latest))
    else:
        inner = search.only_model(folder)
    reader, location = locate(inner, options)
    if inner.is_file() and inner.parent == folder:
        return reader, location
    return reader, replace(location, name=layout.model_name(folder.resolve()))  # and not MLflow's data/model


def _require_no_other(folder: Path, taken: Path, others: list[Path]) -> None:
    if others:
        raise which_model(folder, {each: Path(each.name) for each in (*others, taken)})


def _chosen_version(folder: Path, step: str | int) -> Path:
    versions = {number: child for number, child in layout.versions(folder).items() if child.is_dir()}
    if not isinstance(step, int):
        return versions[max(versions)]
    if step not in versions:
        raise InputError(f"restore.step: {folder} has no version {step}. It has: {listing(versions, 20)}.")
    return versions[step]
