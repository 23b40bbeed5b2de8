"""A graph in one file, binary or text, whose weights are constants."""

import re
from pathlib import Path

from tfserve_export.core import archives
from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import binary_kind
from tfserve_export.sources.formats.graph_files import graph_source, meta_graph_in
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source

_HEAD_BYTES = 65_536
_BESIDE_A_SAVED_MODEL = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")


class FrozenGraphReader(Reader):
    name = "frozen graph"
    suffixes = (".pb", ".pbtxt", ".meta")

    def is_model_file(self, file: Path) -> bool:
        if file.suffix.lower() != ".pbtxt":
            return super().is_model_file(file) and file.name not in _BESIDE_A_SAVED_MODEL
        with file.open("rb") as stream:  # a detector's label map has this ending too
            return re.search(rb"\bnode\s*:?\s*[{<]", stream.read(_HEAD_BYTES)) is not None

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        if not path.is_file():
            return None
        kind = binary_kind(path)
        if kind or archives.ENDING.search(path.name):
            found = f"is {kind}, and no TensorFlow model" if kind else "is named like an archive, but is none"
            raise InputError(f"source: {path} {found}. Name a model, or a .zip, .tar.gz or .tar that holds one.")
        return Location(path=path, name=path.stem, files=[path], graph_file=path)

    def read(self, location: Location, options: ReadOptions) -> Source:
        return graph_source(location, self.name, meta_graph_in(location.path), store=None)
