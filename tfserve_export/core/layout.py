"""Where things are in a model's folder, as TensorFlow Serving reads it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from tfserve_export.core.errors import InputError

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
VARIABLES = Path("variables/variables")
ASSETS = Path("assets")
LITERT = Path("model.tflite")
EXTRAS = Path("assets.extra")
MANIFEST = EXTRAS / "manifest.json"
CARD = EXTRAS / "model_card.md"
WARMUP = EXTRAS / "tf_serving_warmup_requests"
SAMPLE_REQUEST = EXTRAS / "sample_request.json"
SAMPLE_REPLY = EXTRAS / "sample_reply.json"
LITERT_REPLY = EXTRAS / "sample_reply_litert.json"
KSERVE_SERVICE = EXTRAS / "inference_service.yaml"
KSERVE_CONFIG = EXTRAS / "kserve_models.config"
KSERVE_BASE = "/mnt/models"  # where KServe puts the folder of versions
MODEL_CONFIG = "models.config"  # beside the versions, where it holds their labels
CONTAINER_BASE = "/models/model"  # whatever the model is called, so that its name is never part of a path

MAX_VERSION = 2**63 - 1
_VERSION_NAME = re.compile(r"\s*[+-]?[0-9]+\s*", re.ASCII)  # narrower than int(), which also takes 1_000


def version_number(name: str) -> int | None:
    return int(name) if _VERSION_NAME.fullmatch(name) and abs(int(name)) <= MAX_VERSION else None


def versions(base: Path) -> dict[int, Path]:
    """Every child that the server takes for a version, plain files included, in ascending order."""
    children = base.iterdir() if base.is_dir() else ()
    numbered = ((version_number(child.name), child) for child in children)
    return dict(sorted((number, child) for number, child in numbered if number is not None))


def whole_versions(base: Path) -> dict[int, Path]:
    """Those that have a graph, which is the last file that a copy or an upload should write."""
    return {number: child for number, child in versions(base).items() if graph_file(child)}


def versions_among(files: Iterable[str]) -> dict[int, str]:
    """The name of each version that has a graph, in ascending order, from the paths of all files in a folder."""
    folders = (folder for folder, _, rest in (file.partition("/") for file in files) if rest in GRAPH_FILES)
    numbered = ((version_number(folder), folder) for folder in folders)
    return dict(sorted((number, folder) for number, folder in numbered if number is not None))


def graph_file(folder: Path) -> Path | None:
    return next((folder / name for name in GRAPH_FILES if (folder / name).is_file()), None)


def served_file(folder: Path) -> str:
    """The name of the file that answers a version's requests, on a server that is started as we print it."""
    if (folder / LITERT).is_file():
        return LITERT.name
    graph = graph_file(folder)
    return graph.name if graph else GRAPH_FILES[0]


def arrival_order(name: str) -> int:
    """Sorts the files of a version for a copy, and in reverse for deletion.

    A server loads a folder as soon as it finds a graph or, if it prefers that, the LiteRT file. So those come last.
    """
    if name in GRAPH_FILES:
        return 2
    return 1 if name == LITERT.name else 0


def version_folder(path: Path) -> Path:
    """The SavedModel that `path` means: itself, or the highest version in it."""
    if path.name in GRAPH_FILES and path.is_file():
        return path.parent
    if graph_file(path):
        return path
    found = versions(path)
    if found:
        return found[max(found)]
    problem = "holds neither saved_model.pb nor numbered versions" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Name a folder such as exports/NAME or exports/NAME/1.")


def model_name(folder: Path) -> str:
    return folder.name if version_number(folder.name) is None else folder.parent.name


def file_sizes(folder: Path) -> dict[str, int]:
    """Of every file below it, by its path from there. Unlike `rglob`, this fails where a folder cannot be listed."""

    def fail(cause: OSError) -> NoReturn:
        raise cause

    walk = os.walk(folder, onerror=fail, followlinks=True)
    files = sorted(Path(parent, name) for parent, _, names in walk for name in names)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files if file.is_file()}


def folder_size(folder: Path) -> int:
    """Bytes of graph, weights and assets."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file() and file.parent.name != EXTRAS.name)
