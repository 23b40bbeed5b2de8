"""Whether two sets of answers are the same."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tfserve_export.core.phrases import shape_text
from tfserve_export.core.tensors import Batch

_ROW_SHARE = 0.1  # of rtol: the part of a row's largest value that rounding may leave in any other of its values
_NUDGE_SIZE = 0.01  # of rtol: some sixteen roundings of a float32
_COARSER_NUDGES = {"float16": 5, "bfloat16": 40}  # about one rounding
BFLOAT16_SHARE = 0.1  # of an output's range: an answer that bfloat16 moves further counts as another one


@dataclass(frozen=True)
class Comparison:
    largest: float  # the largest absolute difference in any float output
    faults: list[str]


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    atol: float = 1e-5
    rtol: float = 1e-4

    def allowed(self, expected: np.ndarray) -> np.ndarray:
        """How far each float may be off: `atol`, plus `rtol` times its magnitude.

        Rounding error follows the terms of a sum, not a result that happens to cancel. So a value counts as no smaller
        than its column usually is, in proportion to the row. A column that is always small stays held to that.
        """
        magnitude = _magnitude(expected)
        largest = _largest_in_row(magnitude)
        usual_share = np.median(magnitude / np.where(largest > 0, largest, 1), axis=0) if expected.ndim else 0
        return self.atol + self.rtol * np.maximum(magnitude, largest * usual_share)

    def compare(self, *, actual: Batch, expected: Batch) -> Comparison:
        """Compare two runs of one graph, which differ by rounding alone or by a lot."""
        faults = form_faults(actual=actual, expected=expected)
        if faults:
            return Comparison(0, faults)
        largest = 0.0
        for alias, wanted in expected.items():
            if is_float(wanted):
                gaps = gap(actual[alias], wanted)
                largest = max(largest, float(gaps.max(initial=0)))
                rounding = _ROW_SHARE * self.rtol * _largest_in_row(_magnitude(wanted))
                if (gaps > self.allowed(wanted) + rounding).any():
                    faults.append(f"{alias} differs by up to {gaps.max():.3g}")
            elif differing := np.count_nonzero((actual[alias] != wanted) & ~self._tied(wanted, expected)):
                faults.append(f"{alias} differs in {differing} of {wanted.size} values")
        return Comparison(largest, faults)

    def _tied(self, classes: np.ndarray, expected: Batch) -> np.ndarray:
        """Where rounding may reorder ranked classes, because the scores beside them are equal up to rounding."""
        tied = np.zeros(classes.shape, bool)
        if classes.dtype != object or classes.ndim != 2:
            return tied
        for scores in expected.values():
            if is_float(scores) and scores.shape == classes.shape:
                close = np.isclose(scores[:, :-1], scores[:, 1:], rtol=self.rtol, atol=0)
                tied[:, :-1] |= close
                tied[:, 1:] |= close
        return tied


@dataclass(frozen=True)
class Standard:
    """What counts as the same."""

    tolerance: Tolerance
    float_types: Collection[str] = ()  # the 16-bit ones that the model computes in

    @property
    def nudge_size(self) -> float:
        return self.tolerance.rtol * max([_NUDGE_SIZE, *(_COARSER_NUDGES.get(each, 0) for each in self.float_types)])


def is_float(values: np.ndarray) -> bool:
    return values.dtype.kind in "fc" or values.dtype.name == "bfloat16"


def form_faults(*, actual: Batch, expected: Batch) -> list[str]:
    """The outputs that are missing, or whose values cannot be compared."""
    faults = []
    for alias, wanted in expected.items():
        found = actual.get(alias)
        if found is None:
            faults.append(f"{alias} is missing")
        elif found.shape != wanted.shape:
            faults.append(f"{alias} has shape {shape_text(found.shape)}, not {shape_text(wanted.shape)}")
        elif is_float(found) != is_float(wanted):
            faults.append(f"{alias} is {found.dtype}, not {wanted.dtype}")
    return faults


def gap(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The absolute difference: 0 between two NaNs, and infinite where only one is."""
    same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(_widened(found) - _widened(wanted)), nan=np.inf, posinf=np.inf))


def _widened(values: np.ndarray) -> np.ndarray:
    return values.astype(complex if values.dtype.kind == "c" else float)


def _magnitude(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(_widened(values)), posinf=0)


def _largest_in_row(magnitude: np.ndarray) -> np.ndarray:
    return magnitude.max(axis=tuple(range(1, magnitude.ndim)), keepdims=True, initial=0)
