"""Sum over a map's rows first. XNNPACK adds all pixels in one run, which is off by 1e-4 on a flat map of 112 x 112."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.passes.rule import LeftAlone, Rule

MIN_PIXELS = 150  # fewer round about as little as TensorFlow's own sums do


class SumInTwoSteps(Rule[None]):
    name = "sum in two steps"
    kind = "repair"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Mean", "Sum")

    def check(self, total: NodeDef) -> None:
        shape, axes = self.view.shapes.get(total.input[0]) or (), self.view.kernel(total)
        if len(shape) != 4 or axes is None or not {1, 2} <= set((axes.ravel() % 4).tolist()):
            raise LeftAlone("it is not over the height and the width of a map")
        if shape[1] and shape[2] and shape[1] * shape[2] < MIN_PIXELS:
            raise LeftAlone(f"its map has fewer than {MIN_PIXELS} pixels")

    def rewrite(self, total: NodeDef, plan: None) -> None:
        height = self.network.add_const(f"{total.name}/height", np.array([1], np.int32))
        columns = self.network.add(
            f"{total.name}/columns", total.op, total.input[0], height, T=tf.float32, keep_dims=True
        )
        self.network.edit(total.name).input[0] = columns

    def report(self, plans: list) -> str:
        return f"Took {counted(len(plans), 'sum')} over a map in two steps, which rounds less."
