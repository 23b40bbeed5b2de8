"""Find out what the source takes and what it answers. Nothing here depends on how it will be rewritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from tfserve_export.config.schema import Config
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.core.tolerance import Standard
from tfserve_export.graph.analysis.parsers import parser_of
from tfserve_export.graph.batching import Batching, NoBatchAxis
from tfserve_export.graph.examples import Trial
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.reference import NetworkReference, Reference
from tfserve_export.passes import first_repairs
from tfserve_export.passes.manager import run_passes
from tfserve_export.passes.repair.precision import narrow_types
from tfserve_export.signature.heads.base import ModelOutputs
from tfserve_export.signature.inputs import make_input
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.signature.request import Request
from tfserve_export.sources.load import Trained
from tfserve_export.study import examples
from tfserve_export.study.evidence import Evidence, gather
from tfserve_export.study.first_axis import first_axis_questions
from tfserve_export.study.padding import with_padding_proved
from tfserve_export.study.probe import declared_batching, declared_padding, probe
from tfserve_export.study.rows import (
    require_rows_apart,
    settled_batching,
    with_uneven_outputs_padded,
    without_rows_that_break_a_batch,
)
from tfserve_export.study.sequences import without_empty_sequences
from tfserve_export.study.time_major import found_time_major, stated_time_major


@dataclass(frozen=True, kw_only=True)
class Study:
    """What the source takes and answers."""

    evidence: Evidence
    batching: Batching  # of the source's network
    request: Request  # as it is served; that of the evidence makes no lossy choice
    outputs: ModelOutputs
    standard: Standard
    parses_examples: bool  # whether all that the model takes is a serialised tf.Example
    findings: list[Finding]
    questions: list[Question]


def study(trained: Trained, config: Config, settings: InputSettings) -> Study:
    """Learn how the source takes its rows, and record its answers to the examples."""
    batch, verify = config.model.batch, config.verify
    if batch == "auto" and _takes_one_waveform(trained.network, settings):
        batch = "add"
    try:
        return _study(trained, config, settings, batch=batch)
    except OpenQuestions:
        raise
    except InputError:
        if batch == "auto" and (verify.samples or verify.expected):
            _ask_about_the_first_axis(trained, config, settings)
        raise


def _ask_about_the_first_axis(trained: Trained, config: Config, settings: InputSettings) -> None:
    """Raises the questions of a study without samples, which may not fit only as that axis was taken for a batch."""
    verify = config.verify.model_copy(update={"samples": None, "expected": None})
    try:
        _study(trained, config.model_copy(update={"verify": verify}), settings, batch="auto")
    except OpenQuestions:
        raise
    except ExportError:
        return


def _study(trained: Trained, config: Config, settings: InputSettings, *, batch: str | int) -> Study:
    verify = config.verify
    network = run_passes(first_repairs(), trained.network)
    time_major = None
    if batch == "time_major":
        time_major = stated_time_major(network)
    elif batch == "auto":
        time_major = found_time_major(network)
    batching = replace(
        time_major or declared_batching(network, batch), padded=declared_padding(network, trained.uneven)
    )
    network = as_declared = replace(network, batching=batching)
    request = Request(
        make_input(replace(settings, fast_decode=False), network),
        network.batched_inputs(),
        config.signature,
        settings.given.defaults,
    )

    first = examples.first_queries(verify, request)
    probed = probe(network, examples.model_inputs(request, first), fixed=request.front.ports if request.front else ())
    network = replace(network, batching=probed.batching)
    request = replace(request, ports=network.batched_inputs())
    first = examples.completed(request, first, probed)

    ordinary = first[0].request
    photos = examples.with_large_photos(ordinary) if settings.fast_decode else []
    while True:
        try:
            evidence = gather(
                chain(trained.references, _after_repairs(trained.network)),
                network.batching,
                request,
                first,
                islice(examples.samples(verify, request), len(first), None),
                chain(photos, examples.made_up(network, request, probed, ordinary)),
            )
            break
        except NoBatchAxis as found:
            stacked = network.batching.stacked | {found.alias}
            network = replace(network, batching=replace(network.batching, stacked=stacked))
    evidence = without_empty_sequences(network, evidence)
    evidence = without_rows_that_break_a_batch(network, with_uneven_outputs_padded(network, evidence))
    batching = settled_batching(network, evidence, batch)
    questions = first_axis_questions(network, evidence, batching, verify.tolerance) if batch == "auto" else []
    if questions:
        # What the outputs mean depends on the answer, so the head has nothing to go on.
        raise OpenQuestions(questions + (request.front.questions if request.front else []))
    require_rows_apart(network, evidence, batching.mixing, batch, verify.tolerance)
    evidence, findings = with_padding_proved(network, evidence, verify.tolerance)
    served = replace(
        evidence.request, front=make_input(settings, as_declared) if settings.fast_decode else request.front
    )
    findings += [_on_reference(evidence.reference), *_idle_inputs(network), *_weak_evidence(evidence)]
    if time_major and batch == "auto":
        message = (
            f"{listing(sorted(time_major.time_major))} is time-major: the graph carries values along its first axis, "
            "and keeps its second apart. Requests send it with the rows first"
        )
        findings.append(ok("signature", message))
    narrow = narrow_types(network)
    if narrow and config.optimize.compute == "own":
        message = f"The model computes in {listing(sorted(narrow))}, which most CPUs run much more slowly than float32."
        findings.append(warning("speed.narrow-floats", message, "To serve on CPUs, set optimize=float32."))
    answers = [each.answers for each in evidence.examples]
    return Study(
        evidence=evidence,
        batching=batching,
        request=served,
        outputs=ModelOutputs(
            network, answers, trained.losses, [each.input_shapes for each in evidence.examples], served.tokens
        ),
        standard=Standard(verify.tolerance, narrow),
        parses_examples=served.front is None and parser_of(network) is not None,
        findings=(served.front.findings if served.front else []) + findings,
        questions=served.front.questions if served.front else [],
    )


def _takes_one_waveform(network: Network, settings: InputSettings) -> bool:
    """A sound is no single number, so an input with one axis has none for a batch."""
    ranks = [len(port.shape or ()) for port in network.inputs.values()]
    return settings.given.kind == "wav" and ranks == [1]


def _after_repairs(network: Network) -> Iterator[Reference]:
    """For a source that cannot run by itself: our own network, after as few repairs as let it run."""
    edits = []
    for repair in first_repairs():
        before, network = network, repair(network)
        if not network.computes_as(before):
            edits.append(f'the pass "{repair.name}"')
        if repair.name not in ("resolve branches", "remove dropout", "drop updates"):
            yield NetworkReference(network, "our reading of its graph does", list(edits))


def _on_reference(reference: Reference) -> Finding:
    if isinstance(reference, NetworkReference):
        shared = listing(["reading the graph", *reference.edits], 10)
        message = f"The source does not run as it is, so the proof does not cover {shared}."
        return warning("reference.shared", message, "-v says why. Labelled verify.samples can stand in for that part.")
    edits = f"; {'; '.join(reference.edits)}" if reference.edits else ""
    return ok("reference", f"the source answered as {reference.description}{edits}")


def _idle_inputs(network: Network) -> list[Finding]:
    needed = network.ancestors(network.outputs.values())
    idle = [alias for alias, port in network.inputs.items() if node_name(port.tensor) not in needed]
    if idle:
        message = f"No output depends on {listing(idle)}, yet requests must send it."
        return [warning("signature.idle-input", message, "Leave it out of model.inputs.")]
    return []


def _weak_evidence(evidence: Evidence) -> list[Finding]:
    trial = Trial({}, evidence.served_batching.joined([each.answers for each in evidence.groups()[0]]))
    if trial.tells_rows_apart or not trial.is_finite:
        return []
    message = "An output is nearly the same for every example, so the checks say little about it."
    return [warning("parity.weak-evidence", message, "Give varied, real examples in verify.samples.")]
