"""A convolution along one axis, as three real matrices: `inverse @ (forward @ x * (of_kernel @ kernel))`.

Seen from three directions that are a third of a turn apart, a complex number is three real ones, and the product of
two takes three multiplications instead of four. Each pair of a frequency and a direction is called a point.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Transform:
    """The matrices for `size` positions and a kernel of `taps`, with SAME padding or with none."""

    size: int
    taps: int
    is_padded: bool

    @property
    def output_size(self) -> int:
        return self.size if self.is_padded else self.size - self.taps + 1

    @property
    def points(self) -> int:
        return self._points.shape[1]

    def forward(self) -> np.ndarray:
        """[points, positions]."""
        frequency, direction, _ = self._points
        return _cosine(direction - frequency * np.arange(self.size))

    def of_kernel(self) -> np.ndarray:
        """[points, taps]."""
        frequency, direction, _ = self._points
        centre = (self.taps - 1) // 2 if self.is_padded else 0
        return _cosine(direction + frequency * (np.arange(self.taps) - centre))

    def inverse(self) -> np.ndarray:
        """[output positions, points]."""
        frequency, direction, share = self._points
        return (share * _cosine(direction + frequency * np.arange(self.output_size))).T.astype(np.float32)

    @cached_property
    def _points(self) -> np.ndarray:
        """[3, points, 1]: each one's frequency and direction, in turns, and its share in the result."""
        # The period is just so long that what wraps around lands on zeros.
        period = self.size + self.taps // 2 if self.is_padded else self.size
        points = []
        for index in range(period // 2 + 1):  # the other frequencies are the conjugates of these
            directions, share = ((0,), 1) if 2 * index % period == 0 else ((0, 1 / 3, 2 / 3), 8 / 3)
            points += [(index / period, direction, share / period) for direction in directions]
        return np.transpose(points)[..., np.newaxis]


def _cosine(turns: np.ndarray) -> np.ndarray:
    return np.cos(2 * np.pi * turns).astype(np.float32)
