"""Tell inputs that are smaller than a convolution's kernel.

oneDNN does not fail on them. It answers with whatever was in memory, so they must not become examples.
"""

from tfserve_export.core.tensors import Batch, shapes_of
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


class SizeCheck:
    def __init__(self, network: Network) -> None:
        self._network = network
        has_free_sizes = any(None in (port.shape or (None, None))[1:] for port in network.inputs.values())
        convolutions = network.of_type(*_CONVOLUTIONS) if has_free_sizes else []
        self._unpadded = [f"{node.name}:0" for node in convolutions if attr(node, "padding").s == b"VALID"]
        self._verdicts: dict[object, bool] = {}

    @property
    def is_needed(self) -> bool:
        return bool(self._unpadded)

    def is_too_small(self, feeds: Batch) -> bool:
        if not self.is_needed:
            return False
        key = shapes_of(feeds)
        if key not in self._verdicts:
            sized = self._network.copy()
            for alias in sized.inputs:
                sized.reshape_input(alias, feeds[alias].shape)
            shapes = known_shapes(sized.subgraph(self._unpadded))  # none at all where a size would be negative
            is_empty = any(0 in (shapes.get(tensor) or ())[1:] for tensor in self._unpadded)
            self._verdicts[key] = is_empty or (
                not shapes and bool(known_shapes(self._network.subgraph(self._unpadded)))
            )
        return self._verdicts[key]
