"""The stages before anything is written: they end in a graph to serve, and the replies that it must give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfserve_export.assemble.head import Head
from tfserve_export.assemble.request import Request
from tfserve_export.assemble.wrapping import Servable, Wrapping
from tfserve_export.config.schema import Config
from tfserve_export.data.labels import read_labels
from tfserve_export.data.records import Record, RecordReader, first_samples, stacked
from tfserve_export.errors import CheckFailed, InputError
from tfserve_export.findings import Finding, warning
from tfserve_export.graph.examples import ROWS, made_up_jpeg
from tfserve_export.graph.execute import Runner
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.images.decode import JPEG_MAGIC
from tfserve_export.optimize.quantize import quantize
from tfserve_export.phrases import listing
from tfserve_export.rewrite.decoders import guard_decoders
from tfserve_export.rewrite.probe import Probe, declared_layout, probe
from tfserve_export.rewrite.servable import servable
from tfserve_export.runtime.api import to_examples
from tfserve_export.sources.load import Provenance, load
from tfserve_export.tensors import DEFAULT_SIGNATURE, Batch, Spec, cycled

Progress = Callable[[str], None]
_LOSSY_SAMPLES = 256
_PHOTO = 1536, 2048  # large enough for every reduced decoding scale


@dataclass(frozen=True)
class Candidate:
    servable: Servable
    provenance: Provenance
    findings: list[Finding]
    request: Batch
    expected: Batch  # the reply to `request`, from the source as it was before rewriting
    answer: dict[str, Any] | None
    # With lossy choices: requests, `request` first, and the replies that the graph gave without those choices.
    exact_replies: list[tuple[Batch, Batch]]

    @property
    def features(self) -> Batch:
        """What a tf.Example carries."""
        keys = self.servable.signatures[DEFAULT_SIGNATURE].keys
        return {alias: values for alias, values in self.request.items() if alias not in keys}

    def requests(self) -> dict[str, Batch]:
        """One for each signature."""
        return {
            key: self.request if key == DEFAULT_SIGNATURE else self._as_examples() for key in self.servable.signatures
        }

    def _as_examples(self) -> Batch:
        return {"inputs": np.array([each.SerializeToString() for each in to_examples(self.features)], object)}


def make_candidate(config: Config, progress: Progress) -> Candidate:
    labels = read_labels(config.labels)
    progress("Reading the source")
    network, provenance = load(config)

    progress("Recording the source's answers")
    layout = declared_layout(network, config.model.batch)
    ports = layout.ports(network)
    request = Request(config, ports)
    samples = next(iter(_samples(config, request.specs(ports), request.keys, ROWS)), [])
    if len(samples) == 1:
        samples *= 2  # one row would prove nothing about batches
    given = stacked(samples) if samples else request.examples()
    probed = probe(network, layout, request.reference(given, [sample.where for sample in samples]))
    findings = provenance.findings + request.findings + _idle_inputs(network)
    examples, answers = request.completed(given, probed.trial.inputs), probed.trial.outputs
    wrapping = Wrapping(config, request, Head(config, labels, network, answers))
    expected = wrapping.expected(examples, answers)

    progress("Rewriting the graph")
    network = _rewritten(network, probed, config)
    result = wrapping.assemble(_guarded(network, config), examples, answers)
    exact_replies = []
    if config.optimize.is_lossy:
        exact_replies = _exact_replies(wrapping, network, probed, examples)
        if config.optimize.weights != "float32":
            quantize(result.network, config.optimize.weights)
    findings += _weak_evidence(probed) + wrapping.head.idle_settings()
    return Candidate(result, provenance, findings, examples, expected, wrapping.answer(), exact_replies)


def _rewritten(network: Network, probed: Probe, config: Config) -> Network:
    try:
        return servable(network, probed, config)
    except CheckFailed:
        if not config.optimize.rewrite:
            raise
    plain = servable(load(config)[0], probed, config.optimizing(rewrite=False))
    plain.optimizations.append("None: with them, answers left the tolerance.")
    return plain


def _samples(config: Config, specs: dict[str, Spec], keys: list[str], count: int) -> list[list[Record]]:
    """The first of the user's samples."""
    reader = RecordReader(specs, keys, config.verify.label_column)
    return first_samples(reader, config.verify.samples, count) if config.verify.samples else []


def _guarded(network: Network, config: Config) -> Network:
    network = network.copy()
    guard_decoders(network, config.input.max_pixels, fast=config.optimize.fast_decode)
    return network


def _exact_replies(wrapping: Wrapping, network: Network, probed: Probe, examples: Batch) -> list[tuple[Batch, Batch]]:
    lossy = wrapping.config
    config = lossy.optimizing(fast_decode=False)
    request = Request(config, network.inputs)
    exact = replace(wrapping, config=config, request=request).assemble(
        _guarded(network, config), examples, probed.trial.outputs
    )
    signature = exact.signatures[DEFAULT_SIGNATURE]
    requests = [examples, *map(stacked, _samples(config, dict(signature.inputs), request.keys, _LOSSY_SAMPLES))]
    if lossy.optimize.fast_decode and not config.verify.samples:
        requests.append(_with_large_photos(examples))
    outputs = {alias: port.tensor for alias, port in signature.outputs.items()}
    with Runner(replace(exact.network, outputs=outputs)) as run:
        return [(each, run(each)) for each in requests]


def _with_large_photos(examples: Batch) -> Batch:
    strings = {alias: values.flat[0] for alias, values in examples.items() if values.dtype == object}
    images = [alias for alias, first in strings.items() if first.startswith(JPEG_MAGIC)]
    if not images:
        raise InputError("optimize.fast_decode needs a model that takes JPEGs. Set input=jpeg.")
    rng = np.random.default_rng(0)
    photos = np.array([made_up_jpeg(rng, *_PHOTO) for _ in range(2)], object)
    return cycled(examples, len(photos)) | dict.fromkeys(images, photos)


def _idle_inputs(network: Network) -> list[Finding]:
    needed = network.ancestors(network.outputs.values())
    if idle := [alias for alias, port in network.inputs.items() if node_name(port.tensor) not in needed]:
        message = f"No output depends on {listing(idle)}, yet requests must send it."
        return [warning("signature", message, "Leave it out of model.inputs.")]
    return []


def _weak_evidence(probed: Probe) -> list[Finding]:
    if probed.trial.tells_rows_apart or not probed.trial.is_finite:
        return []
    message = "An output is nearly the same for every example, so the checks say little about it."
    return [warning("parity", message, "Give varied, real examples in verify.samples.")]
