"""Find the placeholders and variables that choose between training and inference, and the value that serving needs."""

import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis import dropout
from tfserve_export.graph.cut import bound
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr, node_name
from tfserve_export.graph.randomness import SEEDED
from tfserve_export.graph.screen import RANDOM, WRITE
from tfserve_export.passes.repair.branches import with_branches_resolved

# A name tells only where all of its words are among these: is_training_ph does, and constrain or train_id does not.
_TRUE_IN_TRAINING = {"train", "training", "istrain", "istraining", "trainable", "phase"}
_TRUE_IN_SERVING = {"test", "testing", "istest", "eval", "infer", "inference", "predict", "deterministic"}
_FILLERS = {"is", "in", "if", "mode", "flag", "ph", "pl", "placeholder", "keras", "learning", "bn", "bool", "input"}


def serving_values(network: Network) -> dict[str, Any]:
    """For each switch, by tensor name, the value that selects inference."""
    values: dict[str, Any] = {}
    for mask in dropout.masks(network):
        settings = dropout.turning_off(network, mask)
        values |= {tensor: value for tensor, value in settings.items() if network[tensor].op.startswith("Placeholder")}
    for node in network.of_type("Placeholder", "PlaceholderWithDefault", "Variable", "VariableV2"):
        is_flag = network.dtype(node.name) == tf.bool or bool(
            re.search(r"(^|/)keras_learning_phase(_\d+)?$", node.name)
        )
        if is_flag and not as_shape(attr(node, "shape").shape):
            tensor = f"{node.name}:0"
            value = _inference_value(network, tensor)
            if value is not None:
                values[tensor] = value
    return values


def _inference_value(network: Network, tensor: str) -> bool | None:
    """The value that leaves less training in the graph. Where they tie, a name that says nothing else decides."""
    value = by_effect(network, tensor)
    if value is not None:
        return value
    last_part = node_name(tensor).rpartition("/")[2]
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", last_part)} - _FILLERS
    if words & _TRUE_IN_SERVING and words <= _TRUE_IN_SERVING | {"phase"}:
        return True
    is_bare_phase = words == {"phase"} and "learning" not in last_part
    return False if words and words <= _TRUE_IN_TRAINING and not is_bare_phase else None


def by_effect(network: Network, tensor: str) -> bool | None:
    """The value of a flag that leaves less training in the graph; None where both leave as much."""
    if_false, if_true = (
        _training_ops(with_branches_resolved(bound(network, {tensor: each}))) for each in (False, True)
    )
    return None if if_false == if_true else if_true < if_false


def _training_ops(network: Network) -> int:
    def is_for_training(node: NodeDef) -> bool:
        if node.op.startswith("FusedBatchNorm"):
            return attr(node, "is_training").b
        return any(kind.fullmatch(node.op) for kind in (RANDOM, SEEDED, WRITE))

    return sum(map(is_for_training, network.with_bodies())) + sum(_batch_variances(network))


def _batch_variances(network: Network) -> Iterator[bool]:
    """For each mean, whether it is the variance over the batch that batch norm takes in training."""
    for mean in network.of_type("Mean", "Sum"):
        axes = network.value(mean.input[1])
        yield network[mean.input[0]].op == "SquaredDifference" and (axes is None or 0 in axes)
