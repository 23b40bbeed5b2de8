"""The flags that a server needs because of what versions hold. Every way to start one takes them from here."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tfserve_export.config.server_ops import ENABLE_XLA
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place
from tfserve_export.releases.store import VersionStore

PREFER_LITERT = "--prefer_tflite_model=true"
# A node's op, in a binary graph or a text one. Parsing the graph would import TensorFlow, which takes seconds.
_XLA_NODE = re.compile(rb'\x12[\x06-\x28]Xla[A-Z]\w{2,}[\x1a"*]'), re.compile(rb'op: *"Xla[A-Z]')


def flags_of_folder(version: Path) -> list[str]:
    """For one local version, published or not."""
    graph = layout.graph_file(version)
    return _flags(layout.file_sizes(version), needs_xla=graph is not None and _has_xla_ops(graph.read_bytes()))


def flags_of_version(store: VersionStore, version: Place) -> list[str]:
    if isinstance(version, Path):
        return flags_of_folder(version)
    files = store.sizes(version)
    return _flags(files, needs_xla=_needs_xla_in_a_bucket(store, version, files))


def flags_of_store(store: VersionStore) -> list[str]:
    """For a folder of versions, any of which a label or a rollback may put into service without a restart.

    A flag does nothing to the versions that do not need it.
    """
    flags: set[str] = set()
    for version in store.versions().values():
        with suppress(OSError):  # pruned meanwhile, or not ours to read
            flags.update(flags_of_version(store, version))
    return sorted(flags)


def _flags(files: Collection[str], *, needs_xla: bool) -> list[str]:
    is_needed = {PREFER_LITERT: layout.LITERT.name in files, ENABLE_XLA: needs_xla}
    return [flag for flag in is_needed if is_needed[flag]]


def _needs_xla_in_a_bucket(store: VersionStore, version: Place, files: Collection[str]) -> bool:
    """A sound manifest spares the download of the graph."""
    with suppress(InputError):
        manifest = store.manifest(version)
        if manifest:
            return any(finding.code == "ops.needs-xla" for finding in manifest.checks)
    return any(_has_xla_ops(store.read(version / name) or b"") for name in layout.GRAPH_FILES if name in files)


def _has_xla_ops(graph: bytes) -> bool:
    return any(pattern.search(graph) for pattern in _XLA_NODE)
