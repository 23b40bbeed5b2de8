"""Make a source of a model that is a Python object: its trace, its weights and its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfserve_export.config.inputs import InputSection, TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Spec, as_array
from tfserve_export.graph.execute import reason
from tfserve_export.graph.reference import Reference
from tfserve_export.sources.formats.composite import taken_padded
from tfserve_export.sources.formats.keras.averages import averages
from tfserve_export.sources.formats.keras.calls import keras_caller, module_caller, task_caller
from tfserve_export.sources.formats.keras.losses import losses_by_output
from tfserve_export.sources.formats.keras.rebuild import library_of, raise_ours_behind
from tfserve_export.sources.formats.keras.reference import KerasReference, keras_reference
from tfserve_export.sources.formats.keras.trace import Traced, trace
from tfserve_export.sources.formats.recipe.built import input_specs
from tfserve_export.sources.keras_internals import first_layer
from tfserve_export.sources.location import Location
from tfserve_export.sources.source import Original, SavedAs, SavedVariables, Selection, Source, TracedLayers
from tfserve_export.sources.weights.store import Store


def source_in_memory(model: Any, given: InputSection) -> Source:
    """Make a source of a Keras model or a tf.Module that the caller holds."""
    keras = library_of(model)
    if keras is None:
        if not isinstance(model, tf.Module) and not hasattr(model, "signatures"):
            raise InputError(f"model= takes a Keras model or a tf.Module, not {type(model).__name__}.")
        traced = traced_by(module_caller(model, stated_inputs(given)))
        return as_source(traced, Location.in_memory(getattr(model, "name", "model")), "tf.Module in memory")
    first = first_layer(model)
    is_input = isinstance(model, keras.Sequential) and isinstance(first, keras.layers.InputLayer)
    layers = [{"class_name": "InputLayer", "config": {"name": first.name}}] if first and is_input else []
    traced = traced_model(model, {"class_name": "Sequential", "config": {"layers": layers}}, given)
    optimizer = getattr(model, "optimizer", None)
    loss = tf.nest.map_structure(partial(loss_as_saved, keras), getattr(model, "loss", None))
    step = getattr(optimizer, "iterations", None)
    location = Location.in_memory(model.name, None if step is None else int(step))
    return as_source(
        traced,
        location,
        f"Keras {keras.__version__} model in memory",
        averaged=averages(model, optimizer, traced.trainable),
        loss=loss,
    )


def as_source(
    traced: Traced,
    location: Location,
    format_name: str,
    *,
    averaged: Mapping[str, Any] | None = None,
    loss: Any = None,
    reference_model: Traced | None = None,
    shared: Sequence[str] = (),
) -> Source:
    """The traced model as a source, with itself as the reference unless there is a `reference_model`.

    That is the same model loaded in another way, with the same names for its ports, layers and variables.
    `shared` says, in clauses for the report, what the reference has in common with the export.
    """
    averaged = averaged or {}
    shadows = {name: f"{name}/optimizer_average" for name in averaged}
    tensors = traced.variables | {shadows[name]: tf.constant(value) for name, value in averaged.items()}
    shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    store = Store(
        shapes, lambda key, _: as_array(tensors[key].numpy()), shadows=shadows, optimizer_averages={*shadows.values()}
    )
    outputs, caller = traced.endpoints.outputs, traced.caller
    endpoints = replace(
        traced.endpoints,
        uneven=[outputs[name] for name in traced.uneven],
        findings=[taken_padded("ragged", name) for name in caller.ragged if caller.takes_lengths],
    )
    saved_as = {name: SavedAs(name) for name in traced.variables}
    return Source(
        location=location,
        format=format_name,
        graph=traced.graph,
        store=store,
        signatures={"model": endpoints},
        original=Original(
            in_framework=partial(_reference, traced, store, reference_model, shared),
            description="the graph that tracing it gives does",
        ),
        variables=SavedVariables(saved_as=saved_as, trainable=set(traced.trainable)),
        layers=TracedLayers(
            calls=traced.layer_calls,
            main_output_first={layer.name for layer in caller.layers if _has_a_main_output(layer)},
            masks=traced.masks,
        ),
        losses={outputs[name]: each for name, each in losses_by_output(loss, traced.output_order).items()},
    )


def traced_model(model: Any, config: Mapping[str, Any], given: InputSection) -> Traced:
    if not isinstance(given, TextSettings) and (task := task_caller(model)):  # input=text brings a tokeniser
        return traced_by(task)
    # Only clients pad a tensor. Any other input makes whole rows itself, or has its padding proved harmless.
    takes_lengths = given.kind == "tensor" if given.lengths is None else given.lengths
    caller = keras_caller(model, config, stated_inputs(given), takes_lengths=takes_lengths)
    try:
        return traced_by(caller)
    except InputError:
        if not caller.ragged or caller.takes_lengths:
            raise
    return traced_by(replace(caller, takes_lengths=True))  # it has layers that work on ragged tensors alone


def traced_by(caller: Any) -> Traced:
    try:
        return trace(caller)
    except Exception as cause:  # Keras raises whatever its layers do
        raise_ours_behind(cause)
        takes = listing(f"{name} {spec}" for name, spec in caller.specs.items())
        raise InputError(f"The model cannot be traced on {takes} ({type(cause).__name__}): {reason(cause)}.") from cause


def stated_inputs(given: InputSection) -> dict[str, Spec]:
    return input_specs(given, None) if given.example_shape else {}


def loss_as_saved(keras: Any, loss: Any) -> Any:
    if isinstance(loss, keras.losses.Loss):
        return {"class_name": type(loss).__name__, "config": loss.get_config()}
    return getattr(loss, "__name__", loss)


def _has_a_main_output(layer: Any) -> bool:
    """Whatever else these give comes after it: a recurrent layer's states, or the scores of attention."""
    kinds = {each.__name__ for each in type(layer).__mro__}
    return not kinds.isdisjoint({"RNN", "Bidirectional", "MultiHeadAttention", "Attention", "BaseDenseAttention"})


def _reference(
    traced: Traced, store: Store, reference_model: Traced | None, shared: Sequence[str], selection: Selection
) -> Reference | None:
    description = "Keras calls it" if traced.caller.layers else "Python calls it"
    reference = keras_reference(traced, store, description, selection)
    if not isinstance(reference, KerasReference):
        return None
    if reference_model:
        reference = replace(reference, traced=reference_model)
    reference.edits = [*reference.edits, *shared]
    return reference
