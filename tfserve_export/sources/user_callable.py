"""Build the architecture by calling the user's own Python, named in `model._target_`."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from hydra.utils import get_object

from tfserve_export.errors import InputError
from tfserve_export.graph.build import Tensors
from tfserve_export.sources.store import Store, object_key


def call_target(name: str, arguments: Mapping[str, Any], inputs: Tensors, store: Store) -> tuple[Any, dict[str, str]]:
    """The outputs, and the checkpoint key of each variable node that the object graph accounts for.

    A target that can be called with its arguments alone makes the model; any other is the model.
    """
    target = _import(name)
    x = next(iter(inputs.values())) if len(inputs) == 1 else inputs
    try:
        if not _can_bind(target, arguments):
            return target(x, **arguments), {}
        model = target(**arguments)
        outputs = model(x)
    except Exception as cause:  # the user's code can raise anything
        raise InputError(f"model._target_: {name} raised {type(cause).__name__}: {cause}") from cause
    if store.objects is None or not isinstance(model, tf.Module | tf.__internal__.tracking.Trackable):
        return outputs, {}
    # As in Checkpoint(model) or Checkpoint(net=model).
    roots = [0, *(child.node_id for child in store.objects[0].children)]
    return outputs, max((_keys_by_structure(model, store, root) for root in roots), key=len)


def _import(name: str) -> Any:
    if str(Path.cwd()) not in sys.path:  # `python -m` puts it there, but an installed script does not
        sys.path.append(str(Path.cwd()))
    try:
        return get_object(name)
    except ImportError as cause:
        raise InputError(
            f"model._target_: cannot import {name} from the working folder or the environment: "
            f"{cause.__cause__ or cause}"
        ) from cause


def _can_bind(target: Any, arguments: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError:
        return False
    return True


def _keys_by_structure(model: Any, store: Store, root: int) -> dict[str, str]:
    """Walk the model and the checkpoint's object graph side by side."""
    keys, seen, pending = {}, set(), [(model, root)]
    while pending:
        live, node_id = pending.pop()
        if (id(live), node_id) in seen:
            continue
        seen.add((id(live), node_id))
        node = store.objects[node_id]
        if (key := object_key(node)) and hasattr(live, "handle"):
            keys[live.handle.op.name] = key
        children = tf.train.TrackableView.children(live)
        pending += [(children[each.local_name], each.node_id) for each in node.children if each.local_name in children]
    return keys
