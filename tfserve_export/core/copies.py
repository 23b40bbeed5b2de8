"""The temporary copies that a command reads, and the names by which the user knows them.

A path may go on into an archive as into a folder, as in models.zip/cats/labels.txt.
"""

import copy
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from tfserve_export.core import archives
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.phrases import listing

Value = TypeVar("Value")


class Copies(ExitStack):
    """Removes them when its block ends. An error that leaves the block names the originals."""

    def __init__(self) -> None:
        super().__init__()
        self._originals: dict[str, str] = {}  # by how the paths of each copy start
        self._unpacked: dict[Path, Path] = {}  # by archive
        self._links: list[str] = []
        self.push(self._reword)

    @property
    def are_in_use(self) -> bool:
        return bool(self._originals)

    def stand_for(self, start: str, original: str) -> None:
        self._originals[start] = original

    def opened(self, path: Path) -> Path:
        """As `reached`, and an archive itself becomes a folder."""
        path = self.reached(path)
        return self._folder_of(path) if archives.is_archive(path) else path

    def reached(self, path: Path) -> Path:
        """Where to read a path that may lead into an archive."""
        archive = next(filter(archives.is_archive, path.parents), None)
        if archive is None:
            return path
        inside = path.relative_to(archive)
        if ".." in inside.parts:
            raise InputError(f"{path} goes into an archive and out again. Name it without '..'.")
        return self.reached(self._folder_of(archive) / inside)

    def with_paths_reached(self, settings: Value) -> Value:
        """The path of an archive that is open already means its folder."""

        def reach(value: Any) -> Any:
            return self._unpacked.get(value) or self.reached(value) if isinstance(value, Path) else value

        return _mapped(settings, reach)

    def archive_name(self, path: Path) -> str | None:
        """Without its ending, if `path` is the folder of a whole archive."""
        return path.name if path in self._unpacked.values() else None

    def named(self, value: Value) -> Value:
        """The value with the original in the place of each copy, at any depth. A path in a bucket becomes text."""
        return _mapped(value, self._named) if self.are_in_use else value

    def _named(self, value: Any) -> Any:
        if not isinstance(value, str | Path):
            return value
        text = str(value)
        for start, original in reversed(self._originals.items()):  # an archive may itself be a copy
            text = text.replace(start, original)
        if text == str(value):
            return value
        return Path(text) if isinstance(value, Path) and "://" not in text else text

    def _folder_of(self, archive: Path) -> Path:
        if archive not in self._unpacked:
            name = archives.ENDING.sub("", archive.name) if archives.ENDING.search(archive.name) else archive.stem
            folder = Path(self.enter_context(tempfile.TemporaryDirectory())).resolve() / (name.strip(". ") or "model")
            folder.mkdir()
            self._unpacked[archive] = folder
            self.stand_for(str(folder), str(archive))
            self._links += archives.unpack(archive, folder)
        return self._unpacked[archive]

    def _reword(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        if isinstance(error, ExportError):
            error.args = self.named(error.args)
            vars(error).update(self.named(vars(error)))
        if type(error) is InputError and self._links:
            error.args = (f"{error} The archive's links were left out: {listing(self._links)}.",)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to all that a value holds. Settings and dataclasses are copied, and keep their types."""
    if isinstance(value, dict):
        return {change(key): _mapped(each, change) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(each, change) for each in value)
    if isinstance(value, BaseModel):
        fields = {name: _mapped(each, change) for name, each in value}
        changed = {name: each for name, each in fields.items() if each != getattr(value, name)}
        return value.model_copy(update=changed) if changed else value  # an update counts as stated
    if is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        vars(twin).update(_mapped(vars(value), change))
        return twin
    return change(value)
