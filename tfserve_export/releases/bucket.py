"""Versions in a bucket, which has no rename.

An export claims its number with a conditional write, and uploads its files to a folder that no server reads. Under the
lock it checks that the claim is still its own, and copies them within the store: the graph last, as nothing loads
without it. What a killed export left is also cleared under the lock, so no version is cleared as it is published.
"""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.phrases import listing
from tfserve_export.releases.objects import Objects
from tfserve_export.releases.owners import is_known_dead, owner_record
from tfserve_export.releases.store import Afterwards, Finish, VersionStore

# An owner on another machine counts as dead after this long.
CLAIM_SECONDS = 3600
LOCK_SECONDS = 300
_POLL_SECONDS = 0.5
_COPIES_AT_ONCE = 8
_SPENT = ".spent"  # marks a number whose files are to go, and which is not given out again


class BucketStore(VersionStore):
    place: Url

    def __init__(self, place: Url) -> None:
        self.place, self._objects = place, Objects(place)
        self._claims, self._uploads = place / ".claims", place / ".uploads"

    def versions(self) -> dict[int, Place]:
        folders = layout.versions_among(self._objects.sizes(self.place))
        return {number: self.place / folder for number, folder in folders.items()}

    def folders(self) -> dict[int, Place]:
        numbers = {name: layout.version_number(name) for name in self._objects.children(self.place)}
        names = {number: name for name, number in numbers.items() if number is not None}
        return {number: self.place / names[number] for number in sorted(names)}

    def holder_of(self, number: int) -> Place | None:
        return self.place / str(number) if number in self._numbers_in_use() else None

    def taken(self, number: int) -> InputError:
        spent = self._claims / f"{number}{_SPENT}"
        if self._objects.is_file(spent):
            return InputError(
                f"version: an export of {number} was cut short, and a server that saw it may not load that number "
                f"again. Use version=next, or delete {spent} and restart the server."
            )
        return super().taken(number)

    def sizes(self, version: Place) -> dict[str, int]:
        return self._objects.sizes(_remote(version))

    @contextmanager
    def local(self, version: Place) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            self.copy_out(version, Path(folder))
            yield Path(folder)

    def read(self, file: Place) -> bytes | None:
        return self._objects.read(_remote(file))

    def write(self, file: Place, content: bytes) -> None:
        draft = self._uploads / "draft" / file.name
        self._objects.write(draft, content)  # damage shows before the copy
        self._objects.copy(draft, _remote(file))
        self._objects.delete(draft)

    def age(self, file: Place) -> float:
        return self._objects.age(_remote(file))

    def copy_out(self, version: Place, folder: Path) -> None:
        self._objects.download(_remote(version), self._objects.sizes(_remote(version)), folder)

    @contextmanager
    def live(self, *, weights: bool) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            versions = self.versions()
            highest = max(versions, default=None)
            for number in versions.keys() & {highest, *self.labels().values()}:
                sizes = self.sizes(versions[number])
                if not weights or number != highest:
                    sizes = {name: size for name, size in sizes.items() if not name.startswith("variables/")}
                    sizes.pop(layout.LITERT.name, None)
                self._objects.download(_remote(versions[number]), sizes, Path(folder, str(number)))
            yield Path(folder)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        with self.locked():  # shows before the work, not after it, that the bucket cannot be written
            pass
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model", layout.EXTRAS).mkdir(parents=True)
            yield Path(folder, "model")

    def publish(self, staged: Path, version: int | None, finish: Finish, afterwards: Afterwards | None = None) -> int:
        with owner_record() as owner:
            number, upload = self._claimed(version, owner), self._upload_of(owner)
            try:
                finish(number)
                names = self._upload(staged, upload)
                with self.locked():
                    self._copy_in(upload, names, number, owner)
                    if afterwards:
                        afterwards(number)
            finally:
                with suppress(InputError):  # else the next run does it
                    if self._objects.read(self._claims / str(number)) == owner:
                        self._release(number)
                    self._delete_files(upload)
        return number

    def remove(self, version: Place) -> None:
        spent = self._claims / f"{version.name}{_SPENT}"
        self._objects.write(spent, b"")
        self._delete_folder(_remote(version))
        self._objects.delete(spent)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = self.place / ".lock"
        with owner_record() as owner:
            while not self._objects.create(lock, owner):
                holder = self._objects.read(lock)
                if holder is not None and self._is_gone(lock, holder, LOCK_SECONDS):
                    self._break(lock, holder, owner)
                time.sleep(_POLL_SECONDS)
            try:
                self._clear_abandoned()
                yield
            finally:
                if self._objects.read(lock) == owner:  # else it expired, and is another's by now
                    self._objects.delete(lock)

    def _break(self, lock: Url, holder: bytes, owner: bytes) -> None:
        """Only one may do it, or a second would delete the lock that the first has taken since."""
        turn = self.place / ".lock.breaking"
        if self._objects.create(turn, owner):
            if self._objects.read(lock) == holder:
                self._objects.delete(lock)
            self._objects.delete(turn)
        elif (other := self._objects.read(turn)) and self._is_gone(turn, other, LOCK_SECONDS):
            self._objects.delete(turn)

    def _is_gone(self, url: Url, owner: bytes, seconds: float) -> bool:
        return is_known_dead(owner) or self._objects.age(url) > seconds

    def _numbers_in_use(self, own_claim: str = "") -> set[int]:
        # Claims first: one is only ever deleted after something else has come to hold its number.
        claims = [name.removesuffix(_SPENT) for name in self._objects.children(self._claims) if name != own_claim]
        numbers = map(layout.version_number, claims + self._objects.children(self.place))
        return {number for number in numbers if number is not None}

    def _claimed(self, version: int | None, owner: bytes) -> int:
        while True:
            number = max([0, *self._numbers_in_use()]) + 1 if version is None else version
            claim = self._claims / str(number)
            if self._objects.create(claim, owner):
                if number not in self._numbers_in_use(own_claim=claim.name):
                    return number
                self._objects.delete(claim)  # another export has come and gone in between
            if version is not None:
                raise self.taken(version)

    def _upload_of(self, owner: bytes) -> Url:
        return self._uploads / hashlib.sha256(owner).hexdigest()[:16]

    def _upload(self, staged: Path, upload: Url) -> list[str]:
        """Returns the names of the files, once each has arrived."""
        sizes = layout.file_sizes(staged)
        for name in sizes:
            self._objects.upload(staged / name, upload / name)
        stored = self._objects.sizes(upload)
        if wrong := [name for name, size in sizes.items() if stored.get(name) != size]:
            raise InputError(f"{listing(wrong)} did not arrive whole in {self.place}. Nothing was published.")
        return list(sizes)

    def _copy_in(self, upload: Url, names: list[str], number: int, owner: bytes) -> None:
        folder = self.place / str(number)

        def copy(name: str) -> None:
            self._objects.copy(upload / name, folder / name)

        def require_claim() -> None:
            if self._objects.read(self._claims / str(number)) != owner:
                raise InputError(f"The upload to {folder} took so long that another run cleared it. Export again.")

        require_claim()
        self._check_policy(number)
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:  # a server sees the folder from its first file on
            list(pool.map(copy, [name for name in names if not layout.arrival_order(name)]))
        require_claim()  # a slow copy can outlast the lock
        for name in sorted(filter(layout.arrival_order, names), key=layout.arrival_order):
            copy(name)
        self._objects.delete(self._claims / str(number))

    def _clear_abandoned(self) -> None:
        # Uploads first: each has its claim before its first file.
        unclaimed = {self._uploads / name for name in self._objects.children(self._uploads)}
        folders = self._objects.children(self.place)
        for name in self._objects.children(self._claims):
            number, claim = layout.version_number(name.removesuffix(_SPENT)), self._claims / name
            if number is None:
                continue
            if name.endswith(_SPENT):
                if name.removesuffix(_SPENT) in folders:
                    self._release(number)
                continue
            owner = self._objects.read(claim) or b""
            if self._is_gone(claim, owner, CLAIM_SECONDS):
                self._release(number)
            else:
                unclaimed.discard(self._upload_of(owner))
        for upload in unclaimed:
            self._delete_files(upload)

    def _release(self, number: int) -> None:
        """Give up a claim. A version whose graph has arrived is whole, and stays; a part of one goes."""
        folder = self.place / str(number)
        is_seen = folder.name in self._objects.children(self.place)
        if is_seen and not any(self._objects.is_file(folder / name) for name in layout.GRAPH_FILES):
            self._objects.write(self._claims / f"{number}{_SPENT}", b"")
            self._delete_folder(folder)
        self._objects.delete(self._claims / str(number))

    def _delete_files(self, folder: Url) -> None:
        """What a server would load goes first."""
        for name in sorted(self._objects.sizes(folder), key=layout.arrival_order, reverse=True):
            self._objects.delete(folder / name)

    def _delete_folder(self, folder: Url) -> None:
        """Delete its files and also its markers, any of which a server would go on taking for a version."""
        self._delete_files(folder)
        for marker in self._objects.markers(folder):
            self._objects.delete(marker)


def _remote(place: Place) -> Url:
    assert isinstance(place, Url)
    return place
