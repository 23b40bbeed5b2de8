"""Give inputs that a network accepts other sizes, along the axes that it leaves free."""

from collections.abc import Iterator, Mapping

import numpy as np

from tfserve_export.core.tensors import Batch, Port

_GROWTH = 4  # of a row's values at each step: attention's cost grows with its square
_MOST_VALUES = 2**20  # in one row: a minute of sound
_MOST_IDS = 2**11


def free_axes(port: Port) -> list[int]:
    """Those of one row, in a port that has a batch axis."""
    return [axis for axis, size in enumerate(port.shape or ()) if axis and size is None]


def stretched(values: np.ndarray, sizes: Mapping[int, int]) -> np.ndarray:
    """Resize some axes of an array by drawing its values at random, since a repeat would make frames alike."""
    for axis, size in sizes.items():
        if values.shape[axis] not in (0, size):
            values = values.take(np.random.default_rng(size).integers(values.shape[axis], size=size), axis)
    return values


def ever_larger(ports: Mapping[str, Port], batch: Batch) -> Iterator[Batch]:
    """The batch with the free axes of `ports` longer each time, up to a limit. Nothing if they have none."""
    growing = {alias: free_axes(port) for alias, port in ports.items() if free_axes(port) and batch[alias].size}
    while growing:
        batch = dict(batch)
        for alias, axes in growing.items():
            values, factor = batch[alias], _GROWTH if len(axes) == 1 else 2
            limit = _MOST_VALUES if values.dtype.kind == "f" or values.dtype.itemsize <= 2 else _MOST_IDS
            if values[0].size * factor ** len(axes) > limit:
                return
            batch[alias] = stretched(values, {axis: values.shape[axis] * factor for axis in axes})
        yield batch
