"""Try an export again without the optional pass that made its proof fail."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.progress import Progress
from tfserve_export.core.tensors import is_finite
from tfserve_export.graph.execute import reason
from tfserve_export.graph.network import SequenceTrials
from tfserve_export.passes.manager import REPORT_IT, PassManager
from tfserve_export.passes.repair.precision import compute_in_float32
from tfserve_export.proof.candidate import PARITY_FAILED, Candidate, network_faults
from tfserve_export.proof.prove import Proved, Written
from tfserve_export.stages.plan import Plan
from tfserve_export.stages.rewrite import candidate_for
from tfserve_export.study.sequences import with_sequences_tried

_CHECKS_THAT_A_PASS_CAN_FAIL = {"load", "request", "rows", "repeat", "parity", "warm-up"}


def proved_without_faulty_passes(
    plan: Plan,
    passes: PassManager,
    *,
    write: Callable[[Candidate], Written],
    prove: Callable[[Written], Proved],
    progress: Progress,
) -> Proved:
    """Rewrite, write and prove, until the proof holds. Raises CheckFailed where no optional pass is to blame."""
    evidence, tried = plan.study.evidence, SequenceTrials()
    while True:
        progress("Rewriting the graph")
        faithful = passes.faithful_network()
        wanted = tried | faithful.sequence_trials
        if wanted != tried:
            tried = wanted
            evidence = with_sequences_tried(passes.repaired_network(), plan.study.evidence, tried)

        written = None
        try:
            written = write(candidate_for(plan, faithful, passes.lossy, evidence))
            del faithful  # so that its weights can leave memory before the written ones are loaded
            return prove(written)
        except ValueError as cause:  # the graph does not even import
            findings = [error("load.broken-graph", f"The graph is broken: {reason(cause)}.", REPORT_IT)]
        except CheckFailed as failure:
            findings = failure.findings

        disproof = partial(network_faults, evidence=evidence, standard=plan.study.standard)
        if not _may_be_a_pass(findings, plan) or not passes.drop_culprit(disproof):
            raise CheckFailed([_with_suspects(each, written) for each in findings])


def _may_be_a_pass(findings: list[Finding], plan: Plan) -> bool:
    failed = {finding.check for finding in findings if finding.level == "error"}
    source_is_sound = all(is_finite(each.answers) for each in plan.study.evidence.examples)
    return source_is_sound and bool(failed & _CHECKS_THAT_A_PASS_CAN_FAIL)


def _with_suspects(finding: Finding, written: Written | None) -> Finding:
    """Say where a failure of parity comes from, now that the passes before the lossy ones are cleared."""
    if finding.code != PARITY_FAILED or written is None:
        return finding
    candidate = written.candidate
    suspects = written.artefact.suspects
    if candidate.lossy:
        unrounded = compute_in_float32(candidate.network) if candidate.is_narrowed else candidate.network
        if network_faults(unrounded, candidate.promised, candidate.standard):
            suspects = "the pass " + " or ".join(f'"{name}"' for name in candidate.lossy)
    return replace(finding, remedy=f"The fault is in {suspects}. {finding.remedy}")
