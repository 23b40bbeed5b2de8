"""Whether two sets of answers are the same."""

from dataclasses import dataclass

import numpy as np

from tfserve_export.phrases import shape_text
from tfserve_export.tensors import Batch


@dataclass(frozen=True)
class Comparison:
    largest: float  # the largest absolute difference in any float output
    faults: list[str]


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """A float may differ by `atol`, plus `rtol` times the largest magnitude in its row.

    The row sets the scale because rounding error follows the terms of a sum, not a result that cancels to nearly zero.
    """

    atol: float = 1e-5
    rtol: float = 1e-4

    def compare(self, *, actual: Batch, expected: Batch) -> Comparison:
        largest, faults = 0.0, []
        for alias, wanted in expected.items():
            found = actual.get(alias)
            if found is None:
                faults.append(f"{alias} is missing")
            elif found.shape != wanted.shape:
                faults.append(f"{alias} has shape {shape_text(found.shape)}, not {shape_text(wanted.shape)}")
            elif wanted.dtype.kind == "f":
                gap, allowed = _gap(found, wanted), self._allowed(wanted)
                largest = max(largest, float(gap.max(initial=0)))
                if (gap > allowed).any():
                    faults.append(f"{alias} differs by up to {gap.max():.3g}")
            elif differing := np.count_nonzero((found != wanted) & ~self._tied(wanted, expected)):
                faults.append(f"{alias} differs in {differing} of {wanted.size} values")
        return Comparison(largest, faults)

    def _allowed(self, wanted: np.ndarray) -> np.ndarray:
        magnitude = np.abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0))
        return self.atol + self.rtol * magnitude.max(axis=tuple(range(1, wanted.ndim)), keepdims=True, initial=0)

    def _tied(self, classes: np.ndarray, expected: Batch) -> np.ndarray:
        """Where rounding may reorder ranked classes, because the scores beside them are equal up to rounding."""
        tied = np.zeros(classes.shape, bool)
        if classes.dtype != object or classes.ndim != 2:
            return tied
        for scores in expected.values():
            if scores.dtype.kind == "f" and scores.shape == classes.shape:
                close = np.isclose(scores[:, :-1], scores[:, 1:], rtol=self.rtol, atol=0)
                tied[:, :-1] |= close
                tied[:, 1:] |= close
        return tied


def _gap(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(found.astype(float) - wanted), nan=np.inf, posinf=np.inf))
