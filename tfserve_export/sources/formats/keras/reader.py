"""A .keras or HDF5 file, an unpacked .keras folder, or an architecture in JSON with its weights beside it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import reason
from tfserve_export.sources.formats.keras.as_source import as_source, traced_model
from tfserve_export.sources.formats.keras.averages import averages, saved_optimizer
from tfserve_export.sources.formats.keras.budget import variables_within_reason
from tfserve_export.sources.formats.keras.generations import questions_on_builder, readings_of_file
from tfserve_export.sources.formats.keras.pairs import (
    architecture_for,
    holds_only_weights,
    holds_other_data,
    is_architecture,
    weights_for,
)
from tfserve_export.sources.formats.keras.rebuild import Rebuilt, library_of, load_weights, rebuild
from tfserve_export.sources.formats.keras.saved import KERAS_WEIGHTS, SavedKeras, read_saved
from tfserve_export.sources.formats.keras.trace import Traced
from tfserve_export.sources.formats.keras.weights import weights_store
from tfserve_export.sources.formats.recipe.user_callable import made_by_target
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.formats.recipe.written_for import code_for, first_that_runs
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source
from tfserve_export.sources.weights.checkpoints import is_v1_file

log = logging.getLogger(__name__)

_MAGIC = (b"\x89HDF", b"PK\x03\x04")
_CONFIG = "config.json"
_GRAPH_REMEDY = (
    "holds weights but no architecture. Put the file from model.to_json() beside it "
    "or name it in model.architecture, or give the architecture in model._target_ or model.layers."
)


class KerasReader(Reader):
    name = "Keras file"
    suffixes = (".h5", ".hdf5", ".keras")

    def is_model_file(self, file: Path) -> bool:
        return super().is_model_file(file) and not holds_other_data(file)

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        location = self._named_by(path)
        if location is None:
            return None
        architecture = options.model.architecture
        if architecture:
            if not architecture.is_file():
                raise InputError(f"model.architecture: {architecture} does not exist.")
            return _location(location.path, architecture)
        if not (location.architecture or options.model.is_built) and holds_only_weights(location.path):
            return _paired(location.path, architecture_for(location.path))
        return location

    def read(self, location: Location, options: ReadOptions) -> Source:
        """Rebuild and trace the model. For another kind of architecture in the recipe, take the weights alone."""
        saved = read_saved(location)
        read_with = partial(_read, location, saved, options)
        with variables_within_reason(saved.file):
            return first_that_runs(readings_of_file(saved, options.model), options.model, read_with)

    def _named_by(self, path: Path) -> Location | None:
        if not path.is_file():
            return _location(path) if _is_unpacked_archive(path) else None
        with path.open("rb") as stream:
            if stream.read(4) in _MAGIC:
                return _location(path)
        if path.name == _CONFIG and _is_unpacked_archive(path.parent):
            return _location(path.parent)
        if is_architecture(path):
            return _paired(weights_for(path), path)
        if path.suffix.lower() in self.suffixes and not is_v1_file(path):
            raise InputError(
                f"source: {path} is neither HDF5 nor a zip archive, so it is no Keras file. Copy it again."
            )
        return None


def _is_unpacked_archive(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (_CONFIG, KERAS_WEIGHTS, "metadata.json"))


def _location(path: Path, architecture: Path | None = None) -> Location:
    files = [path / _CONFIG, path / KERAS_WEIGHTS] if path.is_dir() else [path]
    if architecture:
        files.insert(1, architecture)  # the manifest's hash depends on this order
    return Location(path=path, name=(architecture or path).stem, files=files, architecture=architecture)


def _paired(weights: Path, architecture: Path | None) -> Location:
    if architecture is None:
        return _location(weights)
    note = f"Took the architecture from {architecture.name}, and the weights from {weights.name}."
    return replace(_location(weights, architecture), notes=[note])


def _read(location: Location, saved: SavedKeras, options: ReadOptions, code: UserCode) -> Source:
    section, given = options.model, options.input
    built = made_by_target(section, code) if section.target else None
    if library_of(built):
        return _from_builder(built, location, saved, options)
    if saved.config is None or section.is_built:
        return Source(location=location, format=saved.format, store=weights_store(saved), graph_remedy=_GRAPH_REMEDY)
    rebuilt = rebuild(saved, section, code, _shapes_by_layer(section, given))
    traced, keras = traced_model(rebuilt.model, saved.config, given), library_of(rebuilt.model)
    notes = [*location.notes, *rebuilt.upgraded.notes]
    try:
        averaged = averages(rebuilt.model, saved_optimizer(keras, rebuilt.model, saved), traced.trainable)
    except (ValueError, KeyError, AttributeError, TypeError) as cause:  # such as an optimizer of the user's own
        notes.append(f"The optimizer's averages cannot be read: {reason(cause)}.")
        averaged = {}
    as_saved = _traced_as_saved(rebuilt, traced, saved, given)
    shared = [] if as_saved else _shared_upgrade(rebuilt.upgraded.changes.layers, saved)
    source = as_source(
        traced,
        replace(location, notes=notes),
        saved.format,
        averaged=averaged,
        loss=saved.loss,
        reference_model=as_saved,
        shared=shared,
    )
    layers = replace(source.layers, unstated=rebuilt.unstated)
    return replace(source, layers=layers, questions=rebuilt.upgraded.questions)


def _from_builder(model: Any, location: Location, saved: SavedKeras, options: ReadOptions) -> Source:
    section, given = options.model, options.input

    def on_keras_2() -> Traced:
        return _filled(made_by_target(section, code_for("keras2", section)), saved, section, given)

    traced = _filled(model, saved, section, given)
    questions = questions_on_builder(model, traced=traced, saved=saved, section=section, on_keras_2=on_keras_2)
    return replace(as_source(traced, location, saved.format), questions=questions)


def _filled(model: Any, saved: SavedKeras, section: ModelSection, given: InputSection) -> Traced:
    """What a builder made, with the file's weights."""
    if not model.built:  # a subclass makes its variables at its first call
        traced_model(model, {}, given)
    with running(f"model._target_: loading {saved.file.name} into what {section.target} builds"):
        load_weights(model, saved)
    return traced_model(model, {}, given)  # only now, as a trace copies vocabularies, means and boundaries


def _traced_as_saved(rebuilt: Rebuilt, traced: Traced, saved: SavedKeras, given: InputSection) -> Traced | None:
    """The model without our upgrade, to hold that to account. None where no installed Keras can do without it."""
    if rebuilt.without_upgrade is None:
        return None
    try:
        plain = traced_model(rebuilt.without_upgrade(), saved.config or {}, given)
    except Exception as cause:  # Keras raises whatever its layers' constructors do
        log.debug("Keras cannot run the model as it was saved: %s", reason(cause))
        return None
    return plain if _names(plain) == _names(traced) else None


def _names(traced: Traced) -> list[set[str]]:
    return [set(each) for each in (traced.endpoints.inputs, traced.endpoints.outputs, traced.variables)]


def _shared_upgrade(layers: Sequence[str], saved: SavedKeras) -> list[str]:
    if not layers:
        return []
    return [f"it shares with the export how {listing(layers)} of Keras {saved.version} is rebuilt for today's Keras"]


def _shapes_by_layer(section: ModelSection, given: InputSection) -> dict[str, Shape]:
    shapes = given.shape if isinstance(given.shape, dict) else dict.fromkeys(section.inputs, given.shape)
    return {section.inputs[alias]: shape for alias, shape in shapes.items() if shape and alias in section.inputs}
