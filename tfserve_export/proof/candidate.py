"""A network after its passes, with what it has to answer once it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tfserve_export.artefacts.base import LoadedArtefact, Servable
from tfserve_export.core.findings import Finding, error, ok, warning
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.tensors import Batch, each_row, shapes_of
from tfserve_export.core.tolerance import Standard
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.passes.manager import REPORT_IT
from tfserve_export.passes.repair.precision import narrow_types
from tfserve_export.proof.compare import Claim, Replies, Verdict, compare
from tfserve_export.signature.interface import Interface
from tfserve_export.study.evidence import Evidence

PARITY_FAILED = "parity.differs"


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A network after its passes, with the answers that it must give.

    Lossy passes make the proof one of two links. The `faithful` network must answer as the source does, and what is
    written must answer as that network does with the same rounded weights, both within the same tolerance.
    """

    network: Network
    faithful: Network  # before any lossy pass
    source: Evidence
    promised: Evidence  # the same as `source`, but for what the lossy passes state that they change
    interface: Interface
    standard: Standard
    lossy: Sequence[str]  # the names of the lossy passes

    def assembled(self) -> Servable:
        return self.interface.assemble(self.network, self.ordinary_request(), self.promised.examples[0].answers)

    def ordinary_request(self) -> Batch:
        return self.source.ordinary_request()

    def replies_of(self, model: LoadedArtefact) -> Replies:
        """The written model against the source, in every signature."""

        def ask(key: str, request: Batch) -> Batch:
            return self.interface.comparable_in_batches(model.runner(key)(self.interface.feeds(key, request)))

        def expected(key: str, request: Batch, answers: Batch) -> Batch:
            return self.interface.comparable_in_batches(self.interface.expected(key, request, answers))

        keys = self.interface.signature_keys
        claims = [Claim(key, partial(ask, key), partial(expected, key), self.interface.head.selects) for key in keys]
        return compare(self.promised, claims, self.network.batch_thresholds, self.standard)

    def parity(self, replies: Replies) -> Finding:
        verdict = replies.verdict()
        first_link = network_faults(self.faithful, self.source, self.standard) if self.lossy else []
        faults = first_link + verdict.faults
        if faults:
            message = f"The export does not answer as its source: {'; '.join(faults)}."
            return error(PARITY_FAILED, message, REPORT_IT)
        return self._passed(verdict)

    def coverage(self, checked_values: str, *, has_own_replies: bool) -> Finding:
        """What the proof tried, and what parity cannot see because the reference has it too."""
        largest = max([min(max(len(self.source.groups()[0]), 2), ROWS), *self.network.batch_thresholds])
        shapes = counted(len({shapes_of(each.query.request) for each in self.source.examples}), "shape")
        outside = "your own replies check" if has_own_replies else "verify.expected would check"
        return ok(
            "covered",
            f"requests of {shapes} in batches of up to {largest}, and {checked_values}; the reference shares "
            f"the reading of the source's files and the recipe, which {outside}",
        )

    @property
    def is_narrowed(self) -> bool:
        """Whether a lossy pass has put the arithmetic into a narrower type."""
        return narrow_types(self.network) != narrow_types(self.faithful)

    def _passed(self, verdict: Verdict) -> Finding:
        total = len(self.source.examples)
        samples = sum(each.query.origin == "sample" for each in self.source.examples)
        examples = counted(total - samples, "made-up example")
        if samples:
            examples = f"{counted(samples, 'sample')} and {examples}"
        message = f"{listing(self.interface.signature_keys)} as the source on {examples}"
        if self.lossy:
            message += ", with the lossy choices applied to both"
        if self.is_narrowed:
            message += " and the arithmetic in float32"
        message += f", largest difference {verdict.largest:.1e}"
        if verdict.unsteady:
            message += (
                f"; on {len(verdict.unsteady)} of them, rounding moves the source's own answers past the tolerance"
            )
        if 2 * len(verdict.unsteady) > total:
            return warning(
                "parity.unsteady", f"{message}.", "Expect such differences between machines and batch sizes too."
            )
        return ok("parity", message)


def network_faults(network: Network, evidence: Evidence, standard: Standard) -> list[str]:
    """How a network's own outputs differ from the evidence. Raises one of RUN_ERRORS where it does not run at all."""
    batching = network.batching
    with NetworkRunner(network) as run:

        def ask(request: Batch) -> Batch:
            inputs, tokens = evidence.request.expected_together(each_row(request)), evidence.request.tokens
            if batching.is_free:
                answers = run(inputs)
            else:
                answers = batching.joined([batching.answer(run, row) for row in each_row(inputs)])
            return tokens.expected_blanked(answers, tokens.expected_real(inputs)) if tokens else answers

        ask(evidence.examples[0].query.request)
        claim = Claim("the network", ask, lambda _, answers: answers)
        replies = compare(evidence, [claim], network.batch_thresholds, standard)
    return replies.verdict().faults
