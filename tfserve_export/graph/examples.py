"""Seeded inputs for a graph of which nothing else is known."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import tensorflow as tf

from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, Port, is_finite, row_count, take
from tfserve_export.graph.analysis.hints import implied_shape
from tfserve_export.graph.analysis.sizing import USUAL_SIZE, Sizes
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.strings import PLAIN_WORDS, StringMaker

ROWS = 5
MAX_VALUES = 200_000_000  # in one made-up input
_MAX_STRINGS = 10_000
_SIZES = (USUAL_SIZE, 224, 28, 8, 1, 48, 64, 96, 128, 160, 256, 299, 512)  # tried for free dimensions
_LONG_SIZES = (1024, 4096, 16_000, 2**16, 2**18)  # and then these, as for sound
_MOST_IN_A_LONG_ROW = 2**22
_WIDER_RANGES = ((4, 8), (255, 100))  # upper bounds of floats and of integers
_UNKNOWN_RANK = ((None, None), (None,), (None, None, None, 3), (None, None, None, 1), (None, None, None))

OneRow = Callable[[Sizes], Batch]


class NothingRuns(Exception):
    """No made-up input suits the graph. The message is the first reason that it gave."""


@dataclass(frozen=True)
class Trial:
    inputs: Batch
    outputs: Batch
    sizes: Sizes = (USUAL_SIZE, USUAL_SIZE)  # that were chosen for what the inputs leave free

    @property
    def is_finite(self) -> bool:
        return is_finite(self.outputs)

    @property
    def tells_rows_apart(self) -> bool:
        """Whether a mix-up of rows would show in every output."""
        return self.is_finite and all(_varies(values) for values in self.outputs.values())


def find_examples(
    graph: Graph,
    inputs: Mapping[str, Port],
    run: Runner,
    given: Batch = {},
    rows: int = ROWS,
    likely_sizes: Callable[[OneRow], Iterable[Sizes]] = lambda _: (),
) -> Trial:
    """Inputs that `run` accepts, and if possible that it answers differently from row to row."""
    missing = {alias: port for alias, port in inputs.items() if alias not in given}
    count = row_count(given) if given else rows
    failures: list[str] = []
    not_finite: list[Trial] = []

    def attempt(maker: InputMaker) -> Trial | None:
        try:
            batch = maker.batch(count) | given
            return Trial(batch, run(batch), maker.sizes)
        except tf.errors.DeadlineExceededError as cause:
            raise NothingRuns("it did not finish in time") from cause
        except RUN_ERRORS as cause:
            failures.append(reason(cause))
            return None

    for maker in _makers(graph, missing, take(given, slice(1)), likely_sizes):
        best = attempt(maker)
        if not best:
            continue
        may_widen = missing and (best.is_finite or not not_finite)
        for float_bound, int_bound in _WIDER_RANGES:
            if best.tells_rows_apart or not may_widen:
                break
            wider = attempt(replace(maker, float_bound=float_bound, int_bound=int_bound))
            if wider and (wider.tells_rows_apart or not best.is_finite):
                best = wider
        if best.is_finite:
            return best
        # NaN may come of a length of zero, or of a mean over no frames, which a later way avoids.
        not_finite = not_finite or [best]
    if not_finite:
        return not_finite[0]
    raise NothingRuns(failures[0])


def _varies(values: np.ndarray) -> bool:
    if values.ndim == 0 or len(values) < 2 or not values.size or values.dtype.kind != "f":
        return True
    return bool(np.ptp(values, axis=0).max() > 2e-3 * np.abs(values).max())


def _makers(
    graph: Graph, inputs: Mapping[str, Port], given: Batch, likely_sizes: Callable[[OneRow], Iterable[Sizes]]
) -> Iterator["InputMaker"]:
    """Every way to make up inputs that is worth a try, likeliest first."""
    has_integers = any(tf.as_dtype(port.dtype).is_integer for port in inputs.values())
    for ports in _shape_guesses(graph, inputs):
        maker = InputMaker(graph, ports)
        every: Iterable[Sizes] = [maker.sizes]
        if any(port.dtype == "string" or None in (port.shape or ())[1:] for port in ports.values()):
            likely = likely_sizes(lambda sizes, maker=maker: replace(maker, sizes=sizes).batch(1) | given)  # type: ignore[misc]
            usual = [*_SIZES, *(size for size in _LONG_SIZES if _is_worth_making(ports, size))]
            every = chain(likely, zip(usual, usual, strict=True))
        for sizes in every:
            yield replace(maker, sizes=sizes)
            if has_integers:  # which may be lengths
                yield replace(maker, sizes=sizes, least_int=1)


def _is_worth_making(ports: Mapping[str, Port], size: int) -> bool:
    rows = [port.shape[1:] for port in ports.values() if port.shape and None in port.shape[1:]]
    return bool(rows) and all(math.prod(each or size for each in row) <= _MOST_IN_A_LONG_ROW for row in rows)


def _shape_guesses(graph: Graph, inputs: Mapping[str, Port]) -> Iterator[dict[str, Port]]:
    shapes = {}
    for alias, port in inputs.items():
        is_open = port.shape is None or None in port.shape[1:]
        implied = implied_shape(graph, port.tensor) if is_open else None
        if port.shape is None:
            shapes[alias] = implied
        elif implied is not None and len(implied) == len(port.shape):
            shapes[alias] = tuple(declared or hint for declared, hint in zip(port.shape, implied, strict=True))
        else:
            shapes[alias] = port.shape
    guesses = _UNKNOWN_RANK if None in shapes.values() else [()]  # where every rank is known, one round is enough
    for guess in guesses:
        guessed = {alias: guess if shape is None else shape for alias, shape in shapes.items()}
        yield {alias: replace(port, shape=guessed[alias]) for alias, port in inputs.items()}


@dataclass(frozen=True)
class InputMaker:
    """One way to make up a batch."""

    graph: Graph
    ports: Mapping[str, Port]
    sizes: Sizes = (USUAL_SIZE, USUAL_SIZE)
    float_bound: int = 1
    least_int: int = 0
    int_bound: int = 2
    words: Sequence[bytes] = PLAIN_WORDS
    length: int | None = None  # of a text, or of a feature of any length
    seed: int = 0

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def batch(self, count: int) -> Batch:
        return {alias: self._values(port, count) for alias, port in self.ports.items()}

    def _values(self, port: Port, count: int) -> np.ndarray:
        declared = port.shape or ()
        free = [axis for axis, size in enumerate(declared) if size is None]
        chosen = dict.fromkeys(free, self.sizes[0]) | dict.fromkeys(free[-1:], self.sizes[1]) | {0: count}
        shape = tuple(chosen[axis] if size is None else size for axis, size in enumerate(declared))
        if math.prod(shape) > (_MAX_STRINGS if port.dtype == "string" else MAX_VALUES):
            raise ValueError(f"an input of shape {list(shape)} is too large to make up")
        if port.dtype != "string":
            return self._numbers(tf.as_dtype(port.dtype), shape)
        strings = StringMaker(
            self.graph, self._rng, numbers=self._numbers, sizes=self.sizes, words=self.words, length=self.length
        )
        return strings.for_input(port.tensor, shape)

    def _numbers(self, dtype: tf.DType, shape: tuple[int, ...]) -> np.ndarray:
        if dtype.is_integer or dtype.is_bool:
            bound = 2 if dtype.is_bool else 256 if dtype == tf.uint8 and len(shape) > 2 else self.int_bound
            return np.asarray(self._rng.integers(self.least_int, bound, shape), dtype.as_numpy_dtype)
        # A gain for each row, as pooling would otherwise average uniform noise to the same value in all of them.
        gain = self._rng.uniform(0.4, 1, shape[:1] + (1,) * (len(shape) - 1)).astype("float32") * self.float_bound
        return np.asarray(self._rng.random(shape, "float32") * gain, dtype.as_numpy_dtype)
