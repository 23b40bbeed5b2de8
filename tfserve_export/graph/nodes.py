"""Single nodes: tensor names, attributes, and what the op registry says of them."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.tensorflow_internals import registered_op


def node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def output_index(tensor: str) -> int:
    return int(tensor.partition(":")[2] or 0)


def canonical(tensor: str) -> str:
    """`name:0` for `name`, so that equal tensors have equal names."""
    return tensor if ":" in tensor or tensor.startswith("^") else f"{tensor}:0"


def in_scope(scope: str, edge: str) -> str:
    return f"^{scope}/{edge[1:]}" if edge.startswith("^") else f"{scope}/{edge}"


def data_inputs(node: NodeDef) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [tensor for tensor in node.input if tensor.startswith("^")]


@cache
def op_def(op: str) -> OpDef | None:
    return registered_op(op)


def make_node(name: str, op: str, *inputs: str, **attrs: Any) -> NodeDef:
    return NodeDef(name=name, op=op, input=inputs, attr={key: attr_value(value) for key, value in attrs.items()})


def attr_value(value: Any) -> AttrValue:
    match value:
        case AttrValue():
            return value
        case tf.DType():
            return AttrValue(type=value.as_datatype_enum)
        case tf.TensorShape():
            return AttrValue(shape=value.as_proto())
        case np.ndarray():
            return AttrValue(tensor=tf.make_tensor_proto(value))
        case bool():
            return AttrValue(b=value)
        case int():
            return AttrValue(i=value)
        case str():
            return AttrValue(s=value.encode())
        case [tf.DType(), *_]:
            return AttrValue(list={"type": [dtype.as_datatype_enum for dtype in value]})
        case _:
            return AttrValue(list={"i": value})


def attr(node: NodeDef, name: str) -> AttrValue:
    """The node's attribute, else its op's default. Unlike `node.attr[name]`, this never adds one."""
    return node.attr[name] if name in node.attr else _default_attrs(node.op).get(name, AttrValue())


def explicit_attrs(node: NodeDef) -> list[str]:
    """The attributes that a server must understand: those that differ from the op's defaults."""
    defaults = _default_attrs(node.op)
    return [name for name in node.attr if name not in defaults or defaults[name] != node.attr[name]]


@cache
def _default_attrs(op: str) -> dict[str, AttrValue]:
    definition = op_def(op) or OpDef()
    return {each.name: each.default_value for each in definition.attr if each.HasField("default_value")}


def demands_xla(attrs: Mapping[str, AttrValue]) -> bool:
    return "_XlaMustCompile" in attrs and attrs["_XlaMustCompile"].b


def all_nodes(proto: GraphDef) -> Iterator[NodeDef]:
    """Those of the graph, then those of its functions."""
    yield from proto.node
    for function in proto.library.function:
        yield from function.node_def


def output_arguments(node: NodeDef, definition: OpDef) -> Iterator[tuple[str, tf.DType]]:
    """The argument name and type of each output, in order."""
    for argument in definition.output_arg:
        if argument.type_list_attr:
            types = list(attr(node, argument.type_list_attr).list.type)
        else:
            count = attr(node, argument.number_attr).i if argument.number_attr else 1
            types = [argument.type or attr(node, argument.type_attr).type] * count
        yield from ((argument.name, tf.as_dtype(each).base_dtype) for each in types)


def as_shape(shape: Any) -> Shape | None:
    """A TensorShape or its proto, as a tuple."""
    shape = tf.TensorShape(shape)
    return None if shape.rank is None else tuple(shape.as_list())


def called_functions(node: NodeDef) -> Iterator[str]:
    """The names that this node may call, its own op among them."""
    yield node.op
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func.name
        elif value.HasField("list"):
            yield from (function.name for function in value.list.func)
