"""Hold a written model against every check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfserve_export.artefacts.base import Artefact, LoadedArtefact, Servable
from tfserve_export.artefacts.bench import measure
from tfserve_export.config.schema import VerifySection
from tfserve_export.core import layout
from tfserve_export.core.description import Description
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error, has_errors, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch
from tfserve_export.metrics.accuracy import sample_findings
from tfserve_export.passes.manager import REPORT_IT
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.compare import Replies
from tfserve_export.proof.examine import examine
from tfserve_export.proof.lossy import lossy_effect, rounding_effect
from tfserve_export.proof.processor import bfloat16_speed

_TIMING_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Written:
    """A model on disk, and what it was made from."""

    artefact: Artefact
    folder: Path
    servable: Servable
    candidate: Candidate
    beside: Sequence[Candidate]  # other signatures in the same model, each proved by itself already
    wrongly_stored: list[str]  # the values that the files do not hold exactly
    findings: Sequence[Finding] = ()  # on the writing

    def without_weights(self) -> "Written":
        """The same with less in memory, since the proof asks the files. That of lossy passes asks the networks too."""
        if self.candidate.lossy:
            return self
        network = replace(self.candidate.network, weights={})
        return replace(
            self,
            candidate=replace(self.candidate, network=network, faithful=network),
            servable=replace(self.servable, network=replace(self.servable.network, weights={})),
        )

    @property
    def candidates(self) -> list[Candidate]:
        return [self.candidate, *self.beside]

    def ordinary_requests(self) -> dict[str, Batch]:
        """One for each signature."""
        return {
            key: each.interface.feeds(key, each.ordinary_request())
            for each in self.candidates
            for key in each.interface.signature_keys
        }


@dataclass(frozen=True, kw_only=True)
class Proved:
    candidate: Candidate
    servable: Servable
    checks: list[Finding]
    metrics: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Prover:
    verify: VerifySection
    description: Description
    live: Path  # the folder of versions that clients use now
    is_timed: bool

    def prove(self, written: Written) -> Proved:
        """Load the model and put it to every check. Raises CheckFailed unless all of them pass."""
        stored = _on_stored_values(written)
        with examine(
            written.artefact,
            written.folder,
            tolerance=self.verify.tolerance,
            requests=written.ordinary_requests(),
            varies_with_the_batch=self.description.varies_with_the_batch,
        ) as examined:
            checks, model = examined.findings, examined.model
            if model is None or has_errors([each for each in checks if each.check != "rows"]):
                raise CheckFailed(checks + stored)
            replies = self._replies(written, model)
            quality: list[Finding] = []
            metrics: dict[str, float] = {}
            if not any(each.has_failed for each in replies):
                quality, metrics = self._measured(written, model)

        # Judging may load the source again, so it waits until the model has left memory.
        parity = [each.parity(own) for each, own in zip(written.candidates, replies, strict=True)] + stored
        if has_errors(parity):
            raise CheckFailed(checks + parity)
        has_own_replies = bool(self.verify.expected or self.verify.reference)
        coverage = written.candidate.coverage(written.artefact.checked_values, has_own_replies=has_own_replies)
        checks = [*map(_put_down_to_rounding, checks), *parity, coverage, *quality, *written.findings]
        if has_errors(checks):
            raise CheckFailed(checks)
        metrics = {"bytes": layout.folder_size(written.folder), **metrics}
        return Proved(candidate=written.candidate, servable=written.servable, checks=checks, metrics=metrics)

    def _replies(self, written: Written, model: LoadedArtefact) -> list[Replies]:
        """What the model answers to each candidate's examples."""
        if not written.artefact.rounding:
            return [each.replies_of(model) for each in written.candidates]
        # A tolerance wide enough for that rounding would pass wrong weights, so that is left to `lossy`.
        with written.artefact.load_unrounded(written.folder) as unrounded:
            return [each.replies_of(unrounded) for each in written.candidates]

    def _measured(self, written: Written, model: LoadedArtefact) -> tuple[list[Finding], dict[str, float]]:
        """What lossy choices change, the score on the samples, and the latency."""
        candidate, interface = written.candidate, written.candidate.interface
        findings: list[Finding] = []
        metrics: dict[str, float] = {}
        rounding = written.artefact.rounding
        if rounding:
            findings.append(rounding_effect(rounding, candidate.source, model, interface, self.verify))
        elif candidate.lossy:
            findings.append(lossy_effect(candidate.source, candidate.promised, interface, self.verify.max_lossy_change))
        if self.description.in_bfloat16:
            findings.append(bfloat16_speed(candidate.network))
        if self.verify.samples:
            labels = interface.head.settings.labels_from
            on_samples, metrics = sample_findings(model, self.description, self.verify, self.live, labels)
            findings += on_samples
        if self.is_timed:
            request = written.ordinary_requests()[DEFAULT_SIGNATURE]
            timing = measure(model.runner(), request, batch_size=1, seconds=_TIMING_SECONDS)
            metrics["latency_ms"] = timing.p50_ms
        return findings, metrics


def _on_stored_values(written: Written) -> list[Finding]:
    wrong = written.wrongly_stored
    if not wrong:
        return []
    return [error("stored.differs", f"The files do not hold the network's own {listing(wrong, 3)}.", REPORT_IT)]


def _put_down_to_rounding(finding: Finding) -> Finding:
    """Soften a failed `rows` check once parity has passed.

    Parity has held batches against the source's single rows, and unlike `rows` it measures what rounding can do.
    """
    if finding.check != "rows" or finding.level != "error":
        return finding
    message = (
        "A row's answer in a batch differs from its answer alone, but by no more than rounding moves the source's."
    )
    return warning("rows.rounding", message, "Expect such differences between batch sizes.")
