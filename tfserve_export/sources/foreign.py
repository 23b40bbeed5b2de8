"""Models that TensorFlow cannot read, told from their content so that each is refused by its true name."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfserve_export.core.archives import is_pytorch, zipped_names
from tfserve_export.core.errors import InputError
from tfserve_export.sources.model_json import is_graph_model

_HEAD_BYTES = 4096
_RAW_WEIGHTS = re.compile(r".*\.data-\d{5}-of-\d{5}")  # of a checkpoint, which may start with any bytes
_ITS_ORIGIN = "Name the SavedModel or Keras file that it was converted from."


@dataclass(frozen=True)
class ForeignFormat:
    name: str
    remedy: str


_LITERT = ForeignFormat(
    "a TensorFlow Lite (LiteRT) model",
    f"{_ITS_ORIGIN} With runtime=litert, the export then holds a model.tflite too.",
)
_ONNX = ForeignFormat(
    "an ONNX model",
    "If it was converted from TensorFlow, name the original. Otherwise serve it with ONNX Runtime, "
    "or convert it to a SavedModel, as onnx2tf does, and name that.",
)
_PYTORCH = ForeignFormat(
    "a PyTorch file",
    "Serve it with PyTorch, or convert it to a SavedModel, as by way of ONNX and onnx2tf, and name that.",
)
_SAFETENSORS = ForeignFormat(
    "a safetensors file, with weights and no graph",
    "Load them into a TensorFlow or Keras model, save that as a SavedModel or a .keras file, and name it.",
)
_TFJS_GRAPH = ForeignFormat("a TensorFlow.js graph model", f"{_ITS_ORIGIN} Of TensorFlow.js, layers models are taken.")
_GGUF = ForeignFormat("a GGUF model", "Serve it with llama.cpp, or name a TensorFlow model.")
_STARTS = {
    rb".{4}TFL3": _LITERT,
    rb".{4}ORTM": _ONNX,
    rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": _ONNX,  # its IR version; a SavedModel has a 1 there
    rb"\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": _PYTORCH,  # before PyTorch 1.6
    rb"\x80[\x02-\x05].*torch\.(_utils|nn\.modules)": _PYTORCH,  # pickled without torch.save
    rb'.{4}\x00{4}\{\s*".*("data_offsets"|__metadata__")': _SAFETENSORS,
    rb"GGUF.\x00{3}": _GGUF,
}


def foreign_format(file: Path) -> ForeignFormat | None:
    if _RAW_WEIGHTS.fullmatch(file.name):
        return None
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"PK"):
        return _PYTORCH if is_pytorch(zipped_names(file)) else None
    if is_graph_model(file):
        return _TFJS_GRAPH
    return next((kind for start, kind in _STARTS.items() if re.match(start, head, re.DOTALL)), None)


def refuse_foreign(file: Path) -> None:
    kind = foreign_format(file)
    if kind:
        raise InputError(f"source: {file} is {kind.name}, which cannot be exported. {kind.remedy}")
