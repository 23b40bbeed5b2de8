"""Replace ops that only old GraphDef versions may use."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, op_def
from tfserve_export.passes.rule import Rule


class ReplaceRetiredBatchNorm(Rule[None]):
    name = "replace retired ops"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("BatchNormWithGlobalNormalization")

    def check(self, node: NodeDef) -> None:
        """Every match is rewritten."""

    def rewrite(self, node: NodeDef, plan: None) -> None:
        network = self.network
        x, mean, variance, beta, gamma = data_inputs(node)
        dtype = network.dtype(node.name)

        def op(kind: str, *inputs: str) -> str:
            return network.add(f"{node.name}/{kind}", kind, *inputs, T=dtype)

        epsilon = np.array(attr(node, "variance_epsilon").f, dtype.as_numpy_dtype)
        scale = op("Rsqrt", op("AddV2", variance, network.add_const(f"{node.name}/epsilon", epsilon)))
        if attr(node, "scale_after_normalization").b:
            scale = op("Mul", scale, gamma)
        network.put(node.name, "AddV2", op("Mul", x, scale), op("Sub", beta, op("Mul", mean, scale)), T=dtype)

    def report(self, plans: list) -> str:
        return f"Replaced {counted(len(plans), 'retired batch-norm op')}."


def replace_retired(network: Network) -> Network:
    network = ReplaceRetiredBatchNorm.apply(network)
    # The others still have kernels, and load as long as the graph claims a version from before they were retired.
    definitions = (op_def(node.op) for graph in (network, network.setup) for node in graph.with_bodies())
    retirements = [each.deprecation.version for each in definitions if each and each.HasField("deprecation")]
    network.producer = min(retirements, default=tf.version.GRAPH_DEF_VERSION + 1) - 1
    network.setup.producer = network.producer
    network.prune()
    return network
