"""How the weights of two versions differ."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import literal_prefix
from tfserve_export.core.tensors import Shape
from tfserve_export.core.tolerance import gap

_CHUNK = 1 << 20  # values at a time, since each is widened to 64 bits


@dataclass(frozen=True)
class Reshaped:
    name: str
    old: Shape
    new: Shape


@dataclass(frozen=True)
class Moved:
    name: str
    largest: float | None  # the largest absolute difference; None where that is no finite number
    relative: float | None  # the norm of the difference over that of the old value; None where that is zero


@dataclass(frozen=True)
class WeightChanges:
    added: list[str]
    removed: list[str]
    reshaped: list[Reshaped]
    changed: list[Moved] | None = None  # None where values were not read
    unchanged: int | None = None
    unpaired: list[str] = field(default_factory=list)  # stored tensors without a like one, whose change is unknown


@dataclass(frozen=True)
class StoredTensor:
    shape: Shape
    read: Callable[[], np.ndarray]


def listed_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> WeightChanges | None:
    """From the manifests' `weights`, which are the source's variables. A frozen graph has none."""
    if not old or not new:
        return None
    return _of_shapes(*({name: tuple(each["shape"]) for name, each in side.items()} for side in (old, new)))


def stored_changes(old: Path, new: Path, listed: WeightChanges | None) -> WeightChanges:
    """Values are compared as the versions store them, which is after any folding."""
    with _stored(old) as before, _stored(new) as after:
        own = _of_shapes(*({name: each.shape for name, each in side.items()} for side in (before, after)))
        paired = [name for name in before if name in after and before[name].shape == after[name].shape]
        compared = [_moved(name, before[name].read(), after[name].read()) for name in paired]
    moved = [each for each in compared if each]
    moved.sort(key=lambda each: -np.inf if each.relative is None else -each.relative)
    unpaired = [name for name in own.added if name not in listed.added] if listed else []
    return replace(listed or own, changed=moved, unchanged=len(paired) - len(moved), unpaired=unpaired)


def _of_shapes(old: Mapping[str, Shape], new: Mapping[str, Shape]) -> WeightChanges:
    reshaped = [Reshaped(name, shape, new[name]) for name, shape in old.items() if new.get(name, shape) != shape]
    return WeightChanges(sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys()), reshaped)


def _moved(name: str, old: np.ndarray, new: np.ndarray) -> Moved | None:
    old, new = np.ravel(old), np.ravel(new)
    largest = squares = old_squares = 0.0
    for start in range(0, old.size, _CHUNK):
        before, after = (each[start : start + _CHUNK].astype(float) for each in (old, new))
        gaps = gap(after, before)
        largest = max(largest, float(gaps.max()))
        squares, old_squares = squares + float(gaps @ gaps), old_squares + float(before @ before)
    if not largest:
        return None
    is_finite = np.isfinite([squares, old_squares]).all()
    relative = (squares / old_squares) ** 0.5 if is_finite and old_squares else None
    return Moved(name, largest if np.isfinite(largest) else None, relative)


@contextmanager
def _stored(folder: Path) -> Iterator[dict[str, StoredTensor]]:
    """Its numeric variables and the constants of its graph that may be weights, each read when it is asked for."""
    import tensorflow as tf

    from tfserve_export.artefacts.savedmodel.read import read_saved_model
    from tfserve_export.graph.execute import reason
    from tfserve_export.graph.nodes import node_name

    saved, tensors = read_saved_model(folder), {}
    assignments = saved.graph.of_type("Assign", "AssignVariableOp") if saved.has_variables else []
    initial_values = {node_name(node.input[1]) for node in assignments}  # which the restore replaces
    for node in (each for each in saved.graph.of_type("Const") if each.name not in initial_values):
        proto = node.attr["value"].tensor
        shape = tuple(each.size for each in proto.tensor_shape.dim)
        if shape and (tf.as_dtype(proto.dtype).is_floating or proto.dtype == tf.int8):
            name = node.name.removeprefix("model/").removesuffix("/handle")
            tensors[name] = StoredTensor(shape, partial(tf.make_ndarray, proto))
    try:
        with literal_prefix(folder / layout.VARIABLES) as prefix:
            if saved.has_variables:
                reader = tf.compat.v1.train.NewCheckpointReader(prefix)
                shapes = reader.get_variable_to_shape_map()
                for key, dtype in sorted(reader.get_variable_to_dtype_map().items()):
                    if dtype.is_floating or dtype.is_integer:
                        name = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
                        tensors[name] = StoredTensor(tuple(shapes[key]), partial(reader.get_tensor, key))
            yield tensors
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as cause:
        raise InputError(f"they cannot be read: {reason(cause)}.") from cause
