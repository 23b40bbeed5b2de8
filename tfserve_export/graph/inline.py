"""Paste function bodies into the graph, so that every later pass sees plain nodes."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.errors import InputError
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import attr, control_inputs, data_inputs, node_name, output_arguments

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
MAX_NODES = 1_000_000


def inline_calls(graph: Graph, tensors: Iterable[str]) -> None:
    """Inline every call that `tensors` depend on."""
    pending = sorted(graph.ancestors(tensors))
    if _expanded_size(graph, [graph[name] for name in pending]) > MAX_NODES:
        raise InputError(f"The graph has more than {MAX_NODES:,} nodes once its functions are expanded.")
    has_frames = bool(graph.of_type("Switch"))
    while pending:
        call = graph[pending.pop()]
        function = _called_by(graph, call)
        if function:
            pending += _inline(graph, call, function, has_frames)


def _called_by(graph: Graph, node: NodeDef) -> FunctionDef | None:
    function = graph.functions.get(attr(node, "f").func.name if node.op in CALLS else node.op)
    return None if function is None or function.signature.attr else function


def _expanded_size(graph: Graph, nodes: Iterable[NodeDef]) -> float:
    """How many nodes these become, counted without making any. A function that calls itself has no end."""

    def size_of(nodes: Iterable[NodeDef]) -> float:
        called = (_called_by(graph, node) for node in nodes)
        return sum(1 + (sizes[each.signature.name] if each else 0) for each in called)

    callees = {
        name: {each.signature.name for each in map(partial(_called_by, graph), function.node_def) if each}
        for name, function in graph.functions.items()
    }
    sizes = dict.fromkeys(callees, math.inf)
    order = TopologicalSorter(callees)
    with suppress(CycleError):  # the functions outside of cycles still get their turn
        order.prepare()
    while order.is_active():
        for name in order.get_ready():
            function = graph.functions[name]
            sizes[name] = 1 + len(function.signature.input_arg) + size_of(function.node_def)
            order.done(name)
    return size_of(nodes)


def _inline(graph: Graph, call: NodeDef, function: FunctionDef, has_frames: bool) -> list[str]:
    body = {node.name: node for node in function.node_def}
    scope = graph.unused_name(f"{call.name}/body")
    graph.add(scope, "NoOp")  # claims the scope
    gate = control_inputs(call)
    arguments = {
        argument.name: graph.add(
            f"{scope}/arg/{argument.name}", "Identity", tensor, *gate, T=tf.as_dtype(argument.type)
        )
        for argument, tensor in zip(function.signature.input_arg, data_inputs(call), strict=True)
    }
    if has_frames and arguments:  # puts constants into the loop or branch that the call is in
        gate = [f"^{node_name(next(iter(arguments.values())))}"]

    def outer(reference: str) -> str:
        name, _, output = reference.removeprefix("^").partition(":")
        if reference.startswith("^"):
            return f"^{scope}/{name}" if name in body else f"^{node_name(arguments[name])}"
        if not output:
            return arguments[name]
        argument, _, index = output.partition(":")
        definition = graph.definition(body[name])
        names = [each for each, _ in output_arguments(body[name], definition)] if definition else [argument]
        return f"{scope}/{name}:{names.index(argument) + int(index or 0)}"

    pasted = paste(graph, scope, body.values(), outer, gate)
    results = [outer(function.ret[argument.name]) for argument in function.signature.output_arg]
    effects = [f"^{scope}/{name}" for name in function.control_ret.values()]
    if results:
        graph.put(call.name, "IdentityN", *results, *effects, T=graph.output_types(call))
    else:
        graph.put(call.name, "NoOp", *effects)
    return pasted


def paste(
    graph: Graph, scope: str, nodes: Collection[NodeDef], rewire: Callable[[str], str], gate: Sequence[str] = ()
) -> list[str]:
    """Add copies of `nodes` under a scope, and return their names. Those without inputs wait for `gate`."""
    for node in nodes:
        inputs = [rewire(edge) for edge in node.input] or gate
        copy = NodeDef(name=f"{scope}/{node.name}", op=node.op, input=inputs, attr=node.attr)
        scope_frame(copy, scope)
        graph.nodes[copy.name] = copy
    return [f"{scope}/{node.name}" for node in nodes]


def scope_frame(node: NodeDef, scope: str) -> None:
    """Loops are told apart by their frame names, which TensorFlow does not prefix as it does node names."""
    if "frame_name" in node.attr:
        node.attr["frame_name"].s = f"{scope}/".encode() + node.attr["frame_name"].s
