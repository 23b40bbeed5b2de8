"""The value that flows through the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.memory import on_own_pages
from tfserve_export.core.tensors import Port, Shape
from tfserve_export.graph.analysis.hints import implied_shape
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import attr, node_name

SETUP_DONE = "setup_done"


def resource_name(node: NodeDef) -> str:
    return attr(node, "shared_name").s.decode()


def resource_identity(node: NodeDef) -> str:
    """What tells a variable or a table from others, whether or not it has a shared name."""
    return resource_name(node) or node.name


@dataclass(frozen=True)
class SequenceTrials:
    """The sequences that a proof must hold, to reach all that a pass wrote."""

    lengths: frozenset[int] = frozenset()  # for inputs that leave theirs free
    mask_values: frozenset[float] = frozenset()  # each may mark a step as masked, in the middle of a sequence too

    def __or__(self, other: "SequenceTrials") -> "SequenceTrials":
        return SequenceTrials(self.lengths | other.lengths, self.mask_values | other.mask_values)


@dataclass
class Network(Graph):
    """An inference graph, its weights, and its named inputs and outputs.

    Weights stay out of the graph, which keeps it cheap to copy and under the 2 GB limit of a protobuf. A VarHandleOp
    stands for each, and its shared name is the key into `weights`, so it survives being imported under any scope.
    Tables are tied to the `setup` graph that fills them in the same way.
    """

    inputs: dict[str, Port] = field(default_factory=dict)  # placeholders
    outputs: dict[str, str] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    setup: Graph = field(default_factory=Graph)  # its node SETUP_DONE runs once, when the model loads
    assets: dict[str, Path] = field(default_factory=dict)  # constants of `setup` that name a file
    batching: Batching = field(default_factory=Batching)
    batch_thresholds: frozenset[int] = frozenset()  # from these sizes on other nodes run, so proofs must reach them
    sequence_trials: SequenceTrials = SequenceTrials()
    repairs: list[str] = field(default_factory=list)
    optimizations: list[str] = field(default_factory=list)

    def copy(self) -> Self:
        return replace(
            super().copy(),
            inputs=dict(self.inputs),
            outputs=dict(self.outputs),
            weights=dict(self.weights),
            setup=self.setup.copy(),
            repairs=list(self.repairs),
            optimizations=list(self.optimizations),
        )

    def computes_as(self, other: "Network") -> bool:
        """Whether nothing but notes tells the two apart."""
        same_weights = self.weights.keys() == other.weights.keys() and all(
            value is other.weights[name] for name, value in self.weights.items()
        )
        parts = ("nodes", "functions", "inputs", "outputs", "setup", "batching")
        return same_weights and all(getattr(self, part) == getattr(other, part) for part in parts)

    def reroute(self, tensors: Mapping[str, str]) -> None:
        super().reroute(tensors)
        self.outputs = {alias: tensors.get(tensor, tensor) for alias, tensor in self.outputs.items()}

    def prune(self) -> None:
        needed = self.subgraph([*self.outputs.values(), *(port.tensor for port in self.inputs.values())])
        self.nodes, self.functions = needed.nodes, needed.functions
        used = {resource_name(node) for graph in (self, self.setup) for node in graph.of_type("VarHandleOp")}
        self.weights = {name: value for name, value in self.weights.items() if name in used}

    def add_input(self, alias: str, dtype: tf.DType, shape: tuple[int | None, ...] | None) -> str:
        tensor = self.add(f"input/{alias}", "Placeholder", dtype=dtype, shape=tf.TensorShape(shape))
        self.inputs[alias] = Port(dtype.name, shape, tensor)
        return tensor

    def reshape_input(self, alias: str, shape: tuple[int | None, ...] | None) -> None:
        port = self.inputs[alias] = replace(self.inputs[alias], shape=shape)
        self.put(port.tensor, "Placeholder", dtype=tf.as_dtype(port.dtype), shape=tf.TensorShape(shape))

    def batched_inputs(self) -> dict[str, Port]:
        """The inputs as they are once each has a free batch axis."""
        ports = {}
        for alias, port in self.inputs.items():
            shape = self.input_shape(alias)
            if shape and alias in self.batching.time_major:
                shape = (None, shape[0], *shape[2:])
            elif shape is not None:
                shape = (None, *shape) if alias in self.batching.unbatched else (None, *shape[1:])
            ports[alias] = replace(port, shape=shape)
        return ports

    def input_shape(self, alias: str) -> Shape | None:
        """The declared one, else what the ops that read the input imply."""
        port = self.inputs[alias]
        return implied_shape(self, port.tensor) if port.shape is None else port.shape

    def depends_on_inputs(self) -> set[str]:
        return self.descendants(port.tensor for port in self.inputs.values())

    def value(self, tensor: str) -> np.ndarray | None:
        """The value of a constant or a weight."""
        node = self[self.origin(tensor)]
        if node.op == "ReadVariableOp":
            return self.weights.get(resource_name(self[self.origin(node.input[0])]))
        return super().value(tensor)

    def add_handle(self, wish: str, value: np.ndarray) -> str:
        """Store a weight, and return a handle to it."""
        name = self.unused_name(wish)
        while name in self.weights:
            name = self.unused_name(f"{name}_")
        self.weights[name] = on_own_pages(value)
        dtype, shape = tf.as_dtype(value.dtype), tf.TensorShape(value.shape)
        return self.add(name, "VarHandleOp", shared_name=name, dtype=dtype, shape=shape)

    def add_weight(self, wish: str, value: np.ndarray) -> str:
        return self.add(f"{wish}/read", "ReadVariableOp", self.add_handle(wish, value), dtype=tf.as_dtype(value.dtype))

    def put_weight(self, tensor: str, value: np.ndarray) -> None:
        handle = self.add_handle(f"{node_name(tensor)}/value", value)
        self.put(tensor, "ReadVariableOp", handle, dtype=tf.as_dtype(value.dtype))

    def run_at_load(self, op: str) -> None:
        """Make an op of `setup` run when the model loads."""
        if SETUP_DONE not in self.setup:
            self.setup.add(SETUP_DONE, "NoOp")
        self.setup.edit(SETUP_DONE).input.append(f"^{node_name(op)}")
