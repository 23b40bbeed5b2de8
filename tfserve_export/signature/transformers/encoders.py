"""`OneHotEncoder` and `OrdinalEncoder`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.signature.transformers.base import (
    Domain,
    Domains,
    GraphColumns,
    Transformer,
    Unreproducible,
    columns_of,
    guarded,
    is_missing,
)
from tfserve_export.signature.transformers.lookup import MISSING_NUMBER, Codes, looked_up, one_hot

_REFUSED = np.inf  # the code of an unknown value, where that is an error
_LARGEST_EXACT = 2**53


class Encoder(Transformer):
    """Gives each value the code of its category."""

    def __init__(self, fitted: Any) -> None:
        self._refuses_unknown = fitted.handle_unknown == "error"
        self._domains = [category_domain(each, takes_unknown=not self._refuses_unknown) for each in fitted.categories_]
        self._names = [str(name) for name in getattr(fitted, "feature_names_in_", range(len(self._domains)))]
        self._codes: list[Codes] = []
        self._unknown: list[float] = []

    def takes(self, gives: Domains) -> Domains:
        return self._domains

    def _add(self, categories: np.ndarray, codes: Sequence[float], unknown: float) -> None:
        """State the codes of the next column."""
        domain = self._domains[len(self._codes)]
        self._codes.append(codes_by_category(domain, categories, codes))
        self._unknown.append(_REFUSED if self._refuses_unknown else unknown)

    def _coded(self, columns: GraphColumns) -> tf.Tensor:
        codes = looked_up(columns, self._codes, self._unknown)
        if not self._refuses_unknown:
            return codes
        is_unknown = tf.equal(codes, _REFUSED)
        column = tf.gather(self._names, tf.argmax(tf.cast(tf.reduce_any(is_unknown, 0), tf.int32)))
        return guarded(codes, ~is_unknown, ["The encoder was not fitted on the category that is in the column", column])


class OneHot(Encoder):
    def __init__(self, fitted: Any, width: int) -> None:
        super().__init__(fitted)
        groups = [_groups(fitted, column) for column in range(width)]
        dropped = [None] * width if fitted._drop_idx_after_grouping is None else fitted._drop_idx_after_grouping
        kept = [sorted(set(own) - {drop}) for own, drop in zip(groups, dropped, strict=True)]
        self.width = sum(map(len, kept))
        start = 0
        for column, categories in enumerate(fitted.categories_):
            position = {group: start + offset for offset, group in enumerate(kept[column])}
            joins_the_rare = fitted.handle_unknown in ("infrequent_if_exist", "warn") and _has_rare(fitted, column)
            unknown = position.get(max(groups[column]), self.width) if joins_the_rare else self.width
            self._add(categories, [position.get(group, self.width) for group in groups[column]], unknown)
            start += len(position)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return columns_of(one_hot(self._coded(columns), self.width), self.width)


class Ordinal(Encoder):
    def __init__(self, fitted: Any, width: int) -> None:
        super().__init__(fitted)
        self.width = width
        for column, categories in enumerate(fitted.categories_):
            codes: list[float] = list(_groups(fitted, column))
            if column in fitted._missing_indices:
                # A missing value is in no group, so with rare categories it has no entry yet.
                place = fitted._missing_indices[column]
                codes[place : place + 1] = [fitted.encoded_missing_value]
            self._add(categories, codes, fitted.unknown_value)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return columns_of(self._coded(columns), self.width)


def category_domain(categories: np.ndarray, *, takes_unknown: bool) -> Domain:
    present = [each for each in categories.tolist() if not is_missing(each)]
    missing = [each for each in categories.tolist() if is_missing(each)]
    texts = [each for each in present if isinstance(each, str)]
    if texts == present and categories.dtype.kind in "OU":
        blanks = [""] if "" in texts else missing[::-1]  # NaN comes after None, and is what pandas reads
        usual = np.array(texts or [""], object)
        return Domain(usual, True, takes_unknown, takes_missing=bool(blanks), blank=blanks[0] if blanks else "")
    if not all(isinstance(each, int | float | np.number | np.bool_) for each in present):
        raise Unreproducible(f"a column's categories are neither all text nor all numbers: {present[:5]}")
    usual = np.array(present or [np.nan], np.float32 if categories.dtype == np.float32 else None)
    if usual.dtype.kind in "iu" and np.abs(usual).max() >= _LARGEST_EXACT:
        raise Unreproducible(f"the category {np.abs(usual).max()} is too large for a float64; fit it as text")
    if missing and usual.dtype.kind != "f":
        usual = usual.astype(float)
    return Domain(usual, True, takes_unknown, takes_missing=bool(missing), blank=missing[-1] if missing else np.nan)


def codes_by_category(domain: Domain, categories: np.ndarray, codes: Sequence[float]) -> Codes:
    """By the value that the graph sees."""
    pairs = list(zip(categories.tolist(), codes, strict=True))
    missing = {"" if domain.is_text else MISSING_NUMBER: code for each, code in pairs if is_missing(each)}
    return missing | {each if domain.is_text else float(each): code for each, code in pairs if not is_missing(each)}


def _has_rare(fitted: Any, column: int) -> bool:
    return bool(fitted._infrequent_enabled) and fitted._default_to_infrequent_mappings[column] is not None


def _groups(fitted: Any, column: int) -> list[int]:
    """The number of each category, once the rare ones have become one, which is the last."""
    if _has_rare(fitted, column):
        return list(fitted._default_to_infrequent_mappings[column].tolist())
    return list(range(len(fitted.categories_[column])))
