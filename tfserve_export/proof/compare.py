"""The comparison: what something answers in batches, against what the source answered row by row."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from tfserve_export.core.phrases import counted
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, joined, take
from tfserve_export.core.tolerance import Standard, Tolerance, form_faults, gap, is_float
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.study.evidence import Evidence, Example

_ROWS_AT_EACH_SIZE = 32  # the largest batch size takes all of them
_TIE_BREAKS = 32  # each has an even chance to turn a tie
_JUMP = 4  # times the tolerance: a value that moves this far is another one, picked in its place
_NUDGES = 8
_NOISE_FACTOR = 8  # a few nudges say only roughly how far rounding can reach


@dataclass(frozen=True)
class Claim:
    """That something answers a request as follows from the source's answers."""

    name: str
    ask: Runner
    expected: Callable[[Batch, Batch], Batch]  # from a request, and the source's answers to it
    selects: bool = False  # whether it picks among values, so that a tie can move floats too


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    largest: float = 0  # the largest difference in a float, leaving aside extreme and unsteady examples
    unsteady: set[Example] = field(default_factory=set)  # where rounding moves even a row's largest value that far


@dataclass
class Mismatch:
    """One row of a reply, beside what it should be."""

    claim: Claim
    example: Example
    setting: str
    found: Batch
    wanted: Batch
    allowed: Batch  # for each float: how far it may be off
    undecided: Batch = field(default_factory=dict)  # for each value: whether rounding can turn it
    noise: Batch = field(default_factory=dict)

    def outputs_off(self) -> list[str]:
        return [alias for alias in self.wanted if alias in self.found and self._is_off(alias).any()]

    def faults(self) -> Iterator[str]:
        for alias in self.outputs_off():
            wanted = self.wanted[alias]
            if is_float(wanted):
                yield f"{alias} differs by up to {gap(self.found[alias], wanted).max():.3g}"
            else:
                yield f"{alias} differs in {np.count_nonzero(self._is_off(alias))} of {counted(wanted.size, 'value')}"

    def _is_off(self, alias: str) -> np.ndarray:
        found, wanted = self.found[alias], self.wanted[alias]
        is_off = (
            gap(found, wanted) > self.allowed[alias] + self.noise.get(alias, 0) if is_float(wanted) else found != wanted
        )
        return is_off & ~self.undecided.get(alias, np.False_)

    def largest_gaps(self) -> dict[str, float]:
        return {alias: float(gap(self.found[alias], self.wanted[alias]).max(initial=0)) for alias in self.allowed}

    def is_large(self, tolerance: Tolerance) -> bool:
        """Whether it is outside the tolerance even of the row's largest value."""
        reach = {alias: tolerance.allowed(self.wanted[alias]).max(initial=0) for alias in self.allowed}
        return any(largest > reach[alias] for alias, largest in self.largest_gaps().items())

    def admit(self, answers: Batch, *, is_measured: bool) -> None:
        """Take in answers that the source could as well have given."""
        for alias, other in self.claim.expected(self.example.query.request, answers).items():
            if other.shape != self.wanted[alias].shape:  # padded for a longer row
                continue
            if not is_float(other):
                self.undecided[alias] = self.undecided.get(alias, np.False_) | (other != self.wanted[alias])
            elif is_measured:
                moved = _NOISE_FACTOR * gap(other, self.wanted[alias])
                self.noise[alias] = np.maximum(self.noise.get(alias, 0), moved)
            elif self.claim.selects:
                self._leave_open(gap(other, self.wanted[alias]) > _JUMP * self.allowed[alias])

    def _leave_open(self, has_jumped: np.ndarray) -> None:
        """Where another was picked for a place, nothing that any output says of that place is decided."""
        places = has_jumped.any(axis=tuple(range(2, has_jumped.ndim)))
        for alias, values in self.wanted.items():
            if values.shape[:2] == places.shape:
                spread = np.expand_dims(places, tuple(range(2, values.ndim)))
                self.undecided[alias] = self.undecided.get(alias, np.False_) | spread


@dataclass(frozen=True)
class Replies:
    """What a model answered. To judge that takes only the source, so the model need not stay in memory."""

    _evidence: Evidence
    _claims: Sequence[Claim]
    _standard: Standard
    _so_far: Verdict
    _differences: list[Mismatch]  # outside the tolerance, though rounding may yet explain them

    @property
    def has_failed(self) -> bool:
        """Whether a reply is missing or malformed, which no rounding explains."""
        return bool(self._so_far.faults)

    def verdict(self) -> Verdict:
        if self.has_failed:
            return self._so_far
        differences, faults = _beyond_rounding(self._differences, self._evidence, self._standard), []
        for claim in self._claims:
            own = [each for each in differences if each.claim is claim]
            if own:
                count = counted(len({each.example for each in own}), "example")
                faults.append(f"{claim.name} is off on {count}; {own[0].setting}, {', '.join(own[0].faults())}")
        return replace(self._so_far, faults=faults)


def _beyond_rounding(differences: list[Mismatch], evidence: Evidence, standard: Standard) -> list[Mismatch]:
    differences = [each for each in differences if not _is_a_tie(each, standard.tolerance)]
    if standard.float_types:  # their last roundings are too coarse for a nudge to show
        for each in differences:
            largest = {alias: np.abs(each.wanted[alias]).max(initial=0) for alias in each.allowed}
            each.noise = {alias: 2 * standard.nudge_size * value for alias, value in largest.items()}
    if not standard.nudge_size:
        return differences
    for draw in range(_NUDGES):
        nudged = evidence.nudged(draw, standard.nudge_size, {each.example for each in differences})
        for each in (each for each in differences if each.example in nudged):
            each.admit(nudged[each.example], is_measured=True)
        differences = [each for each in differences if any(each.faults())]
    return differences


def disagreements(
    evidence: Evidence, claim: Claim, replies: Mapping[Example, Batch], standard: Standard
) -> list[Mismatch]:
    """Where replies that are given already, each to one row, differ beyond rounding. They may leave outputs out."""
    differences = []
    for example, found in replies.items():
        wanted = claim.expected(example.query.request, example.answers)
        allowed = {alias: standard.tolerance.allowed(values) for alias, values in wanted.items() if is_float(values)}
        differences.append(Mismatch(claim, example, "alone", found=found, wanted=wanted, allowed=allowed))
    return _beyond_rounding([each for each in differences if each.outputs_off()], evidence, standard)


def compare(evidence: Evidence, claims: Sequence[Claim], batch_sizes: Collection[int], standard: Standard) -> Replies:
    """Put the examples to each claim: alone, a few at a time, and in batches of `batch_sizes`."""
    verdict, differences = Verdict(), []
    for claim, (place, group) in product(claims, enumerate(evidence.groups())):
        try:
            differences += _differences(
                claim,
                group,
                batching=evidence.served_batching,
                sizes=batch_sizes,
                tolerance=standard.tolerance,
                verdict=verdict,
                poison=place == 0,
            )
        except (*RUN_ERRORS, RequestError) as cause:
            verdict.faults.append(f"{claim.name} fails where the source answers: {reason(cause)}")
        if verdict.faults:
            break
    return Replies(evidence, claims, standard, verdict, differences)


def _differences(
    claim: Claim,
    group: list[Example],
    *,
    batching: Batching,
    sizes: Collection[int],
    tolerance: Tolerance,
    verdict: Verdict,
    poison: bool,
) -> list[Mismatch]:
    request = joined([each.query.request for each in group])

    def expectation(rows: np.ndarray) -> tuple[Batch, Batch]:
        wanted = claim.expected(take(request, rows), batching.joined([group[row].answers for row in rows]))
        return wanted, {alias: tolerance.allowed(values) for alias, values in wanted.items() if is_float(values)}

    whole, differences = expectation(np.arange(len(group))), []
    for rows, found, setting in _replies(claim, request, len(group), sizes, poison=poison and not batching.padded):
        # Padding depends on which rows share the batch. All else is best judged against what the whole group is like.
        wanted, allowed = expectation(rows) if batching.padded else (take(each, rows) for each in whole)
        faults = form_faults(actual=found, expected=wanted)
        if faults:
            verdict.faults += [f"in {claim.name}, {fault}" for fault in faults]
            break
        for place, row in enumerate(rows):
            own = slice(place, place + 1)
            difference = Mismatch(
                claim, group[row], setting, found=take(found, own), wanted=take(wanted, own), allowed=take(allowed, own)
            )
            if difference.is_large(tolerance):
                verdict.unsteady.add(group[row])
            elif group[row].query.origin != "extreme":
                verdict.largest = max([verdict.largest, *difference.largest_gaps().values()])
            if any(difference.faults()):
                differences.append(difference)
    return differences


def _replies(
    claim: Claim, request: Batch, count: int, sizes: Collection[int], *, poison: bool
) -> Iterator[tuple[np.ndarray, Batch, str]]:
    """For each batch that is tried: which rows it holds, the reply, and words for how it was asked."""
    sizes = sorted({1, min(max(count, 2), ROWS), *sizes})
    for size in sizes:
        enough = _ROWS_AT_EACH_SIZE if size > 1 else ROWS
        covered = count if size == sizes[-1] else min(count, enough)
        for start in range(0, covered, size):
            rows = np.arange(start, start + size) % count
            yield rows, claim.ask(take(request, rows)), f"in a batch of {size}"
    floats = [alias for alias, values in request.items() if values.dtype.kind == "f" and values.size]
    if poison and floats:
        rows = np.arange(sizes[-1]) % count
        poisoned = take(request, rows)
        for alias in floats:
            poisoned[alias].flat[0] = np.nan
        try:
            yield rows[1:], take(claim.ask(poisoned), slice(1, None)), "beside a row that holds NaN"
        except (*RUN_ERRORS, RequestError):  # to refuse the whole batch is no wrong answer
            return


def _is_a_tie(difference: Mismatch, tolerance: Tolerance) -> bool:
    """Whether only classes or decisions differ, and only those that answers within the tolerance can turn."""
    rng, answers = np.random.default_rng(0), difference.example.answers
    reach = {alias: tolerance.allowed(values) for alias, values in answers.items() if is_float(values)}
    if len(difference.allowed) == len(difference.wanted):
        return False
    for _ in range(_TIE_BREAKS):
        moves = {alias: rng.uniform(-1, 1, each.shape) * each for alias, each in reach.items()}
        moved = {alias: (answers[alias] + move).astype(answers[alias].dtype) for alias, move in moves.items()}
        difference.admit(answers | moved, is_measured=False)
        if not any(difference.faults()):
            return True
    return False
