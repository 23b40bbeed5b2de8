"""`input.defaults`: the values that stand in for NaN and for empty text."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.data.columns import default_value
from tfserve_export.graph.build import Tensors


@dataclass(frozen=True)
class Defaults:
    values: Batch  # one for each input that has a default, in that input's type

    @classmethod
    def of(cls, given: Mapping[str, object], specs: Mapping[str, Spec]) -> "Defaults":
        if unknown := [alias for alias in given if alias not in specs]:
            raise InputError(
                f"input.defaults: no input is called {listing(unknown)}. There are: {listing(specs, 20)}. "
                "To send the columns of a matrix by name, list them in input.features."
            )
        return cls({alias: default_value(alias, value, specs[alias]) for alias, value in given.items()})

    def applied(self, request: Tensors) -> Tensors:
        filled = dict(request)
        for alias in self._with_a_blank:
            is_blank = (
                tf.equal(request[alias], "") if request[alias].dtype == tf.string else tf.math.is_nan(request[alias])
            )
            filled[alias] = tf.where(is_blank, tf.constant(self.values[alias]), request[alias])
        return filled

    def expected(self, row: Batch) -> Batch:
        filled = dict(row)
        for alias in row.keys() & self._with_a_blank:
            is_blank = row[alias] == b"" if row[alias].dtype == object else np.isnan(row[alias])
            filled[alias] = np.where(is_blank, self.values[alias], row[alias])
        return filled

    def blanked(self, row: Batch) -> Batch:
        """The row with a blank in the place of every value that may be left out."""
        return row | {
            alias: np.full_like(row[alias], b"" if row[alias].dtype == object else np.nan)
            for alias in self._with_a_blank
        }

    @property
    def _with_a_blank(self) -> list[str]:
        """No integer means "missing", so only a client can fill one in."""
        return [alias for alias, value in self.values.items() if value.dtype.kind in "fO"]
