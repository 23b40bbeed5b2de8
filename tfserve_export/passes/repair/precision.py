"""Compute in float32 what a model trained in mixed precision computes in float16, which CPUs only emulate."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_BFLOAT16, DT_FLOAT, DT_HALF

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.xla import narrow_types_inside

_NARROW = {DT_HALF: "float16", DT_BFLOAT16: "bfloat16"}


def narrow_types(network: Network) -> set[str]:
    """The 16-bit floats that it computes in."""
    types = {attr(node, "T").type for node in network.with_bodies()}
    return {name for kind, name in _NARROW.items() if kind in types}


def compute_in_float32(network: Network) -> Network:
    compiled = {name for node in network.with_bodies() for name in narrow_types_inside(node)}
    if compiled:
        raise InputError(
            f"optimize.compute cannot change a module that JAX compiled for {listing(sorted(compiled))}. "
            "Use optimize=exact, or export it from JAX in float32."
        )
    narrow = narrow_types(network)
    if not narrow:
        return network
    network = network.copy()
    network.nodes, network.functions = copy.deepcopy(network.nodes), copy.deepcopy(network.functions)
    for node in network.with_bodies():
        node.ClearField("experimental_type")
        _widen(node.attr.values())
    for function in network.functions.values():
        _widen(value for argument in function.arg_attr.values() for value in argument.attr.values())
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.ClearField("handle_data")
            argument.type = DT_FLOAT if argument.type in _NARROW else argument.type
    for name, value in network.weights.items():
        network.weights[name] = value.astype(np.float32) if value.dtype.name in _NARROW.values() else value
    for alias, port in network.inputs.items():
        network.inputs[alias] = replace(port, dtype="float32") if port.dtype in _NARROW.values() else port
    network.optimizations.append(f"Computes in float32 what the source computes in {' and '.join(sorted(narrow))}.")
    return network


def _widen(attrs: Iterable[AttrValue]) -> None:
    for value in attrs:
        if value.type in _NARROW:
            value.type = DT_FLOAT
        elif value.tensor.dtype in _NARROW:
            value.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(value.tensor).astype(np.float32)))
        elif value.list.type:
            value.list.type[:] = [DT_FLOAT if each in _NARROW else each for each in value.list.type]
