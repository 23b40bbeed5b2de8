"""Find the model that a path means, and the reader of its format."""

from dataclasses import replace
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.graph.files import refuse_placeholder_file
from tfserve_export.sources.formats import READERS
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source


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
        if any(path.name in reader.index_files for reader in READERS):
            path = path.parent
    for reader in READERS:
        location = reader.recognise(path, options)
        if location:
            return reader, location
    if not path.is_dir():
        nearby = sorted(each.name for each in path.parent.glob("*"))
        hint = f" Beside it are: {listing(nearby)}." if nearby else ""
        raise InputError(f"source: {path} does not exist.{hint}")
    if (path / "saved_model").is_dir() and (path / "config.json").is_file():  # as Hugging Face's save_pretrained writes
        reader, location = locate(path / "saved_model", options)
        return reader, replace(location, name=path.resolve().name)
    version = _chosen_version(path, options.restore.step)
    if version:
        latest = options.restore.model_copy(update={"step": "latest"})  # the step has been spent on the version
        return locate(version, replace(options, restore=latest))
    return locate(_only_model_file(path), options)


def _chosen_version(folder: Path, step: str | int) -> Path | None:
    versions = {number: child for number, child in layout.versions(folder).items() if child.is_dir()}
    if not versions:
        return None
    if not isinstance(step, int):
        return versions[max(versions)]
    if step not in versions:
        raise InputError(f"restore.step: {folder} has no version {step}. It has: {listing(versions, 20)}.")
    return versions[step]


def _only_model_file(folder: Path) -> Path:
    suffixes = {suffix for reader in READERS for suffix in reader.suffixes}
    children = sorted(folder.iterdir())
    models = [child for child in children if child.suffix.lower() in suffixes and child.is_file()]
    if len(models) == 1:
        return models[0]
    if models:
        raise InputError(f"source: {folder} holds several models: {listing(each.name for each in models)}. Name one.")
    found = f"holds no model, only {listing(child.name for child in children)}" if children else "is an empty folder"
    *others, last = (f"a {reader.name}" for reader in READERS)
    raise InputError(f"source: {folder} {found}. Name {', '.join(others)} or {last}.")
