"""One op, run on marked values: what a rule is given."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import as_array
from tfserve_export.graph.nodes import attr, op_def
from tfserve_export.graph.rows.marks import ANY_ROW, Marked

Kernel = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
# The marks of each of an op's results, or None where the rule does not know this use of the op.
Rule = Callable[["OpRun"], Sequence[np.ndarray] | None]


@dataclass(frozen=True)
class OpRun:
    node: NodeDef
    inputs: Sequence[Marked]
    results: Sequence[np.ndarray]
    kernel: Kernel

    def attr(self, name: str) -> AttrValue:
        return attr(self.node, name)

    def marks_of_settings(self, data: Collection[int]) -> int:
        """Those of all inputs but the `data`. An integer among them is a shape, which may well state the batch size."""
        others = [each for index, each in enumerate(self.inputs) if index not in data]
        return reduce(or_, (each.all_marks & (ANY_ROW if _is_integer(each) else ~0) for each in others), 0)

    def moved(self, marks: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """Where the op puts `marks`, given in the place of the inputs at those positions."""
        return self.kernel([marks.get(index, each.value) for index, each in enumerate(self.inputs)])


def kernel_of(node: NodeDef) -> Kernel:
    """The node's op as a function of arrays. Their types need not be those that the node states."""
    definition = op_def(node.op)
    if definition is None or not hasattr(tf.raw_ops, node.op):
        raise ValueError("it is none of TensorFlow's own ops, and is not known to keep rows apart")
    arguments = definition.input_arg
    inferred = {name for each in arguments for name in (each.type_attr, each.number_attr, each.type_list_attr)}
    settings = [each for each in definition.attr if each.name not in inferred]
    settings.sort(key=lambda each: each.HasField("default_value"))
    function = getattr(tf.raw_ops, node.op)
    # The function has other names for some, but takes the inputs, the required attributes and the rest, in that order.
    parameters = list(inspect.signature(function).parameters)
    attrs = {
        name: _python_value(node.attr[setting.name])
        for name, setting in zip(parameters[len(arguments) :], settings, strict=False)
        if setting.name in node.attr
    }

    def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
        tensors = (tf.constant(value, tf.string if value.dtype == object else None) for value in values)
        keywords: dict[str, Any] = {}
        for name, argument in zip(parameters, arguments, strict=False):
            if argument.number_attr or argument.type_list_attr:
                count = attr(node, argument.number_attr).i or len(attr(node, argument.type_list_attr).list.type)
                keywords[name] = [next(tensors) for _ in range(count)]
            else:
                keywords[name] = next(tensors)
        results = tf.nest.flatten(function(**keywords, **attrs))
        return [as_array(result.numpy()) for result in results if result is not None]

    return run


def _python_value(value: AttrValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return [item for _, items in value.list.ListFields() for item in items]
    return getattr(value, kind) if kind else []


def _is_integer(marked: Marked) -> bool:
    return isinstance(marked.value, np.ndarray) and marked.value.dtype.kind == "i"
