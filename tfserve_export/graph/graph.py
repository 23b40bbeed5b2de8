"""An editable GraphDef."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfserve_export.graph.nodes import (
    all_nodes,
    attr,
    called_functions,
    canonical,
    control_inputs,
    data_inputs,
    make_node,
    node_name,
    op_def,
    output_arguments,
    output_index,
)

T = TypeVar("T")
PASS_THROUGH = frozenset({"Identity", "RefIdentity", "PlaceholderWithDefault", "StopGradient", "Snapshot"})
INTO_BRANCH_OR_LOOP = frozenset({"Enter", "RefEnter", "Switch", "RefSwitch"})


@dataclass
class Graph:
    """Nodes by name. Methods that take a tensor (`name:0`) also take a node's name.

    Copies share their nodes, so a node is replaced (`put`, `edit`), never changed in place.
    """

    nodes: dict[str, NodeDef] = field(default_factory=dict)
    functions: dict[str, FunctionDef] = field(default_factory=dict)
    producer: int = tf.version.GRAPH_DEF_VERSION
    _memory: dict[Hashable, Any] | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def from_proto(cls, proto: GraphDef) -> Self:
        """A graph that shares the proto's nodes, since copying a frozen model doubles its memory."""
        for node in proto.node:
            node.input[:] = [canonical(tensor) for tensor in node.input]
        for node in all_nodes(proto):
            node.attr.pop("_class", None)  # colocation: a reference to a node, which any edit could leave dangling
        functions = {function.signature.name: function for function in proto.library.function}
        return cls({node.name: node for node in proto.node}, functions, proto.versions.producer or proto.version)

    def to_proto(self) -> GraphDef:
        proto = GraphDef(node=self.nodes.values(), versions={"producer": self.producer})
        proto.library.function.extend(self.functions.values())
        return proto

    def copy(self) -> Self:
        return replace(self, nodes=dict(self.nodes), functions=dict(self.functions))

    def __getitem__(self, tensor: str) -> NodeDef:
        return self.nodes[node_name(tensor)]

    def __contains__(self, tensor: str) -> bool:
        return node_name(tensor) in self.nodes

    def of_type(self, *ops: str) -> list[NodeDef]:
        return self.remembered(ops, lambda: [node for node in self.nodes.values() if node.op in ops])

    def definition(self, node: NodeDef) -> OpDef | None:
        return self.functions[node.op].signature if node.op in self.functions else op_def(node.op)

    def output_types(self, node: NodeDef) -> list[tf.DType]:
        """The type of each of the node's outputs. Empty for an op that TensorFlow does not know."""
        definition = self.definition(node)
        return [dtype for _, dtype in output_arguments(node, definition)] if definition else []

    def dtype(self, tensor: str) -> tf.DType:
        return self.output_types(self[tensor])[output_index(tensor)]

    # Walking

    def ancestors(self, tensors: Iterable[str], stop: Container[str] = ()) -> set[str]:
        """The nodes that run to compute `tensors`, their own included, when the nodes in `stop` are fed."""
        return _closure(tensors, lambda name: () if name in stop else self.nodes[name].input)

    def data_ancestors(self, tensors: Iterable[str]) -> set[str]:
        """As `ancestors`, without the nodes that are merely waited for."""
        return _closure(tensors, lambda name: data_inputs(self.nodes[name]))

    def descendants(self, tensors: Iterable[str], *, controls: bool = True, stop_at: Container[str] = ()) -> set[str]:
        """The nodes that depend on `tensors`, their own included, without passing the ops in `stop_at`."""
        consumers = self.consumers(controls=controls)
        return _closure(tensors, lambda name: (node.name for node in consumers[name] if node.op not in stop_at))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Promises that nothing edits the graph meanwhile, so that asking about each of many inputs stays linear."""
        outer, self._memory = self._memory, self._memory or {}
        try:
            yield
        finally:
            self._memory = outer

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computed only once while the graph is `unchanged`."""
        if self._memory is None:
            return compute()
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def consumers(self, *, controls: bool = True) -> defaultdict[str, list[NodeDef]]:
        """For each node's name, the nodes with an input from it."""
        return self.remembered(("consumers", controls), lambda: self._consumers(controls))

    def _consumers(self, controls: bool) -> defaultdict[str, list[NodeDef]]:
        consumers = defaultdict(list)
        for node in self.nodes.values():
            for name in dict.fromkeys(map(node_name, node.input if controls else data_inputs(node))):
                consumers[name].append(node)
        return consumers

    def in_order(self) -> list[NodeDef]:
        """Every node after its inputs, leaving aside the back edges of loops."""
        consumers = self.consumers()
        waiting = {
            name: len({source for source in map(node_name, node.input) if "NextIteration" not in self[source].op})
            for name, node in self.nodes.items()
        }
        order = [self.nodes[name] for name, count in waiting.items() if not count]
        for node in order:
            if "NextIteration" in node.op:
                continue
            for consumer in consumers[node.name]:
                waiting[consumer.name] -= 1
                if not waiting[consumer.name]:
                    order.append(consumer)
        return order

    def origin(self, tensor: str, through: Container[str] = PASS_THROUGH) -> str:
        """The tensor that `tensor` is a plain copy of."""
        for _ in self.nodes:  # bounded, as a damaged graph may hold a cycle
            node = self[tensor]
            if node.op not in through and node.op != "IdentityN":
                break
            tensor = node.input[output_index(tensor) if node.op == "IdentityN" else 0]
        return canonical(tensor)

    def outer_origin(self, tensor: str) -> str:
        """As `origin`, also looking out of loops and branches."""
        return self.origin(tensor, PASS_THROUGH | INTO_BRANCH_OR_LOOP)

    def value(self, tensor: str) -> np.ndarray | None:
        """The value of a constant."""
        node = self[self.origin(tensor)]
        return tf.make_ndarray(attr(node, "value").tensor) if node.op == "Const" else None

    def functions_used(self, nodes: Iterable[NodeDef]) -> list[FunctionDef]:
        def called(callers: Iterable[NodeDef]) -> list[str]:
            return [name for node in callers for name in called_functions(node) if name in self.functions]

        if not self.functions:
            return []
        names = _closure(called(nodes), lambda name: called(self.functions[name].node_def))
        return [self.functions[name] for name in sorted(names)]

    def with_bodies(self, names: Iterable[str] | None = None) -> Iterator[NodeDef]:
        """The named nodes (by default all), then the nodes of every function that they can call."""
        nodes = list(self.nodes.values()) if names is None else [self.nodes[name] for name in sorted(names)]
        yield from nodes
        for function in self.functions_used(nodes):
            yield from function.node_def

    # Editing

    def unused_name(self, wish: str) -> str:
        name = base = re.sub(r"^(?=[^A-Za-z0-9.])", "n", re.sub(r"[^A-Za-z0-9_.\-/]", "_", wish))
        suffix = 0
        while name in self.nodes:
            suffix += 1
            name = f"{base}_{suffix}"
        return name

    def add(self, wish: str, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node, and return its first output."""
        name = self.unused_name(wish)
        self.nodes[name] = make_node(name, op, *inputs, **attrs)
        return f"{name}:0"

    def add_const(self, wish: str, value: np.ndarray, *controls: str) -> str:
        return self.add(wish, "Const", *controls, value=value, dtype=tf.as_dtype(value.dtype))

    def add_reshape(self, scope: str, tensor: str, *sizes: int) -> str:
        shape = self.add_const(f"{scope}/shape", np.array(sizes, np.int32))
        return self.add(f"{scope}/Reshape", "Reshape", tensor, shape, T=self.dtype(tensor))

    def edit(self, tensor: str) -> NodeDef:
        """Swap a node for a copy that is safe to change."""
        node = self.nodes[node_name(tensor)] = copy.deepcopy(self[tensor])
        return node

    def put(self, tensor: str, op: str, *inputs: str, **attrs: Any) -> None:
        """Replace a node, keeping its name, and its control inputs: inside a loop they say which iteration it is in."""
        name = node_name(tensor)
        self.nodes[name] = make_node(name, op, *inputs, *control_inputs(self[name]), **attrs)

    def put_const(self, tensor: str, value: np.ndarray, *controls: str) -> None:
        self.put(tensor, "Const", *controls, value=value, dtype=tf.as_dtype(value.dtype))

    def put_identity(self, tensor: str, source: str) -> None:
        self.put(tensor, "Identity", source, T=self.dtype(source))

    def reroute(self, tensors: Mapping[str, str]) -> None:
        """Give every reader of each key its value instead."""
        for node in self.nodes.values():
            if any(tensor in tensors for tensor in node.input):
                self.edit(node.name).input[:] = [tensors.get(tensor, tensor) for tensor in node.input]

    def drop_controls(self, names: Container[str]) -> None:
        """Remove every control edge that leaves one of the named nodes."""
        for node in self.nodes.values():
            dropped = [edge for edge in control_inputs(node) if node_name(edge) in names]
            if dropped:
                self.edit(node.name).input[:] = [edge for edge in node.input if edge not in dropped]

    def subgraph(self, tensors: Iterable[str]) -> "Graph":
        """What `tensors` need."""
        needed = self.ancestors(tensors)
        nodes = {name: node for name, node in self.nodes.items() if name in needed}
        return Graph(nodes, {each.signature.name: each for each in self.functions_used(nodes.values())}, self.producer)


def _closure(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen: set[str] = set()
    pending = list(start)
    while pending:
        name = node_name(pending.pop())
        if name not in seen:
            seen.add(name)
            pending.extend(neighbours(name))
    return seen
