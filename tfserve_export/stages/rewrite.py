"""Choose the passes for a signature and a format, and make a candidate of what they give."""

from collections.abc import Sequence
from dataclasses import replace

from tfserve_export.artefacts.base import Artefact
from tfserve_export.config.server_ops import decodes_webp
from tfserve_export.graph.network import Network
from tfserve_export.graph.reference import NetworkReference
from tfserve_export.passes import passes_for
from tfserve_export.passes.manager import Pass, PassManager, run_passes
from tfserve_export.proof.candidate import Candidate
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.stages.plan import Plan
from tfserve_export.study.evidence import Evidence


def chosen_passes(plan: Plan, artefact: Artefact) -> PassManager:
    """Those that the recipe asks for and that suit the format, ready to run on the source's network."""
    config, evidence = plan.config, plan.study.evidence
    asked_for = passes_for(
        config.optimize,
        evidence.model_inputs(evidence.examples[:1]),
        max_pixels=config.input.max_pixels,
        must_loop=config.model.batch == "loop",
        webp=decodes_webp(config.target.version),
        server=config.target.version,
    )
    network = replace(plan.trained.network, batching=plan.study.batching)
    front = plan.interface.request.front
    if isinstance(front, Pixels):
        network = front.with_known_size(network)
    return PassManager(artefact.suitable_passes(asked_for, config.optimize), network)


def candidate_for(plan: Plan, faithful: Network, lossy: Sequence[Pass], evidence: Evidence) -> Candidate:
    """Run the lossy passes, and record what the network should answer once they have changed what they say they do."""
    network = run_passes(lossy, faithful)
    promised = evidence
    if lossy:
        reference = NetworkReference(faithful, "the network with rounded weights does")
        for each in lossy:
            if each.statement:
                reference = each.statement(reference)
        promised = evidence.answered_by(reference, plan.interface.request)
    return Candidate(
        network=network,
        faithful=faithful,
        source=evidence,
        promised=promised,
        interface=plan.interface,
        standard=plan.study.standard,
        lossy=[each.name for each in lossy],
    )
