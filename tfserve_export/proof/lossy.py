"""How far lossy choices move the answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel.ranked import best_of_either
from tfserve_export.config.schema import VerifySection
from tfserve_export.core.findings import Finding, error, ok, warning
from tfserve_export.core.phrases import counted
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, joined, take
from tfserve_export.core.tolerance import BFLOAT16_SHARE, gap, is_float
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.examples import ROWS
from tfserve_export.signature.interface import Interface
from tfserve_export.study.evidence import Evidence, Example

_MAX_CHANGED = 0.05  # of the answers, rounded up: the limit on a runtime's own rounding, where the recipe sets none
_NEAR_TIE = 0.02  # of an output's range


@dataclass(frozen=True)
class _Pair:
    example: Example
    exact: Batch
    lossy: Batch
    by_class: dict[str, tuple[np.ndarray, np.ndarray]]  # for each output of ranked scores, the same two unranked

    @classmethod
    def of(cls, example: Example, exact: Batch, lossy: Batch, exact_scores: Batch, lossy_scores: Batch) -> "_Pair":
        by_class = {
            alias: best_of_either(scores, lossy_scores[alias], exact[alias].size)
            for alias, scores in exact_scores.items()
            if alias in lossy_scores and lossy_scores[alias].size == scores.size
        }
        return cls(example, exact, lossy, by_class)

    def comparable(self, alias: str) -> tuple[np.ndarray, np.ndarray]:
        return self.by_class.get(alias) or (self.exact[alias], self.lossy[alias])


def lossy_effect(exact: Evidence, lossy: Evidence, interface: Interface, limit: float | None) -> Finding:
    """How far the replies move, for lossy choices whose statement says all that they change."""
    both = zip(exact.examples, lossy.examples, strict=True)
    pairs = [
        _Pair.of(
            one,
            _reply(one, interface),
            _reply(other, interface),
            interface.unranked(one.answers),
            interface.unranked(other.answers),
        )
        for one, other in both
    ]
    message = _described(pairs, interface.answer())
    if limit is None:
        return warning("lossy.no-limit", f"{message}.", "verify.max_lossy_change and verify.min_accuracy set limits.")
    return _within(limit, pairs, message)


def rounding_effect(
    rounding: str, exact: Evidence, model: LoadedArtefact, interface: Interface, verify: VerifySection
) -> Finding:
    """How far a narrow type moves the replies. No statement says how a runtime rounds, so the model is asked."""
    try:
        pairs = list(_asked(exact, model, interface))
    except RequestError as cause:
        return error(
            "lossy.fails", f"In {rounding} the model fails where the source answers: {cause}.", "Use optimize=exact."
        )
    message = _described(pairs, interface.answer())
    if verify.max_lossy_change is not None:
        return _within(verify.max_lossy_change, pairs, message)
    spans, judged = _spans(pairs), _judged(pairs)
    total = len({each.example for each in judged})
    changed = len({each.example for each in judged if _has_changed(each, spans, verify.atol, interface)})
    allowed = min(math.ceil(_MAX_CHANGED * total), total - 1)
    message += f"; {changed} of {counted(total, 'answer')} changed, and {rounding}'s default limit is {allowed}"
    if changed > allowed:
        return error(
            "lossy.answers-changed",
            f"{message}.",
            "Use optimize=exact, or set a limit of your own: verify.max_lossy_change.",
        )
    if judged[0].example.query.origin != "sample":
        return warning("lossy.made-up", f"{message}.", "The examples are made up. Give real ones in verify.samples.")
    return ok("lossy", message)


def _reply(example: Example, interface: Interface) -> Batch:
    return interface.expected(DEFAULT_SIGNATURE, example.query.request, example.answers)


def _asked(exact: Evidence, model: LoadedArtefact, interface: Interface) -> Iterator[_Pair]:
    """Every example alone, and the first few in one batch too, since other kernels run then."""
    batches = [[each] for each in exact.examples]
    if not exact.served_batching.padded:
        batches.append(exact.ordinary(ROWS))
    for batch in batches:
        request = joined([each.query.request for each in batch])
        replies, scores = model.run(request, interface.key), model.unranked(request, interface.key)
        for row, example in enumerate(batch):
            expected = interface.expected(interface.key, example.query.request, example.answers)
            reply = take(replies, slice(row, row + 1))
            yield _Pair.of(
                example,
                interface.comparable(expected),
                interface.comparable(reply),
                interface.unranked(example.answers),
                take(scores, slice(row, row + 1)),
            )


def _judged(pairs: list[_Pair]) -> list[_Pair]:
    """The user's samples, or without any, the made-up rows that are like the model's own data."""
    return [each for each in pairs if each.example.query.origin == pairs[0].example.query.origin]


def _described(pairs: list[_Pair], answer: Answer | None) -> str:
    judged = _judged(pairs)
    change, widest = _largest_change(judged), _largest_change(pairs)
    message = f"Lossy choices change outputs by up to {change:.2g}"
    if answer and answer.is_a_class:
        changed = len({each.example for each in judged if _best(each.exact, answer) != _best(each.lossy, answer)})
        message += f", and the best class on {changed} of {counted(len({each.example for each in judged}), 'example')}"
    if judged[0].example.query.origin != "sample" and widest > 2 * change:
        message += f" (by up to {widest:.2g} on inputs of other magnitudes; verify.samples would settle it)"
    return message


def _within(limit: float, pairs: list[_Pair], message: str) -> Finding:
    if _largest_change(_judged(pairs)) <= limit:
        return ok("lossy", message)
    return error(
        "lossy.above-limit", f"{message}, which is above verify.max_lossy_change, {limit:g}.", "Use optimize=exact."
    )


def _largest_change(pairs: list[_Pair]) -> float:
    outputs = (each.comparable(alias) for each in pairs for alias, one in each.exact.items() if is_float(one))
    return max((float(gap(a, b).max(initial=0)) if a.shape == b.shape else np.inf for a, b in outputs), default=0)


def _spans(pairs: list[_Pair]) -> dict[str, float]:
    """For each float output, from its least value to its greatest, so that an offset hides no change."""
    replies = [each.exact for each in pairs if each.example.query.origin != "extreme"]
    floats = [alias for alias, values in replies[0].items() if is_float(values)]
    ends = {
        alias: [end(each[alias]) for each in replies if each[alias].size for end in (np.min, np.max)]
        for alias in floats
    }
    return {alias: float(np.ptp(values or [0])) for alias, values in ends.items()}


def _has_changed(pair: _Pair, spans: dict[str, float], atol: float, interface: Interface) -> bool:
    answer = interface.answer()
    is_a_class = bool(answer and answer.is_a_class)
    if answer and is_a_class and _turns_a_clear_class(pair, answer, spans):
        return True
    for alias in pair.exact:
        exact, lossy = pair.comparable(alias)
        if exact.shape != lossy.shape:
            return True
        may_be_reordered = interface.head.selects and exact.ndim > 1 and alias not in pair.by_class
        if may_be_reordered:
            exact, lossy = np.sort(exact, 1), np.sort(lossy, 1)
        if is_float(exact):
            if (gap(lossy, exact) > BFLOAT16_SHARE * spans[alias] + atol).any():
                return True
        elif not is_a_class and np.count_nonzero(exact != lossy) > BFLOAT16_SHARE * exact.size:
            return True
    return False


def _turns_a_clear_class(pair: _Pair, answer: Answer, spans: dict[str, float]) -> bool:
    """Any rounding turns a near tie, and the class of a made-up row says little."""
    if pair.example.query.origin != "sample" or _best(pair.exact, answer) == _best(pair.lossy, answer):
        return False
    shape = pair.exact[answer.output].shape
    scores = {alias: np.sort(pair.exact[alias], None) for alias in spans if pair.exact[alias].shape == shape}
    return not any(each.size > 1 and each[-1] - each[-2] < _NEAR_TIE * spans[alias] for alias, each in scores.items())


def _best(reply: Batch, answer: Answer) -> object:
    values = reply[answer.output].ravel()
    return values.argmax() if answer.reading == "argmax" else values[0]
