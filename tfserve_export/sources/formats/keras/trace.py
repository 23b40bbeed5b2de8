"""Trace a Keras model into a graph."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfserve_export.core.tensors import as_array
from tfserve_export.graph.build import Tensors, op_name
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import attr, node_name
from tfserve_export.sources.formats.keras.calls import Called, Caller
from tfserve_export.sources.keras_internals import mask_of
from tfserve_export.sources.source import Endpoints


@dataclass(frozen=True)
class Traced:
    caller: Caller
    graph: Graph
    endpoints: Endpoints
    output_order: list[str]  # the model's own
    uneven: list[str]  # the outputs that were ragged or sparse
    layer_calls: dict[str, list[str]]  # the tensor that each call of a layer gave; an input counts as one call
    variables: dict[str, tf.Variable]  # by node
    masks: dict[str, str]  # by tensor

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        return {name: variable for name, variable in self.variables.items() if variable.trainable}


def trace(caller: Caller) -> Traced:
    calls: list[tuple[Tensors, Called]] = []  # a model that makes its variables at its first call is traced twice

    def forward(*tensors: tf.Tensor) -> Tensors:
        inputs = dict(zip(caller.specs, tensors, strict=True))
        calls.append((inputs, caller.call(inputs)))
        return calls[-1][1].outputs

    specs = [tf.TensorSpec(spec.shape, spec.dtype, op_name(name)) for name, spec in caller.specs.items()]
    function = tf.function(forward, autograph=False).get_concrete_function(*specs)
    inputs, called = calls[-1]
    graph = Graph.from_proto(function.graph.as_graph_def())
    aliases = sorted(called.outputs)  # the order in which they are flattened
    outputs = {alias: tensor.name for alias, tensor in zip(aliases, function.outputs, strict=True)}
    named = {outputs[alias]: tensor for alias, tensor in called.outputs.items()}
    named |= {each.name: each for given in called.by_layer.values() for each in given if tf.is_symbolic_tensor(each)}
    masks = {name: mask_of(each).name for name, each in named.items() if tf.is_symbolic_tensor(mask_of(each))}
    inline_calls(graph, [*outputs.values(), *masks.values()])
    variables = _resolve_captures(graph, function)
    by_layer = {
        name: [each.name for each in given if tf.is_symbolic_tensor(each)] for name, given in called.by_layer.items()
    }
    by_layer |= {name: [tensor.name] for name, tensor in inputs.items()}
    if len(inputs) == 1:  # a Sequential model may have saved no name for its input, and releases make up different ones
        usual_names = ("input_1", f"{caller.model_name}_input", *(f"{layer.name}_input" for layer in caller.layers[:1]))
        by_layer = dict.fromkeys(usual_names, by_layer[next(iter(inputs))]) | by_layer
    endpoints = Endpoints({name: tensor.name for name, tensor in inputs.items()}, outputs)
    return Traced(
        caller=caller,
        graph=graph,
        endpoints=endpoints,
        output_order=list(called.outputs),
        uneven=called.uneven,
        layer_calls=by_layer,
        variables=variables,
        masks=masks,
    )


def _resolve_captures(graph: Graph, function: Any) -> dict[str, tf.Variable]:
    """Replace the placeholders for what the trace captured by variables, tables and constants."""
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, moves = {}, {}
    for outer, inner in function.graph.captures:
        variable = by_handle.get(id(outer))
        if variable is not None:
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
