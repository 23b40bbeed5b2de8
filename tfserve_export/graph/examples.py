"""Seeded inputs for a graph of which nothing else is known."""

import base64
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.hints import implied_shape
from tfserve_export.graph.nodes import as_shape, attr, data_inputs
from tfserve_export.graph.sizing import USUAL_SIZE, Sizes
from tfserve_export.tensors import Batch, Port, row_count, take

ROWS = 5
MAX_VALUES = 200_000_000  # in one made-up input
_MAX_STRINGS = 10_000
_SIZES = (USUAL_SIZE, 224, 28, 8, 1, 48, 64, 96, 128, 160, 256, 299, 512)  # tried for free dimensions
_WIDER_RANGES = ((4, 8), (255, 100))  # upper bounds of floats and of integers
_UNKNOWN_RANK = ((None, None), (None,), (None, None, None, 3), (None, None, None, 1), (None, None, None))
_WORDS = ("the", "a", "good", "bad", "one", "two", "red", "cat")

OneRow = Callable[[Sizes], Batch]


class NothingRuns(Exception):
    """No made-up input suits the graph. The message is the first reason that it gave."""


@dataclass(frozen=True)
class Trial:
    inputs: Batch
    outputs: Batch

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.outputs.values() if values.dtype.kind == "f")

    @property
    def tells_rows_apart(self) -> bool:
        """Whether a mix-up of rows would show in every output."""
        return self.is_finite and all(_varies(values) for values in self.outputs.values())


def find_examples(
    graph: Graph,
    inputs: Mapping[str, Port],
    run: Callable[[Batch], Batch],
    given: Batch = {},
    rows: int = ROWS,
    likely_sizes: Callable[[OneRow], Iterable[Sizes]] = lambda _: (),
) -> Trial:
    """Inputs that `run` accepts, and if possible that it answers differently from row to row."""
    missing = {alias: port for alias, port in inputs.items() if alias not in given}
    count = row_count(given) if given else rows
    failures: list[str] = []

    def attempt(maker: _Maker) -> Trial | None:
        try:
            batch = maker.batch(count) | given
            return Trial(batch, run(batch))
        except tf.errors.DeadlineExceededError as cause:
            raise NothingRuns("it did not finish in time") from cause
        except RUN_ERRORS as cause:
            failures.append(reason(cause))
            return None

    for maker in _makers(graph, missing, take(given, slice(1)), likely_sizes):
        if best := attempt(maker):
            for float_bound, int_bound in _WIDER_RANGES if missing else ():
                if best.tells_rows_apart:
                    break
                wider = attempt(replace(maker, float_bound=float_bound, int_bound=int_bound))
                best = wider if wider and (wider.tells_rows_apart or not best.is_finite) else best
            return best
    raise NothingRuns(failures[0])


def made_up_jpeg(rng: np.random.Generator, height: int, width: int) -> bytes:
    """Blotches of colour with a little noise, which is closer to a photograph than noise alone."""
    blotches = tf.image.resize(rng.uniform(0, 255, (*rng.integers(2, 9, 2), 3)).astype("float32"), (height, width))
    pixels = blotches.numpy() + 8 * rng.standard_normal((height, width, 1), "float32")
    return tf.io.encode_jpeg(pixels.clip(0, 255).astype("uint8")).numpy()


def _varies(values: np.ndarray) -> bool:
    if values.ndim == 0 or len(values) < 2 or not values.size or values.dtype.kind != "f":
        return True
    return bool(np.ptp(values, axis=0).max() > 2e-3 * np.abs(values).max())


def _makers(
    graph: Graph, inputs: Mapping[str, Port], given: Batch, likely_sizes: Callable[[OneRow], Iterable[Sizes]]
) -> Iterator["_Maker"]:
    """Every way to make up inputs that is worth a try, likeliest first."""
    has_integers = any(tf.as_dtype(port.dtype).is_integer for port in inputs.values())
    for ports in _shape_guesses(graph, inputs):
        maker = _Maker(graph, ports)
        every: Iterable[Sizes] = [maker.sizes]
        if any(port.dtype == "string" or None in (port.shape or ())[1:] for port in ports.values()):
            likely = likely_sizes(lambda sizes, maker=maker: replace(maker, sizes=sizes).batch(1) | given)  # type: ignore[misc]
            every = chain(likely, zip(_SIZES, _SIZES, strict=True))
        for sizes in every:
            yield replace(maker, sizes=sizes)
            if has_integers:  # which may be lengths
                yield replace(maker, sizes=sizes, least_int=1)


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
    for guess in _UNKNOWN_RANK if None in shapes.values() else [()]:
        guessed = {alias: guess if shape is None else shape for alias, shape in shapes.items()}
        yield {alias: replace(port, shape=guessed[alias]) for alias, port in inputs.items()}


@dataclass(frozen=True)
class _Maker:
    graph: Graph
    ports: Mapping[str, Port]
    sizes: Sizes = (USUAL_SIZE, USUAL_SIZE)
    float_bound: int = 1
    least_int: int = 0
    int_bound: int = 2
    rng: np.random.Generator = field(init=False, default_factory=lambda: np.random.default_rng(0))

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
        downstream = list(self.graph.with_bodies(self.graph.descendants([port.tensor])))
        return port.array([self._string(downstream) for _ in range(math.prod(shape))]).reshape(shape)

    def _numbers(self, dtype: tf.DType, shape: tuple[int, ...]) -> np.ndarray:
        if dtype.is_integer or dtype.is_bool:
            bound = 2 if dtype.is_bool else 256 if dtype == tf.uint8 and len(shape) > 2 else self.int_bound
            return np.asarray(self.rng.integers(self.least_int, bound, shape), dtype.as_numpy_dtype)
        # A gain for each row, as pooling would otherwise average uniform noise to the same value in all of them.
        gain = self.rng.uniform(0.4, 1, shape[:1] + (1,) * (len(shape) - 1)).astype("float32") * self.float_bound
        return np.asarray(self.rng.random(shape, "float32") * gain, dtype.as_numpy_dtype)

    def _string(self, downstream: list[NodeDef]) -> bytes:
        """A value that the parsers and decoders among `downstream` accept."""
        ops = {node.op: node for node in downstream}
        if parser := ops.get("ParseExampleV2") or ops.get("ParseExample") or ops.get("ParseSingleExample"):
            return self._example(parser, [node for node in downstream if "Example" not in node.op])
        if "DecodeBase64" in ops:
            return base64.urlsafe_b64encode(self._string([node for node in downstream if node.op != "DecodeBase64"]))
        if ops.keys() & {"DecodeJpeg", "DecodePng", "DecodeImage", "DecodeAndCropJpeg"}:
            return made_up_jpeg(self.rng, *self.sizes)
        if "DecodeRaw" in ops:
            dtype = tf.as_dtype(attr(ops["DecodeRaw"], "out_type").type)
            return self._numbers(dtype, self.sizes[1:]).tobytes()
        if "DecodeWav" in ops:
            tone = np.sin(np.arange(16_000) * self.rng.uniform(0.05, 1)) * self.rng.uniform(0.1, 0.9, 16_000)
            return tf.audio.encode_wav(tone.astype("float32")[:, None], 16_000).numpy()
        if "DecodeCSV" in ops or "StringToNumber" in ops:
            csv = ops.get("DecodeCSV")
            fields = self.rng.integers(0, self.int_bound, len(attr(csv, "OUT_TYPE").list.type) if csv else 1)
            return (attr(csv, "field_delim").s if csv else b"").join(b"%d" % field for field in fields)
        return " ".join(self.rng.choice(_WORDS, 3 if any("Split" in op for op in ops) else 1)).encode()

    def _example(self, parser: NodeDef, downstream: list[NodeDef]) -> bytes:
        """A tf.Example with each feature that `parser` asks for."""
        example = tf.train.Example()
        sparse, dense = (attr(parser, name).list.type for name in ("sparse_types", "Tdense"))
        shapes = [*[()] * len(sparse), *map(as_shape, attr(parser, "dense_shapes").list.shape)]
        for key, dtype, shape in zip(self._keys(parser), map(tf.as_dtype, [*sparse, *dense]), shapes, strict=False):
            count = math.prod(size or 1 for size in shape or ())
            feature = example.features.feature[key.decode()]
            if dtype == tf.string:
                feature.bytes_list.value.extend(self._string(downstream) for _ in range(count))
            else:
                values = feature.float_list if dtype.is_floating else feature.int64_list
                values.value.extend(self._numbers(dtype, (count,)))
        return example.SerializeToString()

    def _keys(self, parser: NodeDef) -> list[bytes]:
        """The sparse ones, then the dense ones."""
        if parser.op == "ParseSingleExample":
            return [*attr(parser, "sparse_keys").list.s, *attr(parser, "dense_keys").list.s]
        if parser.name not in self.graph:  # inside a function
            return []
        count = 2 if parser.op == "ParseExampleV2" else attr(parser, "Nsparse").i + attr(parser, "Ndense").i
        keys = (self.graph.value(tensor) for tensor in data_inputs(parser)[2 : 2 + count])
        return [key for each in keys if each is not None for key in each.ravel()]
