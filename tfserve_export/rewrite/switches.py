"""Find the placeholders and variables that choose between training and inference, and the value that serving needs."""

import re
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr
from tfserve_export.graph.screen import RANDOM, WRITE
from tfserve_export.rewrite import dropout
from tfserve_export.rewrite.branches import fold_branches
from tfserve_export.rewrite.cut import bind

_TRUE_IN_TRAINING = re.compile(r"train|phase", re.IGNORECASE)
_TRUE_IN_SERVING = re.compile(r"test|eval|infer|predict|determin", re.IGNORECASE)


def serving_values(network: Network) -> dict[str, Any]:
    """For each switch, by tensor name, the value that selects inference."""
    values: dict[str, Any] = {}
    for mask in dropout.masks(network):
        settings = dropout.turning_off(network, mask)
        values |= {tensor: value for tensor, value in settings.items() if network[tensor].op.startswith("Placeholder")}
    for node in network.of_type("Placeholder", "PlaceholderWithDefault", "Variable", "VariableV2"):
        is_flag = network.dtype(node.name) == tf.bool or "learning_phase" in node.name
        if is_flag and not as_shape(attr(node, "shape").shape):
            tensor = f"{node.name}:0"
            if (value := _inference_value(network, tensor)) is not None:
                values[tensor] = value
    return values


def _inference_value(network: Network, tensor: str) -> bool | None:
    """The value that leaves less training in the graph. Where they tie, the name decides."""
    left = []
    for value in (False, True):
        trial = network.copy()
        bind(trial, {tensor: value})
        fold_branches(trial)
        left.append(sum(map(_is_training_op, trial.with_bodies())))
    if left[0] != left[1]:
        return left[1] < left[0]
    if _TRUE_IN_TRAINING.search(tensor):
        return False
    return True if _TRUE_IN_SERVING.search(tensor) else None


def _is_training_op(node: NodeDef) -> bool:
    if node.op.startswith("FusedBatchNorm"):
        return attr(node, "is_training").b
    is_batch_variance = node.op == "SquaredDifference"
    return is_batch_variance or bool(RANDOM.fullmatch(node.op) or WRITE.fullmatch(node.op))
