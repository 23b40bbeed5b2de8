"""`Pipeline` and `ColumnTransformer`, and the list of all that they may hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tfserve_export.signature.transformers import numeric
from tfserve_export.signature.transformers.base import Domain, Domains, GraphColumns, Transformer, Unreproducible
from tfserve_export.signature.transformers.encoders import OneHot, Ordinal
from tfserve_export.signature.transformers.imputer import Imputer


class Chained(Transformer):
    def __init__(self, steps: Sequence[Transformer]) -> None:
        self._steps, self.width = steps, steps[-1].width
        self.keeps_columns_apart = all(step.keeps_columns_apart for step in steps)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        for step in self._steps:
            columns = step.apply(columns)
        return columns

    def undo(self, columns: GraphColumns) -> GraphColumns:
        for step in reversed(self._steps):
            columns = step.undo(columns)
        return columns

    def takes(self, gives: Domains) -> Domains:
        for step in reversed(self._steps):
            gives = step.takes(gives)
        return gives


def _pipeline(fitted: Any, width: int) -> Chained:
    steps = []
    for _, step in fitted.steps:
        steps.append(in_graph(step, width))
        width = steps[-1].width
    return Chained(steps)


class SideBySide(Transformer):
    def __init__(self, fitted: Any, width: int) -> None:
        self._count = width
        self._parts: list[tuple[list[int], Transformer]] = []
        for name, part, _ in fitted.transformers_:
            places = list(fitted._transformer_to_input_indices[name])
            if part == "drop" or not places:
                continue
            made = in_graph(part, len(places))
            weight = (fitted.transformer_weights or {}).get(name)
            if weight is not None:
                made = Chained([made, numeric.Scaler(made.width, 0, 1 / weight if weight else float("inf"))])
            self._parts.append((places, made))
        self.width = sum(part.width for _, part in self._parts)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return [each for places, part in self._parts for each in part.apply([columns[place] for place in places])]

    def takes(self, gives: Domains) -> Domains:
        domains: list[Domain | None] = [None] * self._count
        start = 0
        for places, part in self._parts:
            own = part.takes(gives[start : start + part.width])
            for place, domain in zip(places, own, strict=True):
                domains[place] = _for_both(domains[place], domain)
            start += part.width
        return domains


def _for_both(one: Domain | None, other: Domain | None) -> Domain | None:
    """What a column holds that two transformers read."""
    if one is None or other is None:
        return one or other
    narrower = other if other.is_category and not one.is_category else one
    takes_missing = one.takes_missing and other.takes_missing
    return replace(narrower, takes_missing=takes_missing, markers=(*one.markers, *other.markers))


# By the path of the class in scikit-learn: what makes its graph code, from it and the number of its columns.
TRANSFORMERS: dict[str, Callable[[Any, int], Transformer]] = {
    "sklearn.compose._column_transformer.ColumnTransformer": SideBySide,
    "sklearn.decomposition._pca.PCA": numeric.PrincipalComponents,
    "sklearn.impute._base.SimpleImputer": Imputer,
    "sklearn.pipeline.Pipeline": _pipeline,
    "sklearn.preprocessing._data.MaxAbsScaler": numeric.max_abs_scaler,
    "sklearn.preprocessing._data.MinMaxScaler": numeric.min_max_scaler,
    "sklearn.preprocessing._data.Normalizer": numeric.RowNormalizer,
    "sklearn.preprocessing._data.RobustScaler": numeric.robust_scaler,
    "sklearn.preprocessing._data.StandardScaler": numeric.standard_scaler,
    "sklearn.preprocessing._encoders.OneHotEncoder": OneHot,
    "sklearn.preprocessing._encoders.OrdinalEncoder": Ordinal,
    "sklearn.preprocessing._function_transformer.FunctionTransformer": numeric.function_transformer,
}


def in_graph(fitted: Any, width: int) -> Transformer:
    if fitted is None or (isinstance(fitted, str) and fitted == "passthrough"):
        return numeric.Unchanged(width)
    kind = type(fitted)
    make = TRANSFORMERS.get(f"{kind.__module__}.{kind.__name__}")
    if make is None:
        raise Unreproducible(f"it holds a {kind.__name__} where a fitted transformer should be")
    try:
        return make(fitted, width)
    except AttributeError as cause:
        raise Unreproducible(f"its {kind.__name__} was never fitted, and has no {cause.name}") from cause
