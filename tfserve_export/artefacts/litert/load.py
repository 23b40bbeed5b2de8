"""A LiteRT file in interpreters, fed step for step as TensorFlow Serving's tflite_session.cc feeds them."""

import os
import struct
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.litert.ranked import with_all_scores
from tfserve_export.artefacts.litert.signatures import server_signatures
from tfserve_export.artefacts.savedmodel.ranked import Unranked
from tfserve_export.artefacts.savedmodel.read import read_signatures
from tfserve_export.artefacts.savedmodel.write import signature_def
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.quiet import without_standard_error
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, PREDICT, Batch, Port, Signature
from tfserve_export.data.codec import RequestError

REEXPORT = "Delete it, or export again with runtime=litert."
REFUSAL = "Failed to invoke TfLite interpreter"  # all that the server says of a bad request
_DAMAGE = ValueError, RuntimeError, TypeError, IndexError, struct.error, DecodeError
_LONGEST_REASON = 300


class LiteRtModel(LoadedArtefact):
    """Requests may come from several threads. Each takes an interpreter, of which there is at most one for a CPU."""

    def __init__(self, folder: Path, content: bytes | None = None) -> None:
        self.folder = folder
        self.content = content or (folder / layout.LITERT).read_bytes()
        self._turns = threading.Semaphore(os.cpu_count() or 1)
        try:
            with without_standard_error():  # where XNNPACK announces itself
                first = _Interpreter(self.content)
            stated = server_signatures(self.content)
            self.states_its_signature = bool(stated)
            self.signature_defs = {key: first.resolved(each) for key, each in stated.items()}
        except _DAMAGE as cause:
            message = f"{layout.LITERT} does not load: {_reason(cause)}."
            raise CheckFailed([error("load.litert-fails", message, REEXPORT)]) from cause
        self.signature_defs = self.signature_defs or {DEFAULT_SIGNATURE: first.by_tensor_names()}
        self.signatures = read_signatures(self.signature_defs)
        self._idle = [first]
        self._rankings: dict[str, tuple[_Interpreter | None, dict[str, Unranked]]] = {}

    def run(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE, only: Sequence[str] = ()) -> Batch:
        definition, ports = self.signature_defs[key], self.signatures[key].inputs
        fetches = {alias: definition.outputs[alias].name for alias in only or self.signatures[key].outputs}
        with self._turns:
            interpreter = self._take()
            try:
                fed = {definition.inputs[alias].name: _typed(each, ports[alias]) for alias, each in feeds.items()}
                replies = interpreter.run(fed, fetches)
            except (RuntimeError, ValueError) as cause:
                # That interpreter is dropped, since its messages pile up.
                raise RequestError(f"{REFUSAL}: {_reason(cause)}", "INTERNAL") from ValueError(_reason(cause))
            self._idle.append(interpreter)
            return replies

    def unranked(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE) -> Batch:
        definition, ports = self.signature_defs[key], self.signatures[key].inputs
        if key not in self._rankings:
            content, found = with_all_scores(self.content, {alias: to.name for alias, to in definition.outputs.items()})
            self._rankings[key] = (_Interpreter(content) if found else None, found)
        interpreter, sources = self._rankings[key]
        if interpreter is None:
            return {}
        fed = {definition.inputs[alias].name: _typed(each, ports[alias]) for alias, each in feeds.items()}
        values = interpreter.run(fed, {alias: each.tensor for alias, each in sources.items()})
        return {
            alias: each.scores(interpreter.as_floats(each.tensor, values[alias])) for alias, each in sources.items()
        }

    def _take(self) -> "_Interpreter":
        try:
            return self._idle.pop()
        except IndexError:
            return _Interpreter(self.content)

    def close(self) -> None:
        self._idle.clear()
        self._rankings.clear()


class _Interpreter:
    def __init__(self, content: bytes) -> None:
        # Deprecated for a package of its own, but this is the one that the server is built from.
        with warnings.catch_warnings(action="ignore"):
            self._lite = tf.lite.Interpreter(model_content=content, num_threads=1)
        self._inputs = _by_name(self._lite.get_input_details())
        self._outputs = _by_name(self._lite.get_output_details())
        self._shapes = {name: tuple(each["shape"]) for name, each in self._inputs.items()}
        self._lite.allocate_tensors()

    def run(self, feeds: Mapping[str, np.ndarray], fetches: Mapping[str, str]) -> Batch:
        for name in sorted(feeds, key=lambda name: self._inputs[name]["index"]):
            index, values = self._inputs[name]["index"], feeds[name]
            if values.dtype == object:
                values = values.ravel()  # the server gives every string input the shape [rows]
            if values.shape != self._shapes[name]:
                self._lite.resize_tensor_input(index, values.shape)
                self._lite.allocate_tensors()
                self._shapes[name] = values.shape
            self._lite.set_tensor(index, values)
        self._lite.invoke()
        return {alias: self._output(name) for alias, name in fetches.items()}

    def _output(self, name: str) -> np.ndarray:
        try:
            return self._lite.get_tensor(self._outputs[name]["index"])
        except ValueError:  # an empty tensor may have no buffer to read, and the server does not try to
            now = _by_name(self._lite.get_output_details())[name]
            if now["shape"].all():
                raise
            return np.empty(now["shape"], object if now["dtype"] == np.bytes_ else now["dtype"])

    def as_floats(self, output: str, values: np.ndarray) -> np.ndarray:
        scale, zero = self._outputs[output]["quantization"]
        return (values.astype(np.float32) - zero) * scale if scale else values

    def resolved(self, definition: SignatureDef) -> SignatureDef:
        """With the interpreter's own names. The server also tries each without its ":0"."""
        for infos, tensors in ((definition.inputs, self._inputs), (definition.outputs, self._outputs)):
            for alias, info in infos.items():
                if info.name not in tensors:
                    info.name = info.name.partition(":")[0]
                if info.name not in tensors:
                    raise ValueError(f"{alias} in its signature names the unknown tensor {info.name!r}")
        return definition

    def by_tensor_names(self) -> SignatureDef:
        """What the server makes up for a file that states no signature."""
        inputs, outputs = (
            {name.partition(":")[0]: _port(each) for name, each in side.items()}
            for side in (self._inputs, self._outputs)
        )
        return signature_def(Signature(PREDICT, inputs, outputs))


def _by_name(tensors: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    named = {each["name"]: each for each in tensors}
    if len(named) < len(tensors):
        raise ValueError("two of its inputs, or of its outputs, have one name")
    return named


def _port(tensor: Mapping[str, Any]) -> Port:
    shape = tuple(None if size < 0 else size for size in tensor["shape_signature"].tolist())
    return Port(tf.as_dtype(tensor["dtype"]).name, shape, tensor["name"])


def _typed(values: np.ndarray, port: Port) -> np.ndarray:
    return np.asarray(values, object if port.dtype == "string" else port.dtype)


def _reason(cause: Exception) -> str:
    return " ".join(str(cause).split())[:_LONGEST_REASON].rstrip(". ")
