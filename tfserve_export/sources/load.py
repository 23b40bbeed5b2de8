"""The source stage: from the configuration to a network with its weights, and a record of where they came from."""

import hashlib
from dataclasses import dataclass
from typing import Any

from tfserve_export import layout
from tfserve_export.config.schema import Config
from tfserve_export.errors import InputError
from tfserve_export.findings import Finding, warning
from tfserve_export.graph.network import Network
from tfserve_export.paths import SAMPLES
from tfserve_export.sources import open_source
from tfserve_export.sources.built import with_architecture
from tfserve_export.sources.extract import extract
from tfserve_export.sources.locate import Location
from tfserve_export.sources.restore import restore
from tfserve_export.sources.source import Source


@dataclass(frozen=True)
class Provenance:
    name: str
    source: dict[str, Any]
    weights: dict[str, dict[str, Any]]
    findings: list[Finding]


def load(config: Config) -> tuple[Network, Provenance]:
    assert config.source
    try:
        source = open_source(config.source, config.restore, weights_only=config.model.is_built)
        record = _record(source, config)
        if config.model.is_built:
            source = with_architecture(source, config)
        network = extract(source, config)
        restored = restore(network, source, config)
    except FileNotFoundError as cause:
        raise InputError(
            f"{cause.filename} disappeared while it was read. "
            "Is a trainer deleting old checkpoints? Run again, or on a copy."
        ) from cause
    findings = restored.findings
    if record["sample"]:
        findings.insert(
            0, warning("source", "These are the bundled sample weights.", "Add source=PATH to export your own.")
        )
    return network, Provenance(config.name or default_name(source.location), record, restored.origins, findings)


def default_name(location: Location) -> str:
    is_one_file = location.kind in ("frozen graph", "Keras file")
    return location.path.stem if is_one_file else layout.model_name(location.folder.resolve())


def _record(source: Source, config: Config) -> dict[str, Any]:
    location, hashes = source.location, source.location.hashes()
    step, digests = config.restore.step, "".join(hashes.values())
    if isinstance(step, int) and not location.steps and layout.version_number(location.folder.name) != step:
        raise InputError(f"restore.step is {step}, but {location.path} has no steps to choose from.")
    return {
        "path": str(location.path),
        "format": source.format,
        "sample": location.folder.is_relative_to(SAMPLES),
        "step": source.step(),
        "sha256": digests if len(hashes) == 1 else hashlib.sha256(digests.encode()).hexdigest(),
        "files": hashes,
    }
