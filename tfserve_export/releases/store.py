"""Where the versions of one model are kept."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from tfserve_export.artefacts.manifest import parse_manifest
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place
from tfserve_export.core.phrases import listing
from tfserve_export.core.report import Export
from tfserve_export.releases.labels import ModelConfigFile

Finish = Callable[[int], None]  # writes the files that hold a version's number, and may be called again with another
Afterwards = Callable[[int], None]  # runs once the version is published, before the lock is given up

_log = logging.getLogger(__name__)


class VersionStore(ABC):
    place: Place

    @abstractmethod
    def versions(self) -> dict[int, Place]:
        """Those that have a graph, in ascending order."""

    @abstractmethod
    def folders(self) -> dict[int, Place]:
        """All that a server takes for a version, whole or not, in ascending order."""

    @abstractmethod
    def holder_of(self, number: int) -> Place | None:
        """The version, or the part of one, that has this number."""

    @abstractmethod
    def sizes(self, version: Place) -> dict[str, int]:
        """Of all its files, by their paths in it."""

    @abstractmethod
    def local(self, version: Place) -> AbstractContextManager[Path]:
        """The version as a local folder, to read."""

    @abstractmethod
    def read(self, file: Place) -> bytes | None:
        """None where there is no such file."""

    @abstractmethod
    def write(self, file: Place, content: bytes) -> None:
        """A reader finds the old content or the new, and never a part."""

    @abstractmethod
    def age(self, file: Place) -> float:
        """Seconds since it was written."""

    @abstractmethod
    def copy_out(self, version: Place, folder: Path) -> None:
        """Put all its files into a local folder."""

    @abstractmethod
    def live(self, *, weights: bool) -> AbstractContextManager[Path]:
        """A local folder with this store's highest version and its labelled ones.

        Only the highest is sure to have its variables, and only with `weights`.
        """

    @abstractmethod
    def staging(self) -> AbstractContextManager[Path]:
        """A local folder to build a version in, which no server reads."""

    @abstractmethod
    def publish(self, staged: Path, version: int | None, finish: Finish, afterwards: Afterwards | None = None) -> int:
        """Publish a staged folder as `version`, or else under the next number, and return that number."""

    @abstractmethod
    def remove(self, version: Place) -> None:
        """No server can load a part of it meanwhile. The caller holds the lock."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[object]:
        """Keeps others from labelling or removing versions."""

    def labels(self) -> dict[str, int]:
        """Each label, with the number of its version."""
        return ModelConfigFile.read(self).labels

    def version(self, number: int) -> Place:
        versions = self.versions()
        if number not in versions:
            raise InputError(f"{self.place} has no version {number}. It has: {listing(versions, 20) or 'none'}.")
        return versions[number]

    def manifest(self, version: Place) -> Export | None:
        """None for a SavedModel that another tool wrote."""
        content = self.read(version / layout.MANIFEST.as_posix())
        return None if content is None else parse_manifest(content, version)

    def chosen_version(self, choice: str | int, step: int | None) -> int | None:
        """The number that the key `version` asks for, or None for the next one."""
        if choice == "step" and step is None:
            raise InputError("version=step, but the source records no global step. Use version=next, or a number.")
        version = choice if isinstance(choice, int) else step if choice == "step" else None
        if version is not None and self.holder_of(version):
            raise self.taken(version)
        # Publishing checks this again. Here it spares the work.
        ModelConfigFile.read(self).require_room_for(max([0, *self.folders()]) + 1 if version is None else version)
        return version

    def _check_policy(self, number: int) -> None:
        """Call this just before a version appears."""
        config = ModelConfigFile.read(self)
        config.require_room_for(number)
        if config.hides(number):
            _log.warning(f"No server loads version {number} until the `specific` policy in {config.file} names it.")

    def taken(self, number: int) -> InputError:
        existing = self.holder_of(number) or self.place / str(number)
        return InputError(
            f"version: {existing} exists, and nothing is overwritten: "
            "a server never rereads a version. Use version=next."
        )
