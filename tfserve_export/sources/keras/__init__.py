"""Keras models, from a file or from memory, and any other model that is a Python object."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfserve_export.config.model import ModelSection
from tfserve_export.config.schema import InputSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import LENGTHS, Shape, Spec, as_array
from tfserve_export.graph.execute import reason
from tfserve_export.sources.built import input_specs
from tfserve_export.sources.keras.averages import averages, saved_optimizer
from tfserve_export.sources.keras.calls import keras_caller, module_caller
from tfserve_export.sources.keras.losses import losses_by_output
from tfserve_export.sources.keras.rebuild import library_of, load_weights, raise_ours_behind, rebuild
from tfserve_export.sources.keras.reference import keras_reference
from tfserve_export.sources.keras.saved import SavedKeras, read_saved
from tfserve_export.sources.keras.trace import Traced, trace
from tfserve_export.sources.keras.weights import weights_store
from tfserve_export.sources.locate import Location
from tfserve_export.sources.source import SavedAs, Source
from tfserve_export.sources.store import Store
from tfserve_export.sources.user_callable import made_by_target
from tfserve_export.sources.user_code import running


def read_keras_source(location: Location, section: ModelSection, given: InputSection) -> Source:
    """Without a graph where the recipe gives an architecture that is no Keras model."""
    saved = read_saved(location)
    kind = f"Keras {saved.version} file"
    if section.target and library_of(model := made_by_target(section)):
        traced = _traced(model, {}, given)
        _fill(model, saved, section)
        return _source(location, kind, traced, {}, None)
    if saved.config is None or section.is_built:
        return Source(location, kind, store=weights_store(saved))
    rebuilt = rebuild(saved, section, _shapes_by_layer(section, given))
    traced, keras = _traced(rebuilt.model, saved.config, given), library_of(rebuilt.model)
    try:
        averaged = averages(rebuilt.model, saved_optimizer(keras, rebuilt.model, saved), traced.trainable)
    except (ValueError, KeyError, AttributeError, TypeError) as cause:  # such as an optimizer of the user's own
        rebuilt.notes.append(f"The optimizer's averages cannot be read: {reason(cause)}.")
        averaged = {}
    source = _source(replace(location, notes=location.notes + rebuilt.notes), kind, traced, averaged, saved.loss)
    source.unstated = {name: traced.layer_calls.get(name, []) for name in rebuilt.unstated}
    return source


def source_in_memory(model: Any, given: InputSection) -> Source:
    if (keras := library_of(model)) is None:
        if not isinstance(model, tf.Module) and not hasattr(model, "signatures"):
            raise InputError(f"model= takes a Keras model or a tf.Module, not {type(model).__name__}.")
        traced = _traced_by(module_caller(model, _stated_inputs(given)))
        return _source(Location.in_memory(getattr(model, "name", "model")), "tf.Module in memory", traced, {}, None)
    first = next(iter(getattr(model, "_layers", [])), None)  # a Sequential model's input layer, which .layers hides
    is_input = isinstance(model, keras.Sequential) and isinstance(first, keras.layers.InputLayer)
    layers = [{"class_name": "InputLayer", "config": {"name": first.name}}] if first and is_input else []
    traced = _traced(model, {"class_name": "Sequential", "config": {"layers": layers}}, given)
    optimizer = getattr(model, "optimizer", None)
    loss = tf.nest.map_structure(partial(_as_saved, keras), getattr(model, "loss", None))
    step = getattr(optimizer, "iterations", None)
    location = Location.in_memory(model.name, None if step is None else int(step))
    return _source(
        location,
        f"Keras {keras.__version__} model in memory",
        traced,
        averages(model, optimizer, traced.trainable),
        loss,
    )


def _source(location: Location, kind: str, traced: Traced, averaged: Mapping[str, Any], loss: Any) -> Source:
    shadows = {name: f"{name}/optimizer_average" for name in averaged}
    tensors = traced.variables | {shadows[name]: tf.constant(value) for name, value in averaged.items()}
    shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    store = Store(
        shapes, lambda key, _: as_array(tensors[key].numpy()), shadows=shadows, optimizer_averages={*shadows.values()}
    )
    outputs, caller = traced.endpoints.outputs, traced.caller
    source = Source(
        location,
        kind,
        traced.graph,
        store,
        {"model": replace(traced.endpoints, uneven=[outputs[name] for name in traced.uneven])},
        traced.layer_calls,
        saved_as={name: SavedAs(name) for name in traced.variables},
        trainable=set(traced.trainable),
        losses={outputs[name]: each for name, each in losses_by_output(loss, traced.output_order).items()},
        own_reference=partial(keras_reference, traced, store, "Keras calls it" if caller.layers else "Python calls it"),
        graph_description="the graph that tracing it gives does",
    )
    if caller.ragged and not caller.takes_lengths:
        message = f"The model takes {listing(caller.ragged)} as ragged, but gets it dense, so padding counts as data."
        remedy = f"To send padded rows, set input.lengths=true, which adds {caller.ragged[0]}{LENGTHS}."
        source.findings.append(warning("signature", message, remedy))
    return source


def _traced(model: Any, config: Mapping[str, Any], given: InputSection) -> Traced:
    caller = keras_caller(model, config, _stated_inputs(given), takes_lengths=given.lengths)
    try:
        return _traced_by(caller)
    except InputError:
        if not caller.ragged or caller.takes_lengths:
            raise
    return _traced_by(replace(caller, takes_lengths=True))  # it has layers that work on ragged tensors alone


def _traced_by(caller: Any) -> Traced:
    try:
        return trace(caller)
    except Exception as cause:  # Keras raises whatever its layers do
        raise_ours_behind(cause)
        takes = listing(f"{name} {spec}" for name, spec in caller.specs.items())
        raise InputError(f"The model cannot be traced on {takes}: {reason(cause)}.") from cause


def _fill(model: Any, saved: SavedKeras, section: ModelSection) -> None:
    with running(f"model._target_: loading {saved.file.name} into what {section.target} builds"):
        load_weights(model, saved)


def _stated_inputs(given: InputSection) -> dict[str, Spec]:
    return input_specs(given, None) if given.shape or given.image_size or given.features else {}


def _shapes_by_layer(section: ModelSection, given: InputSection) -> dict[str, Shape]:
    shapes = given.shape if isinstance(given.shape, dict) else dict.fromkeys(section.inputs, given.shape)
    return {section.inputs[alias]: shape for alias, shape in shapes.items() if shape and alias in section.inputs}


def _as_saved(keras: Any, loss: Any) -> Any:
    if isinstance(loss, keras.losses.Loss):
        return {"class_name": type(loss).__name__, "config": loss.get_config()}
    return getattr(loss, "__name__", loss)
