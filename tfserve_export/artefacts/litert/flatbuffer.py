"""Read and write the tables of a LiteRT file."""

from typing import Any

import flatbuffers

from tfserve_export.graph.tensorflow_internals import litert_schema

_FILE_IDENTIFIER = b"TFL3"
_ROOM_TO_GROW = 2**20  # bytes


def unpacked(content: bytes) -> Any:
    """As objects that can be edited. The weights are not copied."""
    return litert_schema().ModelT.InitFromPackedBuf(content)


def packed(model: Any, former_size: int) -> bytes:
    builder = flatbuffers.Builder(former_size + _ROOM_TO_GROW)
    builder.Finish(model.Pack(builder), _FILE_IDENTIFIER)
    return bytes(builder.Output())


def metadata(content: bytes, name: bytes) -> bytes | None:
    model = litert_schema().Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == name:
            buffer = model.Buffers(entry.Buffer())
            return buffer.DataAsNumpy().tobytes() if buffer.DataLength() else b""
    return None
