"""The transformers of numbers: scalers, `Normalizer`, `PCA` and NumPy's functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfserve_export.core.phrases import listing
from tfserve_export.signature.transformers.base import (
    Domain,
    Domains,
    GraphColumns,
    Transformer,
    Unreproducible,
    columns_of,
    guarded,
    matrix_of,
    plain_numbers,
)

_EPSILON = np.finfo(float).eps


class Scaler(Transformer):
    """(x - centre) / spread, clipped to `limits` if there are any."""

    keeps_columns_apart = True

    def __init__(self, width: int, centre: Any, spread: Any, limits: tuple[float, float] | None = None) -> None:
        self.width, self._limits = width, limits
        self._centre = np.broadcast_to(np.asarray(centre, float), width)
        self._spread = np.broadcast_to(np.asarray(spread, float), width)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        x = (matrix_of(columns) - self._centre) / self._spread
        if self._limits:
            low, high = np.array(self._limits, float)
            x = tf.where(x < low, low, tf.where(x > high, high, x))  # NaN stays, for a later imputer
        return columns_of(x, self.width)

    def undo(self, columns: GraphColumns) -> GraphColumns:
        return columns_of(matrix_of(columns) * self._spread + self._centre, self.width)

    def takes(self, gives: Domains) -> Domains:
        return [
            _before(domain, np.polynomial.Polynomial([centre, spread]))
            for domain, centre, spread in zip(gives, self._centre, self._spread, strict=True)
        ]


def standard_scaler(fitted: Any, width: int) -> Scaler:
    return Scaler(width, fitted.mean_ if fitted.with_mean else 0, fitted.scale_ if fitted.with_std else 1)


def robust_scaler(fitted: Any, width: int) -> Scaler:
    return Scaler(width, fitted.center_ if fitted.with_centering else 0, fitted.scale_ if fitted.with_scaling else 1)


def min_max_scaler(fitted: Any, width: int) -> Scaler:
    spread = 1 / fitted.scale_.astype(float)
    return Scaler(width, -fitted.min_ * spread, spread, fitted.feature_range if fitted.clip else None)


def max_abs_scaler(fitted: Any, width: int) -> Scaler:
    return Scaler(width, 0, fitted.scale_, (-1, 1) if getattr(fitted, "clip", False) else None)


class RowNormalizer(Transformer):
    def __init__(self, fitted: Any, width: int) -> None:
        self.width, self._order = width, {"l1": 1, "l2": 2, "max": np.inf}[fitted.norm]

    def apply(self, columns: GraphColumns) -> GraphColumns:
        x = _finite(columns, "Normalizer")
        norms = tf.norm(x, self._order, axis=1, keepdims=True)
        return columns_of(x / tf.where(norms < 10 * _EPSILON, np.float64(1), norms), self.width)

    def takes(self, gives: Domains) -> Domains:
        return plain_numbers(self.width)


class PrincipalComponents(Transformer):
    def __init__(self, fitted: Any, width: int) -> None:
        self.width = len(fitted.components_)
        self._mean, self._axes = fitted.mean_.astype(float), fitted.components_.astype(float)
        self._deviations = np.sqrt(fitted.explained_variance_)
        least = np.finfo(self._deviations.dtype).eps
        self._spread = np.maximum(self._deviations, least).astype(float) if fitted.whiten else np.ones(self.width)

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return columns_of((_finite(columns, "PCA") - self._mean) @ (self._axes.T / self._spread), self.width)

    def undo(self, columns: GraphColumns) -> GraphColumns:
        return columns_of(matrix_of(columns) @ (self._axes * self._spread[:, None]) + self._mean, len(self._mean))

    def takes(self, gives: Domains) -> Domains:
        scores = np.array([each.usual for each in plain_numbers(self.width)]).T * self._deviations
        return [Domain(usual) for usual in (scores @ self._axes + self._mean).T]


class NumpyFunction(NamedTuple):
    in_graph: Callable[[tf.Tensor], tf.Tensor]
    argument_for: Callable[[np.ndarray], np.ndarray] = np.asarray  # roughly its inverse, to make up examples


FUNCTIONS = {
    "absolute": NumpyFunction(tf.abs),
    "arcsinh": NumpyFunction(tf.asinh, np.sinh),
    "arctan": NumpyFunction(tf.atan),
    "cbrt": NumpyFunction(lambda x: tf.sign(x) * tf.abs(x) ** (1 / 3), lambda y: y**3),
    "ceil": NumpyFunction(tf.math.ceil),
    "cos": NumpyFunction(tf.cos),
    "exp": NumpyFunction(tf.exp, lambda y: np.log1p(np.abs(y))),
    "exp2": NumpyFunction(lambda x: tf.exp(x * np.log(2)), lambda y: np.log1p(np.abs(y))),
    "expm1": NumpyFunction(tf.math.expm1, lambda y: np.log1p(np.abs(y))),
    "floor": NumpyFunction(tf.floor),
    "log": NumpyFunction(tf.math.log, np.exp),
    "log10": NumpyFunction(lambda x: tf.math.log(x) / np.log(10), lambda y: 10.0**y),
    "log1p": NumpyFunction(tf.math.log1p, np.expm1),
    "log2": NumpyFunction(lambda x: tf.math.log(x) / np.log(2), np.exp2),
    "negative": NumpyFunction(tf.negative, np.negative),
    "rint": NumpyFunction(tf.math.rint),
    "sign": NumpyFunction(tf.sign),
    "sin": NumpyFunction(tf.sin),
    "sinh": NumpyFunction(tf.sinh, np.arcsinh),
    "sqrt": NumpyFunction(tf.sqrt, np.square),
    "square": NumpyFunction(tf.square, lambda y: np.sqrt(np.abs(y))),
    "tanh": NumpyFunction(tf.tanh),
}


class Unchanged(Transformer):
    keeps_columns_apart = True

    def __init__(self, width: int) -> None:
        self.width = width

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return columns

    def undo(self, columns: GraphColumns) -> GraphColumns:
        return columns

    def takes(self, gives: Domains) -> Domains:
        return gives


class AppliedFunction(Transformer):
    keeps_columns_apart = True

    def __init__(self, fitted: Any, width: int) -> None:
        self.width, self._function, self._inverse = width, _function(fitted.func), fitted.inverse_func

    def apply(self, columns: GraphColumns) -> GraphColumns:
        return columns_of(self._function.in_graph(matrix_of(columns)), self.width)

    def undo(self, columns: GraphColumns) -> GraphColumns:
        if self._inverse is None:
            raise Unreproducible("its FunctionTransformer has no inverse_func")
        return columns_of(_function(self._inverse).in_graph(matrix_of(columns)), self.width)

    def takes(self, gives: Domains) -> Domains:
        return [_before(domain, self._function.argument_for) for domain in gives]


def function_transformer(fitted: Any, width: int) -> Transformer:
    for setting in ("kw_args", "inv_kw_args"):
        if getattr(fitted, setting):
            raise Unreproducible(f"its FunctionTransformer has {setting}")
    is_identity = fitted.func is None and fitted.inverse_func is None
    return Unchanged(width) if is_identity else AppliedFunction(fitted, width)


def _function(function: Any) -> NumpyFunction:
    if not isinstance(function, np.ufunc):
        raise Unreproducible(f"its FunctionTransformer has {function}, not one of NumPy's {listing(FUNCTIONS, 30)}")
    return FUNCTIONS[function.__name__]


def _before(domain: Domain | None, inverse: Callable[[np.ndarray], np.ndarray]) -> Domain:
    """A transformer reads a column even where a later one drops it."""
    domain = domain or plain_numbers(1)[0]
    with np.errstate(all="ignore"):
        usual = inverse(domain.usual.astype(float))
    return Domain(np.where(np.isfinite(usual), usual, domain.usual), takes_missing=domain.takes_missing)


def _finite(columns: GraphColumns, name: str) -> tf.Tensor:
    x = matrix_of(columns)
    return guarded(x, tf.math.is_finite(x), [f"{name} takes no missing or infinite value."])
