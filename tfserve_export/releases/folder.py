"""Versions in a local folder: each is built where no server looks, and comes and goes by one rename."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place
from tfserve_export.releases.store import Afterwards, Finish, VersionStore

_STAGING = ".staging-"
_REMOVED = ".removed-"
_GRACE_SECONDS = 60  # for an export that has made its folder, and not yet locked it


@dataclass(frozen=True)
class FolderStore(VersionStore):
    place: Path

    def versions(self) -> dict[int, Place]:
        return {number: child for number, child in layout.versions(self.place).items() if layout.graph_file(child)}

    def folders(self) -> dict[int, Place]:
        return dict(layout.versions(self.place))

    def holder_of(self, number: int) -> Place | None:
        return layout.versions(self.place).get(number)

    def sizes(self, version: Place) -> dict[str, int]:
        return {} if _local(version).is_file() else layout.file_sizes(_local(version))

    def local(self, version: Place) -> AbstractContextManager[Path]:
        return nullcontext(_local(version))

    def read(self, file: Place) -> bytes | None:
        return _local(file).read_bytes() if _local(file).is_file() else None

    def write(self, file: Place, content: bytes) -> None:
        with self._scratch() as scratch:
            (scratch / file.name).write_bytes(content)
            _flush(scratch)
            (scratch / file.name).replace(_local(file))

    def age(self, file: Place) -> float:
        return time.time() - _local(file).stat().st_mtime

    def copy_out(self, version: Place, folder: Path) -> None:
        # Without the permissions, as the copy of a read-only version gets a new manifest.
        for name in self.sizes(version):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_local(version) / name, folder / name)

    def live(self, *, weights: bool) -> AbstractContextManager[Path]:
        return nullcontext(self.place)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        with self._scratch() as scratch:
            (scratch / "model" / layout.EXTRAS).mkdir(parents=True)
            yield scratch / "model"

    def publish(self, staged: Path, version: int | None, finish: Finish, afterwards: Afterwards | None = None) -> int:
        involves_labels = afterwards is not None or (self.place / layout.MODEL_CONFIG).exists()
        with self.locked() if involves_labels else nullcontext():
            number = self._moved_in(staged, version, finish)
            if afterwards:
                afterwards(number)
        return number

    def _moved_in(self, staged: Path, version: int | None, finish: Finish) -> int:
        while True:
            number = self._next_number() if version is None else version
            if version is not None and self.holder_of(version):
                raise self.taken(version)
            finish(number)
            _flush(staged)
            self._check_policy(number)
            if version is None and number != self._next_number():
                continue  # others have published meanwhile, and this number may have been pruned already
            try:
                staged.rename(self.place / str(number))  # fails where a version of that name has appeared since
            except OSError as cause:
                if cause.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                    raise
            else:
                return number

    def _next_number(self) -> int:
        return max([0, *self.folders()]) + 1

    def remove(self, version: Place) -> None:
        """It makes no file or folder, so that it works on a full disk."""
        folder = _local(version)
        if folder.is_symlink():
            folder.unlink()
            return
        try:
            folder = folder.rename(self.place / f"{_REMOVED}{uuid.uuid4().hex[:12]}")
        except OSError as cause:
            if cause.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            for name in (*layout.GRAPH_FILES, layout.LITERT.name):  # there is no room even for a new name
                (folder / name).unlink(missing_ok=True)
        shutil.rmtree(folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with FileLock(self.place / ".lock"):
                self._clear_abandoned()
                for half_removed in self.place.glob(f"{_REMOVED}*"):
                    shutil.rmtree(half_removed, ignore_errors=True)
                yield
        except OSError as cause:
            raise InputError(
                f"Cannot change {self.place}: {cause}. Check its permissions, and the space on its disk."
            ) from cause

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A folder on the same file system, whose name is no number. It is removed with whatever is left in it."""
        scratch = self.place / f"{_STAGING}{uuid.uuid4().hex[:12]}"
        try:
            scratch.mkdir(parents=True)
            with FileLock(scratch / "lock"):  # the system releases it when this process dies, however it dies
                self._clear_abandoned(scratch)
                yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _clear_abandoned(self, own: Path | None = None) -> None:
        for scratch in self.place.glob(f"{_STAGING}*"):
            with suppress(Timeout, OSError):
                if scratch != own and ((scratch / "model").exists() or self.age(scratch) > _GRACE_SECONDS):
                    with FileLock(scratch / "lock", blocking=False):
                        shutil.rmtree(scratch)


def _local(place: Place) -> Path:
    assert isinstance(place, Path)
    return place


def _flush(folder: Path) -> None:
    """So that a power cut cannot leave a published name with empty files, and a full disk shows before the rename."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
