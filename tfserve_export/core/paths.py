"""Paths: ours, the user's, and those handed to TensorFlow."""

import gzip
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import DAMAGE, binary_kind, is_gzip, require_small_gzip

PACKAGE = Path(__file__).parents[1]
SAMPLES = PACKAGE / "samples"
SAMPLE_PREFIX = "sample:"
_ENCODING = "utf-8-sig"
_CHARACTERS_CHECKED = 4096
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<path>.*)", re.IGNORECASE | re.DOTALL)

# A wheel holds conf/ and recipes/ inside the package; a checkout, beside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = _ROOT / "conf"
RECIPES = _ROOT / "recipes"


@dataclass(frozen=True)
class Url:
    """A place in a bucket. It is no path-like object, so that it cannot reach TensorFlow or `open` by mistake."""

    scheme: str
    path: str  # the bucket, and then the key

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "Url":
        return Url(self.scheme, f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.scheme, self.path.rpartition("/")[0] or self.path)


Place = Path | Url


def local_path(text: str | Path) -> Path:
    """An absolute path. URLs are refused, so that TensorFlow is never handed one."""
    if _URL.fullmatch(str(text)):
        raise InputError(f"{text} is a URL, but only a local path is taken here. Copy the files first.")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path.expanduser raises on a name like ~draft


def place(text: str) -> Place:
    """A local path, or a URL in Google Cloud Storage or S3."""
    url = _URL.fullmatch(text)
    if not url:
        return local_path(text)
    parts = [part for part in url["path"].split("/") if part]
    if url["scheme"].lower() not in ("gs", "s3"):
        raise InputError(f"{text} is a URL, but only gs:// and s3:// are read and written. Copy the files first.")
    if not parts or {".", ".."} & set(parts):
        raise InputError(f"{text} must name a bucket, and hold no . or .. folder, as in gs://BUCKET/models.")
    return Url(url["scheme"].lower(), "/".join(parts))


def source_place(text: str) -> Place:
    """As `place`, but `sample:NAME` means bundled weights."""
    return SAMPLES / text.removeprefix(SAMPLE_PREFIX) if text.startswith(SAMPLE_PREFIX) else place(text)


@contextmanager
def open_text(file: Path, *, newline: str | None = None) -> Iterator[TextIO]:
    """Open a user's text file, which is UTF-8 with or without a byte-order mark, and may be packed as .gz."""
    opener = gzip.open if is_gzip(file) else open
    try:
        if is_gzip(file):
            require_small_gzip(file)
        with opener(file, "rt", encoding=_ENCODING, newline=newline) as stream:
            if "\0" in stream.read(_CHARACTERS_CHECKED):  # UTF-16 and some binary files are valid UTF-8
                raise _not_text(file)
            stream.seek(0)
            yield stream
    except UnicodeDecodeError as cause:
        raise _not_text(file) from cause
    except DAMAGE as cause:
        raise InputError(f"{file} cannot be unpacked: {cause}. Copy or pack it again.") from cause


def read_text(file: Path) -> str:
    with open_text(file) as stream:
        return stream.read()


def decoded_text(content: bytes, origin: Place) -> str:
    """As `read_text`, for a file whose bytes are at hand already, such as one from a bucket."""
    try:
        return content.decode(_ENCODING)
    except UnicodeDecodeError as cause:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from cause


def _not_text(file: Path) -> InputError:
    kind = None if is_gzip(file) else binary_kind(file)
    if kind:
        return InputError(f"{file} is not text, but {kind}. Give it its true ending, or write its content out as text.")
    return InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")


@contextmanager
def literal_prefix(prefix: Path) -> Iterator[str]:
    """A name for a checkpoint's files that TensorFlow, which takes every prefix for a glob, reads literally."""
    if not re.search(r"[\[\]*?\\]", prefix.as_posix()):  # where a backslash is the separator, it escapes nothing
        yield str(prefix)
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in prefix.parent.iterdir():
            if file.name.startswith(prefix.name):
                Path(folder, "link" + file.name.removeprefix(prefix.name)).symlink_to(file)
        yield str(Path(folder, "link"))
