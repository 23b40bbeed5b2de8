"""Add a LiteRT file to a proved SavedModel, where `runtime` asks for one or a race shows that it pays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from typing import Self

from tfserve_export.artefacts.base import Artefact, Servable
from tfserve_export.artefacts.litert.artefact import LiteRtArtefact
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, cycled
from tfserve_export.graph.analysis.sameness import compute_alike
from tfserve_export.proof.prove import Proved
from tfserve_export.search.runtime_race import Race, started_race
from tfserve_export.stages.plan import Plan

MIN_GAIN = 1.03  # two loads of one model can differ by less


@dataclass(frozen=True)
class Runtimes:
    """What `runtime` asks for beside the SavedModel."""

    plan: Plan
    litert: LiteRtArtefact | None = None
    ruled_out: str = ""  # why `fastest` does not try LiteRT

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Raises where the recipe demands LiteRT, and something else in it forbids that."""
        kind = plan.config.runtime.kind
        if kind == "tensorflow":
            return cls(plan)
        try:
            return cls(plan, _litert(plan))
        except InputError as cause:
            if kind == "litert":
                raise
            return cls(plan, ruled_out=cause.questions[0].seen if isinstance(cause, OpenQuestions) else str(cause))

    def added_to(self, proved: Proved, build: Callable[[Artefact], Proved], folder: Path) -> Proved:
        """The report on all that `folder` then holds. `build` writes a format there, and proves it."""
        if self.litert is None:
            return _kept_on_tensorflow(proved, self.ruled_out) if self.ruled_out else proved
        is_demanded = self.plan.config.runtime.kind == "litert"
        twins, lost = _other_signatures(proved.servable)
        if lost:
            question = _on_lost_signatures(lost, f"signature.keep=[{','.join(twins)}]")
            if is_demanded:
                raise OpenQuestions([question])
            return _kept_on_tensorflow(proved, question.seen)
        write_litert = partial(build, replace(self.litert, other_keys=twins))
        if is_demanded:
            try:
                return _with_litert(proved, write_litert())
            except CheckFailed as failure:
                raise CheckFailed(_on_litert(failure.findings, proved)) from None
        with started_race(folder) as race:
            try:
                both = _with_litert(proved, write_litert())
            except CheckFailed as failure:
                has_won, outcome = False, " ".join(each.message for each in failure.findings if each.level == "error")
            else:
                has_won, outcome = self._outcome_of(race)
        if has_won:
            verdict = ok("runtime", f"{outcome}, so the version holds {layout.LITERT}")
            return replace(both, checks=[*both.checks, verdict])
        self.litert.erase(folder)
        return _kept_on_tensorflow(proved, outcome)

    def _outcome_of(self, race: Race) -> tuple[bool, str]:
        """Whether LiteRT wins, and the outcome in words."""
        request = self.plan.study.evidence.ordinary_request()
        sizes = sorted(set(self.plan.config.serving.warmup_batches)) or [1]
        try:
            gain = race([cycled(request, size) for size in sizes])
        except CalledProcessError as cause:
            return False, f"The race of the two ended with the exit code {cause.returncode}"
        return gain >= MIN_GAIN, f"On one thread, in batches of {listing(sizes)}, LiteRT is {gain:.2f}x as fast"


def _litert(plan: Plan) -> LiteRtArtefact:
    optimize = plan.config.optimize
    if optimize.compute == "bfloat16":
        raise InputError("LiteRT does not compute in bfloat16. Leave out either optimize=bfloat16 or runtime.")
    samples = [each.query.request for each in plan.study.evidence.examples if each.query.origin == "sample"]
    if optimize.weights == "int8" and not samples:
        raise InputError("LiteRT's int8 is calibrated on real requests. Give some in verify.samples.")
    methods = plan.interface.signature_keys[1:]
    if methods:
        raise OpenQuestions([_on_lost_signatures(methods, "signature.methods=[predict]")])
    rounding = None if optimize.weights == "float32" else optimize.weights
    return LiteRtArtefact(plan.config.target.version, rounding, calibration=samples if rounding == "int8" else ())


def _other_signatures(servable: Servable) -> tuple[list[str], list[str]]:
    """Those that are the default one under another key, as `serve` is in Keras's own export, and the rest."""
    others = dict(servable.signatures)
    default = others.pop(DEFAULT_SIGNATURE)
    twins = [key for key, signature in others.items() if compute_alike(servable.network, default, signature)]
    return twins, [key for key in others if key not in twins]


def _on_lost_signatures(keys: list[str], without_them: str) -> Question:
    seen = f"A server that prefers {layout.LITERT} runs only one graph, so it would lose the signature {listing(keys)}."
    readings = {"tensorflow": f"a client calls {listing(keys)}"}
    return Question("runtime", seen, readings, {without_them: "no client does"})


def _on_litert(findings: Sequence[Finding], proved: Proved) -> list[Finding]:
    """The verdict and whatever else is new, each with the name of the file that it is about."""
    new = (each for each in findings if each.check == "parity" or each not in proved.checks)
    return [replace(each, message=f"{layout.LITERT}: {each.message}") for each in new]


def _with_litert(proved: Proved, lite: Proved) -> Proved:
    """One report on both files. The metrics are those of the file that the server prefers."""
    network, of_litert = proved.servable.network, lite.servable.network

    def joined(notes: list[str], litert_notes: list[str]) -> list[str]:
        return notes + [f"{layout.LITERT}: {note}" for note in litert_notes if note not in notes]

    network = replace(
        network,
        repairs=joined(network.repairs, of_litert.repairs),
        optimizations=joined(network.optimizations, of_litert.optimizations),
    )
    checks = proved.checks + _on_litert(lite.checks, proved)
    return replace(proved, servable=replace(proved.servable, network=network), checks=checks, metrics=lite.metrics)


def _kept_on_tensorflow(proved: Proved, reason: str) -> Proved:
    return replace(proved, checks=[*proved.checks, ok("runtime", f"It stays on TensorFlow. {reason}".rstrip("."))])
