"""Which files of a folder are examples, and their labels."""

import mimetypes
from collections.abc import Iterator
from pathlib import Path

from tfserve_export.core.packed import content_suffix
from tfserve_export.data.arrays import ARRAYS
from tfserve_export.data.json_file import JSON
from tfserve_export.data.skipped import OTHER_FILE, Skipped
from tfserve_export.data.table import TABLES

Labelled = tuple[Path, str | None]

# Windows' photo.jpg:Zone.Identifier ends in .Identifier, and an iPhone keeps a .mov beside a live photo.
_SIDECARS = (".xmp", ".aae", ".identifier", ".pp3", ".dop", ".thm", ".mov")
_NOTES = (".md", ".db", ".ini", ".xml", ".yaml", ".yml")
_NOTE_NAMES = ("readme", "license", "licence", "copying", "notice", "icon\r")
_NOT_EXAMPLES = {*TABLES, *JSON, *ARRAYS, *_SIDECARS, *_NOTES}


def example_files(folder: Path, skipped: Skipped, *, takes_files: bool, may_take_text: bool) -> list[Labelled]:
    """The examples in order, each with the name of its subfolder. Every other file is counted in `skipped`."""
    files = list(_files(folder, None, skipped))
    candidates = [(file, label) for file, label in files if not _is_note(file)]
    chosen = [(file, label) for file, label in candidates if content_suffix(file) not in _NOT_EXAMPLES]
    if not takes_files:
        chosen = [(file, label) for file, label in candidates if file.suffix.lower() in ARRAYS] or chosen
    elif may_take_text and not any(_is_media(file) for file, _ in chosen):  # .txt beside photos is their annotation
        chosen = _texts(candidates) or chosen
    if len(chosen) < len(files):
        skipped[OTHER_FILE] += len(files) - len(chosen)
    return chosen


def _files(folder: Path, label: str | None, skipped: Skipped) -> Iterator[Labelled]:
    for child in sorted(folder.iterdir()):
        if child.name.startswith((".", "__MACOSX")):
            skipped[OTHER_FILE] += 1
        elif child.is_dir():
            yield from _files(child, label or child.name, skipped)
        else:
            yield child, label


def _texts(files: list[Labelled]) -> list[Labelled]:
    """Where texts are sorted by class, those beside the classes' folders are no examples, as in Keras."""
    if not any(file.suffix.lower() == ".txt" for file, _ in files):
        return []
    texts = [(file, label) for file, label in files if file.suffix.lower() in (".txt", "")]
    return [(file, label) for file, label in texts if label] or texts


def _is_note(file: Path) -> bool:
    return file.name.lower().removesuffix(".txt") in _NOTE_NAMES


def _is_media(file: Path) -> bool:
    kind = mimetypes.types_map.get(file.suffix.lower(), "")
    return kind.startswith(("image/", "audio/")) or file.suffix.lower() == ".webp"
