"""Unpack a zip or tar archive that a stranger may have made: plain files only, within a folder and within limits."""

import errno
import gzip
import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, Self

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import DAMAGE

MAX_BYTES = 20_000_000_000
MAX_ENTRIES = 20_000
MAX_RATIO = 200
FREE_BYTES = 64_000_000  # up to which any ratio is taken, since weights may be mostly zeros
ENDING = re.compile(r"\.(zip|tar\.gz|tgz|tar)$", re.IGNORECASE)

_ZIP, _GZIP, _TAR = b"PK\x03\x04", b"\x1f\x8b\x08", b"ustar"
_TAR_MARK_AT = 257
_CHUNK_BYTES = 1 << 20
_LONGEST_LINK = 4096
_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800  # flags of a zip entry
_BOUNDED_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # zipfile expands a block of any other whole
_BY_HAND = "If you trust it, unpack it yourself and name the folder."


def is_archive(file: Path) -> bool:
    """Told from its content. Keras and PyTorch save one model as a zip, and those are not archives here."""
    if not file.is_file():
        return False
    if _starts_with(file, _ZIP):
        names = zipped_names(file)
        if not names:  # it is damaged, which `unpack` will say
            return bool(ENDING.search(file.name))
        return not (_is_keras(file, names) or is_pytorch(names))
    try:
        with _tar_stream(file) as stream:
            return stream.read(tarfile.BLOCKSIZE).startswith(_TAR, _TAR_MARK_AT)
    except DAMAGE:
        return bool(ENDING.search(file.name))


def zipped_names(file: Path) -> list[str]:
    """Empty for a damaged zip."""
    with suppress(*DAMAGE, ValueError, NotImplementedError), zipfile.ZipFile(file) as archive:
        return archive.namelist()
    return []


def is_pytorch(zipped: list[str]) -> bool:
    """`torch.save`, TorchScript and `torch.export` each write one folder, with these files in it."""
    inside = {name.partition("/")[2] for name in zipped}
    has_version = not inside.isdisjoint({"version", ".data/version"})
    return "archive_format" in inside or (has_version and "data.pkl" in inside)


def is_litter(name: str) -> bool:
    """What macOS adds to an archive, or to a disk of another system."""
    return name == "__MACOSX" or name.startswith("._")


def require_zip_within_limits(file: Path) -> None:
    """By the sizes that it states, beyond which zipfile never reads."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    _require_few(file, len(members))
    _Allowance(file).spend(sum(member.file_size for member in members))
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise InputError(f"{file} needs a password. {_BY_HAND}")
    if any(member.compress_type not in _BOUNDED_METHODS for member in members):
        raise InputError(f"{file} is compressed by another method than deflate. {_BY_HAND}")


def unpack(archive: Path, folder: Path) -> list[str]:
    """Write the archive's files into `folder`. Returns the names of its links, which are left out."""
    allowance = _Allowance(archive)
    entries = _zip_entries(archive) if _starts_with(archive, _ZIP) else _tar_entries(archive)
    links = []
    try:
        for count, entry in enumerate(entries, 1):
            _require_few(archive, count)
            name = _safe_name(archive, entry.name)
            if any(map(is_litter, name.parts)):
                continue
            if entry.link is not None:
                _require_harmless_link(archive, name, entry.link)
                links.append(str(name))
            elif entry.content:
                _write(entry.content, folder / name, allowance)
    except (*DAMAGE, tarfile.TarError, ValueError, NotImplementedError, RecursionError) as cause:
        raise _damaged(archive, cause) from cause
    except OSError as cause:
        if cause.errno == errno.EINVAL and cause.filename is None:  # of a seek, and not of a name
            raise _damaged(archive, "an entry lies outside the file") from cause
        raise InputError(
            f"{archive} cannot be unpacked: {cause.strerror or cause}. "
            "If the temporary folder is full, name another in TMPDIR."
        ) from cause
    return links


@dataclass(frozen=True)
class _Entry:
    name: str
    content: IO[bytes] | None = None  # of a plain file
    link: str | None = None  # where it leads, from its own folder


class _Allowance:
    """Counts the bytes that come out of an archive."""

    def __init__(self, archive: Path) -> None:
        self._archive, self._spent = archive, 0
        self._packed = archive.stat().st_size
        self._limit = min(max(FREE_BYTES, MAX_RATIO * self._packed), MAX_BYTES)

    def spend(self, count: int) -> None:
        self._spent += count
        if self._spent > self._limit:
            raise InputError(
                f"{self._archive} has {self._packed:,} bytes, and unpacks to more than the limit of "
                f"{self._limit:,} for an archive of that size. {_BY_HAND}"
            )


class _CountedStream:
    """Holds all of a tar stream to the limit, since its headers and what is skipped cost time and memory too."""

    def __init__(self, stream: Any, archive: Path) -> None:
        self._stream, self._allowance = stream, _Allowance(archive)

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self._allowance.spend(len(chunk))
        return chunk


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end, which would lose the later files in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as cause:
            raise tarfile.ReadError(str(cause)) from cause


def _damaged(archive: Path, why: object) -> InputError:
    return InputError(f"{archive} is truncated or damaged: {why}. Copy or pack it again.")


def _starts_with(file: Path, mark: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(mark)) == mark


def _is_keras(file: Path, zipped: list[str]) -> bool:
    return "config.json" in zipped and ("model.weights.h5" in zipped or file.suffix.lower() == ".keras")


def _tar_stream(file: Path) -> Any:
    return gzip.open(file) if _starts_with(file, _GZIP) else file.open("rb")


def _zip_entries(file: Path) -> Iterator[_Entry]:
    require_zip_within_limits(file)
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            name = _zipped_name(member)
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield _Entry(name, link=content.read(_LONGEST_LINK).decode(errors="replace"))
                else:
                    yield _Entry(name, None if name.endswith(("/", "\\")) else content)


def _zipped_name(member: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 without saying so."""
    if not member.flag_bits & _NAMED_IN_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _tar_entries(file: Path) -> Iterator[_Entry]:
    with _tar_stream(file) as stream:
        counted: Any = _CountedStream(stream, file)
        stated = _Allowance(file)
        with tarfile.open(fileobj=counted, mode="r|", tarinfo=_CheckedHeader) as archive:
            for member in archive:
                stated.spend(member.size)
                if member.issym():
                    yield _Entry(member.name, link=member.linkname)
                elif member.islnk():  # whose target is named from the top
                    to_the_top = "../" * len(PurePosixPath(member.name).parent.parts)
                    yield _Entry(member.name, link=posixpath.join(to_the_top, member.linkname))
                else:
                    yield _Entry(member.name, archive.extractfile(member) if member.isfile() else None)
        while counted.read(_CHUNK_BYTES):  # gzip compares its checksum only at the very end
            pass


def _require_few(archive: Path, count: int) -> None:
    if count > MAX_ENTRIES:
        raise InputError(f"{archive} has more than the limit of {MAX_ENTRIES:,} entries. {_BY_HAND}")


def _safe_name(archive: Path, name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))  # as some programs on Windows write it
    if path.is_absolute() or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
        raise InputError(
            f"{archive} has the entry {name!r}, which leads out of its folder. Pack the model's own folder again."
        )
    return path


def _require_harmless_link(archive: Path, name: PurePosixPath, target: str) -> None:
    """A link is left out only if the search for models finds what it leads to just as well, and no version is lost."""
    reached = posixpath.normpath(name.parent / target.replace("\\", "/"))
    leads_out = reached.partition("/")[0] in ("", "..")
    is_version = layout.version_number(name.name) is not None
    if leads_out or is_version or _brings_to_light(name, PurePosixPath(reached)):
        where = ", which leads out of its folder" if leads_out else ""
        raise InputError(
            f"{archive} has the link {str(name)!r} to {target!r}{where}, and no link is followed. "
            "Pack the files themselves, as `tar --dereference --hard-dereference` does."
        )


def _brings_to_light(link: PurePosixPath, target: PurePosixPath) -> bool:
    """As model.keras does that leads to blobs/3f2a, or to .store/model.keras."""
    link_is_hidden, target_is_hidden = (any(part.startswith(".") for part in each.parts) for each in (link, target))
    return not link_is_hidden and (target_is_hidden or link.suffix not in ("", target.suffix))


def _write(content: IO[bytes], file: Path, allowance: _Allowance) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        while chunk := content.read(_CHUNK_BYTES):
            allowance.spend(len(chunk))
            stream.write(chunk)
