"""Whether a published version is still what a server can load.

Each function returns the reason why it is not, or None.
"""

import re
from pathlib import Path

from tfserve_export.artefacts.manifest import FileRecord, recorded_files
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place
from tfserve_export.releases.store import VersionStore

_SHARD = re.compile(r"variables/variables\.data-\d+-of-(?P<count>\d+)")
_INDEX = f"{layout.VARIABLES.as_posix()}.index"
_MODEL_FILES = (*layout.GRAPH_FILES, "fingerprint.pb", layout.LITERT.name)
_MODEL_FOLDERS = ("variables/", "assets/")
_GONE = "it has just been removed"


def listed_fault(store: VersionStore, version: Place) -> str | None:
    """What is wrong with a version, as far as the names and sizes of its files tell. That is quick to check."""
    try:
        return _fault_of_sizes(store.sizes(version), _record(store.read(version / layout.MANIFEST.as_posix())))
    except FileNotFoundError:
        return _GONE


def stored_fault(store: VersionStore, version: Place) -> str | None:
    """After reading all of it."""
    if fault := listed_fault(store, version):
        return fault
    try:
        with store.local(version) as folder:
            return folder_fault(folder)
    except (FileNotFoundError, InputError):
        if listed_fault(store, version):
            return _GONE
        raise


def folder_fault(folder: Path) -> str | None:
    """After reading all of a local version. TensorFlow reads what the manifest has no record of."""
    manifest, warmup = folder / layout.MANIFEST, folder / layout.WARMUP
    content = manifest.read_bytes() if manifest.is_file() else None
    record = _record(content)
    if fault := _fault_of_sizes(layout.file_sizes(folder), record):
        return fault
    for name, published in record.items():
        if FileRecord.of(folder / name) != published:
            return f"{name} has another checksum than when it was published"
    # Warm-up records of the user's own are no damage, as long as they can be read.
    published_warmup = recorded_files(content).get(layout.WARMUP.as_posix())
    has_other_warmup = warmup.is_file() and FileRecord.of(warmup) != published_warmup
    has_other_litert = (folder / layout.LITERT).is_file() and layout.LITERT.name not in record
    if record and not has_other_warmup and not has_other_litert:
        return None

    from tfserve_export.releases.unrecorded import litert_fault, model_fault, warmup_fault  # imports TensorFlow

    fault = None if record else model_fault(folder)
    return fault or litert_fault(folder) or warmup_fault(folder)


def is_part_of_a_model(sizes: dict[str, int]) -> bool:
    """Whether a folder with these files is what is left of a SavedModel, and not something else with a number."""
    if any(name in sizes for name in (*layout.GRAPH_FILES, layout.MANIFEST.as_posix())):
        return True
    return all(_is_loaded(name) or name.startswith(f"{layout.EXTRAS}/") for name in sizes)


def _is_loaded(name: str) -> bool:
    return name in _MODEL_FILES or name.startswith(_MODEL_FOLDERS)


def _record(manifest: bytes | None) -> dict[str, FileRecord]:
    """Of the model itself. A user may edit the Dockerfile, or delete the sample request."""
    return {name: published for name, published in recorded_files(manifest).items() if _is_loaded(name)}


def _fault_of_sizes(sizes: dict[str, int], record: dict[str, FileRecord]) -> str | None:
    for name, published in record.items():
        if name not in sizes:
            return f"it has no {name}"
        if sizes[name] != published.bytes:
            return f"{name} has {sizes[name]:,} bytes, but was published with {published.bytes:,}"
    graphs = [name for name in layout.GRAPH_FILES if name in sizes]
    if not graphs:
        return f"it has no {layout.GRAPH_FILES[0]}"
    if not sizes[graphs[0]]:
        return f"{graphs[0]} is empty"
    shards = [match for match in map(_SHARD.fullmatch, sizes) if match]
    if shards and _INDEX not in sizes:
        return f"it has no {_INDEX}"
    if shards and len(shards) < int(shards[0]["count"]):
        return f"it has {len(shards)} of its {int(shards[0]['count'])} files of weights"
    return None
