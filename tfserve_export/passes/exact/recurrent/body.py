"""The body of a functional loop as plain nodes, and the formulas that they compute."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.execute import evaluate, static_nodes
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index
from tfserve_export.graph.screen import is_pure
from tfserve_export.passes.exact.recurrent.cell import POINTWISE, Formula, Linear, Pointwise

_MAX_NODES = 500  # several times those of a cell; formulas are read by recursion
_HARMLESS = {"ReadVariableOp", "Placeholder", "NoOp", "TensorListGetItem", "TensorListSetItem"}


class UnknownLoop(Exception):
    """The loop does something that no formula says, so it stays as it is."""


def require(condition: object) -> None:
    if not condition:
        raise UnknownLoop


class LoopBody:
    """A scratch copy of a network, in which one turn of a loop reads placeholders."""

    def __init__(self, network: Network, loop: NodeDef) -> None:
        self.outside = network
        self.graph = graph = network.copy()
        self.initial = data_inputs(loop)
        self.variables = [graph.add("variable", "Placeholder", dtype=dtype) for dtype in graph.output_types(loop)]
        body, condition = (graph.add(key, attr(loop, key).func.name, *self.variables) for key in ("body", "cond"))
        inline_calls(graph, [body, condition])
        inner = [node for name, node in graph.nodes.items() if name not in network.nodes]
        require(len(inner) <= _MAX_NODES and all(is_pure(node) or node.op in _HARMLESS for node in inner))
        self.condition = graph.origin(condition)
        turned = (graph.origin(f"{node_name(body)}:{index}") for index in range(len(self.variables)))
        # For each variable that changes, its value after the turn. The others become what they are outside.
        self.next = {old: new for old, new in zip(self.variables, turned, strict=True) if old != new}
        for variable, initial in zip(self.variables, self.initial, strict=True):
            if variable not in self.next:
                graph.put_identity(variable, initial)
        self._constants = _constants(graph, inner, self.initial)
        self.formulas: dict[str, Formula] = {}  # the caller says what the step's input and the states are

    def start(self, variable: str) -> str:
        return self.graph.origin(self.initial[self.variables.index(variable)])

    def source(self, tensor: str, *ops: str) -> list[str] | None:
        """What the tensor is made from, if by one of `ops`."""
        node = self.graph[self.graph.origin(tensor)]
        return [self.graph.origin(edge) for edge in data_inputs(node)] if node.op in ops else None

    def constant(self, tensor: str) -> np.ndarray | None:
        return self._constants.get(self.graph.origin(tensor), self.graph.value(tensor))

    def equals(self, tensor: str, expected: object) -> bool:
        value = self.constant(tensor)
        return value is not None and value.tolist() == expected

    def is_filled(self, tensor: str, number: int) -> bool:
        """Whether every value of the tensor is `number`, which is 0 or 1."""
        value = self.constant(tensor)
        if value is not None:
            return bool((value == number).all())
        fill = self.source(tensor, "Fill")
        if fill:
            return self.equals(fill[1], number)
        return bool(self.source(tensor, ("ZerosLike", "OnesLike")[number]))

    def formula(self, tensor: str) -> Formula:
        tensor = self.graph.origin(tensor)
        if tensor not in self.formulas:
            require(tensor not in self.outside and self.graph.dtype(tensor) == tf.float32)
            self.formulas[tensor] = self._read(self.graph[tensor], output_index(tensor))
        return self.formulas[tensor]

    def _read(self, node: NodeDef, index: int) -> Formula:
        inputs = data_inputs(node)
        if node.op == "MatMul":
            left, kernel = self.formula(inputs[0]), self._required_constant(inputs[1])
            kernel = kernel.T if attr(node, "transpose_b").b else kernel
            require(not attr(node, "transpose_a").b and len(kernel) == left.width)
            return Linear({left: kernel}, np.zeros(kernel.shape[1], np.float32))
        if node.op == "Split":
            whole, count = self._linear(inputs[1]), attr(node, "num_split").i
            require(self._required_constant(inputs[0]).tolist() in (1, -1) and whole.width % count == 0)
            width = whole.width // count
            return whole.columns(slice(index * width, (index + 1) * width))
        if node.op == "SplitV":
            whole, widths = self._linear(inputs[0]), self._required_constant(inputs[1])
            require(self._required_constant(inputs[2]).tolist() in (1, -1))
            widths = np.where(widths < 0, whole.width - widths[widths >= 0].sum(), widths)
            return whole.columns(slice(widths[:index].sum(), widths[: index + 1].sum()))
        if node.op == "StridedSlice":
            return self._linear(inputs[0]).columns(self._columns(node))
        if node.op == "Mul" and self.is_filled(inputs[1], 1):  # what tf.keras leaves of dropout
            return self.formula(inputs[0])
        return self._pointwise("AddV2" if node.op in ("Add", "BiasAdd") else node.op, inputs)

    def _pointwise(self, op: str, inputs: list[str]) -> Formula:
        require(op in POINTWISE)
        constants = [self.constant(each) for each in inputs]
        operands = [
            self.formula(each) if value is None else value for each, value in zip(inputs, constants, strict=True)
        ]
        widths = {each.width for each in operands if not isinstance(each, np.ndarray)}
        require(len(widths) == 1)
        (width,) = widths
        require(all(each.shape in ((), (width,), (1, width)) for each in operands if isinstance(each, np.ndarray)))
        match op, *operands:
            case ("AddV2", Linear() as left, Linear() as right) if left.kernels.keys().isdisjoint(right.kernels):
                return Linear({**left.kernels, **right.kernels}, left.bias + right.bias)
            case ("AddV2", Linear() as left, np.ndarray() as bias):
                return Linear(left.kernels, left.bias + bias.ravel())
        return Pointwise(op, tuple(operands), width)

    def _columns(self, node: NodeDef) -> slice:
        """Those of `x[:, begin:end]`."""
        begin, end, strides = (self._required_constant(edge).tolist() for edge in node.input[1:4])
        from_start, to_end = attr(node, "begin_mask").i, attr(node, "end_mask").i
        reshapes = any(attr(node, f"{kind}_mask").i for kind in ("ellipsis", "new_axis", "shrink_axis"))
        require(strides == [1, 1] and from_start & to_end & 1 and not reshapes)
        return slice(None if from_start & 2 else begin[1], None if to_end & 2 else end[1])

    def _linear(self, tensor: str) -> Linear:
        formula = self.formula(tensor)
        if not isinstance(formula, Linear):
            raise UnknownLoop
        return formula

    def _required_constant(self, tensor: str) -> np.ndarray:
        value = self.constant(tensor)
        if value is None:
            raise UnknownLoop
        return value


def _constants(graph: Network, inner: list[NodeDef], initial: list[str]) -> dict[str, np.ndarray]:
    """The numbers that the loop starts from or reads, wherever they follow from weights and constants alone."""
    weights = [node.name for node in graph.of_type("ReadVariableOp") if graph.value(node.name) is not None]
    static = static_nodes(graph, weights)
    read = {graph.origin(edge) for edge in [*initial, *(edge for node in inner for edge in data_inputs(node))]}
    tensors = sorted(each for each in read if node_name(each) in static and graph.dtype(each) in (tf.float32, tf.int32))
    return dict(zip(tensors, evaluate(graph, tensors), strict=True))
