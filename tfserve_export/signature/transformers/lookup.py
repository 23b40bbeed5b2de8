"""Find the categories of many columns at once. It takes a few ops and constants, and no table to initialise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.signature.transformers.base import (
    GraphColumn,
    GraphColumns,
    columns_of,
    matrix_of,
    places_by_type,
)

MISSING_NUMBER = np.inf  # stands for NaN, which cannot be sorted
Codes = Mapping[Any, float]  # by category: text, or a float


def looked_up(columns: GraphColumns, codes: Sequence[Codes], unknown: Sequence[float]) -> tf.Tensor:
    """For each value its code in that column, or else the column's code for unknown values."""
    found: dict[int, GraphColumn] = {}
    for places in places_by_type(columns):
        values = matrix_of([columns[place] for place in places])
        coded = _of_one_type(values, [codes[place] for place in places], [unknown[place] for place in places])
        found |= zip(places, columns_of(coded, len(places)), strict=True)
    return matrix_of([found[place] for place in range(len(columns))])


def one_hot(positions: tf.Tensor, width: int) -> tf.Tensor:
    """A 1 at each of a row's positions. The position `width` stands for none."""
    rows = tf.shape(positions, tf.int64)[0]
    flat = tf.cast(positions, tf.int64) + tf.range(rows)[:, None] * (width + 1)
    ones = tf.scatter_nd(flat[..., None], tf.ones_like(positions), [rows * (width + 1)])
    return tf.reshape(ones, [-1, width + 1])[:, :width]


def _of_one_type(values: tf.Tensor, codes: Sequence[Codes], unknown: Sequence[float]) -> tf.Tensor:
    """A value is first found among the categories of all columns, and then that number among its own column's."""
    everything = list(dict.fromkeys(category for each in codes for category in each))
    if values.dtype == tf.string:
        with tf.init_scope(), tf.Graph().as_default(), tf.compat.v1.Session() as session:
            keys = session.run(_hashed(tf.constant(everything)))
        sought = _hashed(values)
    else:
        keys = np.array(everything, float)
        values = sought = tf.where(tf.math.is_nan(values), np.float64(MISSING_NUMBER), values)
    in_order = [everything[index] for index in np.argsort(keys)]
    numbers = _search(np.sort(keys), sought)
    is_known = tf.equal(tf.gather(tf.constant(in_order, values.dtype), numbers), values)

    number_of = {category: number for number, category in enumerate(in_order)}
    starts = np.arange(len(codes), dtype=np.int64) * len(in_order)
    by_pair = {
        start + number_of[category]: code
        for start, each in zip(starts, codes, strict=True)
        for category, code in each.items()
    }
    pairs = np.array(sorted(by_pair), np.int64)
    sought_pairs = numbers + starts
    entries = _search(pairs, sought_pairs)
    is_known &= tf.equal(tf.gather(pairs, entries), sought_pairs)
    coded = tf.gather(np.array([by_pair[pair] for pair in pairs], float), entries)
    return tf.where(is_known, coded, np.array(unknown, float))


def _hashed(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(text, 2**63 - 1)


def _search(ascending: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """The index of each value if it is there, and else some other valid index."""
    found = tf.raw_ops.LowerBound(sorted_inputs=ascending[None], values=tf.reshape(values, [1, -1]), out_type=tf.int64)
    return tf.reshape(tf.minimum(found, len(ascending) - 1), [-1, values.shape[1]])
