"""Find the one model somewhere inside a folder, or say what the folder holds instead."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfserve_export.core import archives, layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.sources.foreign import foreign_format, refuse_foreign
from tfserve_export.sources.formats.keras.pairs import holds_only_weights
from tfserve_export.sources.reader import Reader, ReadOptions

MAX_ENTRIES = 50_000
_NEVER_ENTERED = ("__MACOSX", "__pycache__", "node_modules", "site-packages")
_LARGEST_FILES = 100  # that are opened to say what a folder without a model holds


def is_pretrained(folder: Path) -> bool:
    """Whether Hugging Face's save_pretrained wrote it, with a SavedModel."""
    return (folder / "saved_model").is_dir() and (folder / "config.json").is_file()


@dataclass
class _Contents:
    models: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    is_complete: bool = True


@dataclass(frozen=True)
class FolderSearch:
    readers: Sequence[Reader]
    options: ReadOptions

    def has_versions(self, folder: Path) -> bool:
        """Numbered folders may also be classes of images, or MLflow's experiments."""
        numbered = (child for child in layout.versions(folder).values() if child.is_dir())
        return any(self._is_model_folder(each) or self.model_files_in(each) for each in numbered)

    def model_files_in(self, folder: Path) -> list[Path]:
        return list(filter(self._is_model_file, _children(folder)))

    def whole_models_in(self, folder: Path) -> list[Path]:
        """What a trainer leaves beside checkpoints that have no graph."""
        files = [file for file in self.model_files_in(folder) if not holds_only_weights(file)]
        saved = [child for child in _children(folder) if any((child / name).is_file() for name in layout.GRAPH_FILES)]
        return files + saved

    def only_model(self, folder: Path) -> Path:
        contents = self._contents(folder)
        models = [each for each in contents.models if not _is_our_export(each)] or contents.models
        if not contents.is_complete:
            models = [each for each in models if each.parent == folder and each.is_file()]
            if not models:
                raise InputError(f"source: {folder} has over {MAX_ENTRIES:,} entries to search. Name the model in it.")
        if len(models) > 1:
            raise which_model(folder, {_widest_place(each, models): each.relative_to(folder) for each in models})
        return models[0] if models else self._last_resort(folder, contents.other_files)

    def _contents(self, folder: Path) -> _Contents:
        """Level by level. Neither a model's own folder nor a link to a folder is entered."""
        contents, waiting, seen = _Contents(), deque([folder]), 0
        while waiting:
            current = waiting.popleft()
            children = _children(current)
            seen += len(children)
            if seen > MAX_ENTRIES and current != folder:
                contents.is_complete = False
                break
            if current != folder and self._is_model_folder(current):
                contents.models.append(current)
                continue
            for child in children:
                if self._is_model_file(child):
                    contents.models.append(child)
                elif child.is_file():
                    contents.other_files.append(child)
                elif child.is_dir() and not child.is_symlink():
                    waiting.append(child)
        return contents

    def _is_model_folder(self, folder: Path) -> bool:
        try:
            is_recognised = any(reader.recognise(folder, self.options) for reader in self.readers)
        except InputError:  # it is one, and what is wrong with it matters only once it is chosen
            return True
        except PermissionError:
            return False
        return is_recognised or is_pretrained(folder) or self.has_versions(folder)

    def _is_model_file(self, file: Path) -> bool:
        is_claimed = file.is_file() and any(reader.is_model_file(file) for reader in self.readers)
        return is_claimed and foreign_format(file) is None

    def _last_resort(self, folder: Path, files: list[Path]) -> Path:
        """A file that is only named like a model, whose reader will say what is wrong with it."""
        largest = sorted(files, key=lambda file: file.stat().st_size, reverse=True)[:_LARGEST_FILES]
        packed = sorted(file for file in largest if archives.ENDING.search(file.name) and archives.is_archive(file))
        for file in largest:
            refuse_foreign(file)
        if packed:
            readings = {str(file): "the model is in this one" for file in packed}
            raise OpenQuestions([Question("source", f"{folder} holds no model, unless in an archive.", readings)])
        suffixes = {suffix for reader in self.readers for suffix in reader.suffixes}
        namesakes = [file for file in files if file.suffix.lower() in suffixes]
        if len(namesakes) == 1:
            return namesakes[0]
        names = [child.name for child in sorted(folder.iterdir())]
        found = f"holds no model, only {listing(names)}" if names else "is an empty folder"
        *others, last = (f"a {reader.name}" for reader in self.readers)
        raise InputError(f"source: {folder} {found}. Name {', '.join(others)} or {last}.")


def _children(folder: Path) -> list[Path]:
    try:
        children = sorted(folder.iterdir())
    except PermissionError:  # such as lost+found
        return []
    return [child for child in children if not child.name.startswith(".") and child.name not in _NEVER_ENTERED]


def _is_our_export(model: Path) -> bool:
    """An export into the source's own folder must not make the next one ask."""
    return any((version / layout.MANIFEST).is_file() for version in layout.versions(model).values())


def which_model(folder: Path, models: dict[Path, Path]) -> OpenQuestions:
    """`models` gives, for each value of `source` on offer, what the question calls that model."""
    readings = {str(source): f"to serve {model}" for source, model in models.items()}
    return OpenQuestions([Question("source", f"{folder} holds several models.", readings)])


def _widest_place(model: Path, models: Sequence[Path]) -> Path:
    """The highest folder that holds this model and no other. It has the telling name, and the files beside it."""
    place = model
    while not any(other != model and other.is_relative_to(place.parent) for other in models):
        place = place.parent
    return place
