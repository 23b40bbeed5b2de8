"""A graph in one file, binary or text, whose weights are constants."""

from pathlib import Path

from tfserve_export.sources.formats.graph_files import graph_source, meta_graph_in
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source


class FrozenGraphReader(Reader):
    name = "frozen graph"
    suffixes = (".pb", ".pbtxt", ".meta")

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        return Location(path=path, name=path.stem, files=[path], graph_file=path) if path.is_file() else None

    def read(self, location: Location, options: ReadOptions) -> Source:
        return graph_source(location, self.name, meta_graph_in(location.path), store=None)
