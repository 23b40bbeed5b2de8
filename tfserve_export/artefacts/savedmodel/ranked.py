"""Compare ranked scores by class. By rank, two classes that swap places would seem to have hardly moved."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Unranked:
    """The tensor with every class's score, of which an output lists the best."""

    tensor: str
    needs_sigmoid: bool = False

    def scores(self, values: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -values)) if self.needs_sigmoid else values


def unranked_source(output: tf.Tensor) -> Unranked | None:
    """None unless the output is the scores of a ranking."""
    needs_sigmoid = False
    while output.op.type in ("Identity", "SelectV2", "Sigmoid"):
        needs_sigmoid |= output.op.type == "Sigmoid"
        output = output.op.inputs[1 if output.op.type == "SelectV2" else 0]
    op = output.op
    is_gathered_by_rank = op.type == "GatherV2" and op.inputs[1].op.type == "TopKV2"
    if not output.dtype.is_floating:
        return None
    if op.type == "TopKV2" or is_gathered_by_rank:
        return Unranked(op.inputs[0].name, needs_sigmoid)
    if op.type == "CombinedNonMaxSuppression" and output.value_index == 1:
        return Unranked(op.inputs[1].name, needs_sigmoid)
    return None


def best_of_either(one: np.ndarray, other: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """From two sets of all the scores for a row, those of the classes that either has among its best."""
    places = np.union1d(*(np.argsort(-each, None, kind="stable")[:count] for each in (one, other)))
    return one.reshape(1, -1)[:, places], other.reshape(1, -1)[:, places]
