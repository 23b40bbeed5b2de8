"""Keras files, opened as the release that wrote them would run them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import reason
from tfserve_export.sources.keras.as_source import as_source, traced_model
from tfserve_export.sources.keras.averages import averages, saved_optimizer
from tfserve_export.sources.keras.budget import variables_within_reason
from tfserve_export.sources.keras.generations import questions_on_builder, readings_of_file
from tfserve_export.sources.keras.rebuild import Rebuilt, library_of, load_weights, rebuild
from tfserve_export.sources.keras.saved import SavedKeras, read_saved
from tfserve_export.sources.keras.trace import Traced
from tfserve_export.sources.keras.weights import weights_store
from tfserve_export.sources.locate import Location
from tfserve_export.sources.source import Source
from tfserve_export.sources.user_callable import made_by_target
from tfserve_export.sources.user_code import UserCode
from tfserve_export.sources.written_for import code_for, first_that_runs

log = logging.getLogger(__name__)


def read_keras_source(location: Location, section: ModelSection, given: InputSection) -> Source:
    """Without a graph where the recipe gives an architecture that is no Keras model."""
    saved = read_saved(location)
    with variables_within_reason(saved.file):
        return first_that_runs(
            readings_of_file(saved, section), section, partial(_read, location, saved, section, given)
        )


def _read(location: Location, saved: SavedKeras, section: ModelSection, given: InputSection, code: UserCode) -> Source:
    kind = f"Keras {saved.version} file"
    if section.target and library_of(model := made_by_target(section, code)):
        return _from_builder(model, location, kind, saved, section, given)
    if saved.config is None or section.is_built:
        return Source(location, kind, store=weights_store(saved))
    rebuilt = rebuild(saved, section, code, _shapes_by_layer(section, given))
    traced, keras = traced_model(rebuilt.model, saved.config, given), library_of(rebuilt.model)
    notes = location.notes + rebuilt.upgraded.notes
    try:
        averaged = averages(rebuilt.model, saved_optimizer(keras, rebuilt.model, saved), traced.trainable)
    except (ValueError, KeyError, AttributeError, TypeError) as cause:  # such as an optimizer of the user's own
        notes.append(f"The optimizer's averages cannot be read: {reason(cause)}.")
        averaged = {}
    as_saved = _traced_as_saved(rebuilt, traced, saved, given)
    shared = [] if as_saved else _shared_upgrade(rebuilt.upgraded.changes.layers, saved)
    location = replace(location, notes=notes)
    source = as_source(location, kind, traced, averaged, saved.loss, reference_model=as_saved, shared=shared)
    source.unstated = {name: traced.layer_calls.get(name, []) for name in rebuilt.unstated}
    source.questions += rebuilt.upgraded.questions
    return source


def _from_builder(
    model: Any, location: Location, kind: str, saved: SavedKeras, section: ModelSection, given: InputSection
) -> Source:
    def on_keras_2() -> Traced:
        return _filled(made_by_target(section, code_for("keras2", section)), saved, section, given)

    traced = _filled(model, saved, section, given)
    source = as_source(location, kind, traced, {}, None)
    source.questions += questions_on_builder(model, traced, saved, section, on_keras_2)
    return source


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
