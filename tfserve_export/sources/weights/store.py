"""Saved weights, by name."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import literal_prefix
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Shape, as_array
from tfserve_export.graph.execute import reason
from tfserve_export.graph.files import refuse_placeholder_file
from tfserve_export.sources.weights.checkpoints import Checkpoint

VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_TRAINING_STATE = re.compile(
    r"/(Adam\w*|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|avg|biased|local_step)(_\d+)?(/|$)|beta[12]_power"
    r"|\.OPTIMIZER_SLOT|(^|/)(optimizer|_?metrics|keras_api|_?seed_generator)/|save_counter"
)


@dataclass
class Store:
    shapes: dict[str, Shape]  # by key
    read: Callable[[str, str], np.ndarray]  # a key, and which slice of it ("" for all)
    aliases: dict[str, str] = field(default_factory=dict)  # other names for keys
    shadows: dict[str, str] = field(default_factory=dict)  # the key of each key's moving average
    optimizer_averages: set[str] = field(default_factory=set)  # the shadows that are an optimizer's state
    objects: Any = None  # the nodes of a TensorFlow 2 checkpoint's object graph

    def key(self, name: str) -> str | None:
        return name if name in self.shapes else self.aliases.get(name)

    def names(self) -> dict[str, Shape]:
        return self.shapes | {name: self.shapes[key] for name, key in self.aliases.items()}

    def model_keys(self) -> list[str]:
        """The keys of the model's own weights, without shadows and what only training needs."""
        shadows = set(self.shadows.values())
        return [key for key in self.shapes if key not in shadows and not _TRAINING_STATE.search(key)]

    def global_step(self) -> int | None:
        keys = filter(None, (self.key(name) for name in self.names() if re.fullmatch(r"(.*/)?(global_)?step", name)))
        return next((int(self.read(key, "")) for key in keys if self.shapes[key] == ()), None)


def open_checkpoint(checkpoint: Checkpoint, ema_suffix: str) -> Store:
    missing = checkpoint.missing_files()
    if missing:
        raise InputError(
            f"The checkpoint {checkpoint.prefix} lacks {listing(missing)}. "
            "Copy all of its files, or choose another restore.step."
        )
    for file in checkpoint.files:
        refuse_placeholder_file(file)
    try:
        with literal_prefix(checkpoint.prefix) as prefix:
            reader = tf.compat.v1.train.NewCheckpointReader(prefix + checkpoint.pattern)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as cause:
        raise _unreadable(checkpoint, cause) from cause

    def read(key: str, part: str) -> np.ndarray:
        try:  # unlike the reader, the op can join and cut the slices of a partitioned variable
            with literal_prefix(checkpoint.prefix) as prefix:
                (value,) = tf.raw_ops.RestoreV2(
                    prefix=prefix + checkpoint.pattern,
                    tensor_names=[key],
                    shape_and_slices=[part],
                    dtypes=[dtypes[key]],
                )
        except tf.errors.OpError as cause:
            raise _unreadable(checkpoint, cause) from cause
        return as_array(value.numpy())

    store = Store({key: tuple(shapes[key]) for key in sorted(shapes, key=_natural_order) if key != _OBJECT_GRAPH}, read)
    if _OBJECT_GRAPH in shapes:
        store.objects = TrackableObjectGraph.FromString(read(_OBJECT_GRAPH, "").item()).nodes
        _name_objects(store)
    _find_shadows(store, ema_suffix)
    return store


def object_key(node: Any) -> str | None:
    """The key of a variable in the object graph."""
    return next((each.checkpoint_key for each in node.attributes if each.name == "VARIABLE_VALUE"), None)


def _name_objects(store: Store) -> None:
    """A variable of an object checkpoint answers to its path, and to its own name where no other has it."""
    attributes = [each for node in store.objects for each in node.attributes if each.checkpoint_key in store.shapes]
    full = [(each.full_name, each.checkpoint_key) for each in attributes if each.full_name]
    short = [("/".join(name.split("/")[-2:]), key) for name, key in full]  # Keras 3 puts the model's name in front
    store.aliases = {key.removesuffix(VALUE_SUFFIX): key for key in store.shapes if key.endswith(VALUE_SUFFIX)}
    for names in (short, full):
        counts = Counter(name for name, _ in names)
        store.aliases |= {name: key for name, key in names if counts[name] == 1}


def _find_shadows(store: Store, suffix: str) -> None:
    names = store.names()
    averages = [name for name in names if "average" in name]
    for name, shape in names.items():
        # As a Keras 2 optimizer, a Keras 3 optimizer and TensorFlow Addons name them.
        endings = f"/average/{name}", f"/{name.replace('/', '_')}_average", f"/{name}/average"
        by_optimizer = (each for each in averages if f"/{each}".endswith(endings))
        shadow = name + suffix if name + suffix in names else next(by_optimizer, None)
        if shadow is not None and names[shadow] == shape:
            store.shadows[store.key(name) or name] = store.key(shadow) or shadow
            if shadow != name + suffix:
                store.optimizer_averages.add(store.key(shadow) or shadow)
    # A shadow made inside a variable scope has that scope in front of its variable's full name.
    for shadow in (name for name in names if name.endswith(suffix) and name.removesuffix(suffix) not in names):
        parts = shadow.removesuffix(suffix).split("/")
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        variable = next((tail for tail in tails if names.get(tail) == names[shadow]), None)
        if variable:
            store.shadows.setdefault(store.key(variable) or variable, store.key(shadow) or shadow)


def _natural_order(key: str) -> list[str]:
    """Variable_2 before Variable_10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", key)]


def _unreadable(checkpoint: Checkpoint, cause: Exception) -> InputError:
    gone = [file.name for file in checkpoint.files if not file.exists()]
    if gone:
        return InputError(
            f"{listing(gone)} disappeared from {checkpoint.prefix.parent} while it was read. "
            "Is a trainer deleting old checkpoints? Run again, or on a copy."
        )
    return InputError(
        f"The checkpoint {checkpoint.prefix} is truncated or damaged: {reason(cause)}. "
        "Copy it again, or choose another restore.step."
    )
