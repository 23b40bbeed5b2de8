"""The checks. `examine` gates our own exports and is all that `check` does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfserve_export.artefacts.base import Artefact, LoadedArtefact
from tfserve_export.artefacts.manifest import stored_description
from tfserve_export.artefacts.savedmodel.artefact import SavedModelArtefact
from tfserve_export.artefacts.savedmodel.folder import folder_rules
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.artefacts.savedmodel.warmup import recorded_requests
from tfserve_export.config.schema import TargetSection
from tfserve_export.core import layout
from tfserve_export.core.description import Description
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.data.records import RecordReader, first_samples, stacked
from tfserve_export.graph.examples import ROWS
from tfserve_export.proof.behaviour import behaviour
from tfserve_export.proof.both_files import with_litert_findings


@dataclass(frozen=True)
class Examined:
    findings: list[Finding]
    model: LoadedArtefact | None  # None if it does not load


def check(path: Path, target: TargetSection, samples: Path | None = None) -> dict[Path, list[Finding]]:
    """The findings on a SavedModel, or on a folder of versions and on each of them."""
    base = path.parent if path.name in layout.GRAPH_FILES else path
    if not base.is_dir():
        raise InputError(f"{path} is not a folder. check takes a SavedModel's folder; inspect takes any model file.")
    findings, folders = folder_rules(base)
    results = {base: findings} if findings else {}
    for folder in folders:
        try:
            description = stored_description(folder)
            requests = _requests(folder, samples, description)
            with examine(
                SavedModelArtefact(target),
                folder,
                tolerance=Tolerance(),
                requests=requests,
                varies_with_the_batch=description.varies_with_the_batch,
            ) as examined:
                findings = examined.findings
                if (folder / layout.LITERT).is_file():
                    findings = with_litert_findings(findings, folder, examined.model, requests, server=target.version)
        except InputError as cause:
            if samples:
                raise
            findings = [error("load.unreadable", str(cause), "Copy the version again.")]
        results[folder] = results.get(folder, []) + findings
    return results


def _requests(folder: Path, samples: Path | None, description: Description) -> dict[str, Batch]:
    """The first of the user's samples, else the rows that the version was exported with, for serving_default."""
    if samples is None:
        return recorded_requests(folder)
    signature = read_saved_model(folder).signatures.get(DEFAULT_SIGNATURE)
    if signature is None:
        return {}
    reader = RecordReader(signature.inputs, signature.keys, defaults=description.request.defaults)
    return {DEFAULT_SIGNATURE: stacked(first_samples(reader, samples, ROWS)[0])}


@contextmanager
def examine(
    artefact: Artefact, folder: Path, *, tolerance: Tolerance, requests: dict[str, Batch], varies_with_the_batch: bool
) -> Iterator[Examined]:
    """Hold one version against the rules, load it, and run `requests` (by signature), or made-up ones, through it.

    A reply that `varies_with_the_batch` may rightly differ from that to a row alone. Only parity can judge that.
    """
    opened = artefact.open(folder)
    if opened.model is None:
        yield Examined(opened.findings, None)
        return
    with opened.model as model:
        findings = opened.findings + behaviour(opened, tolerance, requests, compares_rows=not varies_with_the_batch)
        del opened  # whose graph holds a copy of every constant
        yield Examined(findings, model)
