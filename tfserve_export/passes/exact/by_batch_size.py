"""Keep a convolution for small batches, and run a faster form of it for large ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name

THRESHOLDS = 8, 24  # the batch sizes from which a layer may switch; few, as each is proved by a run of its own
_FIRST_AXIS = np.array(0, np.int32)


@dataclass(frozen=True)
class FloatOps:
    """Adds ops on float32 to a network, under one scope."""

    network: Network
    scope: str

    def __call__(self, kind: str, *operands: str | np.ndarray, **attrs: object) -> str:
        tensors = [each if isinstance(each, str) else self.const(each) for each in operands]
        return self.network.add(f"{self.scope}/{kind}", kind, *tensors, T=tf.float32, **attrs)

    def const(self, value: np.ndarray) -> str:
        return self.network.add_const(f"{self.scope}/const", value)

    def reshaped(self, tensor: str, *sizes: int) -> str:
        return self.network.add_reshape(self.scope, tensor, *sizes)

    def transposed(self, tensor: str, *order: int) -> str:
        return self("Transpose", tensor, np.array(order, np.int32))

    def split(self, tensor: str, parts: int) -> list[str]:
        """Split a tensor along its first axis."""
        name = node_name(self("Split", _FIRST_AXIS, tensor, num_split=parts))
        return [f"{name}:{index}" for index in range(parts)]

    def joined(self, tensors: list[str]) -> str:
        return self("ConcatV2", *tensors, _FIRST_AXIS, N=len(tensors))


def switch_by_batch_size(
    ops: FloatOps, chain: list[NodeDef], threshold: int, convolve: Callable[[FloatOps, str, str], str]
) -> None:
    """Make batches of `threshold` rows or more run `convolve`, and smaller ones the convolution as it is.

    `chain` is a convolution and what TensorFlow fuses into it. `convolve` takes the map and the kernel.
    """
    network, (x, kernel) = ops.network, ops.network[chain[0].name].input
    zero, least = (ops.const(np.array(each, np.int32)) for each in (0, threshold))
    types = dict.fromkeys(("Tparams", "Tindices", "Taxis"), tf.int32)
    rows = network.add(f"{ops.scope}/rows", "GatherV2", ops("Shape", x), zero, zero, **types)
    is_large = network.add(f"{ops.scope}/is_large", "GreaterEqual", rows, least, T=tf.int32)

    def switched(tensor: str) -> tuple[str, str]:
        switch = node_name(ops("Switch", tensor, is_large))
        return f"{switch}:0", f"{switch}:1"

    (small, large), (_, large_kernel) = switched(x), switched(kernel)
    large = convolve(ops, large, large_kernel)
    for node in chain:
        small = network.add(f"{node.name}/direct", node.op, small, *node.input[1:], **node.attr)
    for node in chain[1:]:
        large = network.add(f"{ops.scope}/{node.op}", node.op, large, *node.input[1:], **node.attr)
    network.put(chain[-1].name, "Merge", small, large, T=tf.float32, N=2)
    network.batch_thresholds |= {threshold}
