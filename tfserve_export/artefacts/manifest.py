"""The report of an export, as it is stored with the version."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from tfserve_export.artefacts import format_1
from tfserve_export.artefacts.card import write_card
from tfserve_export.core.description import Description
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.layout import MANIFEST, file_sizes
from tfserve_export.core.paths import Place
from tfserve_export.core.report import Export

FORMAT_VERSION = 2
_DESCRIPTION = TypeAdapter(Description)


@dataclass(frozen=True)
class FileRecord:
    """What one file of a version was when it was published."""

    bytes: int
    sha256: str

    @classmethod
    def of(cls, file: Path) -> "FileRecord":
        with file.open("rb") as stream:
            return cls(file.stat().st_size, hashlib.file_digest(stream, "sha256").hexdigest())


def write_manifest(export: Export, folder: Path) -> None:
    """Write it last, as it records every other file in the folder. The model card restates it, so that comes too."""
    write_card(export, folder)
    files = {name: asdict(FileRecord.of(folder / name)) for name in file_sizes(folder) if name != MANIFEST.as_posix()}
    fields = {"format_version": FORMAT_VERSION, **asdict(export), "files": files}
    del fields["path"]  # version folders get copied elsewhere
    (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Export | None:
    """The report stored in a version folder, or None for a SavedModel that another tool wrote."""
    file = folder / MANIFEST
    return parse_manifest(file.read_bytes(), folder) if file.is_file() else None


def stored_description(folder: Path, otherwise: Description | None = None) -> Description:
    """`otherwise` is for a SavedModel that another tool wrote."""
    manifest = read_manifest(folder)
    return manifest.description if manifest else otherwise or Description()


def recorded_files(manifest: bytes | None) -> dict[str, FileRecord]:
    """By their paths in the version. Empty where the manifest is absent, damaged or older than this record."""
    try:
        return {name: FileRecord(**record) for name, record in json.loads(manifest or b"")["files"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def parse_manifest(content: bytes, version: Place) -> Export:
    file, path = version / MANIFEST.as_posix(), version if isinstance(version, Path) else str(version)
    try:
        fields = json.loads(content)
        if (found := fields.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"{file} has format version {found}, above {FORMAT_VERSION}. Upgrade tfserve-export.")
        if found == 1:
            fields = format_1.migrated(fields, version if isinstance(version, Path) else None)
        fields.pop("files", None)
        description = _DESCRIPTION.validate_python(fields["description"])
        checks = [Finding(**check) for check in fields["checks"]]
        return Export(**{**fields, "path": path, "description": description, "checks": checks})
    except (ValueError, KeyError, TypeError, AttributeError) as cause:
        raise InputError(f"{file} is not a manifest ({cause!r}). Restore it, or delete it.") from cause
