"""A checkpoint, with or without its graph. A session bundle is one whose graph states signatures."""

from dataclasses import replace
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.sources.formats.graph_files import graph_source, is_session_bundle, meta_graph_in
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source
from tfserve_export.sources.weights.checkpoints import Checkpoint, choose, find_checkpoints, graph_beside, prefix_of
from tfserve_export.sources.weights.store import open_checkpoint


class CheckpointReader(Reader):
    name = "checkpoint"
    index_files = ("checkpoint",)

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        step = options.restore.step
        found = find_checkpoints(path if path.is_dir() else path.parent)
        if not found:
            return None
        if path.is_dir():
            return _location(found, step)
        named = [each for each in found if each.prefix in (path, prefix_of(path))]
        if named:
            return _location(found, step, named=named[0] if step == "latest" else None)
        if path.is_file():
            is_their_graph = path.suffix == ".meta" or path.name == "graph.pbtxt"
            return _location(found, step, graph_file=path) if is_their_graph else None
        family = [each for each in found if each.prefix.name.startswith(f"{path.name}-")]
        return _location(family, step) if family else None

    def read(self, location: Location, options: ReadOptions) -> Source:
        assert location.checkpoint
        store = open_checkpoint(location.checkpoint, options.restore.ema_suffix)
        if location.graph_file is None or options.model.is_built:
            return Source(location=location, format=self.name, store=store, has_been_served=False)
        meta = meta_graph_in(location.graph_file)
        return replace(graph_source(location, self.name, meta, store), has_been_served=is_session_bundle(meta))


def _location(
    found: list[Checkpoint], step: str | int, *, named: Checkpoint | None = None, graph_file: Path | None = None
) -> Location:
    notes: list[str] = []
    checkpoint = named or choose(found, step, notes)
    graph_file = graph_file or graph_beside(checkpoint)
    return Location(
        path=checkpoint.prefix,
        name=layout.model_name(checkpoint.prefix.parent.resolve()),
        files=[graph_file, *checkpoint.files] if graph_file else checkpoint.files,
        graph_file=graph_file,
        checkpoint=checkpoint,
        step=checkpoint.step,
        steps=tuple(each.step for each in found if each.step is not None),
        notes=notes,
    )
