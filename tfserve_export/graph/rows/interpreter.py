"""Run a network node by node on marked values, through its branches, loops and functions."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.execute import reason
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index
from tfserve_export.graph.rows.marks import ANY_ROW, Marked
from tfserve_export.graph.rows.operations import Operations
from tfserve_export.graph.rows.schedule import Frame, last_uses, schedule
from tfserve_export.graph.rows.sides import Sides, Site

MAX_STEPS = 1_000_000
_IDLE = {"Const", "Identity", "NoOp"}


class CannotFollow(Exception):
    """The message says at which node, and why."""


@dataclass(frozen=True)
class _Ran:
    """What one node gave. A result is None on the side of a branch that is not taken."""

    results: Sequence[Marked | None]
    conditions: tuple[Marked, ...] = ()  # of the flat branches and loops that it is in, outermost first

    def leaving(self, bits: int = ~0) -> "_Ran":
        """What leaves a branch, or a turn of a loop, depends on its condition."""
        results = list(filter(None, self.results))
        for condition in self.conditions[-1:]:
            results = [each.depending_on(condition, condition.all_marks & bits) for each in results]
        return _Ran(results, self.conditions[:-1])


_Scope = MutableMapping[str, _Ran | None]  # by node; None for one that did not run


@dataclass
class _Program:
    graph: Graph
    inputs: list[str]
    outputs: list[str]
    top: Frame = field(init=False)
    done_after: dict[str, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.top = schedule(self.graph)
        self.done_after = last_uses(self.top, self.outputs)


class Interpreter:
    def __init__(self, network: Network) -> None:
        self._network, self._operations = network, Operations(network.weights)
        self._main = _Program(network, [port.tensor for port in network.inputs.values()], [*network.outputs.values()])
        self._functions: dict[str, _Program] = {}
        self._function_names: dict[int, str] = {}  # by the id of their graphs
        self._assertion_switches: dict[int, set[str]] = {}
        self._steps, self._sides = 0, Sides()

    def run(self, inputs: Mapping[str, Marked], sides: Sides) -> dict[str, Marked]:
        self._sides = sides
        outputs = self._run(self._main, [inputs[alias] for alias in self._network.inputs])
        self._operations.end_run()
        return dict(zip(self._network.outputs, outputs, strict=True))

    def _run(self, program: _Program, arguments: Sequence[Marked]) -> list[Marked]:
        fed = {node_name(tensor): _Ran([each]) for tensor, each in zip(program.inputs, arguments, strict=True)}
        scope: _Scope = dict(fed)
        for step in program.top.steps:
            if isinstance(step, Frame):
                self._loop(program.graph, step, scope)
            elif step.name not in fed:
                scope[step.name] = self._node(program.graph, step, scope)
                for name in program.done_after.get(step.name, ()):
                    del scope[name]
        outputs = [_read(scope, tensor) for tensor in program.outputs]
        if None in outputs:
            raise CannotFollow("an output is in a branch that is not taken")
        return list(filter(None, outputs))

    def _loop(self, graph: Graph, frame: Frame, outer: _Scope) -> None:
        """Run a flat loop, and add what leaves it to the `outer` scope."""
        carried: dict[str, _Ran | None] = {}  # from the turn before
        while True:
            scope = ChainMap(dict(carried), outer)
            for step in frame.steps:
                if isinstance(step, Frame):
                    self._loop(graph, step, scope)
                else:
                    scope[step.name] = self._node(graph, step, scope)
            is_over = any(scope[node.name] for node in frame.exits)
            carried = {name: ran for name, ran in scope.maps[0].items() if ran and graph[name].op == "NextIteration"}
            if is_over or not carried:
                outer.update({node.name: scope[node.name] for node in frame.exits})
                return

    def _node(self, graph: Graph, node: NodeDef, scope: _Scope) -> _Ran | None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise CannotFollow(f"the loop around {node.name} is too long to follow")
        if node.op == "Merge":
            return _merge(graph, node, scope)
        inputs = list(filter(None, (_read(scope, edge) for edge in data_inputs(node))))
        sources = list(filter(None, (scope[node_name(edge)] for edge in node.input)))
        if len(sources) < len(node.input) or len(inputs) < len(data_inputs(node)):
            return None
        conditions = max((each.conditions for each in sources), key=len, default=())
        if node.op == "Switch":
            data, condition = inputs
            side, test = int(condition.value), graph[graph.outer_origin(node.input[1])]
            if test.op != "LoopCond":
                is_pivot = graph[graph.outer_origin(node.input[0])] is test
                operands = [] if is_pivot or self._feeds_only_assertions(graph, node) else [data]
                side = self._sides.of_branch(self._site(graph, test), condition, operands, side)
            return _Ran([None, data] if side else [data, None], (*conditions, condition))
        if node.op == "LoopCond":
            inputs = [replace(inputs[0], value=np.array(self._sides.goes_on(self._site(graph, node), inputs[0])))]
        ran = _Ran(self._results(graph, node, inputs), conditions)
        if node.op == "Exit":
            ran = replace(ran, results=[_after_all_turns(each, conditions[-1]) for each in inputs])
        return ran.leaving(ANY_ROW) if node.op in ("Exit", "NextIteration") else ran

    def _results(self, graph: Graph, node: NodeDef, inputs: list[Marked]) -> Sequence[Marked]:
        match node.op.removeprefix("Stateless"):
            case "While":
                return self._while(graph, node, inputs)
            case "If":
                names = [attr(node, part).func.name for part in ("else_branch", "then_branch")]
                return self._branch(graph, node, names, int(bool(inputs[0].value)), inputs)
            case "Case":
                names = [each.name for each in attr(node, "branches").list.func]
                return self._branch(graph, node, names, min(int(inputs[0].value), len(names) - 1), inputs)
            case "XlaCallModule":
                raise CannotFollow("rows cannot be followed through a module that JAX compiled")
        try:
            return self._operations.apply(graph, node, inputs)
        except (tf.errors.OpError, ValueError, TypeError, LookupError, AttributeError, RuntimeError) as cause:
            raise CannotFollow(f"{node.name} ({node.op}) does not run on a batch: {reason(cause)}") from cause

    def _while(self, graph: Graph, node: NodeDef, values: list[Marked]) -> list[Marked]:
        test, body = (self._function(attr(node, part).func.name) for part in ("cond", "body"))
        while True:
            (goes_on,) = self._run(test, values)
            values = [each.depending_on(goes_on, goes_on.all_marks & ANY_ROW) for each in values]
            if not self._sides.goes_on(self._site(graph, node), goes_on):
                return [_after_all_turns(each, goes_on) for each in values]
            values = self._run(body, values)

    def _branch(self, graph: Graph, node: NodeDef, names: list[str], side: int, inputs: list[Marked]) -> list[Marked]:
        choice, *arguments = inputs
        if not any(self._only_asserts(name) for name in names):
            side = self._sides.of_branch(self._site(graph, node), choice, arguments, side, len(names))
        results = self._run(self._function(names[side]), arguments)
        return [each.depending_on(choice, choice.all_marks) for each in results]

    def _feeds_only_assertions(self, graph: Graph, switch: NodeDef) -> bool:
        if id(graph) not in self._assertion_switches:
            consumers = graph.consumers(controls=False)
            self._assertion_switches[id(graph)] = {
                node.name
                for node in graph.of_type("Switch")
                if {each.op for each in consumers[node.name]} == {"Assert"}
            }
        return switch.name in self._assertion_switches[id(graph)]

    def _only_asserts(self, function: str) -> bool:
        return {node.op for node in self._network.functions[function].node_def} - _IDLE == {"Assert"}

    def _site(self, graph: Graph, node: NodeDef) -> Site:
        return self._function_names.get(id(graph), ""), node.name

    def _function(self, name: str) -> _Program:
        if name not in self._functions:
            graph, signature = Graph(functions=self._network.functions), self._network.functions[name].signature
            inputs = [
                graph.add("argument", "Placeholder", dtype=tf.as_dtype(each.type)) for each in signature.input_arg
            ]
            call = node_name(graph.add(name, name, *inputs))
            inline_calls(graph, [call])
            outputs = [f"{call}:{index}" for index in range(len(signature.output_arg))]
            self._functions[name] = _Program(graph.subgraph([call]), inputs, outputs)
            self._function_names[id(self._functions[name].graph)] = name
        return self._functions[name]


def _read(scope: _Scope, tensor: str) -> Marked | None:
    ran = scope.get(node_name(tensor))
    return ran.results[output_index(tensor)] if ran else None


def _after_all_turns(value: Marked, condition: Marked) -> Marked:
    """A loop may take a turn for each row to collect a list, but a float that it carries depends on their number."""
    is_float = isinstance(value.value, np.ndarray) and value.value.dtype.kind == "f"
    return value.depending_on(condition, condition.all_marks) if is_float else value


def _merge(graph: Graph, node: NodeDef, scope: _Scope) -> _Ran | None:
    edges = data_inputs(node)
    is_loop = any(graph[edge].op == "NextIteration" for edge in edges)
    for edge in reversed(edges):  # in a loop, the last one comes from the turn before
        source = scope.get(node_name(edge))
        value = source.results[output_index(edge)] if source else None
        if source and value:
            ran = _Ran([value], source.conditions)
            return ran if is_loop else ran.leaving()
    return None
