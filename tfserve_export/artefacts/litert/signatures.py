"""A LiteRT file states its signature twice: in a table that phones read, and in metadata that the server reads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tfserve_export.artefacts.litert.flatbuffer import metadata, packed, unpacked
from tfserve_export.artefacts.savedmodel.write import signature_def
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Port, Signature
from tfserve_export.graph.tensorflow_internals import litert_schema

METADATA_NAME = b"signature_defs_metadata"


def with_signature(content: bytes, signature: Signature, other_keys: Sequence[str] = ()) -> bytes:
    """The converter's file, with the declared shapes of its inputs, and with the signature for the server."""
    schema, model = litert_schema(), unpacked(content)
    graph, (table,) = model.subgraphs[0], model.signatureDefs
    graph.outputs = list(dict.fromkeys(graph.outputs))  # the server refuses a tensor that is listed twice
    inputs = {each.name.decode(): graph.tensors[each.tensorIndex] for each in table.inputs}
    outputs = {each.name.decode(): graph.tensors[each.tensorIndex] for each in table.outputs}
    for alias, port in signature.inputs.items():
        inputs[alias].shape = [size or 1 for size in port.shape or ()]
        inputs[alias].shapeSignature = [size or -1 for size in port.shape or ()]

    served = replace(signature, inputs=_named(signature.inputs, inputs), outputs=_named(signature.outputs, outputs))
    serialized = signature_def(served).SerializeToString(deterministic=True)
    entry = _flexbuffer_map(dict.fromkeys([DEFAULT_SIGNATURE, *other_keys], serialized))
    model.metadata = [*(model.metadata or []), schema.MetadataT(METADATA_NAME, len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(entry, np.uint8)))
    return packed(model, len(content))


def server_signatures(content: bytes) -> dict[str, SignatureDef]:
    """Those that the server finds. A plain conversion has none."""
    entry = metadata(content, METADATA_NAME)
    if entry is None:
        return {}
    serialized = flexbuffers.GetRoot(entry).AsMap
    return {key.AsKey: _parsed(serialized[key.AsKey]) for key in serialized.Keys}


def _parsed(value: flexbuffers.Ref) -> SignatureDef:
    return SignatureDef.FromString(bytes(value.AsStringBytes) if value.IsString else b"")  # a blob is empty to C++


def _named(ports: Mapping[str, Port], tensors: Mapping[str, Any]) -> dict[str, Port]:
    return {alias: replace(port, tensor=tensors[alias].name.decode()) for alias, port in ports.items()}


def _flexbuffer_map(values: Mapping[str, bytes]) -> bytes:
    builder = flexbuffers.Builder()
    with builder.Map():
        for key, value in values.items():
            builder.Key(key)
            # The server wants a string of any bytes, and Builder.String takes only text.
            builder._WriteBlob(value, append_zero=True, type_=flexbuffers.Type.STRING)
    return bytes(builder.Finish())
