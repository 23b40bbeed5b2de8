"""What the formats that hold a TensorFlow graph have in common."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.graph.files import collection, declared_assets, init_ops, read_proto, whole_graph
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import attr, node_name, output_index
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.sources.formats.signatures import bundle_assets, stated_signatures
from tfserve_export.sources.formats.spelling import respelled
from tfserve_export.sources.location import Location
from tfserve_export.sources.source import Original, SavedAs, SavedVariables, Source, Startup
from tfserve_export.sources.weights.store import Store

_KEYS, _VALUES = 1, 2  # the inputs of a LookupTableImport op


def graph_source(location: Location, format_name: str, meta: MetaGraphDef, store: Store | None) -> Source:
    """Make a source of a saved graph. Where `meta` is empty, the graph is the location's bare GraphDef."""
    assert location.graph_file
    proto = meta.graph_def if meta.HasField("graph_def") else read_proto(location.graph_file, GraphDef)
    stated, as_saved = stated_signatures(meta, whole_graph(proto, location.graph_file))
    graph = respelled(as_saved)
    if graph.functions:
        inline_calls(graph, graph.nodes)
    signatures = {key: each for key, each in stated.items() if all(tensor in graph for tensor in each.tensors)}
    startup = Startup(
        init_ops=[op for op in init_ops(meta) + collection(meta, "serving_init_op") if op in graph],
        assets=declared_assets(meta) | bundle_assets(meta),
    )
    saved_as = _follow_saver(graph, meta.saver_def.restore_op_name, store)
    return Source(
        location=location,
        format="session bundle" if is_session_bundle(meta) else format_name,
        graph=graph,
        store=store,
        signatures=signatures,
        variables=SavedVariables(saved_as=saved_as, trainable=_trainable(meta, store, saved_as)),
        startup=startup,
        original=Original(graph=as_saved),
    )


def meta_graph_in(file: Path) -> MetaGraphDef:
    """Read a .meta file. A bare GraphDef gives an empty one."""
    return read_proto(file, MetaGraphDef) if file.suffix == ".meta" else MetaGraphDef()


def is_session_bundle(meta: MetaGraphDef) -> bool:
    return "serving_signatures" in meta.collection_def


def _follow_saver(graph: Graph, restore_op: str, store: Store | None) -> dict[str, SavedAs]:
    """Learn from the graph's own restore ops under which name each variable was saved, and fill its mutable tables."""
    if restore_op not in graph:
        return {}
    saved_as = {}
    for name in graph.ancestors([restore_op]):
        node = graph[name]
        if node.op in ("Assign", "AssignVariableOp"):
            saved = _restored_from(graph, node.input[1])
            variable = graph[graph.origin(node.input[0])]
            if saved and variable.op in VARIABLES:
                saved_as[variable.name] = saved
        elif node.op.startswith("LookupTableImport") and store:
            _put_saved_entries(graph, name, store)
    return saved_as


def _put_saved_entries(graph: Graph, table_import: str, store: Store) -> None:
    """Give the op that restores a table its keys and values as constants."""
    for index in (_KEYS, _VALUES):
        saved = _restored_from(graph, graph[table_import].input[index])
        if saved and saved.name in store.shapes:
            entries = graph.add_const(saved.name, store.read(saved.name, ""))
            graph.edit(table_import).input[index] = _with_rank_hidden(graph, entries) if index == _KEYS else entries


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


def _trainable(meta: MetaGraphDef, store: Store | None, saved_as: dict[str, SavedAs]) -> set[str] | None:
    if meta.object_graph_def.nodes and store and store.objects:
        keys = {
            attribute.checkpoint_key
            for saved, tracked in zip(meta.object_graph_def.nodes, store.objects, strict=False)
            for attribute in tracked.attributes
            if saved.variable.trainable
        }
        return {node for node, saved in saved_as.items() if saved.name in keys}
    entries = collection(meta, "trainable_variables")
    names = (each if isinstance(each, str) else VariableDef.FromString(each).variable_name for each in entries)
    return set(map(node_name, names)) or None
