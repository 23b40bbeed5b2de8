"""Copy a model out of a bucket, so that TensorFlow only ever reads local files."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.copies import Copies
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.phrases import listing
from tfserve_export.releases.objects import Objects

_CHECKPOINT_FILE = re.compile(r"(?P<prefix>.+)\.(index|meta|data-\d+-of-\d+)")
_BESIDE_A_CHECKPOINT = "checkpoint", "graph.pbtxt"
_TFJS_SHARD = re.compile(r".*(\.bin|shard\d+of\d+)")
_HALVES_OF_A_PAIR = {".json": (".h5", ".hdf5"), ".h5": (".json",), ".hdf5": (".json",)}


@contextmanager
def fetched(place: Place, step: str | int = "latest") -> Iterator[Path]:
    """A local path that means what `place` does. Of a folder of versions, `step` or the highest is copied."""
    if isinstance(place, Path):
        yield place
        return
    objects = Objects(place)
    folder, sizes = _needed(objects, place, step)
    with tempfile.TemporaryDirectory() as root:
        objects.download(folder, sizes, Path(root, folder.path))
        yield Path(root, place.path).resolve()


def local_source(source: Place, copies: Copies, step: str | int = "latest") -> Path:
    """Where to read a source that may be in a bucket, in an archive, or both. It lasts as long as `copies`."""
    path = copies.enter_context(fetched(source, step))
    if isinstance(source, Url):
        copies.stand_for(str(path)[: -len(source.path)], f"{source.scheme}://")
    return copies.opened(path)


def _needed(objects: Objects, url: Url, step: str | int) -> tuple[Url, dict[str, int]]:
    """A folder, and the files to take from it."""
    if url.name in (*layout.GRAPH_FILES, "checkpoint") and objects.is_file(url):
        return url.parent, _of_a_folder(objects.sizes(url.parent), step)
    if url.parent.name == "variables" and objects.is_file(url.parent.parent / layout.GRAPH_FILES[0]):
        return url.parent.parent, objects.sizes(url.parent.parent)
    if sizes := objects.sizes(url):
        return url, _of_a_folder(sizes, step)
    beside = objects.sizes_of_children(url.parent)
    checkpoint_file = _CHECKPOINT_FILE.fullmatch(url.name)
    prefix = checkpoint_file["prefix"] if checkpoint_file else url.name
    if isinstance(step, int):  # any checkpoint of that family may be meant
        prefix = re.sub(r"-\d+$", "", prefix)
    own = [name for name in beside if re.fullmatch(rf"{re.escape(prefix)}(-\d+)?(\.index|\.meta|\.data-.*)?", name)]
    if not own:
        archive = _file_above(objects, url)
        if archive:
            return archive.parent, {archive.name: objects.sizes_of_children(archive.parent)[archive.name]}
        raise InputError(f"{url} does not exist." + (f" Beside it are: {listing(beside)}." if beside else ""))
    if any(map(_CHECKPOINT_FILE.fullmatch, own)) or url.name == "graph.pbtxt":
        own += [name for name in beside if name in _BESIDE_A_CHECKPOINT or name.endswith(".meta")]
    if url.name == "graph.pbtxt":
        own += filter(_CHECKPOINT_FILE.fullmatch, beside)
    own += [name for name in beside if name.lower().endswith(_HALVES_OF_A_PAIR.get(Path(url.name).suffix.lower(), ()))]
    if url.name.lower().endswith(".json"):
        own += filter(_TFJS_SHARD.fullmatch, beside)
    return url.parent, {name: beside[name] for name in own}


def _file_above(objects: Objects, url: Url) -> Url | None:
    """The archive that a URL leads into, if it does."""
    while "/" in url.parent.path:
        url = url.parent
        if objects.is_file(url):
            return url
    return None


def _of_a_folder(sizes: dict[str, int], step: str | int) -> dict[str, int]:
    """The files to fetch of a folder: all but TensorBoard's logs and the versions that are not meant."""
    versions = layout.versions_among(sizes)
    is_a_model = any(
        name in layout.GRAPH_FILES or _CHECKPOINT_FILE.fullmatch(name) for name in sizes if "/" not in name
    )
    if versions and not is_a_model:
        if isinstance(step, int) and step not in versions:
            raise InputError(f"restore.step: there is no version {step}, only {listing(sorted(versions), 20)}.")
        chosen = versions[step if isinstance(step, int) else max(versions)]
        return {name: size for name, size in sizes.items() if name.startswith(f"{chosen}/")}
    return {name: size for name, size in sizes.items() if "tfevents" not in name}
