"""What an export did: returned to the caller, and stored with the version as its manifest."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfserve_export.errors import InputError
from tfserve_export.findings import Finding
from tfserve_export.layout import MANIFEST

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Export:
    """A published version. docs/exports.md describes each field."""

    path: Path
    name: str
    version: int
    created: str
    tools: dict[str, str]
    config: dict[str, Any]
    source: dict[str, Any]
    weights: dict[str, dict[str, Any]]
    signatures: dict[str, dict[str, Any]]
    answer: dict[str, Any] | None
    repairs: list[str]
    optimizations: list[str]
    checks: list[Finding]
    metrics: dict[str, float]


def write_manifest(export: Export, folder: Path) -> None:
    fields = {"format_version": FORMAT_VERSION, **asdict(export)}
    del fields["path"]  # version folders get copied elsewhere
    (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Export | None:
    """The report stored in a version folder, or None for a SavedModel that another tool wrote."""
    file = folder / MANIFEST
    if not file.is_file():
        return None
    try:
        fields = json.loads(file.read_bytes())
        if (found := fields.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"{file} has format version {found}, above {FORMAT_VERSION}. Upgrade tfserve-export.")
        return Export(**{**fields, "path": folder, "checks": [Finding(**check) for check in fields["checks"]]})
    except (ValueError, KeyError, TypeError) as cause:
        raise InputError(f"{file} is not a manifest ({cause!r}). Restore it, or delete it.") from cause
