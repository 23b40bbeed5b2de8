"""TensorFlow Serving's REST API, as an ASGI application."""

import asyncio
import json
import os
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.regression_pb2 import RegressionRequest

from tfserve_export.artefacts.savedmodel import api
from tfserve_export.data import codec, predict_json
from tfserve_export.data.codec import RequestError
from tfserve_export.serving import example_json
from tfserve_export.serving.limits import TOO_LARGE, RequestLimits
from tfserve_export.serving.repository import Repository

REST_THREADS = 4 * (os.cpu_count() or 1)  # as many as the server has
_WHICH = r"(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "POST": re.compile(rf"/v1/models/(?P<name>[^/:]+){_WHICH}:(?P<call>classify|regress|predict)", re.IGNORECASE),
    "GET": re.compile(rf"/v1/models(?:/(?P<name>[^/:]+))?{_WHICH}(?:/(?P<call>metadata))?", re.IGNORECASE),
}
_HTTP_STATUS = {
    **dict.fromkeys(("INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE"), 400),
    **{"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "ABORTED": 409, "ALREADY_EXISTS": 409},
    **{TOO_LARGE: 413, "RESOURCE_EXHAUSTED": 429, "CANCELLED": 499},
    **{"UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504},
}


def make_app(repository: Repository, limits: RequestLimits) -> Starlette:
    threads = ThreadPoolExecutor(REST_THREADS)

    async def handle(request: Request) -> Response:
        # As sent: a percent-encoded colon in a model's name is not the colon before a verb.
        query = request.scope["query_string"]
        path = request.scope["raw_path"]
        target = (path + b"?" + query if query else path).decode(errors="replace")
        if not target.lower().startswith("/v1/"):
            return HTMLResponse(
                "<html><head><title>404 Not Found</title></head><body><h1>Not Found</h1></body></html>", 404
            )
        try:
            body = await _body(request, limits)
            answer = threads.submit(_answer, repository, limits, request.method, target, body)
            status, reply = 200, await asyncio.wrap_future(answer)
        except RequestError as refusal:
            status, reply = _HTTP_STATUS.get(refusal.code, 500), json.dumps({"error": str(refusal)}).encode()
        except asyncio.CancelledError:  # uvicorn would print a traceback
            status, reply = 503, b'{"error": "The server is stopping."}'
        return Response(reply, status, media_type="application/json")

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
    return Starlette(routes=[Route("/{path:path}", handle, methods=methods)])


async def _body(request: Request, limits: RequestLimits) -> bytes:
    limits.require_bytes(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            limits.require_bytes(len(body))
        if request.headers.get("content-encoding", "").lower() == "gzip":
            body = bytearray(zlib.decompressobj(wbits=31).decompress(body, limits.bytes + 1))
    except (zlib.error, ClientDisconnect) as cause:
        raise RequestError(f"The body cannot be read: {cause}") from cause
    limits.require_bytes(len(body))
    return bytes(body)


def _answer(repository: Repository, limits: RequestLimits, method: str, target: str, body: bytes) -> bytes:
    route = _ROUTES[method].fullmatch(target) if method in _ROUTES else None
    if route is None:
        raise RequestError(f"Malformed request: {method} {target}")
    if not route["name"]:
        raise RequestError("Missing model name in request.")
    name, call = unquote(route["name"]), (route["call"] or "status").lower()
    version, label = int(route["version"]) if route["version"] else None, unquote(route["label"] or "")
    if call == "status":
        return codec.dumps(_as_json(repository.status(name, version)))
    if call == "metadata":
        reply = _as_json(repository.metadata(repository.get(name, version, label)))
        del reply["metadata"]["signature_def"]["@type"]
        return codec.dumps(reply)

    limits.require_rows(max(codec.outer_lengths(body, limits.rows), default=0))
    document = codec.parse_object(body)
    key = predict_json.signature_name(document)
    if call == "predict":
        model = repository.get(name, version, label).model
        if key not in model.signatures:
            raise RequestError(f'Serving signature name: "{key}" not found in signature def')
        request = predict_json.read_predict(document, model.signatures[key].inputs)
        return codec.dumps(predict_json.write_predict(model.run(request.feeds, key), by_row=request.by_row))
    fields = {
        "model_spec": {"signature_name": key.encode(errors="replace")},
        "input": example_json.read_examples(document),
    }
    model = repository.get(name, version, label).model
    if call == "classify":
        return codec.dumps(example_json.write_classifications(api.classify(model, ClassificationRequest(**fields))))
    return codec.dumps(example_json.write_regressions(api.regress(model, RegressionRequest(**fields))))


def _as_json(message: Any) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
