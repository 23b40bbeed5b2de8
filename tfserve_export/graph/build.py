"""Write parts of a network with TensorFlow's Python ops."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import tensorflow as tf

from tfserve_export.core.tensors import Port, Spec
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import paste, scope_frame
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, in_scope, node_name
from tfserve_export.graph.tensorflow_internals import function_named_by_content

v1 = tf.compat.v1
Tensors = dict[str, tf.Tensor]


@contextmanager
def flat_graph() -> Iterator[tf.Graph]:
    """A new default graph whose loops and branches are plain nodes: every server runs those, and retired ops can
    be inside them."""
    was_functional = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        if was_functional:
            v1.enable_control_flow_v2()


def out_of_line(
    name: str, build: Callable[[tf.Tensor], tf.Tensor], argument: tf.Tensor, *, optimize: bool = True
) -> tf.Tensor:
    """`build(argument)` as a single node of a flat graph, where even the nodes of a branch not taken cost time.

    Equal `build`s must give equal ops, as the function is traced only once. Where one op does nearly all of its work,
    to `optimize` it only makes the model slower to load.
    """
    return _function(name, build, argument.dtype, argument.shape, optimize)(argument)


@lru_cache(maxsize=32)
def _function(
    name: str, build: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType, shape: tf.TensorShape, optimize: bool
) -> Any:
    def body(inner: tf.Tensor) -> tf.Tensor:
        inner.set_shape(shape)
        return build(inner)

    body.__name__ = name
    return function_named_by_content(body, dtype, optimize=optimize)


def add_function(
    graph: Graph, name: str, build: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType, *, output: str
) -> str:
    """Put `build` into the graph's library, with its result called `output`. Returns the op that calls it."""
    traced = tf.function(build, autograph=False).get_concrete_function(tf.TensorSpec(None, dtype))
    function = deepcopy(traced.function_def)
    (result,) = function.signature.output_arg
    function.ret[output] = function.ret.pop(result.name)
    function.signature.name, result.name = f"tfserve_export_{name}", output
    graph.functions[function.signature.name] = function
    return function.signature.name


def placeholders(specs: Mapping[str, Spec]) -> Tensors:
    return {alias: v1.placeholder(spec.dtype, spec.shape, op_name(alias)) for alias, spec in specs.items()}


def op_name(alias: str) -> str:
    return Graph().unused_name(alias.replace("/", "_"))


def port(tensor: tf.Tensor) -> Port:
    return Port(tensor.dtype.name, as_shape(tensor.shape), tensor.name)


def embed(network: Network, inputs: Mapping[str, tf.Tensor], handles: Mapping[str, tf.Tensor] = {}) -> Tensors:
    """Import a network into the default graph, and return its outputs. `handles` replace its variable handles."""
    network, feeds = network.copy(), dict(handles)
    for alias, each in network.inputs.items():
        # An identity takes the placeholder's place, since input_map does not move control edges.
        stand_in = network.add("fed", "Placeholder", dtype=tf.as_dtype(each.dtype))
        network.put_identity(each.tensor, stand_in)
        feeds[stand_in] = inputs[alias]
    scope = v1.get_default_graph().unique_name("model", mark_as_used=False)
    for node in network.of_type("Enter", "RefEnter"):
        scope_frame(network.edit(node.name), scope)
    outputs = tf.graph_util.import_graph_def(network.to_proto(), feeds, list(network.outputs.values()), name="model")
    return dict(zip(network.outputs, outputs, strict=True))


def capture(inputs: Tensors, outputs: Tensors, like: Network) -> Network:
    """The default graph as a network, with the weights, setup and notes of `like`. It may make lookup tables."""
    graph = Graph.from_proto(v1.get_default_graph().as_graph_def())
    network = replace(
        like.copy(),
        nodes=graph.nodes,
        functions=graph.functions,
        inputs={alias: port(tensor) for alias, tensor in inputs.items()},
        outputs={alias: tensor.name for alias, tensor in outputs.items()},
    )
    _fill_tables_on_loading(network, [op.name for op in v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)])
    network.prune()
    return network


def _fill_tables_on_loading(network: Network, initializers: list[str]) -> None:
    if not initializers:
        return
    scope = network.setup.unused_name("own_tables")
    for number, name in enumerate(initializers):
        table = network.edit(node_name(network[name].input[0]))
        table.attr["shared_name"].s = f"{scope}_{number}".encode()  # in place of a random one
    paste(network.setup, scope, network.subgraph(initializers).nodes.values(), partial(in_scope, scope))
    for name in initializers:
        network.run_at_load(in_scope(scope, name))


def splice(graph: Graph, scope: str, tensor: str, spec: Spec, build: Callable[[tf.Tensor], tf.Tensor]) -> str:
    """Add to `graph` the ops that `build` applies to `tensor`, and return their result."""
    return splice_several(graph, scope, {tensor: spec}, lambda argument: [build(argument)])[0]


def splice_several(
    graph: Graph, scope: str, tensors: Mapping[str, Spec], build: Callable[..., list[tf.Tensor]]
) -> list[str]:
    with flat_graph() as live:
        arguments = [v1.placeholder(spec.dtype, spec.shape) for spec in tensors.values()]
        results = [result.name for result in build(*arguments)]
    patch = Graph.from_proto(live.as_graph_def()).subgraph(results)
    scope, entries = graph.unused_name(scope), {}
    for tensor, argument in zip(tensors, arguments, strict=True):
        entries[argument.name] = graph.add(scope, "Identity", tensor, T=argument.dtype)
        patch.nodes.pop(argument.op.name, None)
    # Constants wait for the first entry, which puts them into the loop or branch that it is in.
    gate = [f"^{scope}"] if graph.of_type("Switch") else []

    def outer(edge: str) -> str:
        return entries.get(edge) or in_scope(scope, edge)

    paste(graph, scope, patch.nodes.values(), outer, gate)
    graph.functions |= patch.functions
    return list(map(outer, results))
