"""Write a candidate and hold it against every check, dropping optional passes until it answers as its source."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfserve_export.artefacts.savedmodel.bench import measure
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.artefacts.savedmodel.merge import merged
from tfserve_export.artefacts.savedmodel.promises import Promises
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.artefacts.savedmodel.sample import write_sample
from tfserve_export.artefacts.savedmodel.stored import wrongly_stored
from tfserve_export.artefacts.savedmodel.warmup import write_warmup
from tfserve_export.artefacts.savedmodel.widen import widened
from tfserve_export.artefacts.savedmodel.write import Servable, write_saved_model
from tfserve_export.config.schema import OptimizeSection, ServingSection, TargetSection, VerifySection
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error, has_errors, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, is_finite, joined
from tfserve_export.core.tolerance import Standard
from tfserve_export.graph.execute import reason
from tfserve_export.graph.network import SequenceTrials
from tfserve_export.metrics.accuracy import sample_findings
from tfserve_export.passes.manager import REPORT_IT, PassManager
from tfserve_export.proof.candidate import Candidate, network_faults
from tfserve_export.proof.compare import Replies
from tfserve_export.proof.examine import examine
from tfserve_export.proof.lossy import bfloat16_effect, lossy_effect
from tfserve_export.proof.processor import bfloat16_speed
from tfserve_export.signature.interface import Interface
from tfserve_export.study.evidence import Evidence, Example
from tfserve_export.study.sequences import with_sequences_tried

_TIMING_SECONDS = 0.15
_CHECKS_THAT_A_PASS_CAN_FAIL = {"load", "request", "rows", "repeat", "parity", "warm-up"}
_NOTHING_TO_PUBLISH = warning(
    "warm-up",
    "The source takes none of the made-up rows, so the version has no sample request and no warm-up records.",
    "If your samples may be published, set verify.publish_samples=true.",
)


@dataclass(frozen=True)
class Proved:
    candidate: Candidate
    servable: Servable
    checks: list[Finding]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Prover:
    evidence: Evidence
    interface: Interface
    standard: Standard
    beside: Sequence[Candidate]  # other signatures, proved already, that go into the same model
    optimize: OptimizeSection
    target: TargetSection
    serving: ServingSection
    verify: VerifySection
    promises: Promises
    live: Path  # the folder of versions that clients use now
    is_timed: bool
    progress: Callable[[str], None]

    def prove(self, passes: PassManager, folder: Path) -> Proved:
        """Leaves the model in `folder`. Raises CheckFailed unless every check passes."""
        evidence, tried = self.evidence, SequenceTrials()
        while True:
            self.progress("Rewriting the graph")
            faithful = passes.faithful_network()
            if tried | faithful.sequence_trials != tried:
                tried |= faithful.sequence_trials
                evidence = with_sequences_tried(passes.repaired_network(), self.evidence, tried)
            try:
                candidate = Candidate.of(faithful, passes.lossy, evidence, self.interface, self.standard)
                return self._checked(candidate, self._write(candidate, folder), folder)
            except ValueError as cause:  # the graph does not even import
                failure = CheckFailed([error("load", f"The graph is broken: {reason(cause)}.", REPORT_IT)])
            except CheckFailed as failed:
                failure = failed
            disproof = partial(network_faults, evidence=evidence, standard=self.standard)
            if not self._may_be_a_pass(failure) or not passes.drop_culprit(disproof):
                raise failure
            shutil.rmtree(folder)
            (folder / layout.EXTRAS).mkdir(parents=True)

    def _may_be_a_pass(self, failure: CheckFailed) -> bool:
        failed = {finding.check for finding in failure.findings if finding.level == "error"}
        source_is_sound = all(is_finite(each.answers) for each in self.evidence.examples)
        return source_is_sound and bool(failed & _CHECKS_THAT_A_PASS_CAN_FAIL)

    def _write(self, candidate: Candidate, folder: Path) -> Servable:
        self.progress("Writing the SavedModel")
        servable = merged(candidate.assembled(), [each.assembled() for each in self.beside])
        is_cloud_ml = self.target.platform == "cloud_ml"
        write_saved_model(servable, folder, constants=self.optimize.rewrite, collections=is_cloud_ml)
        if public := self._publishable(candidate):
            self._write_requests(candidate, public, servable, folder)
        return servable

    def _publishable(self, candidate: Candidate) -> list[Example]:
        return candidate.promised.publishable(with_samples=self.verify.publish_samples)

    def _write_requests(self, candidate: Candidate, public: list[Example], servable: Servable, folder: Path) -> None:
        """The warm-up records and the sample request. A signature that is kept has only made-up examples."""
        first, rows = public[0], joined([each.query.request for each in public])
        requests = self._requests(candidate)
        requests |= {key: self.interface.feeds(key, rows) for key in self.interface.signature_keys}
        own = {key: servable.signatures[key].method for key in self.interface.signature_keys[1:]}
        write_warmup(folder, requests, own, self.serving.warmup_batches)
        reply = self.interface.expected(DEFAULT_SIGNATURE, first.query.request, first.answers)
        ports = servable.signatures[DEFAULT_SIGNATURE].outputs
        write_sample(folder, first.query.request, {alias: ports[alias].array(each) for alias, each in reply.items()})

    def _checked(self, candidate: Candidate, servable: Servable, folder: Path) -> Proved:
        self.progress("Verifying it")
        candidates, requests = [candidate, *self.beside], self._requests(candidate)
        stored = _on_stored_values(servable, folder)
        with examine(
            folder,
            self.target,
            self.verify.tolerance,
            requests,
            varies_with_the_batch=self.promises.varies_with_the_batch,
        ) as examined:
            checks, model = examined.findings, examined.model
            if model is None or has_errors([each for each in checks if each.check != "rows"]):
                raise CheckFailed(checks + stored)
            replies = self._replies(candidates, model)
            has_failed = any(each.has_failed for each in replies)
            quality, metrics = ([], {}) if has_failed else self._measured(candidate, model, requests[DEFAULT_SIGNATURE])
        # Judging may load the source again, so it waits until the model has left memory.
        parity = list(map(Candidate.parity, candidates, replies)) + stored
        if has_errors(parity):
            raise CheckFailed(checks + parity)
        coverage = candidate.coverage(has_own_replies=bool(self.verify.expected or self.verify.reference))
        checks = [*map(_put_down_to_rounding, checks), *parity, coverage, *quality]
        if not self._publishable(candidate):
            checks.append(_NOTHING_TO_PUBLISH)
        if has_errors(checks):
            raise CheckFailed(checks)
        return Proved(candidate, servable, checks, {"bytes": layout.folder_size(folder), **metrics})

    def _replies(self, candidates: Sequence[Candidate], model: LoadedModel) -> list[Replies]:
        """A tolerance wide enough for bfloat16's rounding would pass wrong weights, so that is left to `lossy`."""
        if not self.promises.in_bfloat16:
            return [each.replies_of(model) for each in candidates]
        # TensorFlow's fusions would put the exact constants of a GELU in place of the rounded ones.
        with LoadedModel(widened(read_saved_model(model.folder)), optimize=False) as unrounded:
            return [each.replies_of(unrounded) for each in candidates]

    def _measured(
        self, candidate: Candidate, model: LoadedModel, request: Batch
    ) -> tuple[list[Finding], dict[str, float]]:
        """What lossy choices change, the score on the samples, and the latency."""
        findings: list[Finding] = []
        metrics: dict[str, float] = {}
        if self.promises.in_bfloat16:
            findings.append(bfloat16_effect(candidate.source, model, self.interface, self.verify))
            findings.append(bfloat16_speed(candidate.network))
        elif candidate.lossy:
            limit = self.verify.max_lossy_change
            findings.append(lossy_effect(candidate.source, candidate.promised, self.interface, limit))
        if self.verify.samples:
            labels = self.interface.head.settings.labels_from
            on_samples, metrics = sample_findings(model, self.promises, self.verify, self.live, labels)
            findings += on_samples
        if self.is_timed:
            metrics["latency_ms"] = measure(model, request, 1, _TIMING_SECONDS).p50_ms
        return findings, metrics

    def _requests(self, candidate: Candidate) -> dict[str, Batch]:
        """An ordinary one for each signature."""
        return {
            key: each.interface.feeds(key, each.ordinary_request())
            for each in (candidate, *self.beside)
            for key in each.interface.signature_keys
        }


def _on_stored_values(servable: Servable, folder: Path) -> list[Finding]:
    if wrong := wrongly_stored(servable.network, folder):
        return [error("stored", f"The files do not hold the network's own {listing(wrong, 3)}.", REPORT_IT)]
    return []


def _put_down_to_rounding(finding: Finding) -> Finding:
    """Parity has held batches against the source's single rows, and unlike `rows` it measures what rounding can do."""
    if (finding.check, finding.level) != ("rows", "error"):
        return finding
    message = (
        "A row's answer in a batch differs from its answer alone, but by no more than rounding moves the source's."
    )
    return warning("rows", message, "Expect such differences between batch sizes.")
