"""Objects in Google Cloud Storage and S3, through fsspec, whose clients retry passing faults."""

import base64
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tenacity import RetryError, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.paths import Url

_EXTRAS = {"gs": "gcs", "s3": "s3"}
_CONFLICT = "ConditionalRequestConflict"  # when two conditional writes meet; S3's client does not retry
_ATTEMPTS = 8


class Objects:
    """Each call names one object or one prefix. None takes its argument for a glob, as fsspec's bulk calls do."""

    def __init__(self, url: Url) -> None:
        with _as_input_error(url):
            with needs_extra(_EXTRAS[url.scheme]):
                import fsspec

                client = fsspec.get_filesystem_class(url.scheme)
            self._fs: Any = client(use_listings_cache=False)
        # S3's client sends checksums by itself. Google's compares them only once the object exists.
        self._upload_checks = {"consistency": "md5"} if url.scheme == "gs" else {}

    def children(self, folder: Url) -> list[str]:
        with _as_input_error(folder), suppress(FileNotFoundError):
            paths = (path.rstrip("/") for path in self._fs.ls(folder.path, detail=False))
            return sorted({PurePosixPath(path).name for path in paths if path != folder.path})
        return []

    def sizes(self, folder: Url) -> dict[str, int]:
        """Of every object below it, by its path from there."""
        with _as_input_error(folder), suppress(FileNotFoundError):
            found, prefix = self._fs.find(folder.path, detail=True), f"{folder.path}/"
            below = {path: info for path, info in found.items() if path.startswith(prefix) and not path.endswith("/")}
            return {path.removeprefix(prefix): info["size"] for path, info in below.items()}
        return {}

    def markers(self, folder: Url) -> list[Url]:
        """The empty objects by which consoles and mounts show it and its subfolders, the deepest first."""
        paths = {f"{folder.path}/"}
        with _as_input_error(folder), suppress(FileNotFoundError):
            found = self._fs.find(folder.path)
            paths |= {path for path in found if path.startswith(f"{folder.path}/") and path.endswith("/")}
        return [Url(folder.scheme, path) for path in sorted(paths, reverse=True)]

    def sizes_of_children(self, folder: Url) -> dict[str, int]:
        """Of the objects directly in it."""
        with _as_input_error(folder), suppress(FileNotFoundError):
            files = (info for info in self._fs.ls(folder.path, detail=True) if info["type"] == "file")
            return {PurePosixPath(info["name"]).name: info["size"] for info in files if not info["name"].endswith("/")}
        return {}

    def is_file(self, url: Url) -> bool:
        with _as_input_error(url), suppress(FileNotFoundError):
            return self._fs.info(url.path)["type"] == "file"
        return False

    def read(self, url: Url) -> bytes | None:
        with _as_input_error(url), suppress(FileNotFoundError):
            return self._fs.cat_file(url.path)
        return None

    def age(self, url: Url) -> float:
        """In seconds. 0 for an object that has just gone."""
        with _as_input_error(url), suppress(FileNotFoundError):
            return time.time() - self._fs.modified(url.path).timestamp()
        return 0

    def write(self, url: Url, content: bytes) -> None:
        with _as_input_error(url):
            self._fs.pipe_file(url.path, content, **self._upload_checks)

    def create(self, url: Url, unique_content: bytes) -> bool:
        """Write it unless it exists. Of all who try at once, one succeeds."""
        patiently = Retrying(
            retry=retry_if_exception(lambda cause: _s3_code(cause) == _CONFLICT),
            wait=wait_random_exponential(multiplier=0.1, max=2),
            stop=stop_after_attempt(_ATTEMPTS),
        )
        with _as_input_error(url):
            try:
                patiently(self._fs.pipe_file, url.path, unique_content, mode="create", **self._upload_checks)
            except RetryError as cause:
                raise InputError(f"{url} met another write in each of {_ATTEMPTS} tries. Try again later.") from cause
            except OSError as cause:
                # s3fs makes FileExistsError only of Amazon's own 412, which has a field that MinIO's lacks.
                if not isinstance(cause, FileExistsError) and _s3_code(cause) != "PreconditionFailed":
                    raise
                return self.read(url) == unique_content  # a retry meets its own write, if the first reply was lost
        return True

    def upload(self, file: Path, url: Url) -> None:
        with _as_input_error(url):
            self._fs.put_file(str(file), url.path, **self._upload_checks)

    def copy(self, source: Url, target: Url) -> None:
        """Within the store, so the bytes do not travel again."""
        with _as_input_error(target):
            self._fs.cp_file(source.path, target.path)

    def download(self, folder: Url, sizes: dict[str, int], into: Path) -> None:
        """`sizes` names the objects, as the method of that name does."""
        for name, size in sizes.items():
            file = into / name
            if not file.resolve().is_relative_to(into.resolve()):
                raise InputError(f"{folder / name} has a name that leads out of its folder. Remove that object.")
            file.parent.mkdir(parents=True, exist_ok=True)
            with _as_input_error(folder / name):
                self._fs.get_file((folder / name).path, str(file))
            if (found := file.stat().st_size) != size:
                raise InputError(f"{folder / name} has {size:,} bytes, but {found:,} arrived. Try again.")
            if folder.scheme == "gs":
                self._compare_crc32c(folder / name, file)

    def _compare_crc32c(self, url: Url, file: Path) -> None:
        """Every object in Google's store has this checksum, whereas a composite one has no MD5."""
        import google_crc32c

        checksum = google_crc32c.Checksum()
        with file.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                checksum.update(chunk)
        with _as_input_error(url):
            stated = self._fs.info(url.path)["crc32c"]
        if base64.b64encode(checksum.digest()).decode() != stated:
            raise InputError(f"{url} arrived with another checksum than the store states. Try again.")

    def delete(self, url: Url) -> None:
        with _as_input_error(url), suppress(FileNotFoundError):
            self._fs.rm_file(url.path)


def _s3_code(error: BaseException) -> str | None:
    """The code in S3's reply, which s3fs keeps in the cause of its own error."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


@contextmanager
def _as_input_error(url: Url) -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as cause:  # each client has its own family of errors
        raise InputError(
            f"Cannot use {url}: {str(cause).rstrip('.') or type(cause).__name__}. "
            "Check that the bucket exists, and that your credentials may list, read and write it."
        ) from cause
