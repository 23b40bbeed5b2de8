"""Files that are not plain text: what they are called, and how much they may unpack to."""

import gzip
import re
import zipfile
import zlib
from pathlib import Path

from tfserve_export.core.errors import InputError

MAX_UNPACKED_BYTES = 256_000_000
_MAX_GZIP_RATIO = 100  # gzip is streamed, so a large file may unpack to more than the limit
DAMAGE = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError)
_STARTS = {
    "a Python pickle, as pickle and joblib write": rb"\x80[\x02-\x05]",
    "zlib data, such as a compressed joblib file": rb"\x78[\x01\x9c\xda]|\x78\x5e.{0,60}[\x00-\x08]",
    "a zip archive, such as an .xlsx, .npz or .keras file": rb"PK\x03\x04",
    "an HDF5 file": rb"\x89HDF",
    "a gzip file": rb"\x1f\x8b",
    "a bzip2 file": rb"BZh\d1AY",
    "an xz file": rb"\xfd7zXZ",
    "a Zstandard file": rb"\x28\xb5\x2f\xfd",
    "a NumPy .npy file": rb"\x93NUMPY",
    "a Parquet file": rb"PAR1\x15",
    "an Arrow or Feather file": rb"ARROW1\0",
    "an SQLite database": rb"SQLite format 3\0",
    "an Office file that is old or encrypted, such as .xls": rb"\xd0\xcf\x11\xe0",
}


def binary_kind(file: Path) -> str | None:
    """Names a binary container by its first bytes, for a refusal. No file is ever read by this name."""
    with file.open("rb") as stream:
        start = stream.read(64)
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)


def is_gzip(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def content_suffix(file: Path) -> str:
    """The ending that says what a file holds: .csv for both rows.CSV and rows.csv.gz."""
    return (Path(file.stem) if is_gzip(file) else file).suffix.lower()


def require_small_gzip(file: Path) -> None:
    limit = max(MAX_UNPACKED_BYTES, _MAX_GZIP_RATIO * file.stat().st_size)
    with gzip.open(file) as stream:
        if stream.seek(limit + 1) > limit:
            raise InputError(f"{file} unpacks to more than the limit of {limit:,} bytes. Unpack it first.")


def require_small_zip(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{file} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. Split it into smaller files."
            )
