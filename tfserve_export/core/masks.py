"""Masks: the class of every pixel, as a PNG."""

import io
from collections.abc import Collection

import numpy as np
from PIL import Image

from tfserve_export.core.tensors import Batch

_GRID = 512


def read_mask(data: bytes) -> np.ndarray:
    """[height, width]. Raises ValueError for anything but a grey PNG, or one with a palette."""
    try:
        classes = np.array(Image.open(io.BytesIO(data), formats=["PNG"]))
    except (OSError, Image.DecompressionBombError) as cause:
        raise ValueError("it is not a PNG file") from cause
    if classes.ndim != 2:
        raise ValueError("it holds colours, not class indices")
    return classes.astype(np.int32)


def with_masks_read(reply: Batch, masks: Collection[str]) -> Batch:
    """Two encoders may write different bytes for the same pixels, so pixels are what is compared."""
    return reply | {alias: np.stack([read_mask(each) for each in reply[alias]]) for alias in masks if alias in reply}


def with_masks_on_a_grid(reply: Batch, masks: Collection[str]) -> Batch:
    """The same for masks of mixed sizes: each one's size, then its classes at evenly spread rows and columns."""

    def on_the_grid(data: bytes) -> np.ndarray:
        classes = read_mask(data)
        lines = (np.linspace(0, side - 1, _GRID).round().astype(int) for side in classes.shape)
        return np.concatenate([classes.shape, classes[np.ix_(*lines)].ravel()], dtype=np.int32)

    return reply | {alias: np.stack([on_the_grid(each) for each in reply[alias]]) for alias in masks if alias in reply}
