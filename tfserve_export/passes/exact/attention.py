"""Write attention's einsums as batched matrix products, and scale the queries instead of the far larger scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.nodes import attr, data_inputs
from tfserve_export.passes.patterns import scaled_tensor
from tfserve_export.passes.rule import LeftAlone, Rule


@dataclass(frozen=True)
class ProductAxes:
    """The letters of an einsum that is a batched matrix product."""

    left: str
    right: str
    result: str
    batch: str
    rows: str
    columns: str
    summed: str

    @classmethod
    def of(cls, einsum: NodeDef) -> Self:
        operands, _, result = attr(einsum, "equation").s.decode().partition("->")
        left, right = operands.split(",")
        batch = "".join(axis for axis in result if axis in left and axis in right)
        rows = "".join(axis for axis in result if axis not in right)
        columns = "".join(axis for axis in result if axis not in left)
        summed = "".join(axis for axis in left if axis not in result)
        is_simple = all(len(each) == len(set(each)) == len(batch) + 2 for each in (left, right, result))
        if "." in operands or not is_simple or not len(rows) == len(columns) == len(summed) == 1 or summed not in right:
            raise LeftAlone("its equation is not one of batch axes, one summed axis and one more axis in each operand")
        return cls(left=left, right=right, result=result, batch=batch, rows=rows, columns=columns, summed=summed)


class RearrangeAttention(Rule[ProductAxes | NodeDef]):
    """An einsum becomes a batched product, and a batched product takes in the transpose that follows it."""

    name = "rearrange attention"

    def pattern(self) -> list[NodeDef]:
        einsums = [node for node in self.network.of_type("Einsum") if len(data_inputs(node)) == 2]
        return einsums + self.network.of_type("BatchMatMulV2")

    def check(self, node: NodeDef) -> ProductAxes | NodeDef:
        """The axes of an einsum, or the transpose after a product."""
        if node.op == "Einsum":
            if self.view.kernel(node) is not None:
                raise LeftAlone("it multiplies by weights")
            return ProductAxes.of(node)
        transpose = self.view.only_reader(node, "Transpose")
        if transpose is None:
            raise LeftAlone("its only reader is not a transpose")
        order = self.view.kernel(transpose)
        if order is None or order.tolist() != [*range(order.size - 2), order.size - 1, order.size - 2]:
            raise LeftAlone("the transpose after it does not just swap the last two axes")
        return transpose

    def rewrite(self, node: NodeDef, plan: ProductAxes | NodeDef) -> None:
        if isinstance(plan, ProductAxes):
            self._as_batched_product(node, plan)
        else:  # the transpose of a product is the product of the transposes, which takes no copy
            flags = {"adj_x": not attr(node, "adj_y").b, "adj_y": not attr(node, "adj_x").b}
            self.network.put(plan.name, node.op, *reversed(node.input), T=tf.float32, **flags)

    def report(self, plans: list) -> str:
        return f"Rearranged {counted(len(plans), 'product')} of two activations, as in attention."

    def _as_batched_product(self, node: NodeDef, axes: ProductAxes) -> None:
        network = self.network

        def ordered(tensor: str, found: str, wanted: str) -> str:
            if found == wanted:
                return tensor
            order = network.add_const(f"{node.name}/order", np.array([found.index(each) for each in wanted], np.int32))
            return network.add(f"{node.name}/Transpose", "Transpose", tensor, order, T=tf.float32)

        (x, y), last = node.input, node
        reader = self.view.only_reader(node)
        scaled = scaled_tensor(network, reader) if reader else None
        if reader and scaled:
            factor = network.add_const(f"{node.name}/factor", np.array(scaled[1], np.float32))
            x, last = network.add(f"{node.name}/Mul", "Mul", x, factor, T=tf.float32), reader
        # Each operand keeps its last axis where it can, since such a transpose copies whole runs of values.
        adjoint = axes.right[-1] == axes.summed
        x = ordered(x, axes.left, axes.batch + axes.rows + axes.summed)
        y = ordered(y, axes.right, axes.batch + (axes.columns + axes.summed if adjoint else axes.summed + axes.columns))
        product = network.add(f"{node.name}/BatchMatMul", "BatchMatMulV2", x, y, T=tf.float32, adj_y=adjoint)
        network.put_identity(last.name, ordered(product, axes.batch + axes.rows + axes.columns, axes.result))
