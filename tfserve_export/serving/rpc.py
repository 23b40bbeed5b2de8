"""TensorFlow Serving's gRPC API, on its own stubs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import prod
from typing import Any

import grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel import api
from tfserve_export.core.errors import InputError
from tfserve_export.data.codec import RequestError
from tfserve_export.serving.limits import TOO_LARGE, RequestLimits
from tfserve_export.serving.repository import Repository, Served

_WORKERS = 16
_MAX_ERROR_CHARACTERS = 1024


@contextmanager
def grpc_server(repository: Repository, address: str, limits: RequestLimits) -> Iterator[int]:
    """Serve in the background, and give the port."""
    options = [("grpc.max_receive_message_length", limits.bytes), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(_WORKERS), options=options)
    service = _Service(repository, limits)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(service, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as cause:
        raise InputError(f"Cannot listen on {address}. Choose another --grpc-port.") from cause
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=5).wait()


class _Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, repository: Repository, limits: RequestLimits) -> None:
        self._repository, self._limits = repository, limits

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        return self._infer(api.predict, request, context)

    def Classify(self, request: Any, context: grpc.ServicerContext) -> Any:
        return self._infer(api.classify, request, context)

    def Regress(self, request: Any, context: grpc.ServicerContext) -> Any:
        return self._infer(api.regress, request, context)

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _as_status(context):
            if set(request.metadata_field) != {"signature_def"}:
                raise RequestError("metadata_field must be signature_def")
            return self._repository.metadata(self._served(request.model_spec))

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _as_status(context):
            return self._repository.status(request.model_spec.name, _version(request.model_spec))

    def _infer(self, call: Callable[[LoadedArtefact, Any], Any], request: Any, context: grpc.ServicerContext) -> Any:
        with _as_status(context):
            served = self._served(request.model_spec)
            _require_within(self._limits, request)
            reply = call(served.model, request)
            reply.model_spec.name, reply.model_spec.version.value = self._repository.name, served.version
            return reply

    def _served(self, spec: Any) -> Served:
        if not spec.name:
            raise RequestError("Missing ModelSpec")
        return self._repository.get(spec.name, _version(spec), spec.version_label)


def _require_within(limits: RequestLimits, request: Any) -> None:
    if not isinstance(request, PredictRequest):
        given = request.input
        limits.require_rows(len(given.example_list.examples or given.example_list_with_context.examples))
        return
    shapes = [[dim.size for dim in tensor.tensor_shape.dim] for tensor in request.inputs.values()]
    limits.require_rows(max((shape[0] for shape in shapes if shape), default=0))
    limits.require_bytes(sum(map(prod, shapes)))  # one value can fill any shape, so each counts as a byte


def _version(spec: Any) -> int | None:
    return spec.version.value if spec.HasField("version") else None


@contextmanager
def _as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except RequestError as refusal:
        code = "RESOURCE_EXHAUSTED" if refusal.code == TOO_LARGE else refusal.code
        context.abort(grpc.StatusCode[code], str(refusal)[:_MAX_ERROR_CHARACTERS])
