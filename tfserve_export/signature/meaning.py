"""Whether an output holds logits or probabilities, and so what makes probabilities of it."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import ScoreSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Activation, Loss
from tfserve_export.graph.analysis.bounds import bounds_of
from tfserve_export.graph.analysis.provenance import (
    choices_behind,
    follows_from_indices,
    holds_indices,
    last_op,
    may_be_a_cosine,
)
from tfserve_export.graph.network import Network

_LINEAR_LAYERS = ("BiasAdd", "MatMul", "Conv2D")
_SLACK = 1e-4  # for rounding, and for the epsilon that some add to keep a logarithm finite


@dataclass(frozen=True)
class Meaning:
    activation: Activation | None  # what the head must add; None where the model gives probabilities
    because: str
    is_open: bool = False  # whether the evidence allows another reading, so that `activation` is provisional

    def probabilities(self, x: tf.Tensor) -> tf.Tensor:
        return getattr(tf.math, self.activation)(x) if self.activation else x

    def expected_probabilities(self, x: np.ndarray) -> np.ndarray:
        if self.activation is None:
            return x
        logits = x.astype(float)
        if self.activation == "exp":
            return np.exp(logits)
        if self.activation == "sigmoid":
            return np.exp(-np.logaddexp(0, -logits))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def finding(self, alias: str) -> Finding:
        if self.activation is None:
            return ok("output", f"took {alias} for probabilities, since {self.because}")
        article = "an" if self.activation == "exp" else "a"
        return ok("output", f"added {article} {self.activation} to {alias}, since {self.because}")

    def questions(self, alias: str, section: str) -> list[Question]:
        """`section` is where the head's keys are."""
        if not self.is_open:
            return []
        readings = {
            "probabilities": "its values are the scores, and are served as they are",
            "logits": f"a {self.activation} makes probabilities of them",
            "log_probabilities": "they are the logarithms of probabilities",
        }
        return [Question(f"{section}.given", f"It is not clear what {alias} holds: {self.because}.", readings)]


def activation_for(stated: ScoreSettings, loss: Loss | None, width: int) -> Activation | None:
    """What makes probabilities of logits, where the recipe, the loss or a lone value settles that."""
    if width == 1:
        return "sigmoid"
    return stated.activation or (loss.activation if loss else None)


def sums_to_one(rows: np.ndarray) -> bool:
    is_near = np.allclose(rows.sum(1, dtype=float), 1, atol=30 * _SLACK)
    return rows.shape[1] > 1 and _is_within_unit(rows.min(), rows.max()) and is_near


def meaning_of(
    network: Network, alias: str, rows: np.ndarray, *, loss: Loss | None, given: str, activation: Activation
) -> Meaning:
    """`rows` are the output's values on inputs of many magnitudes, as a matrix, and `given` is `output.given`."""
    if given != "auto":
        stated: dict[str, Activation] = {"logits": activation, "log_probabilities": "exp"}
        return Meaning(stated.get(given), f"output.given is {given}")
    tensor = network.outputs[alias]
    if holds_indices(network, tensor):
        return _of_indices(alias, rows, choices_behind(network, tensor))
    low, high = bounds_of(network, tensor)
    if _is_within_unit(low, high):
        return Meaning(None, "the graph keeps it within 0..1")
    if sums_to_one(rows):
        return Meaning(None, "its rows sum to 1")
    if rows.max() > 1 and follows_from_indices(network, tensor, rows):
        return _of_indices(alias, rows, None)
    if loss and loss.from_logits:
        return Meaning(activation, f"it was trained with {loss.name} from logits")
    if high <= _SLACK and _is_a_logarithm(network, tensor):
        return Meaning("exp", "it is the logarithm of a probability")
    if rows.max() <= _SLACK and sums_to_one(np.exp(rows)):
        return Meaning("exp", "its rows are the logarithms of values that sum to 1")
    stays_within = _is_within_unit(rows.min(), rows.max())
    if low >= -_SLACK and stays_within:  # as a gated mix of probabilities; such a logit could never say no
        return Meaning(None, "the graph keeps it from being negative, and no example took it above 1")
    op = last_op(network, tensor).op
    is_free = op in _LINEAR_LAYERS and (low, high) == (-math.inf, math.inf)  # some input takes it out of 0..1
    if objection := _against_logits(low, high, stays_within and not is_free, loss, activation):
        return Meaning(activation, objection, is_open=True)
    if np.abs(rows).max() <= 1 + _SLACK and may_be_a_cosine(network, tensor):
        return Meaning(activation, "it stayed within -1..1, and may be a cosine similarity", is_open=True)
    return Meaning(activation, f"it ends in {op} and is not kept within 0..1")


def _against_logits(low: float, high: float, stays_within: bool, loss: Loss | None, activation: Activation) -> str:
    if stays_within:
        return "it stayed within 0..1 on every example, but nothing in the graph keeps it there"
    if loss:
        how = "without from_logits" if loss.activation else "which is no cross-entropy"
        return f"it can leave 0..1, but was trained with {loss.name}, {how}"
    # A softmax is the same after any shift, so negative distances make good logits for it.
    if math.isfinite(low) or (math.isfinite(high) and activation == "sigmoid"):
        return f"it leaves 0..1, but the graph keeps it within {low:.3g}..{high:.3g}, as it would not keep logits"
    return ""


def _of_indices(alias: str, rows: np.ndarray, choices: int | None) -> Meaning:
    if choices == 2 and rows.shape[1] == 1:
        return Meaning(None, "it is the index of one of two classes, 0 or 1")
    raise InputError(
        f"{alias} holds the indices of classes, not their scores. "
        "Name the tensor before the argmax in model.outputs, or use output=raw."
    )


def _is_a_logarithm(network: Network, tensor: str) -> bool:
    node = last_op(network, tensor)
    is_log_sigmoid = node.op == "Neg" and last_op(network, node.input[0]).op == "Softplus"
    return is_log_sigmoid or node.op in ("LogSoftmax", "Log")


def _is_within_unit(low: float, high: float) -> bool:
    return bool(low >= -_SLACK and high <= 1 + _SLACK)
