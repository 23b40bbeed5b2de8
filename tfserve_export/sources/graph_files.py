"""Read a SavedModel, a checkpoint with its graph, a session bundle or a frozen graph."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.graph.files import collection, declared_assets, init_ops, read_meta_graphs, read_proto, whole_graph
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import attr, canonical, node_name, output_index
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.sources.keras.metadata import saved_losses
from tfserve_export.sources.locate import Location
from tfserve_export.sources.signatures import bundle_assets, stated_signatures
from tfserve_export.sources.source import SavedAs, Source
from tfserve_export.sources.spelling import respelled
from tfserve_export.sources.store import Store


def read_graph_source(location: Location, store: Store | None) -> Source:
    assert location.graph_file
    meta = _meta_graph(location, location.graph_file)
    proto = meta.graph_def if meta.HasField("graph_def") else read_proto(location.graph_file, GraphDef)
    signatures, as_saved = stated_signatures(meta, whole_graph(proto, location.graph_file))
    graph = respelled(as_saved)
    if graph.functions:
        inline_calls(graph, graph.nodes)
    is_bundle = "serving_signatures" in meta.collection_def
    source = Source(
        location,
        "session bundle" if is_bundle else location.kind,
        graph,
        store,
        {key: each for key, each in signatures.items() if all(map(graph.__contains__, each.tensors))},
        init_ops=[op for op in init_ops(meta) + collection(meta, "serving_init_op") if op in graph],
        assets=declared_assets(meta) | bundle_assets(meta),
        graph_as_saved=as_saved,
    )
    if meta.saver_def.restore_op_name in graph:
        _follow_saver(source, meta.saver_def.restore_op_name)
        if location.kind == "SavedModel" and store:
            source.restore_op = node_name(meta.saver_def.restore_op_name)
            source.filename_tensor = canonical(meta.saver_def.filename_tensor_name)
            source.graph_description = "its own graph, restored by its own ops, does"
    source.trainable = _trainable(meta, source)
    if location.kind == "SavedModel":
        source.losses = saved_losses(location.folder, meta, graph, source.signatures.values())
    return source


def _meta_graph(location: Location, file: Path) -> MetaGraphDef:
    """Empty where the file is a bare GraphDef."""
    if location.kind == "SavedModel":
        # The plainest graph for serving, where there is one.
        return min(
            read_meta_graphs(file),
            key=lambda meta: ("serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)),
        )
    return read_proto(file, MetaGraphDef) if file.suffix == ".meta" else MetaGraphDef()


def _follow_saver(source: Source, restore_op: str) -> None:
    """Learn from the graph's own restore ops under which name each variable, and each mutable table, was saved."""
    graph = source.graph
    for node in map(graph.__getitem__, graph.ancestors([restore_op])):
        if node.op in ("Assign", "AssignVariableOp") and (saved := _restored_from(graph, node.input[1])):
            variable = graph[graph.origin(node.input[0])]
            if variable.op in VARIABLES:
                source.saved_as[variable.name] = saved
        elif node.op.startswith("LookupTableImport") and source.store:
            for index in (1, 2):
                if (saved := _restored_from(graph, node.input[index])) and saved.name in source.store.shapes:
                    entries = graph.add_const(saved.name, source.store.read(saved.name, ""))
                    graph.edit(node.name).input[index] = _with_rank_hidden(graph, entries) if index == 1 else entries


def _with_rank_hidden(graph: Graph, keys: str) -> str:
    """A dense table saves its keys as a matrix. Its kernel takes that back, but shape inference demands a vector."""
    if len(attr(graph[keys], "value").tensor.tensor_shape.dim) == 1:
        return keys
    dtype, any_shape = attr(graph[keys], "dtype"), tf.TensorShape(None)
    return graph.add(f"{node_name(keys)}/any_rank", "PlaceholderWithDefault", keys, dtype=dtype, shape=any_shape)


def _restored_from(graph: Graph, tensor: str) -> SavedAs | None:
    tensor = graph.origin(tensor)
    node = graph[tensor]
    if node.op not in ("Restore", "RestoreSlice", "RestoreV2"):
        return None
    values = [graph.value(each) for each in node.input[1 : 2 if node.op == "Restore" else 3]]
    texts = [value.ravel()[output_index(tensor)].decode() for value in values if value is not None]
    return SavedAs(*texts) if len(texts) == len(values) else None


def _trainable(meta: MetaGraphDef, source: Source) -> set[str] | None:
    if meta.object_graph_def.nodes and source.store and source.store.objects:
        keys = {
            attribute.checkpoint_key
            for saved, tracked in zip(meta.object_graph_def.nodes, source.store.objects, strict=False)
            for attribute in tracked.attributes
            if saved.variable.trainable
        }
        return {node for node, saved in source.saved_as.items() if saved.name in keys}
    entries = collection(meta, "trainable_variables")
    names = (each if isinstance(each, str) else VariableDef.FromString(each).variable_name for each in entries)
    return set(map(node_name, names)) or None
