"""Tensors, signatures and batches, in NumPy terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfserve_export.core.phrases import shape_text

DEFAULT_SIGNATURE = "serving_default"
PREDICT, CLASSIFY, REGRESS = (f"tensorflow/serving/{method}" for method in ("predict", "classify", "regress"))
LENGTHS = "_lengths"  # ends the alias that says how much of each padded row is real
OWN_MASK = "/mask"  # ends the alias under which a head finds the mask that Keras keeps beside an output

Shape = tuple[int | None, ...]
Batch = dict[str, np.ndarray]


@dataclass(frozen=True)
class Spec:
    dtype: str  # TensorFlow's name for it: float32, string, ...
    shape: Shape | None  # None for an unknown rank

    def __str__(self) -> str:
        return f"{self.dtype} {shape_text(self.shape)}"

    @property
    def has_free_batch(self) -> bool:
        return bool(self.shape) and self.shape is not None and self.shape[0] is None

    def array(self, values: Any) -> np.ndarray:
        # NumPy's own bytes type would drop the trailing zeros of binary data.
        return np.array(values, dtype=object if self.dtype == "string" else self.dtype)

    def numbered(self, rows: Iterable[int]) -> np.ndarray:
        """Row numbers, as the values of a pass-through key."""
        return self.array([b"%d" % row if self.dtype == "string" else row for row in rows])


@dataclass(frozen=True)
class Port(Spec):
    """An input or output, and the tensor that carries it."""

    tensor: str


@dataclass(frozen=True)
class Signature:
    method: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    @property
    def keys(self) -> set[str]:
        """The inputs that only come back again, to tell rows apart."""
        echoed = self.inputs.keys() & self.outputs.keys() if len(self.inputs) > 1 else set()
        vectors = (alias for alias in echoed if self.inputs[alias].shape == (None,))
        return {alias for alias in vectors if self.inputs[alias].dtype == self.outputs[alias].dtype}


def over_json(dtype: str) -> str:
    """The nearest type that the REST API can carry."""
    return {"float16": "float32", "bfloat16": "float32", "uint16": "int32"}.get(dtype, dtype)


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def is_finite(batch: Batch) -> bool:
    return all(np.isfinite(values).all() for values in batch.values() if values.dtype.kind == "f")


def shapes_of(batch: Batch) -> tuple[tuple[int, ...], ...]:
    """Equal for batches that can be joined."""
    return tuple(batch[alias].shape[1:] for alias in sorted(batch))


def each_row(batch: Batch) -> list[Batch]:
    """Each as a batch of one."""
    return [take(batch, slice(row, row + 1)) for row in range(row_count(batch))]


def take(batch: Batch, rows: slice | np.ndarray) -> Batch:
    return {alias: values[rows] for alias, values in batch.items()}


def cycled(batch: Batch, count: int) -> Batch:
    """Exactly `count` rows, repeating from the top where there are too few."""
    return take(batch, np.arange(count) % row_count(batch))


def joined(batches: Sequence[Mapping[str, np.ndarray]]) -> Batch:
    return {alias: np.concatenate([batch[alias] for batch in batches]) for alias in batches[0]}


def as_array(value: Any) -> np.ndarray:
    """What a session returned, as an array even where it was a scalar."""
    return np.array(value, dtype=object) if isinstance(value, bytes) else np.asarray(value)
