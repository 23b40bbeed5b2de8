"""A source whose architecture comes from the recipe, and only its weights from the file."""

from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Shape, Spec
from tfserve_export.graph.build import flat_graph, placeholders
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import as_shape, attr
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.sources.formats.recipe.layer_list import LayerBuilder
from tfserve_export.sources.formats.recipe.user_callable import call_target
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.formats.recipe.written_for import first_that_runs, readings_of_checkpoint
from tfserve_export.sources.keras_internals import keras_2_left_as_it_is
from tfserve_export.sources.source import Endpoints, Original, SavedAs, SavedVariables, Source


def with_architecture(weights: Source, model: ModelSection, given: InputSection, policy: RestoreSection) -> Source:
    if weights.store is None:
        raise InputError(
            f"source: {weights.location.path} has no variables to restore into model.layers or model._target_. "
            "Name a checkpoint, or use the file's own graph."
        )
    if not model.target:
        return _built(weights, model=model, given=given, policy=policy, code=UserCode())
    readings = [model.written_for] if model.written_for else readings_of_checkpoint(weights.store)
    return first_that_runs(readings, model, partial(_built, weights, model, given, policy))


def _built(weights: Source, model: ModelSection, given: InputSection, policy: RestoreSection, code: UserCode) -> Source:
    build = partial(_build, weights, model, policy, code)
    rows = model.batch if isinstance(model.batch, int) else None
    try:
        source = build(given, rows)
    except InputError:
        if not model.target or rows:
            raise
        rows = 1  # code written for a fixed batch often cannot size its variables without one
        source = build(given, rows)

    def shapes_at(side: int) -> dict[str, Shape | None]:
        graph = build(given.model_copy(update={"image_size": (side, side)}), rows).graph
        return {node.name: as_shape(attr(node, "shape").shape) for node in graph.of_type(*VARIABLES)}

    return replace(source, variables=replace(source.variables, shapes_at=shapes_at))


def _build(
    weights: Source, model: ModelSection, policy: RestoreSection, code: UserCode, given: InputSection, rows: int | None
) -> Source:
    assert weights.store
    with keras_2_left_as_it_is(), flat_graph() as live:
        inputs = placeholders(input_specs(given, rows))
        if model.target:
            result, names = call_target(model, code=code, inputs=inputs, store=weights.store, prefix=policy.prefix)
            trainable = {variable.name.partition(":")[0] for variable in tf.compat.v1.trainable_variables()} or None
        elif len(inputs) == 1:
            builder = LayerBuilder(model.variables)
            result, trainable = builder.stack(model.layers, *inputs.values()), None
            names = builder.variables
        else:
            raise InputError(f"model.layers takes one input, but input.shape names {len(inputs)}.")
        outputs = named_outputs(result)
    graph = Graph.from_proto(live.as_graph_def())
    inline_calls(graph, outputs.values())
    endpoints = Endpoints({alias: tensor.name for alias, tensor in inputs.items()}, outputs)
    saved_as = {node: SavedAs(name) for node, name in names.items()}
    return Source(
        location=weights.location,
        format=weights.format,
        graph=graph,
        store=weights.store,
        signatures={"recipe": endpoints},
        original=Original(description="the architecture in the recipe does"),
        variables=SavedVariables(saved_as=saved_as, trainable=trainable),
        has_been_served=weights.has_been_served,
    )


def named_outputs(result: Any) -> dict[str, str]:
    if isinstance(result, list | tuple):
        result = {f"output_{index}": each for index, each in enumerate(result)}
    outputs = result if isinstance(result, dict) else {"output": result}
    if not outputs or not all(map(tf.is_symbolic_tensor, outputs.values())):
        raise InputError(f"model._target_ must return a tensor, or a list or dict of tensors, not {result!r}.")
    return {str(alias): tensor.name for alias, tensor in outputs.items()}


def input_specs(given: InputSection, rows: int | None) -> dict[str, Spec]:
    shapes = given.example_shape
    if shapes is None:
        raise InputError(
            f"{given.size_key} is not set, and an architecture from the recipe needs the size of its input."
        )
    shapes = shapes if isinstance(shapes, dict) else {"x": shapes}
    dtypes = given.dtype if isinstance(given.dtype, dict) else dict.fromkeys(shapes, given.dtype)
    return {alias: Spec(dtypes.get(alias, "float32"), (rows, *shape)) for alias, shape in shapes.items()}
