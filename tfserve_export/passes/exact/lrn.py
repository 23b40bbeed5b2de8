"""Write out local response normalisation, whose own CPU kernel uses one core and a logarithm for every value."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.nodes import attr
from tfserve_export.passes.exact.by_batch_size import FloatOps
from tfserve_export.passes.rule import LeftAlone, Rule

MAX_DEPTH = 384  # the sum over neighbours becomes a product with a depth x depth band, as in that kernel up to here


class ExpandLrn(Rule[int]):
    name = "write out LRN"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("LRN")

    def check(self, node: NodeDef) -> int:
        """The depth of its map."""
        if attr(node, "beta").f not in (0.5, 0.75):
            raise LeftAlone("its beta is neither 0.5 nor 0.75, which square roots can give")
        *_, depth = self.view.shapes.get(node.input[0]) or (None,)
        if not depth or depth > MAX_DEPTH:
            raise LeftAlone(f"its depth is not known, or is over {MAX_DEPTH}")
        return depth

    def rewrite(self, node: NodeDef, depth: int) -> None:
        op = FloatOps(self.network, node.name)
        x, channels = node.input[0], np.arange(depth)
        are_neighbours = np.abs(channels[:, None] - channels) <= attr(node, "depth_radius").i
        band = are_neighbours.astype(np.float32) * np.float32(attr(node, "alpha").f)
        kernel = self.network.add_const(f"{node.name}/band", band[None, None])
        sums = op("Conv2D", op("Square", x), kernel, strides=[1, 1, 1, 1], padding="VALID")
        bias = self.network.add_const(f"{node.name}/bias", np.full(depth, attr(node, "bias").f, np.float32))
        factor = op("Rsqrt", op("BiasAdd", sums, bias))
        if attr(node, "beta").f == 0.75:
            factor = op("Mul", op("Sqrt", factor), factor)
        self.network.put(node.name, "Mul", factor, x, T=tf.float32)

    def report(self, plans: list) -> str:
        return f"Wrote out {counted(len(plans), 'LRN layer')} as ops that use every core."
