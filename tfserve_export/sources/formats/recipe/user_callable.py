"""Build the architecture by calling the user's own Python, named in `model._target_`."""

import inspect
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import listing
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.tensorflow_internals import is_trackable
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.keras_internals import keras_2_inference, layers_within
from tfserve_export.sources.weights.store import Store, object_key


def call_target(
    section: ModelSection, code: UserCode, inputs: Tensors, store: Store, prefix: str
) -> tuple[Any, dict[str, str]]:
    """The outputs, and the checkpoint key of each variable node that the object graph accounts for.

    A target that can be called with its arguments alone makes the model; any other is the model.
    """
    name, arguments = section.target or "", section.arguments
    x = next(iter(inputs.values())) if len(inputs) == 1 else inputs
    target = code.resolved("model._target_", name)
    with running(f"model._target_: {name}"), keras_2_inference():
        if not _can_bind(target, arguments):
            return target(x, **arguments), {}
        model = target(**arguments)
        outputs = model(x, training=False) if _is_of_keras_2(model) else model(x)
    _refuse_adapted_layers(model)
    if store.objects is None or not is_trackable(model):
        return outputs, {}
    return outputs, _best_match(model, store, prefix)


def made_by_target(section: ModelSection, code: UserCode) -> Any:
    """What the target makes from its arguments alone, outside any graph. None where it needs an input too."""
    target = code.resolved("model._target_", section.target or "")
    with running(f"model._target_: {section.target}"):
        return target(**section.arguments) if _can_bind(target, section.arguments) else None


def _is_of_keras_2(model: Any) -> bool:
    return any(kind.__module__.startswith("tf_keras.") for kind in type(model).__mro__)


def _refuse_adapted_layers(model: Any) -> None:
    """Refuse boundaries from adapt(): Keras 2 works them out from a variable that has no value yet in a graph."""
    if not _is_of_keras_2(model):
        return
    for layer in layers_within(model):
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
        key = object_key(node)
        if key and hasattr(live, "handle"):
            keys[live.handle.op.name] = key
        children = tf.train.TrackableView.children(live)
        pending += [(children[each.local_name], each.node_id) for each in node.children if each.local_name in children]
    return keys
