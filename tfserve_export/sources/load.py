"""The source stage: a network with its weights, the references to prove it against, and where it came from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfserve_export.config.heads import HeadSection, RawSettings
from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, warning
from tfserve_export.core.paths import SAMPLES
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Loss
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.graph.network import Network
from tfserve_export.graph.reference import Reference
from tfserve_export.sources.extract import extract
from tfserve_export.sources.formats.keras.as_source import source_in_memory
from tfserve_export.sources.formats.recipe.built import with_architecture
from tfserve_export.sources.graph_reference import graph_references
from tfserve_export.sources.locate import open_source
from tfserve_export.sources.reader import ReadOptions
from tfserve_export.sources.source import Selection, Source
from tfserve_export.sources.state import state_questions, with_state_ports
from tfserve_export.sources.weights.restore import Origin, restore
from tfserve_export.sources.weights.variables import large_constants, with_weights


@dataclass(frozen=True)
class Provenance:
    """The manifest's `source`."""

    path: str
    format: str
    sample: bool
    step: int | None
    sha256: str
    files: dict[str, str]


@dataclass(frozen=True)
class Stated:
    """One signature of a SavedModel."""

    method: str
    load: "Callable[[ModelSection, InputSection], Trained]"


@dataclass(frozen=True)
class Trained:
    """The part of a source that a recipe asks for. No pass has touched it."""

    name: str
    network: Network
    references: list[Reference]  # the one with the fewest edits first
    losses: dict[str, Loss]  # by output
    provenance: Provenance
    origins: dict[str, Origin]
    findings: list[Finding]
    questions: list[Question]
    uneven: list[str]  # the outputs that were ragged or sparse
    signature_key: str | None  # of the signature that the recipe starts from
    signatures: dict[str, Stated]


def load(
    origin: Any, model: ModelSection, given: InputSection, policy: RestoreSection, output: HeadSection | None = None
) -> Trained:
    """Read a model, cut out the part that the recipe asks for, and restore its weights.

    `origin` is a path, or a model in memory. The heads in `output` may need more than the recipe's outputs.
    """
    try:
        if isinstance(origin, Path):
            source = open_source(origin, ReadOptions(model=model, input=given, restore=policy))
        else:
            source = source_in_memory(origin, given)
        provenance = _provenance(source, policy)
        if source.layers.calls:  # a Keras model is whole, whoever built it
            model = model.model_copy(update={"target": None, "layers": ()})
        if model.is_built:
            source = with_architecture(source, model, given, policy)
        return _taken(
            source, provenance=provenance, model=model, given=given, policy=policy, output=output or RawSettings()
        )
    except FileNotFoundError as cause:
        raise InputError(
            f"{cause.filename} disappeared while it was read. "
            "Is a trainer deleting old checkpoints? Run again, or on a copy."
        ) from cause


def _taken(
    source: Source,
    provenance: Provenance,
    model: ModelSection,
    given: InputSection,
    policy: RestoreSection,
    output: HeadSection,
) -> Trained:
    part = extract(source, model, given, output)
    restored = restore(part.live, source, policy, given, is_built=model.is_built)
    constants = large_constants(part.network, part.live.nodes)
    types = {alias: port.dtype for alias, port in part.network.inputs.items()}
    network = with_weights(part.network, restored.values, constants)
    questions = [*source.questions, *part.questions, *restored.questions, *state_questions(network, part.state, model)]
    network, carried = with_state_ports(network, part.state, model)
    selection = Selection(
        inputs=part.endpoints.inputs,
        input_types=types,
        outputs=part.endpoints.outputs,
        constants=part.constants,
        keys=restored.keys,
        large_constants=constants,
        updates=part.updates,
        must_be_written=part.state.must_be_written,
        carried=carried,
        masks=part.masks,
    )
    references = list(filter(None, [source.original.in_framework(selection), *graph_references(source, selection)]))
    findings = part.findings + restored.findings
    if provenance.sample:
        message = "These are the bundled sample weights."
        findings.insert(0, warning("source.sample-weights", message, "Add source=PATH to export your own."))
    stated = source.signatures
    # Holding on to the source costs memory, so only where another signature may be asked for.
    keeps_source = source.has_served_signatures and list(stated) != [DEFAULT_SIGNATURE]
    signatures = {}
    if keeps_source:
        again = partial(_another_signature, source, provenance, policy, model.state)
        signatures = {key: Stated(each.method, again) for key, each in stated.items() if key != "collections"}
    outputs = part.endpoints.outputs
    uneven = {tensor for each in stated.values() for tensor in each.uneven}
    return Trained(
        name=source.location.name,
        network=network,
        references=references,
        losses={alias: source.losses[tensor] for alias, tensor in outputs.items() if tensor in source.losses},
        provenance=provenance,
        origins=restored.origins,
        findings=findings,
        questions=questions,
        uneven=[alias for alias, tensor in outputs.items() if tensor in uneven],
        signature_key=model.signature or next(iter(stated), None),
        signatures=signatures,
    )


def _another_signature(
    source: Source,
    provenance: Provenance,
    policy: RestoreSection,
    state: str | None,
    model: ModelSection,
    given: InputSection,
) -> Trained:
    """Take a further signature of the same source. It follows the recipe's `restore` and `model.state`."""
    return _taken(
        source,
        provenance=provenance,
        model=model.model_copy(update={"state": state}),
        given=given,
        policy=policy,
        output=RawSettings(),
    )


def _provenance(source: Source, policy: RestoreSection) -> Provenance:
    location, hashes = source.location, source.location.hashes()
    store = source.store
    if store and not location.files:  # a model in memory
        digest = hashlib.sha256()
        for key in store.model_keys():
            value = store.read(key, "")
            digest.update(b"".join(value.flat) if value.dtype == object else value.tobytes())
        return Provenance(
            path="", format=source.format, sample=False, step=source.step(), sha256=digest.hexdigest(), files={}
        )
    step, digests = policy.step, "".join(hashes.values())
    if isinstance(step, int) and not location.steps and layout.version_number(location.folder.name) != step:
        raise InputError(f"restore.step is {step}, but {location.path} has no steps to choose from.")
    return Provenance(
        path=str(location.path),
        format=source.format,
        sample=location.folder.is_relative_to(SAMPLES),
        step=source.step(),
        sha256=digests if len(hashes) == 1 else hashlib.sha256(digests.encode()).hexdigest(),
        files=hashes,
    )
