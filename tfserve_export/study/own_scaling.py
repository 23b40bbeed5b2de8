"""Notice a model that scales its pixels by itself, as one does that has `preprocess_input` inside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfserve_export.config import steps
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question, doubt
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.signature.inputs.pixels import Pixels

_LAYERS = ("Conv2D", "Conv", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum", "ExtractImagePatches")
_LEAST_SHIFT, _MOST_SPAN = 40, 30  # what counts as centred, and as scaled down, for pixels in 0..255
_SPAN_OF_BYTES = 256  # a model that widens the range of its pixels was given a narrower one
_DARK, _SLIGHT = 16, 0.01
_PRESETS = {
    "unit_range": "to 0..1, as in most Keras tutorials",
    "signed_range": "to -1..1, as for MobileNet, Inception and Xception",
    "torch": "by ImageNet's mean and deviation, as for DenseNet, torchvision and timm",
    "caffe": "to BGR less ImageNet's mean, as for ResNet50 and VGG",
    "none": "not at all: it was trained on 0..255",
    "auto": "let labelled verify.samples show it",
}


@dataclass(frozen=True)
class _Seen:
    """What the model's first layer sees of some images in 0..255."""

    black: np.ndarray
    white: np.ndarray
    dark: np.ndarray
    noise: np.ndarray
    dimmed_noise: np.ndarray

    @property
    def ignores_scale(self) -> bool:
        """Whether a dimmed image gives the same values, as when the model standardises each image."""
        return bool(np.abs(self.noise - self.dimmed_noise).max() <= _SLIGHT * np.ptp(self.noise))

    @property
    def expects_bytes(self) -> bool:
        """Whether it scales down or centres 0..255. One that clips at 1, or multiplies by 255, expects 0..1."""
        if self.ignores_scale:
            return True
        span = np.abs(self.white - self.black).mean()
        if span <= _SLIGHT * np.ptp(self.noise):  # each image's own mean is taken off, so only noise shows the scale
            return bool(np.ptp(self.noise) <= _MOST_SPAN)
        if np.abs(self.white - self.dark).mean() < _SLIGHT * span:
            return False
        return bool(span <= _MOST_SPAN or (span <= _SPAN_OF_BYTES and self.black.mean() <= -_LEAST_SHIFT))


def judge_scaling(
    network: Network, front: Pixels, given: Sequence[steps.StepSection], *, is_stated: bool
) -> tuple[list[Finding], list[Question]]:
    """`given` is `preprocess`. Where that is not stated, only a model that needs no scaling settles it."""
    first = _first_layer_sees(network, front)
    if first is None or not first.expects_bytes:
        if is_stated or front.port.dtype == "uint8":
            return [], []
        seen = "The model does not scale pixels by itself, and the recipe does not say how training did."
        return [], [Question("preprocess", seen, _PRESETS)]
    values = np.stack([first.black, first.white, first.noise])
    how = "" if first.ignores_scale else f", from 0..255 to {values.min():.3g}..{values.max():.3g}"
    own = f"model scales pixels by itself{how}"
    scaling = [step.type for step in given if step.scales]
    if not scaling:
        return [ok("preprocess", f"the {own}, so they are passed on as they are")], []
    if first.ignores_scale:
        return [], []
    seen = f"The {own}, and preprocess scales them before that ({listing(scaling)})."
    return [], [doubt("preprocess", seen, "training did both", {"preprocess=none": "training left it to the model"})]


def _first_layer_sees(network: Network, front: Pixels) -> _Seen | None:
    """None where that cannot be found out."""
    reached = network.descendants([network.inputs[front.into].tensor], controls=False, stop_at=(*_LAYERS, "Shape"))
    before = {name for name in reached if network[name].op not in (*_LAYERS, "Shape")}
    layers = (node for node in network.in_order() if node.op in _LAYERS and node_name(node.input[0]) in before)
    first = next(layers, None)
    if first is None:
        return None
    part = replace(network.copy(), inputs={front.into: network.inputs[front.into]}, outputs={"seen": first.input[0]})
    part.prune()
    batching = replace(network.batching, unbatched=network.batching.unbatched & {front.into}, time_major=frozenset())
    like = front.expected({alias: values[:1] for alias, values in front.examples().items()})[front.into]
    noise = np.random.default_rng(0).integers(32, size=like.shape) * 8
    images = [*(np.full(like.shape, level) for level in (0, 255, _DARK)), noise, noise / _DARK]
    try:
        with NetworkRunner(part) as run:
            rows = ({front.into: image.astype(like.dtype)} for image in images)
            return _Seen(*(run(batching.feeds(row))["seen"].astype(float) for row in rows))
    except RUN_ERRORS:
        return None
