"""What `convention: opencv` should give. No pixels are OpenCV's on every machine, so they are proved within a level."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import tensorflow as tf

from tfserve_export.signature.steps import opencv

_FLAGS = {"nearest": "NEAREST", "bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS4", "area": "AREA"}


def expected(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    """Our pixels if all are within a level of the reference, so that the rest is proved exactly; else its own."""
    reference = by_opencv(image, size, method) if find_spec("cv2") else by_formula(image, size, method)
    ours = opencv.resize(tf.constant(image[np.newaxis]), size, method)[0].numpy()
    is_close = ours.shape == reference.shape and np.abs(ours.astype(int) - reference).max() <= 1
    return ours if is_close else reference


def by_opencv(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    cv2 = import_module("cv2")
    return np.atleast_3d(cv2.resize(image, size[::-1], interpolation=getattr(cv2, f"INTER_{_FLAGS[method]}")))


def by_formula(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    """The same filters in floating point, for where OpenCV is not installed."""
    if method == "area" and (size[0] > image.shape[0] or size[1] > image.shape[1]):
        method = "enlarging area"
    values: np.ndarray = image
    for count in size:
        taps = [_taps(place, len(values), count, method) for place in range(count)]
        lines = [np.tensordot(weights / weights.sum(), values.take(at, 0, mode="clip"), 1) for at, weights in taps]
        values = np.stack(lines, 1)
    return values.round().clip(0, 255).astype(np.uint8)


def _taps(place: int, side: int, count: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The old pixels that make up a new one, and their weights."""
    stride = 1 / (count / side)
    start, end = place * stride, (place + 1) * stride
    if method == "nearest":
        return np.array([int(start)]), np.ones(1)
    if method == "area":
        at = np.arange(int(start), int(end) + 1)
        return at, np.minimum(at + 1, end) - np.maximum(at, start)
    if method == "enlarging area":
        second = max(place + 1 - (int(start) + 1) * (count / side), 0) % 1
        return int(start) + np.arange(2), np.array([1 - second, second])
    centre = (start + end - 1) / 2
    at = int(np.floor(centre)) + np.arange(-3, 5)
    x = np.abs(at - centre)
    if method == "bicubic":
        return at, np.select([x < 1, x < 2], [np.polyval([1.25, -2.25, 0, 1], x), np.polyval([-0.75, 3.75, -6, 3], x)])
    return at, np.sinc(x) * np.sinc(x / 4) if method == "lanczos" else np.maximum(1 - x, 0)
