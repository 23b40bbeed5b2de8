"""Add a LiteRT file to a proved SavedModel, where `runtime` asks for one or a race shows that it pays."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfserve_export.artefacts.base import Artefact, LoadedArtefact
from tfserve_export.artefacts.litert.artefact import LiteRtArtefact
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.core.tensors import Batch, cycled
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.prove import Proved
from tfserve_export.stages.plan import Plan

MIN_GAIN = 1.1  # for less, the server's experimental path and a second copy of the weights are not worth having
RACE_SECONDS = 0.5  # at each batch size
_MIN_ROUNDS, _MAX_ROUNDS = 3, 200

clock = time.process_time  # TensorFlow spreads a request over the cores, while the server gives LiteRT one


@dataclass(frozen=True)
class Runtimes:
    """What `runtime` asks for beside the SavedModel."""

    plan: Plan
    litert: LiteRtArtefact | None = None
    ruled_out: str = ""  # why `fastest` does not try LiteRT

    @classmethod
    def of(cls, plan: Plan, kept: Sequence[Candidate]) -> Self:
        """Raises where the recipe demands LiteRT, and something else in it forbids that."""
        kind = plan.config.runtime.kind
        if kind == "tensorflow":
            return cls(plan)
        try:
            return cls(plan, _litert(plan, kept))
        except InputError as cause:
            if kind == "litert":
                raise
            return cls(plan, ruled_out=cause.questions[0].seen if isinstance(cause, OpenQuestions) else str(cause))

    def added_to(
        self, proved: Proved, build: Callable[[Artefact], Proved], saved_model: Artefact, folder: Path
    ) -> Proved:
        """The report on all that `folder` then holds. `build` writes a format there, and proves it."""
        if self.litert is None:
            return _kept_on_tensorflow(proved, self.ruled_out) if self.ruled_out else proved
        is_demanded = self.plan.config.runtime.kind == "litert"
        try:
            lite = build(self.litert)
        except CheckFailed as failure:
            self.litert.erase(folder)
            if is_demanded:
                raise CheckFailed(_on_litert(failure.findings, proved)) from None
            faults = (each.message for each in failure.findings if each.level == "error")
            return _kept_on_tensorflow(proved, " ".join(faults))
        checks = proved.checks + _on_litert(lite.checks, proved)
        if not is_demanded:
            gain, outcome = self._race(saved_model, self.litert, folder)
            if gain < MIN_GAIN:
                self.litert.erase(folder)
                return _kept_on_tensorflow(proved, f"{outcome}, and has to be {MIN_GAIN}x.")
            checks.append(ok("runtime", f"{outcome}, so the version holds {layout.LITERT}"))
        # The metrics are those of the file that the server prefers.
        return replace(_with_notes_of(lite, proved), checks=checks, metrics=lite.metrics)

    def _race(self, saved_model: Artefact, litert: Artefact, folder: Path) -> tuple[float, str]:
        """How many times faster LiteRT is, and that in words. Each batch size counts the same."""
        request = self.plan.study.evidence.ordinary_request()
        sizes = sorted(set(self.plan.config.serving.warmup_batches)) or [1]
        with saved_model.load(folder) as first, litert.load(folder) as second:
            gain = statistics.geometric_mean(_gain(first, second, cycled(request, size)) for size in sizes)
        return gain, f"In batches of {listing(sizes)}, LiteRT is {gain:.2f}x as fast as TensorFlow by CPU time"


def _litert(plan: Plan, kept: Sequence[Candidate]) -> LiteRtArtefact:
    optimize = plan.config.optimize
    if optimize.compute == "bfloat16":
        raise InputError("LiteRT does not compute in bfloat16. Leave out either optimize=bfloat16 or runtime.")
    samples = [each.query.request for each in plan.study.evidence.examples if each.query.origin == "sample"]
    if optimize.weights == "int8" and not samples:
        raise InputError("LiteRT's int8 is calibrated on real requests. Give some in verify.samples.")
    methods, others = plan.interface.signature_keys[1:], [each.interface.key for each in kept]
    if methods or others:
        raise OpenQuestions([_on_lost_signatures(methods, others)])
    rounding = None if optimize.weights == "float32" else optimize.weights
    return LiteRtArtefact(plan.config.target.version, rounding, calibration=samples if rounding == "int8" else ())


def _on_lost_signatures(methods: list[str], others: list[str]) -> Question:
    lost = listing([*methods, *others])
    seen = f"A server that prefers {layout.LITERT} serves only serving_default, so it would lose {lost}."
    without = "signature.methods=[predict]" if methods else "signature.keep=[]"
    return Question("runtime", seen, {"tensorflow": f"a client calls {lost}"}, {without: "no client does"})


def _gain(first: LoadedArtefact, second: LoadedArtefact, batch: Batch) -> float:
    def seconds(model: LoadedArtefact) -> float:
        start = clock()
        model.run(batch)
        return clock() - start

    seconds(first), seconds(second)  # kernels are chosen on the first run of each shape
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + RACE_SECONDS
    while len(rounds) < _MIN_ROUNDS or (len(rounds) < _MAX_ROUNDS and time.monotonic() < deadline):
        rounds.append((seconds(first), seconds(second)))
    before, after = (sum(times) for times in zip(*rounds, strict=True))  # sums, since the clock may tick coarsely
    return before / after if after else 1


def _on_litert(findings: Sequence[Finding], proved: Proved) -> list[Finding]:
    """The verdict and whatever else is new, each with the name of the file that it is about."""
    new = (each for each in findings if each.check == "parity" or each not in proved.checks)
    return [replace(each, message=f"{layout.LITERT}: {each.message}") for each in new]


def _with_notes_of(lite: Proved, proved: Proved) -> Proved:
    network = proved.servable.network
    own = (note for note in lite.servable.network.optimizations if note not in network.optimizations)
    notes = [*network.optimizations, *(f"{layout.LITERT}: {note}" for note in own)]
    return replace(proved, servable=replace(proved.servable, network=replace(network, optimizations=notes)))


def _kept_on_tensorflow(proved: Proved, reason: str) -> Proved:
    return replace(proved, checks=[*proved.checks, ok("runtime", f"It stays on TensorFlow. {reason}".rstrip("."))])
