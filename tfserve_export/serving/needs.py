"""The flags that a server needs because of what versions hold. Every way to start one takes them from here."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.paths import Place
from tfserve_export.releases.store import VersionStore

PREFER_LITERT = "--prefer_tflite_model=true"


def flags_of_folder(version: Path) -> list[str]:
    """For one local version, published or not."""
    return _flags(layout.file_sizes(version))


def flags_of_version(store: VersionStore, version: Place) -> list[str]:
    return _flags(store.sizes(version))


def flags_of_store(store: VersionStore) -> list[str]:
    """For a folder of versions, any of which a label or a rollback may put into service without a restart.

    A flag does nothing to the versions that do not need it.
    """
    flags: set[str] = set()
    for version in store.versions().values():
        with suppress(OSError):  # pruned meanwhile, or not ours to read
            flags.update(flags_of_version(store, version))
    return sorted(flags)


def _flags(files: Collection[str]) -> list[str]:
    return [PREFER_LITERT] if layout.LITERT.name in files else []
