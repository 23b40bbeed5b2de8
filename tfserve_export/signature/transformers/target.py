"""`output.transform`: undo the scaler that a regression's target went through."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.questions import Question
from tfserve_export.signature.transformers.base import columns_of, matrix_of
from tfserve_export.signature.transformers.saved import SavedTransformer


class TargetScaler:
    """The model gives a value for each of its columns, or else any number of values of one column."""

    def __init__(self, file: Path, column: int | str | None, width: int, section: str) -> None:
        self._saved = SavedTransformer(f"{section}.transform", file, width_if_unstated=1)
        self._width, self._section = width, section
        self.questions: list[Question] = []
        self._column = self._chosen(column)
        with self._saved.refusing():
            given = self._saved.transformer.undo(columns_of(tf.zeros([1, self._takes], tf.float64), self._takes))
        self._gives = len(given) if self._column is None else width

    def undone(self, x: tf.Tensor) -> tf.Tensor:
        values = tf.cast(x, tf.float64)
        if self._column is not None:
            values = tf.tile(tf.reshape(values, [-1, 1]), [1, self._takes])
        columns = self._saved.transformer.undo(columns_of(values, self._takes))
        values = matrix_of(columns if self._column is None else [columns[self._column]])
        return tf.cast(tf.reshape(values, [-1, self._gives]), x.dtype)

    def expected_undone(self, x: np.ndarray) -> np.ndarray:
        """By scikit-learn, which refuses a row that is not finite. Such a row stays as it is."""
        if self._column is None:
            table = x.astype(float)
        else:
            table = np.zeros((x.size, self._takes))
            table[:, self._column] = x.ravel()
        is_finite = np.isfinite(table).all(1, keepdims=True)
        values = self._saved.inverse_transform(np.where(is_finite, table, 0))
        values = np.where(is_finite, values, table if table.shape == values.shape else np.nan)
        return (values if self._column is None else values[:, self._column]).reshape(len(x), -1).astype(x.dtype)

    def units(self) -> tuple[list[float], list[float]]:
        """The scale and the offset that do the same at 0 and at 1, to tell a later version's units from these."""
        at_zero, at_one = np.nan_to_num(self.expected_undone(np.repeat([[0.0], [1.0]], self._width, axis=1)))
        return (at_one - at_zero).tolist(), at_zero.tolist()

    @property
    def _takes(self) -> int:
        return self._saved.transformer.width

    def _chosen(self, column: int | str | None) -> int | None:
        saved = self._saved
        if column is None and self._takes == self._width:
            return None
        seen = (
            f"{saved.key} ({saved.file}) has {counted(self._takes, 'column')}, "
            f"and the model gives {counted(self._width, 'value')}."
        )
        if not saved.transformer.keeps_columns_apart:
            raise InputError(f"{seen} Only a scaler or a function can be undone for one of its columns.")
        names = saved.names or [str(place) for place in range(self._takes)]
        if column is None:
            if self._takes > 1:
                readings = {name: f"the model predicts the column {name}" for name in names}
                self.questions.append(Question(f"{self._section}.column", seen, readings))
            return 0
        if str(column) in names:
            return names.index(str(column))
        if isinstance(column, int) and column < self._takes:
            return column
        raise InputError(f"{self._section}.column is {column}, but {saved.file} has: {listing(names, 20)}.")
