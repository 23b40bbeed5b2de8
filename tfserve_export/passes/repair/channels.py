"""Run with channels last the ops that were built for a GPU's layout, which most CPU kernels refuse."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.analysis.hints import CONVOLUTIONS
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name

_OPS = (*CONVOLUTIONS, "Conv2DBackpropInput", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth")
_TO_LAST, _TO_FIRST = np.array([0, 2, 3, 1], np.int32), np.array([0, 3, 1, 2], np.int32)


def put_channels_last(network: Network) -> Network:
    network = network.copy()
    nodes = [node for node in network.of_type(*_OPS) if attr(node, "data_format").s == b"NCHW"]
    for node in nodes:
        _between_transposes(network, node)
    if nodes:
        network.repairs.append(f"Transposed around {counted(len(nodes), 'channels-first op')}, for the CPU.")
    return network


def _between_transposes(network: Network, node: NodeDef) -> None:
    inputs, dtype = data_inputs(node), attr(node, "T")
    image = len(inputs) - 1 if node.op == "Conv2DBackpropInput" else 0
    gate = [f"^{node_name(inputs[image])}"] if network.of_type("Enter") else []  # keeps constants in the same loop
    to_last = network.add_const(f"{node.name}/axes", _TO_LAST, *gate)
    inputs[image] = network.add(f"{node.name}/to_last", "Transpose", inputs[image], to_last, T=dtype)
    if node.op == "Conv2DBackpropInput":
        inputs[0] = network.add(f"{node.name}/sizes", "Gather", inputs[0], to_last, Tparams=tf.int32, Tindices=tf.int32)
    attrs = {**node.attr, "data_format": "NHWC"}
    for name in ("strides", "ksize", "dilations", "explicit_paddings"):
        if by_axis := attr(node, name).list.i:
            attrs[name] = np.reshape(by_axis, (4, -1))[_TO_LAST].ravel().tolist()
    result = network.add(f"{node.name}/channels_last", node.op, *inputs, **attrs)
    network.put(node.name, "Transpose", result, network.add_const(f"{node.name}/axes", _TO_FIRST, *gate), T=dtype)
