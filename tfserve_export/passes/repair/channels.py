"""Run with channels last the ops that were built for a GPU's layout, which most CPU kernels refuse."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.analysis.hints import CONVOLUTIONS
from tfserve_export.graph.nodes import attr, data_inputs, node_name
from tfserve_export.passes.rule import Rule

_OPS = (*CONVOLUTIONS, "Conv2DBackpropInput", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth")
_TO_LAST, _TO_FIRST = np.array([0, 2, 3, 1], np.int32), np.array([0, 3, 1, 2], np.int32)


class PutChannelsLast(Rule[None]):
    name = "put channels last"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return [node for node in self.network.of_type(*_OPS) if attr(node, "data_format").s == b"NCHW"]

    def check(self, node: NodeDef) -> None:
        """Every match is rewritten."""

    def rewrite(self, node: NodeDef, plan: None) -> None:
        network = self.network
        inputs, dtype = data_inputs(node), attr(node, "T")
        image = len(inputs) - 1 if node.op == "Conv2DBackpropInput" else 0
        # Waiting for the image keeps the constants in the same loop.
        gate = [f"^{node_name(inputs[image])}"] if network.of_type("Enter") else []
        to_last = network.add_const(f"{node.name}/axes", _TO_LAST, *gate)
        inputs[image] = network.add(f"{node.name}/to_last", "Transpose", inputs[image], to_last, T=dtype)
        if node.op == "Conv2DBackpropInput":
            inputs[0] = network.add(
                f"{node.name}/sizes", "Gather", inputs[0], to_last, Tparams=tf.int32, Tindices=tf.int32
            )
        attrs = {**node.attr, "data_format": "NHWC"}
        for name in ("strides", "ksize", "dilations", "explicit_paddings"):
            by_axis = attr(node, name).list.i
            if by_axis:
                attrs[name] = np.reshape(by_axis, (4, -1))[_TO_LAST].ravel().tolist()
        result = network.add(f"{node.name}/channels_last", node.op, *inputs, **attrs)
        network.put(node.name, "Transpose", result, network.add_const(f"{node.name}/axes", _TO_FIRST, *gate), T=dtype)

    def report(self, plans: list) -> str:
        return f"Transposed around {counted(len(plans), 'channels-first op')}, for the CPU."
