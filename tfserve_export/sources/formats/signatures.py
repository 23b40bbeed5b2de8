"""The inputs and outputs that a MetaGraph states, in each of the three ways that there have been."""

import json
from contextlib import suppress

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.core.tensors import CLASSIFY, DEFAULT_SIGNATURE, REGRESS
from tfserve_export.graph.files import collection
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import canonical
from tfserve_export.sources.formats.composite import add_dense_ports
from tfserve_export.sources.source import Endpoints

# The field numbers of a session bundle's regression and classification signatures, and an alias for each binding.
_BUNDLE_OUTPUTS = {1: {2: "outputs"}, 2: {2: "classes", 3: "scores"}}
_BUNDLE_GENERIC = 3


def stated_signatures(meta: MetaGraphDef, graph: Graph) -> tuple[dict[str, Endpoints], Graph]:
    """Those over plain tensors come before those over tf.Example. The graph gains dense forms of composite ports."""
    graph = graph.copy()
    return _signature_defs(meta, graph) | _bundle_signatures(meta) | _cloud_ml_collections(meta), graph


def bundle_assets(meta: MetaGraphDef) -> dict[str, str]:
    assets = (fields_of(each.value) for each in collection(meta, "serving_assets"))
    return {_tensor(asset[1][0]): asset[2][0].decode() for asset in assets}


def _signature_defs(meta: MetaGraphDef, graph: Graph) -> dict[str, Endpoints]:
    ranked = sorted(
        meta.signature_def.items(),
        key=lambda item: (item[1].method_name in (CLASSIFY, REGRESS), item[0] != DEFAULT_SIGNATURE, item[0]),
    )
    found = {}
    for key, signature in ranked:
        with suppress(KeyError):  # it names a tensor that the graph lacks
            ports = add_dense_ports(graph, meta, signature)
            if (ports.inputs or ports.obstacle) and ports.outputs:
                found[key] = Endpoints(
                    inputs=ports.inputs,
                    outputs=ports.outputs,
                    method=signature.method_name,
                    findings=ports.findings,
                    obstacle=ports.obstacle,
                    uneven=ports.uneven,
                )
    return found


def _cloud_ml_collections(meta: MetaGraphDef) -> dict[str, Endpoints]:
    """JSON maps, as Cloud ML wanted them, or plain tensors, as people put them under the same keys."""
    sides = []
    for key in ("inputs", "outputs"):
        entries = collection(meta, key)
        if len(entries) == 1 and isinstance(entries[0], bytes) and entries[0].startswith(b"{"):
            sides.append({alias: canonical(name) for alias, name in json.loads(entries[0]).items()})
        else:
            names = (name for name in entries if isinstance(name, str))
            sides.append({f"{key}_{index}" if index else key: canonical(name) for index, name in enumerate(names)})
    return {"collections": Endpoints(sides[0], sides[1])} if all(sides) else {}


def _bundle_signatures(meta: MetaGraphDef) -> dict[str, Endpoints]:
    found = {}
    for signatures in (fields_of(each.value) for each in collection(meta, "serving_signatures")):
        by_name = ({"default": signatures[1][0]} if 1 in signatures else {}) | _map(signatures.get(2, []))
        generic = {}
        for name, signature in by_name.items():
            for kind, (body, *_) in fields_of(signature).items():
                bindings = fields_of(body)
                if kind == _BUNDLE_GENERIC:
                    generic[name] = {alias: _tensor(each) for alias, each in _map(bindings.get(1, [])).items()}
                else:
                    outputs = {
                        alias: _tensor(bindings[number][0])
                        for number, alias in _BUNDLE_OUTPUTS[kind].items()
                        if number in bindings
                    }
                    found[name] = Endpoints({"inputs": _tensor(bindings[1][0])}, outputs)
        if generic.keys() >= {"inputs", "outputs"}:
            found = {"generic": Endpoints(generic["inputs"], generic["outputs"])} | found
    return found


def fields_of(message: bytes) -> dict[int, list[bytes]]:
    """A message by field number, where its definition is in no package that is sure to be installed."""
    fields: dict[int, list[bytes]] = {}
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _map(entries: list[bytes]) -> dict[str, bytes]:
    return {entry[1][0].decode(): entry[2][0] for entry in map(fields_of, entries)}


def _tensor(binding: bytes) -> str:
    return canonical(fields_of(binding)[1][0].decode())
