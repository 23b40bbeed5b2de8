"""Rows for an input that steps stand behind, so that the model says nothing about its values."""

import numpy as np

from tfserve_export.core.tensors import Batch, Spec, each_row
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.variety import Varied

_FREE_SIZE = 32
_TEXTS = [b"a plain text", b"Another One, with 2 Capitals!", b"word", b"42", b" <b>spaced</b>  out "]
_FACTORS = 10, 1000, 0.01, -1, -100


def plain_rows(spec: Spec) -> np.ndarray:
    """Small positive values, which a logarithm or a division takes."""
    shape = ROWS, *(size or _FREE_SIZE for size in (spec.shape or (None, None))[1:])
    if spec.dtype == "string":
        return np.resize(np.array(_TEXTS, object), shape)
    values = np.random.default_rng(0).uniform(0.1, 1, shape)
    return spec.array(values if np.dtype(spec.dtype).kind == "f" else values.round())


def varied_rows(examples: Batch) -> list[Varied]:
    """Those rows, and the same with their floats at other magnitudes."""
    rows = each_row(examples)
    if not any(values.dtype.kind == "f" for values in examples.values()):
        return [Varied(row, is_usual=True) for row in rows]
    scaled = [_times(row, factor) for factor in _FACTORS for row in rows[:2]]
    return [*(Varied(row, is_usual=True) for row in rows), *map(Varied, scaled)]


def _times(row: Batch, factor: float) -> Batch:
    return row | {
        alias: values * values.dtype.type(factor) for alias, values in row.items() if values.dtype.kind == "f"
    }
