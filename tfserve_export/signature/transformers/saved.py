"""A fitted transformer from its file: its graph code, and scikit-learn's own object as the reference."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.phrases import listing
from tfserve_export.data.pickles import UnlistedName, read_pickle
from tfserve_export.signature.transformers.base import Unreproducible
from tfserve_export.signature.transformers.composite import TRANSFORMERS, in_graph
from tfserve_export.signature.transformers.numeric import FUNCTIONS
from tfserve_export.signature.transformers.releases import Release, bring_up_to_date, column_count, column_names

# These only say how columns were chosen or named. The file also holds the outcome, which is what counts.
_PASSED_OVER = (
    "numpy.number",
    "numpy.object_",
    "pandas.StringDtype",
    "pandas._libs.arrays.__pyx_unpickle_NDArrayBacked",
    "pandas.Index",
    "pandas.RangeIndex",
    "pandas.arrays.ArrowStringArray",
    "pandas.arrays.StringArray",
    "pandas.core.arrays.string_.StringArray",
    "pandas.core.arrays.string_.StringDtype",
    "pandas.core.arrays.string_arrow.ArrowStringArray",
    "pandas.core.indexes.base.Index",
    "pandas.core.indexes.numeric.Int64Index",
    "pandas.core.indexes.range.RangeIndex",
    "pyarrow.lib._restore_array",
    "pyarrow.lib.py_buffer",
    "pyarrow.lib.type_for_alias",
    "builtins.bytearray",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
)


class SavedTransformer:
    def __init__(self, key: str, file: Path, *, width_if_unstated: int | None) -> None:
        """`key` is the one of the recipe that names the file."""
        self.key, self.file = key, file
        with self.refusing():
            self._fitted = _read(key, file)
            self.names = column_names(self._fitted)
            count = column_count(self._fitted) or width_if_unstated
            if count is None:
                raise InputError(f"{key}: {file} does not say how many columns it takes. Set input.features.")
            self.count = count
            self.transformer = in_graph(self._fitted, count)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except Unreproducible as cause:
            raise InputError(f"{self.key}: {self.file} cannot be reproduced in the graph: {cause}.") from cause

    def transform(self, columns: Mapping[int, np.ndarray]) -> np.ndarray:
        """scikit-learn's answer, from the columns that are read, by their places."""
        import pandas as pd

        unread = np.zeros(len(next(iter(columns.values()))))
        whole = [columns.get(place, unread) for place in range(self.count)]
        if not self.names:
            return self._answer("transform", np.column_stack(whole))
        series = {name: pd.Series(each, dtype=each.dtype) for name, each in zip(self.names, whole, strict=True)}
        return self._answer("transform", pd.DataFrame(series))

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        return self._answer("inverse_transform", values.astype(float))

    def _answer(self, method: str, table: Any) -> np.ndarray:
        import sklearn

        # It warns of unknown categories and of missing names, both of which made-up rows have on purpose.
        with warnings.catch_warnings(action="ignore"), sklearn.config_context(transform_output=self._container):
            answer = getattr(self._fitted, method)(table)
        return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer, float)

    @property
    def _container(self) -> str:
        """`sklearn.set_config` is not saved, but a later step that knows names shows that it was given frames."""
        later_steps = getattr(self._fitted, "steps", [])[1:]
        chooses_by_name = (type(step).__name__ == "ColumnTransformer" and column_names(step) for _, step in later_steps)
        return "pandas" if any(chooses_by_name) else "default"


class _PassedOver:
    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def _index(_: Any, state: dict[str, Any]) -> Any:
    """The values of a pandas Index."""
    return state.get("data", _PassedOver())


def _read(key: str, file: Path) -> Any:
    with needs_extra("sklearn"):
        import pandas  # noqa: F401
        import sklearn
        from sklearn.exceptions import InconsistentVersionWarning

    functions = {name: getattr(np, name) for name in FUNCTIONS}
    allowed = {
        **{path: resolve_name(path) for path in (*TRANSFORMERS, "sklearn.impute._base.MissingIndicator")},
        **{f"numpy.{name}": function for name, function in functions.items()},
        **{f"numpy._core._multiarray_umath.{name}": function for name, function in functions.items()},
        **dict.fromkeys(_PASSED_OVER, _PassedOver),
        "numpy._core._ufunc_reconstruct": lambda _, name: functions.get(name, f"numpy.{name}"),
        "pandas.NA": np.nan,
        "pandas._libs.missing.NA": np.nan,
        "pandas.core.indexes.base._new_Index": _index,
    }
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted = read_pickle(file, allowed)
    except UnlistedName as cause:
        known = listing((path.rpartition(".")[2] for path in TRANSFORMERS), 20)
        raise InputError(
            f"{key}: {cause} It may hold: {known}. For anything else, write your own step (docs/guides/extending.md)."
        ) from cause
    except InputError as cause:
        raise InputError(f"{key}: {cause}") from cause
    mismatches = (each.message for each in caught if isinstance(each.message, InconsistentVersionWarning))
    written_by = next((each.original_sklearn_version for each in mismatches), sklearn.__version__)
    if _release(written_by) > _release(sklearn.__version__):
        raise InputError(
            f"{key}: scikit-learn {written_by} wrote {file}, which may have settings that the installed "
            f"{sklearn.__version__} would ignore. Install that release or a later one."
        )
    bring_up_to_date(fitted, _release(written_by))
    return fitted


def _release(version: str) -> Release:
    return tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
