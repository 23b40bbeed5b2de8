"""Where Theano and CNTK differ from TensorFlow, which is mostly in how they pad a window."""

import numpy as np

from tfserve_export.sources.formats.keras.old.configs import Entry, refusal

_CONVOLUTIONS = ("Conv1D", "Conv2D", "Conv3D")
_POOLS = {f"{kind}Pooling{rank}D": (kind, rank) for kind in ("Max", "Average") for rank in (1, 2, 3)}
_OTHER_WINDOWS = (
    *("SeparableConv1D", "SeparableConv2D", "DepthwiseConv2D", "ConvLSTM2D"),
    *("Conv2DTranspose", "Conv3DTranspose", "SizedConv2DTranspose"),
)


def keep_backend_meaning(entry: Entry, backend: str) -> None:
    kind, settings = entry["class_name"], entry["config"]
    if kind in ("CornerUpSampling2D", "OldSReLU"):
        raise refusal(entry, f"{backend} computes it otherwise than TensorFlow")
    if kind not in (*_CONVOLUTIONS, *_POOLS, *_OTHER_WINDOWS):
        return
    if settings.get("padding") == "full":
        raise refusal(entry, "TensorFlow has no padding='full'")
    is_padded = settings.get("padding") == "same" or kind == "ConvLSTM2D"  # whose state is always padded
    if not is_padded or _is_centred(entry):
        return
    if backend == "theano" and kind in _CONVOLUTIONS:
        entry["class_name"] = f"Theano{kind}"
    elif backend == "theano" and kind in _POOLS:
        settings["kind"], settings["rank"] = _POOLS[kind]
        entry["class_name"] = "TheanoPooling"
    else:
        raise refusal(entry, f"with a stride or an even window, {backend} pads otherwise than TensorFlow")


def _is_centred(entry: Entry) -> bool:
    """Whether the padding is the same on both sides, and so the same in every backend."""
    settings = entry["config"]
    has_stride = np.any(np.array(settings.get("strides") or settings.get("pool_size", 1)) != 1)
    if entry["class_name"] in _POOLS:  # Theano pads a wider pool by more than half
        return not has_stride and bool(np.isin(settings["pool_size"], (1, 3)).all())
    return not has_stride and bool(np.all(np.array(settings["kernel_size"]) % 2 == 1))
