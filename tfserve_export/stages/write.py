"""Write a candidate into a version's folder, with the warm-up records and the sample request."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfserve_export.artefacts.base import Artefact
from tfserve_export.artefacts.savedmodel.merge import merged
from tfserve_export.artefacts.savedmodel.sample import write_sample
from tfserve_export.artefacts.savedmodel.warmup import write_warmup
from tfserve_export.config.schema import Config
from tfserve_export.core import layout
from tfserve_export.core.findings import warning
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, joined
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.prove import Written
from tfserve_export.study.evidence import Example

_NOTHING_TO_PUBLISH = warning(
    "warm-up.nothing-to-publish",
    "The source takes none of the made-up rows, so the version has no sample request and no warm-up records.",
    "If your samples may be published, set verify.publish_samples=true.",
)


def write(candidate: Candidate, artefact: Artefact, folder: Path, *, beside: Sequence[Candidate]) -> Written:
    """Write the model in place of any earlier attempt. The signatures of `beside` go into the same model."""
    servable = merged(candidate.assembled(), [each.assembled() for each in beside])
    artefact.erase(folder)
    artefact.write(servable, folder)
    return Written(
        artefact=artefact,
        folder=folder,
        servable=servable,
        candidate=candidate,
        beside=beside,
        wrongly_stored=artefact.wrongly_stored(servable, folder),
    )


def with_requests(written: Written, config: Config) -> Written:
    """Add the warm-up records and the sample request, which all of a version's formats share."""
    public = written.candidate.promised.publishable(with_samples=config.verify.publish_samples)
    if not public:
        return replace(written, findings=[_NOTHING_TO_PUBLISH])
    (written.folder / layout.EXTRAS).mkdir(exist_ok=True)
    _write_warmup(written, public, config.serving.warmup_batches)
    _write_sample(written, public[0])
    return written


def _write_warmup(written: Written, public: list[Example], batch_sizes: Sequence[int]) -> None:
    """A kept signature has only made-up examples, so its ordinary request may be published as it is."""
    interface = written.candidate.interface
    rows = joined([each.query.request for each in public])
    requests = written.ordinary_requests() | {key: interface.feeds(key, rows) for key in interface.signature_keys}
    methods = {key: written.servable.signatures[key].method for key in interface.signature_keys[1:]}
    write_warmup(written.folder, requests, methods, batch_sizes)


def _write_sample(written: Written, example: Example) -> None:
    request = example.query.request
    reply = written.candidate.interface.expected(DEFAULT_SIGNATURE, request, example.answers)
    ports = written.servable.signatures[DEFAULT_SIGNATURE].outputs
    write_sample(written.folder, request, {alias: ports[alias].array(values) for alias, values in reply.items()})
