"""What the passes need to know before they change a node."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_FLOAT

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, control_inputs, node_name

# Each value of their result follows from the values at the same place in their operands.
UNARY = frozenset({"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Sigmoid", "Tanh", "Erf", "Erfc"})
UNARY |= {"Neg", "Square"}
BINARY = frozenset({"BiasAdd", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Pow", "Maximum", "Minimum"})


def in_frames(network: Network) -> set[str]:
    """The nodes inside a loop or a branch, where copies and control edges decide what runs. Passes leave them alone."""
    depth: dict[str, int] = {}
    for node in network.in_order():
        inner = max((depth.get(node_name(edge), 0) for edge in node.input), default=0)
        kind = node.op.removeprefix("Ref")
        is_loop_part = any(network[edge].op.endswith(("LoopCond", "NextIteration")) for edge in node.input)
        if kind == "Enter" or (kind == "Switch" and not is_loop_part):
            inner += 1
        elif kind == "Exit" or (kind == "Merge" and not is_loop_part):
            inner -= 1
        depth[node.name] = inner
    return {name for name, level in depth.items() if level > 0}


class View:
    """Answers a pass's questions about readers, shapes and control flow, as they were before its first edit."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.unedited = network.copy()
        self._outputs = set(map(node_name, network.outputs.values()))

    @cached_property
    def shapes(self) -> dict[str, Shape | None]:
        """Each tensor's shape. Finding them imports the whole graph, so a rule tests its other conditions first."""
        return known_shapes(self.unedited)

    @cached_property
    def framed(self) -> set[str]:
        return in_frames(self.unedited)

    @cached_property
    def _consumers(self) -> defaultdict[str, list[NodeDef]]:
        return self.unedited.consumers()

    def plain(self, *ops: str) -> list[NodeDef]:
        return [node for node in self._network.of_type(*ops) if self.is_plain(node)]

    def is_plain(self, node: NodeDef) -> bool:
        """Whether the node works on float32 with channels last, outside all control flow."""
        is_usual = attr(node, "data_format").s in (b"", b"NHWC") and attr(node, "T").type == DT_FLOAT
        return is_usual and node.name not in self.framed and not control_inputs(node)

    def readers(self, node: NodeDef) -> list[NodeDef] | None:
        """The nodes that read this one. None for an output of the network, which has readers that no pass can see."""
        return None if node.name in self._outputs else self._consumers[node.name]

    def only_reader(self, node: NodeDef, *ops: str) -> NodeDef | None:
        """The plain node (of one of `ops`) that reads this one's first output, if nothing else needs any of it."""
        readers = self._consumers[node.name]
        if len(readers) != 1 or node.name in self._outputs or not self.is_plain(readers[0]):
            return None
        (reader,) = readers
        reads_once = [edge for edge in reader.input if node_name(edge) == node.name] == [f"{node.name}:0"]
        return reader if reads_once and (not ops or reader.op in ops) else None

    def fused_chain(self, linear: NodeDef) -> list[NodeDef]:
        """The node, then the constant bias and the ReLU that TensorFlow would fuse into it."""
        chain = [linear]
        bias = self.only_reader(linear, "BiasAdd")
        if bias and self.kernel(bias) is not None:
            chain.append(bias)
        relu = self.only_reader(chain[-1], "Relu")
        if relu:
            chain.append(relu)
        return chain

    def uses_only_first_output(self, node: NodeDef) -> bool:
        edges = [edge for reader in self._consumers[node.name] for edge in reader.input]
        edges += self._network.outputs.values()
        return all(edge == f"{node.name}:0" for edge in edges if node_name(edge) == node.name)

    def kernel(self, node: NodeDef) -> np.ndarray | None:
        return self._network.value(node.input[1])


class KernelWindow(NamedTuple):
    """How a convolution or a pool moves over its map."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: bytes


def window(node: NodeDef) -> KernelWindow:
    return KernelWindow(
        strides=tuple(attr(node, "strides").list.i),
        dilations=tuple(attr(node, "dilations").list.i) or (1, 1, 1, 1),
        padding=attr(node, "padding").s,
    )


def is_dense_window(node: NodeDef) -> bool:
    strides, dilations, padding = window(node)
    return strides == dilations == (1, 1, 1, 1) and padding in (b"SAME", b"VALID")


def with_constant(network: Network, node: NodeDef) -> tuple[str, np.ndarray] | None:
    """The two operands of a sum or product, if one of them is a constant. That one comes second."""
    for tensor, other in (node.input, reversed(node.input)):
        value = network.value(other)
        if value is not None:
            return tensor, value
    return None


def scaled_tensor(network: Network, node: NodeDef) -> tuple[str, float] | None:
    """For a node that multiplies by one number, the tensor and that number."""
    if node.op == "Neg":
        return node.input[0], -1
    if node.op == "RealDiv":
        divisor = network.value(node.input[1])
        if divisor is not None and divisor.ndim == 0 and divisor != 0:
            return node.input[0], 1 / float(divisor)
    if node.op == "Mul":
        operands = with_constant(network, node)
        if operands and operands[1].ndim == 0:
            return operands[0], float(operands[1])
    return None
