"""A SavedModel, of TensorFlow 1 or 2."""

from dataclasses import replace
from pathlib import Path

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.core import layout
from tfserve_export.graph.files import read_meta_graphs
from tfserve_export.graph.nodes import canonical, node_name
from tfserve_export.sources.formats.graph_files import graph_source
from tfserve_export.sources.formats.keras.metadata import saved_losses
from tfserve_export.sources.formats.reusable import with_call_as_signature
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source
from tfserve_export.sources.weights.checkpoints import find_checkpoints
from tfserve_export.sources.weights.store import open_checkpoint


class SavedModelReader(Reader):
    name = "SavedModel"
    index_files = layout.GRAPH_FILES

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        names_its_variables = not path.is_dir() and path.parent.name == layout.VARIABLES.parent.name
        folder = path.parent.parent if names_its_variables else path
        graph_file = layout.graph_file(folder)
        if graph_file is None:
            return None
        checkpoints = find_checkpoints(folder / layout.VARIABLES.parent)
        checkpoint = checkpoints[-1] if checkpoints else None
        return Location(
            path=folder,
            name=layout.model_name(folder.resolve()),
            files=[graph_file, *checkpoint.files] if checkpoint else [graph_file],
            graph_file=graph_file,
            checkpoint=checkpoint,
            step=checkpoint.step if checkpoint else None,
            has_loose_assets=False,
        )

    def read(self, location: Location, options: ReadOptions) -> Source:
        assert location.graph_file
        store = open_checkpoint(location.checkpoint, options.restore.ema_suffix) if location.checkpoint else None
        if store and options.model.is_built:
            return Source(location=location, format=self.name, store=store)
        meta = min(read_meta_graphs(location.graph_file), key=_distance_from_serving)
        source = graph_source(location, self.name, meta, store)
        callable_meta = None if source.signatures else with_call_as_signature(meta, source)
        if callable_meta:
            source = graph_source(location, self.name, callable_meta, store)
        original, saver = source.original, meta.saver_def
        if store and saver.restore_op_name in source.graph:
            original = replace(
                original,
                description="its own graph, restored by its own ops, does",
                restore_op=node_name(saver.restore_op_name),
                filename_tensor=canonical(saver.filename_tensor_name),
            )
        losses = saved_losses(location.folder, meta, source.graph, source.signatures.values())
        return replace(source, original=original, losses=losses, has_served_signatures=True)


def _distance_from_serving(meta: MetaGraphDef) -> tuple[bool, int]:
    """Sorts the plainest graph for serving first."""
    tags = meta.meta_info_def.tags
    return "serve" not in tags, len(tags)
