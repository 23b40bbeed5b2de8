"""From the way in which the user's own replies differ from the export's, tell which stage is the likely cause."""

from collections.abc import Sequence

import numpy as np

from tfserve_export.core.tolerance import gap, is_float
from tfserve_export.proof.compare import Mismatch
from tfserve_export.signature.inputs.base import Input

_SLIGHT = 0.01  # of the largest value
_CLOSE = 1e-3


def likely_stage(differences: Sequence[Mismatch], front: Input | None) -> str:
    """In these differences, `found` is the user's reply. `front` is what converts the request."""
    outputs_off = list(dict.fromkeys(alias for each in differences for alias in each.outputs_off()))
    floats_off = [alias for alias in outputs_off if is_float(differences[0].wanted[alias])]
    if not floats_off:
        return _for_decisions(differences[0], outputs_off[0])
    alias = floats_off[0]
    ours = np.concatenate([each.wanted[alias].ravel() for each in differences]).astype(float)
    theirs = np.concatenate([each.found[alias].ravel() for each in differences]).astype(float)
    largest = float(gap(theirs, ours).max())
    if largest <= _SLIGHT * np.abs(ours).max():
        causes = "rounded values, or another decoder or resize" if front else "rounded values"
        return (
            f"The likely stage is the arithmetic: they differ by at most {largest:.2g}, as {causes} would make them. "
            "If that is close enough, set verify.own_atol."
        )
    cause = _in_the_head(differences, alias, ours, theirs)
    if cause:
        return f"The likely stage is the head: {cause}."
    return _before_the_head(front)


def _for_decisions(difference: Mismatch, alias: str) -> str:
    if not any(is_float(difference.wanted[each]) for each in difference.found):
        return (
            "The likely stage is the head: check labels and output.threshold. "
            "Give scores too, to tell that from a fault in the preprocessing or the weights."
        )
    key = "output.threshold" if difference.wanted[alias].dtype == bool else "the order of labels"
    return f"The likely stage is the head, since the scores agree: check {key}."


def _in_the_head(differences: Sequence[Mismatch], alias: str, ours: np.ndarray, theirs: np.ndarray) -> str | None:
    if all(_same_values(each.found[alias], each.wanted[alias]) for each in differences):
        return "the values are the same in another order, so check output"
    for name, values in differences[0].example.answers.items():
        readings = _readings(values) if is_float(values) else {}
        for reading in readings:
            if all(_among(each.found[alias], _readings(each.example.answers[name])[reading]) for each in differences):
                return f"yours are {reading} {name}, so check output, output.given and output.activation"
    if len(np.unique(ours)) > 2 and np.isfinite(ours).all() and np.isfinite(theirs).all():
        scale, offset = np.polyfit(ours, theirs, 1)
        if np.abs(scale * ours + offset - theirs).max() < _CLOSE * np.ptp(theirs):
            return f"yours are {scale:.6g} times its values plus {offset:.6g}, so check output.scale and output.offset"
    return None


def _before_the_head(front: Input | None) -> str:
    weights = "source, restore.step, restore.ema and model.constants"
    if front:
        return f"The likely stage is the preprocessing: check input and preprocess. If they are right, check {weights}."
    return (
        f"The likely stage is the loading of the model: check {weights}. "
        "If your program prepares its inputs, state that in input and preprocess."
    )


def _readings(values: np.ndarray) -> dict[str, np.ndarray]:
    """What a program may make of a model's output."""
    logits = np.atleast_1d(values.astype(float))
    return {
        "the values of the model's": logits,
        "a sigmoid of the model's": np.exp(-np.logaddexp(0, -logits)),
        "a softmax of the model's": np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)),
    }


def _same_values(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(np.sort(one, None), np.sort(other, None), rtol=_CLOSE, atol=_CLOSE**2)


def _among(some: np.ndarray, values: np.ndarray) -> bool:
    """Whether they are all of those values, or the largest of them."""
    return some.size <= values.size and _same_values(some, np.sort(values, None)[values.size - some.size :])
