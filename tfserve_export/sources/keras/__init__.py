"""Keras files, opened as the release that wrote them would run them."""

from dataclasses import replace
from typing import Any

from tfserve_export.config.model import ModelSection
from tfserve_export.config.schema import InputSection
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import reason
from tfserve_export.sources.keras.as_source import as_source, traced_model
from tfserve_export.sources.keras.averages import averages, saved_optimizer
from tfserve_export.sources.keras.rebuild import library_of, load_weights, rebuild
from tfserve_export.sources.keras.saved import SavedKeras, read_saved
from tfserve_export.sources.keras.weights import weights_store
from tfserve_export.sources.locate import Location
from tfserve_export.sources.source import Source
from tfserve_export.sources.user_callable import made_by_target
from tfserve_export.sources.user_code import running


def read_keras_source(location: Location, section: ModelSection, given: InputSection) -> Source:
    """Without a graph where the recipe gives an architecture that is no Keras model."""
    saved = read_saved(location)
    kind = f"Keras {saved.version} file"
    if section.target and library_of(model := made_by_target(section)):
        traced = traced_model(model, {}, given)
        _fill(model, saved, section)
        return as_source(location, kind, traced, {}, None)
    if saved.config is None or section.is_built:
        return Source(location, kind, store=weights_store(saved))
    rebuilt = rebuild(saved, section, _shapes_by_layer(section, given))
    traced, keras = traced_model(rebuilt.model, saved.config, given), library_of(rebuilt.model)
    try:
        averaged = averages(rebuilt.model, saved_optimizer(keras, rebuilt.model, saved), traced.trainable)
    except (ValueError, KeyError, AttributeError, TypeError) as cause:  # such as an optimizer of the user's own
        rebuilt.notes.append(f"The optimizer's averages cannot be read: {reason(cause)}.")
        averaged = {}
    source = as_source(replace(location, notes=location.notes + rebuilt.notes), kind, traced, averaged, saved.loss)
    source.unstated = {name: traced.layer_calls.get(name, []) for name in rebuilt.unstated}
    return source


def _fill(model: Any, saved: SavedKeras, section: ModelSection) -> None:
    with running(f"model._target_: loading {saved.file.name} into what {section.target} builds"):
        load_weights(model, saved)


def _shapes_by_layer(section: ModelSection, given: InputSection) -> dict[str, Shape]:
    shapes = given.shape if isinstance(given.shape, dict) else dict.fromkeys(section.inputs, given.shape)
    return {section.inputs[alias]: shape for alias, shape in shapes.items() if shape and alias in section.inputs}
