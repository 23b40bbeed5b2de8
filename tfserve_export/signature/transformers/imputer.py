"""`SimpleImputer`. A request says that a value is missing with NaN, or with an empty string."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.signature.transformers.base import (
    Domain,
    Domains,
    GraphColumn,
    GraphColumns,
    Transformer,
    Unreproducible,
    columns_of,
    is_missing,
    matrix_of,
    places_by_type,
    plain_numbers,
)


class Imputer(Transformer):
    def __init__(self, fitted: Any, width: int) -> None:
        self._marker = fitted.missing_values
        self._fills = list(fitted.statistics_)
        keeps_all = fitted.keep_empty_features
        self._kept = [place for place, fill in enumerate(self._fills) if keeps_all or fill == fill]
        self._flagged = [int(place) for place in fitted.indicator_.features_] if fitted.add_indicator else []
        self.width = len(self._kept) + len(self._flagged)
        self._fill_type = np.dtype(fitted._fill_dtype)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        filled: dict[int, GraphColumn] = {}
        flags: dict[int, GraphColumn] = {}
        for places in places_by_type(columns):
            x = matrix_of([columns[place] for place in places])
            is_absent = self._is_absent(x)
            fills = [self._fill(place, is_text=x.dtype == tf.string) for place in places]
            values = tf.where(is_absent, tf.constant(fills, x.dtype), x)
            filled |= zip(places, columns_of(values, len(places)), strict=True)
            if self._flagged:
                flags |= zip(places, columns_of(tf.cast(is_absent, tf.float64), len(places)), strict=True)
        return [*(filled[place] for place in self._kept), *(flags[place] for place in self._flagged)]

    def takes(self, gives: Domains) -> Domains:
        later = dict(zip(self._kept, gives, strict=False))
        return [self._domain(fill, later.get(place)) for place, fill in enumerate(self._fills)]

    def _domain(self, fill: Any, later: Domain | None) -> Domain:
        if later is None:
            later = Domain(np.array([fill], object), is_category=True) if isinstance(fill, str) else plain_numbers(1)[0]
        if isinstance(fill, str) and not later.is_text:
            raise Unreproducible(f"its SimpleImputer fills in the text {fill!r}, which no encoder turns into numbers")
        if not later.is_text:
            later = replace(later, usual=later.usual.astype(float))  # no integer is NaN
        if is_missing(self._marker):
            return replace(later, takes_missing=True, blank=self._marker)
        if self._marker == "":
            return replace(later, takes_missing=later.takes_missing or later.is_text, blank="")
        fits_the_column = isinstance(self._marker, str) == later.is_text
        return replace(later, markers=(*later.markers, self._marker)) if fits_the_column else later

    def _is_absent(self, x: tf.Tensor) -> tf.Tensor:
        is_text = x.dtype == tf.string
        if is_missing(self._marker):
            return tf.equal(x, "") if is_text else tf.math.is_nan(x)
        if isinstance(self._marker, str) != is_text:
            return tf.zeros_like(x, tf.bool)
        return tf.equal(x, str(self._marker) if is_text else np.float64(self._marker))

    def _fill(self, place: int, *, is_text: bool) -> str | float:
        fill = self._fills[place]
        if is_missing(fill):
            return "" if is_text else np.nan
        if is_text and not isinstance(fill, str):
            raise Unreproducible(f"its SimpleImputer fills a column of text with the number {fill}")
        return str(fill) if is_text else float(np.array(fill).astype(self._fill_type))
