"""What every transformer has, and the columns that pass between them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Unreproducible(Exception):
    """A transformer or a setting that has no form in the graph. The message names it."""


class GraphColumn(NamedTuple):
    """A column of a matrix of float64 or of strings. Choosing and joining columns adds no ops until one is read."""

    matrix: tf.Tensor
    place: int

    @property
    def is_text(self) -> bool:
        return bool(self.matrix.dtype == tf.string)


GraphColumns = Sequence[GraphColumn]


def columns_of(matrix: tf.Tensor, width: int) -> list[GraphColumn]:
    matrix.set_shape([None, width])
    return [GraphColumn(matrix, place) for place in range(width)]


def matrix_of(columns: GraphColumns) -> tf.Tensor:
    parts = []
    for _, run in groupby(columns, lambda column: id(column.matrix)):
        neighbours = list(run)
        matrix, places = neighbours[0].matrix, [column.place for column in neighbours]
        is_whole = len(places) == matrix.shape[1] and places == list(range(len(places)))
        parts.append(matrix if is_whole else tf.gather(matrix, places, axis=1))
    return parts[0] if len(parts) == 1 else tf.concat(parts, 1)


def places_by_type(columns: GraphColumns) -> list[list[int]]:
    """The places of the text and those of the numbers, since one tensor cannot hold both."""
    text = [place for place, column in enumerate(columns) if column.is_text]
    numbers = [place for place, column in enumerate(columns) if not column.is_text]
    return [places for places in (text, numbers) if places]


def guarded(values: tf.Tensor, is_sound: tf.Tensor, message: Sequence[Any]) -> tf.Tensor:
    """Those values, in a request that fails unless all of `is_sound` is true."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(is_sound), data=list(message))
    with tf.control_dependencies([check]):
        return tf.identity(values)


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))


@dataclass(frozen=True)
class Domain:
    """What a column holds. A file does not list that, so it is traced back from the transformers that read it."""

    usual: np.ndarray  # objects for text; its type is the one that a request carries
    is_category: bool = False
    takes_unknown: bool = False  # whether a category that training never saw has an encoding
    takes_missing: bool = False
    blank: Any = np.nan  # what scikit-learn is given for an empty string
    markers: tuple[Any, ...] = ()  # ordinary values that stand for a missing one, such as -999

    @property
    def is_text(self) -> bool:
        return bool(self.usual.dtype == object)


Domains = Sequence[Domain | None]  # None for a column that nothing reads


def plain_numbers(width: int) -> list[Domain]:
    return [Domain(usual) for usual in np.random.default_rng(0).uniform(0.05, 1, (width, 16))]


class Transformer(ABC):
    width: int  # the number of columns that it gives
    keeps_columns_apart = False  # whether each column of its result comes from the same column alone

    @abstractmethod
    def apply(self, columns: GraphColumns) -> GraphColumns:
        """The graph code for `transform`."""

    @abstractmethod
    def takes(self, gives: Domains) -> Domains:
        """What its own columns hold, given what those of its result do."""

    def undo(self, columns: GraphColumns) -> GraphColumns:
        """The graph code for `inverse_transform`."""
        raise Unreproducible("only scalers, PCA and functions with an inverse_func can be undone")
