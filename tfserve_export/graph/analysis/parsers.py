"""The features that a graph's tf.Example parser asks for."""

from collections.abc import Iterable
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr, data_inputs

_PARSERS = ("ParseExampleV2", "ParseExample", "ParseSingleExample")


@dataclass(frozen=True)
class ParsedFeature:
    name: str
    dtype: tf.DType
    shape: Shape | None  # None for a sparse or ragged one, which may have any number of values


def first_parser(nodes: Iterable[NodeDef]) -> NodeDef | None:
    return next((node for node in nodes if node.op in _PARSERS), None)


def parser_of(network: Network) -> NodeDef | None:
    """The node that parses the request, where all that the network takes is a serialised tf.Example."""
    port, *others = network.inputs.values()
    is_one_string = port.dtype == "string" and not others
    return first_parser(network.with_bodies(network.descendants([port.tensor]))) if is_one_string else None


def parsed_features(graph: Graph, parser: NodeDef) -> list[ParsedFeature]:
    """The features that a parser reads. Empty where their names cannot be read."""
    shapes = (as_shape(each) or () for each in attr(parser, "dense_shapes").list.shape)
    forms = [
        *((dtype, None) for dtype in attr(parser, "sparse_types").list.type),
        *zip(attr(parser, "Tdense").list.type, shapes, strict=True),
        *((dtype, None) for dtype in attr(parser, "ragged_value_types").list.type),
    ]
    named = zip(_names(graph, parser), forms, strict=False)
    return [ParsedFeature(name.decode(), tf.as_dtype(dtype), shape) for name, (dtype, shape) in named]


def _names(graph: Graph, parser: NodeDef) -> list[bytes]:
    """The sparse ones, then the dense ones, then the ragged ones."""
    if parser.op == "ParseSingleExample":
        return [*attr(parser, "sparse_keys").list.s, *attr(parser, "dense_keys").list.s]
    if parser.name not in graph:  # inside a function
        return []
    count = 3 if parser.op == "ParseExampleV2" else attr(parser, "Nsparse").i + attr(parser, "Ndense").i
    keys = (graph.value(tensor) for tensor in data_inputs(parser)[2 : 2 + count])
    return [key for each in keys if each is not None for key in each.ravel()]
