"""Pool where there is least to pool."""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.passes.patterns import is_dense_window, window
from tfserve_export.passes.rule import LeftAlone, Rule


class PoolAfterProjection(Rule[NodeDef]):
    """An average pool and a 1x1 convolution commute, so one that narrows can go first."""

    name = "pool after projection"

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("AvgPool")

    def check(self, pool: NodeDef) -> NodeDef:
        conv = self.view.only_reader(pool, "Conv2D")
        if conv is None:
            raise LeftAlone("its only reader is not a convolution")
        if not is_dense_window(conv) or not is_dense_window(pool):
            raise LeftAlone("it or the convolution is strided, dilated or explicitly padded")
        if window(pool).padding == b"VALID":
            raise LeftAlone("it shrinks the map, and with it the convolution's work")
        height, width, inputs, outputs = self.constant_kernel(conv).shape
        if (height, width) != (1, 1) or outputs >= inputs:
            raise LeftAlone("the convolution is not a 1x1 that narrows")
        return conv

    def rewrite(self, pool: NodeDef, conv: NodeDef) -> None:
        chain = [conv]
        bias = self.view.only_reader(conv, "BiasAdd")
        if bias:  # padding is left out of the average, so this commutes too
            chain.append(bias)
        x = pool.input[0]
        for node in chain:
            x = self.network.add(f"{node.name}/early", node.op, x, node.input[1], **node.attr)
        self.network.put(chain[-1].name, pool.op, x, **pool.attr)

    def report(self, plans: list) -> str:
        return f"Moved {counted(len(plans), 'average pool')} after a narrowing 1x1 convolution."
