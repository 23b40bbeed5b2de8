"""What a format must provide to be a source. `formats/__init__.py` lists the readers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.sources.location import Location
from tfserve_export.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The sections of the recipe that bear on how a model is found and read."""

    model: ModelSection
    input: InputSection
    restore: RestoreSection


class Reader(ABC):
    """Recognises one format, and reads a model of it as a graph, its weights and the original to prove it against."""

    name: ClassVar[str]  # as it reads after "a" in a message
    suffixes: ClassVar[tuple[str, ...]] = ()  # of its files, in lower case
    index_files: ClassVar[tuple[str, ...]] = ()  # the names of the files that stand for the folder that holds them

    def is_model_file(self, file: Path) -> bool:
        """Whether a file that a search of a folder comes upon counts as a model."""
        return file.suffix.lower() in self.suffixes

    @abstractmethod
    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        """Find the files of the model at `path`, or return None if it is not of this format.

        `path` is a file, a folder, or a prefix that does not exist itself. A model that is of this format but cannot
        be used raises an `InputError`, so that no later reader mistakes it for its own.
        """

    @abstractmethod
    def read(self, location: Location, options: ReadOptions) -> Source:
        """Read the model that `recognise` found. Its files are data: nothing in them may run or write."""
