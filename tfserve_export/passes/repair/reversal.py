"""Keep LiteRT from crashing on an empty batch, as its kernel for reversing does. Backward recurrent layers use it."""

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.core.tensors import Spec
from tfserve_export.graph.build import splice
from tfserve_export.passes.rule import LeftAlone, Rule


class ReverseByGathering(Rule[list[int]]):
    name = "reverse by gathering"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("ReverseV2")

    def check(self, node: NodeDef) -> list[int]:
        axes = self.network.value(node.input[1])
        if axes is None:
            raise LeftAlone("its axes are not constant")
        return axes.tolist()

    def rewrite(self, node: NodeDef, axes: list[int]) -> None:
        def reversed_along_axes(tensor: tf.Tensor) -> tf.Tensor:
            for axis in axes:
                size = (tensor.shape.rank and tensor.shape[axis]) or tf.shape(tensor)[axis]
                tensor = tf.gather(tensor, size - 1 - tf.range(size), axis=axis)
            return tensor

        dtype, source = self.network.dtype(node.name), node.input[0]
        spec = Spec(dtype.name, self.view.shapes.get(source))
        result = splice(self.network, f"{node.name}/gathered", source, spec, reversed_along_axes)
        self.network.put_identity(node.name, result)

    def report(self, plans: list) -> str:
        return f"Restated {counted(len(plans), 'reversal')}, on which LiteRT would crash with an empty batch."
