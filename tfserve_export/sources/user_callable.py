"""Build the architecture by calling the user's own Python, named in `model._target_`."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing
from tfserve_export.graph.build import Tensors
from tfserve_export.sources.store import Store, object_key
from tfserve_export.sources.user_code import UserCode


def call_target(
    section: ModelSection, code: UserCode, inputs: Tensors, store: Store, prefix: str
) -> tuple[Any, dict[str, str]]:
    """The outputs, and the checkpoint key of each variable node that the object graph accounts for.

    A target that can be called with its arguments alone makes the model; any other is the model.
    """
    name, arguments = section.target or "", section.arguments
    x = next(iter(inputs.values())) if len(inputs) == 1 else inputs
    target = code.resolved("model._target_", name)
    with running(f"model._target_: {name}"), _keras_2_inference():
        if not _can_bind(target, arguments):
            return target(x, **arguments), {}
        model = target(**arguments)
        outputs = model(x, training=False) if _is_of_keras_2(model) else model(x)
    _refuse_adapted_layers(model)
    if store.objects is None or not isinstance(model, tf.Module | tf.__internal__.tracking.Trackable):
        return outputs, {}
    return outputs, _best_match(model, store, prefix)


def made_by_target(section: ModelSection, code: UserCode) -> Any:
    """What the target makes from its arguments alone, outside any graph. None where it needs an input too."""
    target = code.resolved("model._target_", section.target or "")
    with running(f"model._target_: {section.target}"):
        return target(**section.arguments) if _can_bind(target, section.arguments) else None


@contextmanager
def keras_2_left_as_it_is() -> Iterator[None]:
    """For building in a graph, where Keras 2 gives its classes other bases, which breaks every model made before."""
    versions = sys.modules.get("tf_keras.src.utils.version_utils")
    classes = [versions.LayerVersionSelector, versions.ModelVersionSelector] if versions else []
    for each in classes:
        classes += each.__subclasses__()
    bases = {each: each.__bases__ for each in classes}
    try:
        yield
    finally:
        for each, before in bases.items():
            if each.__bases__ != before:
                each.__bases__ = before


@contextmanager
def _keras_2_inference() -> Iterator[None]:
    """In a graph, Keras 2 passes no `training` to the layers of a model under construction, which some require."""
    calls = sys.modules.get("tf_keras.src.engine.base_layer_utils")
    state = calls.call_context()._state if calls else {}
    before = dict(state)
    state.update(training=False, call_context_args={"training": False})  # releases of tf_keras read one or the other
    try:
        yield
    finally:
        state.update(before)


def _is_of_keras_2(model: Any) -> bool:
    return any(kind.__module__.startswith("tf_keras.") for kind in type(model).__mro__)


def _refuse_adapted_layers(model: Any) -> None:
    """Keras 2 works out the boundaries in Python, from a variable that has no value yet in a graph."""
    for layer in model._flatten_layers() if _is_of_keras_2(model) else ():
        if getattr(layer, "num_bins", None) and getattr(layer, "input_bin_boundaries", []) is None:
            raise InputError(
                f"The layer {layer.name} learnt its boundaries with adapt(), and they cannot be restored from a "
                "checkpoint. Give it bin_boundaries in model._target_, or save the model as a Keras file."
            )


def _best_match(model: Any, store: Store, prefix: str) -> dict[str, str]:
    """The model may have been saved as in Checkpoint(model), or as in Checkpoint(net=model)."""
    roots = {"": 0} | {f"{child.local_name}/": child.node_id for child in store.objects[0].children}
    matches = {scope: _keys_by_structure(model, store, root) for scope, root in roots.items()}
    if prefix and matches.get(prefix):
        return matches[prefix]
    best = max(matches.values(), key=len)
    tied = {scope: keys for scope, keys in matches.items() if len(keys) == len(best)}
    if any(keys != best for keys in tied.values()):
        raise InputError(f"The checkpoint holds several such models. Choose one with restore.prefix: {listing(tied)}.")
    return best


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
