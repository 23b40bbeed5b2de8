"""Made-up values for one input of a network, over as many magnitudes, signs and lengths as its type allows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import tensorflow as tf

from tfserve_export.core.tensors import Batch, Port
from tfserve_export.graph.analysis.expectations import first_scaling, id_limit, known_keys
from tfserve_export.graph.analysis.sizing import Sizes
from tfserve_export.graph.examples import InputMaker
from tfserve_export.graph.network import Network
from tfserve_export.graph.strings import PLAIN_WORDS

COUNT = 18  # every input gets this many, so that those of several inputs line up
_ODD_WORDS = ("Über", "猫", "It's!", "42")
_LARGE_ID = 2**24  # the first that float32 cannot tell from the next


@dataclass(frozen=True)
class Varied:
    """One made-up row."""

    values: Batch
    is_usual: bool = False  # whether it is like what the network was trained on, as far as anything shows


def variety(network: Network, alias: str, port: Port, like: np.ndarray, sizes: Sizes) -> list[Varied]:
    """Make up varied rows for one input.

    `like` is a row that the network accepts. The last two have other sizes, where `port` leaves some free.
    """
    rng = np.random.default_rng([1, *alias.encode()])
    if port.dtype == "string":
        return list(_strings(network, alias, replace(port, shape=like.shape), sizes, rng))
    free = [axis for axis, size in enumerate(port.shape or ()) if axis and size is None]
    longer, shorter = (
        tuple(size + change(size) if axis in free else size for axis, size in enumerate(like.shape))
        for change in (lambda size: size // 2 + 1, lambda size: -(size // 2))
    )
    rows = list(islice(cycle(_numbers(network, port, like.shape, rng)), COUNT - 2))
    rows += [next(_numbers(network, port, shape, rng)) for shape in (longer, shorter)]
    with np.errstate(all="ignore"):
        return [Varied({alias: values.astype(like.dtype)}, is_usual) for values, is_usual in rows]


def _numbers(
    network: Network, port: Port, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, bool]]:
    dtype, limit = tf.as_dtype(port.dtype), id_limit(network, port.tensor)
    if dtype.is_bool:
        return _integers(0, 1, 2, shape, rng)
    if dtype.is_integer:
        is_pixels = dtype == tf.uint8 and len(shape) > 2
        keys = [key for key in known_keys(network) if isinstance(key, int)]
        return _integers(dtype.min, dtype.max, limit=256 if is_pixels else limit or 2, shape=shape, rng=rng, keys=keys)
    if limit:  # Keras takes ids as floats unless it is told otherwise
        return _integers(0, _LARGE_ID, limit, shape, rng)
    return _floats(network, port, shape, rng)


def _floats(
    network: Network, port: Port, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, bool]]:
    def uniform(low: float, high: float) -> np.ndarray:
        return rng.random(shape, "float32") * (high - low) + low

    def normal(deviation: float) -> np.ndarray:
        return rng.standard_normal(shape, "float32") * deviation

    scaling = first_scaling(network, port.tensor, shape)
    if scaling:
        centre = scaling.input_for(np.zeros(()))  # a mean that is taken away lies in the middle of the range
        usual = [*map(scaling.input_for, (uniform(0, 1), normal(1))), uniform(0, 2) * centre]
    else:
        usual = [uniform(0, 1), uniform(-1, 1), normal(1)]
    yield from ((values, True) for values in usual)
    yield from ((values, False) for values in _padded(usual[0]))
    ranges = [uniform(0, 255), normal(10), normal(1000), normal(0.01), uniform(-128, 128), uniform(-20, 0)]
    ranges += [uniform(0, 10), uniform(0, 30_000), normal(1) * 10 ** uniform(-3, 3), np.round(uniform(0, 1))]
    yield from ((values, False) for values in ranges)


def _integers(
    least: int, most: int, limit: int, shape: tuple[int, ...], rng: np.random.Generator, keys: list[int] = []
) -> Iterator[tuple[np.ndarray, bool]]:
    """Those below `limit` come first, since the network may well refuse the others."""

    def between(low: int, high: int) -> np.ndarray:
        high = min(high, most)
        return rng.integers(min(max(low, least), high), high, shape, np.uint64 if high >= 2**63 else np.int64, True)

    for _ in range(2):
        yield rng.choice(keys, shape) if keys else between(0, limit - 1), True
    without_zeros = between(1, limit - 1)
    yield from ((values, True) for values in (without_zeros, *_padded(without_zeros)))
    yield np.full(shape, min(limit - 1, most)), False
    for low, high in ((0, 8), (0, 100), (0, 255), (0, 10_000), (_LARGE_ID, 6 * _LARGE_ID), (0, most), (-100, 100)):
        yield between(low, high), False


def _padded(row: np.ndarray) -> list[np.ndarray]:
    """Three padded copies of a row: zeros at the end of its sequence, zeros at the start, and only zeros."""
    at_end, at_start = row.copy(), row.copy()
    if row.ndim > 1:
        length = row.shape[1]
        at_end[:, (length + 1) // 2 :] = at_start[:, : length // 3] = 0
    return [at_end, at_start, np.zeros_like(row)]


def _strings(network: Network, alias: str, port: Port, sizes: Sizes, rng: np.random.Generator) -> Iterator[Varied]:
    known = [key for key in known_keys(network) if isinstance(key, bytes)] or PLAIN_WORDS
    odd = [*known[:8], *(word.encode() for word in _ODD_WORDS)]
    usual = InputMaker(network, {alias: port}, sizes, words=known, seed=int(rng.integers(2**31)))
    makers = [
        *(replace(usual, length=length) for length in (3, 3, 1, 2, 7, 0)),
        *(replace(usual, float_bound=bound, int_bound=bound, words=odd) for bound in (4, 10, 100, 255, 10_000)),
        *(replace(usual, length=length, words=odd) for length in (1, 5, 20, 300)),
        *(replace(usual, sizes=each) for each in ((2 * sizes[0], sizes[1] + 5), (9, 14), (201, 150))),
    ]
    for index, maker in enumerate(makers):
        yield Varied(replace(maker, seed=usual.seed + index).batch(1), is_usual=index < 5)
