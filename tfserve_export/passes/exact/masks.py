"""Mask attention by arithmetic. XNNPACK has no Select, and LiteRT's own is slow where it has to broadcast."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.passes.exact.by_batch_size import FloatOps
from tfserve_export.passes.rule import LeftAlone, Rule


class MaskByArithmetic(Rule[np.ndarray]):
    """`where(mask, x, c)` becomes `x * mask + c * (1 - mask)`, which is equal bit for bit while `x` is finite.

    Around a softmax, a score that is not finite comes from a token whose value spoils the row either way.
    """

    name = "mask by arithmetic"

    def pattern(self) -> list[NodeDef]:
        softmaxes = self.view.plain("Softmax")
        around = [self.network[each.input[0]] for each in softmaxes]
        around += [reader for each in softmaxes for reader in self.view.readers(each) or ()]
        return list({node.name: node for node in around if node.op == "SelectV2"}.values())

    def check(self, select: NodeDef) -> np.ndarray:
        """The value of a masked place."""
        filling = self._finite_filling(select)
        if filling is None:
            raise LeftAlone("masked places do not get one finite number")
        if not self._comes_from_a_product(select.input[1]):
            raise LeftAlone("what it masks is neither attention's scores nor its weights")
        return filling

    def rewrite(self, select: NodeDef, filling: np.ndarray) -> None:
        ops, (mask, x, _) = FloatOps(self.network, f"{select.name}/arithmetic"), select.input
        kept = self.network.add(f"{ops.scope}/kept", "Cast", mask, SrcT=tf.bool, DstT=tf.float32)
        masked = ops("Mul", x, kept)
        if filling:
            masked = ops("AddV2", masked, ops("Mul", ops("Sub", np.array(1, np.float32), kept), filling))
        self.network.put_identity(select.name, masked)

    def _comes_from_a_product(self, tensor: str) -> bool:
        """Anything else, such as a logarithm or a filling of -inf, may be masked just because it is not finite."""
        node = self.view.unedited[self.view.unedited.origin(tensor, PASS_THROUGH | {"Transpose", "Softmax"})]
        if node.op == "SelectV2":
            return self._finite_filling(node) is not None and self._comes_from_a_product(node.input[1])
        return node.op == "BatchMatMulV2"

    def _finite_filling(self, select: NodeDef) -> np.ndarray | None:
        filling = self.view.unedited.value(select.input[2])
        return None if filling is None or filling.ndim or not np.isfinite(filling) else filling

    def report(self, plans: list) -> str:
        return f"Applied {counted(len(plans), 'attention mask')} by arithmetic."
