"""Read the protobuf files that hold graphs."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import size_text
from tfserve_export.graph.extensions import register_ops
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import all_nodes, canonical, node_name

MAX_BYTES = 2**31 - 1  # protobuf's own limit
INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_LFS_HEADER = b"version https://git-lfs"


def refuse_placeholder_file(file: Path) -> None:
    """Refuse what stands in a file's place after a download that did not happen."""
    with file.open("rb") as stream:
        start = stream.read(len(_LFS_HEADER))
    if start == _LFS_HEADER:
        raise InputError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def read_proto(file: Path, kind: Any) -> Any:
    refuse_placeholder_file(file)
    size = file.stat().st_size
    if size > MAX_BYTES:
        raise InputError(f"{file} has {size_text(size)}, and no {kind.DESCRIPTOR.name} is above 2 GB. Is it a model?")
    try:
        if file.suffix.lower() in (".pbtxt", ".txt"):
            return text_format.Parse(read_text(file), kind(), allow_unknown_field=True)
        return kind.FromString(file.read_bytes())
    except (DecodeError, text_format.ParseError, RecursionError) as cause:
        raise InputError(
            f"{file} is not a {kind.DESCRIPTOR.name}: it is truncated, or another kind of file."
        ) from cause


def read_meta_graphs(file: Path) -> list[MetaGraphDef]:
    """Those of a saved_model.pb."""
    meta_graphs = list(read_proto(file, SavedModel).meta_graphs)
    if meta_graphs:
        return meta_graphs
    raise InputError(f"{file} holds no MetaGraph. If it is a frozen graph, give it another name.")


def whole_graph(proto: GraphDef, file: Path) -> Graph:
    register_ops(node.op for node in all_nodes(proto))
    graph = Graph.from_proto(proto)
    if not graph.nodes or not all(node.op for node in graph.nodes.values()):
        raise InputError(f"{file} holds no graph: it is empty, or another kind of file.")
    for node in graph.nodes.values():
        for edge in node.input:
            if edge not in graph:
                raise InputError(f"{file} is damaged: {node.name} reads {edge}, which is not in it. Save it again.")
    return graph


def collection(meta: MetaGraphDef, key: str) -> list[Any]:
    definition = meta.collection_def.get(key)
    kind = definition and definition.WhichOneof("kind")
    return list(getattr(definition, kind).value) if kind else []


def init_ops(meta: MetaGraphDef) -> list[str]:
    """What the server runs after the restore. It accepts at most one."""
    if INIT_SIGNATURE in meta.signature_def:
        return [node_name(output.name) for output in meta.signature_def[INIT_SIGNATURE].outputs.values()]
    for key in INIT_COLLECTIONS:
        ops = collection(meta, key)
        if ops:
            return [node_name(op) for op in ops]
    return []


def declared_assets(meta: MetaGraphDef) -> dict[str, str]:
    """The file name that each asset tensor is fed."""
    listed = (AssetFileDef.FromString(each.value) for each in collection(meta, "saved_model_assets"))
    return {canonical(asset.tensor_info.name): asset.filename for asset in meta.asset_file_def or listed}


def file_within(folder: Path, name: str) -> Path | None:
    """The named file, unless it is missing or leads out of the folder."""
    file = folder / name
    return file if file.is_file() and file.resolve().is_relative_to(folder.resolve()) else None
