"""Cut a network out of a larger graph, and bind tensors to constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr, control_inputs, node_name, output_index

_BOUND = "/bound"


def cut(graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Network:
    """The part of `graph` from `inputs`, which may be any tensors, to `outputs`."""
    network = Network(dict(graph.nodes), dict(graph.functions), graph.producer, outputs=dict(outputs))
    moves = {}
    for alias, tensor in inputs.items():
        moves[tensor] = network.add_input(alias, dtype_of(graph, tensor), shape_of(graph, tensor))
    network.reroute(moves)
    network.drop_controls({node_name(tensor) for tensor in inputs.values()})
    network.prune()
    return network


def bound(network: Network, constants: Mapping[str, Any]) -> Network:
    """Put constants in the place of tensors. Those that the outputs do not need are passed over."""
    network = network.copy()
    for tensor, given in constants.items():
        if tensor not in network:
            continue
        node, dtype = network[tensor], dtype_of(network, tensor)
        shape = as_shape(attr(node, "shape").shape) if node.op.startswith("Placeholder") else None
        try:
            value = np.array(given, dtype.as_numpy_dtype)
            if not dtype.is_floating and not np.array_equal(value, np.array(given, object)):
                raise ValueError("the value would change")
            if shape is not None and None not in shape:
                value = np.broadcast_to(value, shape).copy()  # type: ignore[arg-type]
        except (ValueError, TypeError, OverflowError) as cause:
            raise InputError(
                f"model.constants: {tensor} takes {dtype.name}, and {given!r} does not fit ({cause})."
            ) from cause
        network.reroute({tensor: network.add_const(f"{node.name}{_BOUND}", value, *control_inputs(node))})
    network.prune()
    return network


def before_binding(tensor: str) -> str:
    """The tensor that this one took the place of, if it is a bound constant."""
    return tensor.replace(f"{_BOUND}:", ":")


def dtype_of(graph: Graph, tensor: str) -> tf.DType:
    if graph.output_types(graph[tensor]):
        return graph.dtype(tensor)
    # An unknown op makes it, so ask the ops that read it.
    readers = (node for node in graph.consumers()[node_name(tensor)] if node.input[0] == tensor)
    types = (node.attr[name].type for node in readers for name in ("T", "SrcT") if name in node.attr)
    return tf.as_dtype(next(types, tf.float32))


def shape_of(graph: Graph, tensor: str) -> Shape | None:
    """What is declared or can be inferred, filled in from what the graph recorded where the two agree."""
    node = graph[tensor]
    if node.op.startswith("Placeholder"):
        shape = tf.TensorShape(attr(node, "shape").shape)
    else:
        shape = tf.TensorShape(known_shapes(graph.subgraph([tensor])).get(tensor))
    recorded = attr(node, "_output_shapes").list.shape or attr(node, "shapes").list.shape
    if output_index(tensor) < len(recorded) and shape.is_compatible_with(recorded[output_index(tensor)]):
        shape = shape.merge_with(recorded[output_index(tensor)])
    return as_shape(shape)
