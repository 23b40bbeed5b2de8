"""A SavedModel as data: what the server would load, and whether it is safe to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Port, Signature
from tfserve_export.graph.files import (
    INIT_SIGNATURE,
    declared_assets,
    file_within,
    init_ops,
    read_meta_graphs,
    whole_graph,
)
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.nodes import as_shape, canonical, node_name
from tfserve_export.graph.screen import ops_of_the_server_alone, refusals, unknown_ops

REEXPORT = "Export it again: tfserve-export source=FOLDER"


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    meta: MetaGraphDef
    tag_sets: list[list[str]]  # of every MetaGraph in the file
    graph: Graph  # with its calls inlined
    signatures: dict[str, Signature]

    @property
    def has_variables(self) -> bool:
        return (self.folder / f"{layout.VARIABLES}.index").is_file()

    def needed_by(self, signature: Signature) -> set[str]:
        """The nodes that a request runs."""
        fed = {node_name(port.tensor) for port in signature.inputs.values()}
        outputs = [port.tensor for port in signature.outputs.values() if port.tensor in self.graph]
        # The graph is cut at tensors: a node whose other outputs are read still runs.
        fed_tensors = {port.tensor for port in signature.inputs.values()}
        while True:
            nodes = self.graph.ancestors(outputs, fed) - fed
            edges = {edge for name in nodes for edge in self.graph[name].input if not edge.startswith("^")}
            running = fed.intersection(map(node_name, (edges | set(outputs)) - fed_tensors))
            if not running:
                return nodes
            fed -= running

    def hazards(self) -> list[Finding]:
        """Why this model must not be loaded, here or on a server."""
        findings = unknown_ops(self.graph) + self._missing_parts()
        if findings:
            return findings
        assets = set(declared_assets(self.meta))
        saver = self.meta.saver_def
        restoring = self.graph.ancestors(
            [saver.restore_op_name] if self.has_variables and saver.restore_op_name else []
        )
        requests = {name for signature in self.signatures.values() for name in self.needed_by(signature)}
        # Paths are fed only while the model loads. A request that reaches such a tensor gets the graph's own value.
        return list(dict.fromkeys([
            *refusals(self.graph, restoring, {canonical(saver.filename_tensor_name), *assets}),
            *refusals(self.graph, self.graph.ancestors(init_ops(self.meta)), assets),
            *refusals(self.graph, requests, {tensor for tensor in assets if node_name(tensor) not in requests}),
        ]))  # fmt: skip

    def _missing_parts(self) -> list[Finding]:
        findings = []
        names = declared_assets(self.meta).values()
        missing = [name for name in names if not file_within(self.folder / layout.ASSETS, name)]
        if missing:
            findings.append(
                error("assets.missing", f"Not inside assets/: {listing(missing)}.", "Copy the files there.")
            )
        entry_points = [*init_ops(self.meta), *filter(None, [self.meta.saver_def.restore_op_name])]
        absent = [name for name in entry_points if name not in self.graph]
        if absent:
            findings.append(
                error("graph.no-init-op", f"The graph lacks its own init or restore op, {listing(absent)}.", REEXPORT)
            )
        return findings


def read_saved_model(folder: Path) -> SavedModel:
    """The MetaGraph tagged `serve` alone, else the first."""
    file = layout.graph_file(folder)
    if file is None:
        raise InputError(f"{folder} has no saved_model.pb.")
    meta_graphs = read_meta_graphs(file)
    tag_sets = [sorted(meta.meta_info_def.tags) for meta in meta_graphs]
    meta = meta_graphs[tag_sets.index(["serve"]) if ["serve"] in tag_sets else 0]
    graph = whole_graph(meta.graph_def, file)
    if graph.functions:
        inline_calls(graph, graph.nodes)
    return SavedModel(folder, meta, tag_sets, graph, read_signatures(meta.signature_def))


def read_signatures(definitions: Mapping[str, SignatureDef]) -> dict[str, Signature]:
    return {
        key: Signature(each.method_name, _ports(each.inputs), _ports(each.outputs))
        for key, each in sorted(definitions.items())
        if key not in (INIT_SIGNATURE, "__saved_model_train_op")
    }


def chosen(signatures: dict[str, Signature], key: str) -> Signature:
    if key not in signatures:
        raise InputError(f"The model has no signature {key}. Choose one with --signature: {listing(signatures)}.")
    return signatures[key]


def require_safe(saved: SavedModel) -> None:
    cannot_run = ops_of_the_server_alone(saved.graph)
    if cannot_run:
        raise InputError(f"{saved.folder}: {cannot_run[0].message} {cannot_run[0].remedy}")
    hazards = saved.hazards()
    if hazards:
        raise CheckFailed(hazards)


def _ports(infos: Mapping[str, TensorInfo]) -> dict[str, Port]:
    return {alias: _port(infos[alias]) for alias in sorted(infos)}


def _port(info: TensorInfo) -> Port:
    """Its tensor is empty for a sparse or ragged one, which no server can feed."""
    dtype = tf.as_dtype(info.dtype).base_dtype.name if info.dtype else "invalid"
    return Port(dtype, as_shape(info.tensor_shape), info.name and canonical(info.name))
