"""Trace a Keras model into a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import tensorflow as tf

from tfserve_export.graph.build import op_name
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import attr, node_name
from tfserve_export.sources.source import Endpoints
from tfserve_export.tensors import as_array


@dataclass(frozen=True)
class Traced:
    graph: Graph
    endpoints: Endpoints
    layer_outputs: dict[str, str]
    variables: dict[str, tf.Variable]  # by node


def trace(model: Any, config: dict[str, Any]) -> Traced:
    names = [tensor.name.partition(":")[0] for tensor in model.inputs]
    names = list(getattr(model, "input_names", None) or _input_layers(config) or names)
    specs = [
        tf.TensorSpec(tensor.shape, tensor.dtype, op_name(name))
        for name, tensor in zip(names, model.inputs, strict=True)
    ]
    layer_outputs: dict[str, str] = {}
    for layer in model.layers:
        layer.call = _recording(layer.call, layer.name, layer_outputs)

    def forward(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        layer_outputs.update((name, tensor.name) for name, tensor in zip(names, inputs, strict=True))
        structure = model.input if len(inputs) > 1 or isinstance(getattr(model, "input", None), dict) else inputs[0]
        result = model(tf.nest.pack_sequence_as(structure, list(inputs)), training=False)
        if isinstance(result, dict) and not any(map(tf.nest.is_nested, result.values())):
            return dict(result)
        outputs = tf.nest.flatten(result)
        aliases = list(getattr(model, "output_names", None) or [model.layers[-1].name])
        if len(set(aliases)) != len(outputs):
            aliases = [f"output_{index}" for index in range(len(outputs))]
        return dict(zip(aliases, outputs, strict=True))

    function = tf.function(forward, autograph=False).get_concrete_function(*specs)
    graph = Graph.from_proto(function.graph.as_graph_def())
    aliases = sorted(function.structured_outputs)  # the order in which they are flattened
    outputs = {alias: tensor.name for alias, tensor in zip(aliases, function.outputs, strict=True)}
    inline_calls(graph, outputs.values())
    variables = _resolve_captures(graph, function)
    if len(names) == 1:  # a Sequential model may have saved no name for its input, and releases make up different ones
        layer_outputs = dict.fromkeys(("input_1", f"{model.name}_input"), layer_outputs[names[0]]) | layer_outputs
    return Traced(graph, Endpoints({name: layer_outputs[name] for name in names}, outputs), layer_outputs, variables)


def _input_layers(config: dict[str, Any]) -> list[str]:
    """The saved names of a Sequential model's input, which Keras 3 does not keep."""
    layers = config["config"]["layers"] if config.get("class_name") == "Sequential" else []
    return [layer["config"]["name"] for layer in layers if layer["class_name"] == "InputLayer"]


def _recording(call: Callable[..., Any], name: str, layer_outputs: dict[str, str]) -> Callable[..., Any]:
    """Note a layer's first output, so that recipes can name the layer."""

    @wraps(call)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        if tf.is_symbolic_tensor(first := tf.nest.flatten(result)[0]):
            layer_outputs[name] = first.name
        return result

    return recorded


def _resolve_captures(graph: Graph, function: Any) -> dict[str, tf.Variable]:
    """Replace the placeholders for what the trace captured by variables, tables and constants."""
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, moves = {}, {}
    for outer, inner in function.graph.captures:
        if (variable := by_handle.get(id(outer))) is not None:
            name = variable.name.partition(":")[0]
            moves[inner.name] = graph.add(name, "VarHandleOp", dtype=variable.dtype, shape=variable.shape)
            variables[node_name(moves[inner.name])] = variable
        elif outer.dtype == tf.resource:
            moves[inner.name] = _copy_table(graph, outer, inner.name)
        else:
            graph.put_const(inner.name, as_array(outer.numpy()))
    graph.reroute(moves)
    return variables


def _copy_table(graph: Graph, table: tf.Tensor, placeholder: str) -> str:
    lookup = next(node for node in graph.of_type("LookupTableFindV2") if graph.origin(node.input[0]) == placeholder)
    key_type, value_type = (tf.as_dtype(attr(lookup, name).type) for name in ("Tin", "Tout"))
    entries = tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=key_type, Tvalues=value_type)
    handle = graph.add("table", "HashTableV2", key_dtype=key_type, value_dtype=value_type)
    keys, values = (graph.add_const("table/entries", each.numpy()) for each in entries)
    graph.add("table/fill", "LookupTableImportV2", handle, keys, values, Tin=key_type, Tout=value_type)
    return handle
