"""Ask a model for predictions: in this process, or on a server over REST or gRPC."""

import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import grpc
import requests
from google.protobuf.json_format import ParseDict, ParseError
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tfserve_export.artefacts.litert.load import REFUSAL
from tfserve_export.artefacts.savedmodel import api
from tfserve_export.artefacts.savedmodel.read import chosen, read_signatures
from tfserve_export.artefacts.served import load_as_served
from tfserve_export.core.errors import InputError
from tfserve_export.core.runner import SignatureRunner
from tfserve_export.core.tensors import Batch, take
from tfserve_export.data import codec
from tfserve_export.data.codec import RequestError
from tfserve_export.data.predict_json import write_request

_TIMEOUT_SECONDS = 120
_PAUSES_SECONDS = (0.5, 1, 2, 4, 8)
_SEE_THE_LOG = "The log of the server, or of a proxy in front of it, may say more."
_BUSY_STATUSES = (429, 502, 503, 504)
# What REST answers with 400 or 413.
_FAULTS_OF_THE_ROWS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE")
# RESOURCE_EXHAUSTED is also what a full thread pool answers. Only the words, gRPC's or the preview's, tell them apart.
_TOO_LARGE = re.compile("larger than max|above the limit")
_REFUSALS_TO_BLAME = 6
_REFUSALS_IN_DOUBT = 16  # where the server has failed a good row, or has yet to answer any
_MOST_REFUSALS = 200
_LONGEST_STAGGER_SECONDS = 0.01


class _Busy(Exception):
    """An answer that may be different in a moment."""


def connect(url: str, name: str, version: int | None, key: str) -> SignatureRunner:
    """Connect to a model on a running server. Without a `version`, the server chooses."""
    parts = urlsplit(url)
    if parts.scheme in ("grpc", "grpcs"):
        return _SharedServer(_Grpc(parts.netloc, name, version, key, secure=parts.scheme == "grpcs"))
    if parts.scheme not in ("http", "https"):
        raise InputError(f"--url {url} must start with http://, https://, grpc:// or grpcs://.")
    base = re.sub(r"(:predict|/)$", "", url)
    if "/v1/models/" not in base:
        base += f"/v1/models/{quote(name, safe='')}" + ("" if version is None else f"/versions/{version}")
    return _SharedServer(_Rest(base, key))


def _patiently(ask: Callable[..., Any], *arguments: Any) -> Any:
    """A prediction changes nothing on the server, so it is safe to ask again."""
    for pause in _PAUSES_SECONDS:
        with suppress(_Busy):
            return ask(*arguments)
        time.sleep(pause)
    try:
        return ask(*arguments)
    except _Busy as cause:
        raise InputError(
            f"{cause} It was still busy or unavailable after {len(_PAUSES_SECONDS) + 1} tries. "
            "Try again later, or with a smaller --batch-size."
        ) from cause


def _error_text(reply: requests.Response) -> str:
    """A proxy in front of the server answers in a form of its own."""
    try:
        return str(reply.json()["error"])
    except (ValueError, KeyError, TypeError):
        return reply.reason


class Local:
    def __init__(self, path: Path, key: str) -> None:
        self._model, self._key = load_as_served(path), key
        self.signature = chosen(self._model.signatures, key)

    def __call__(self, batch: Batch) -> Batch:
        return self._model.run(batch, self._key)


class _SharedServer:
    """Blames a row only on evidence, since a server that batches fails every request that it joined with a bad one.

    A refused row is sent again, in turn with a row that the server has answered. A refusal counts against it only if
    that other row is still answered.
    """

    def __init__(self, server: SignatureRunner) -> None:
        self._server, self.signature = server, server.signature
        self._good_row: Batch | None = None
        self._has_failed_good_rows = False

    def __call__(self, batch: Batch) -> Batch:
        if any(len(values) > 1 for values in batch.values() if values.ndim):
            return self._ask(batch)  # if it is refused, the caller splits it
        counted = 0
        for attempt in range(_MOST_REFUSALS):
            try:
                outputs = self._ask(batch)
            except RequestError:
                if self._answers_good_row():
                    counted += 1
                in_doubt = self._has_failed_good_rows or self._good_row is None
                if counted >= (_REFUSALS_IN_DOUBT if in_doubt else _REFUSALS_TO_BLAME):
                    raise
                _stagger()
            else:
                self._has_failed_good_rows |= attempt > 0
                return outputs
        raise InputError(
            "The server keeps refusing a row that it has answered before. If it batches, another client's bad "
            "requests are failing these too. Try again later, or ask a server that does not batch."
        )

    def _ask(self, batch: Batch) -> Batch:
        outputs = self._server(batch)
        if all(values.ndim for values in batch.values()):
            self._good_row = take(batch, slice(1))
        return outputs

    def _answers_good_row(self) -> bool:
        """Taken to be so where no row is known to be good."""
        if self._good_row is None:
            return True
        _stagger()
        try:
            self._server(self._good_row)
        except RequestError:
            self._has_failed_good_rows = True
            return False
        return True


def _stagger() -> None:
    """Clients that failed together get their replies together, and would meet again in the next batch."""
    time.sleep(random.uniform(0, _LONGEST_STAGGER_SECONDS))


class _Rest:
    def __init__(self, url: str, key: str) -> None:
        self._url, self._key, self._session = url, key, requests.Session()
        try:
            stated = _patiently(self._ask, "GET", "/metadata")["metadata"]["signature_def"]
            definitions = ParseDict(stated, SignatureDefMap(), ignore_unknown_fields=True).signature_def
        except (RequestError, KeyError, TypeError, ParseError) as cause:
            raise InputError(f"{url} does not describe a model: {cause}") from cause
        self.signature = chosen(read_signatures(definitions), key)

    def __call__(self, batch: Batch) -> Batch:
        body = codec.dumps({"signature_name": self._key} | write_request(batch))
        rows, outputs = _patiently(self._ask, "POST", ":predict", body)["predictions"], self.signature.outputs
        return {
            alias: codec.to_array([row[alias] for row in rows] if len(outputs) > 1 else rows, spec)
            for alias, spec in outputs.items()
        }

    def _ask(self, method: str, ending: str, body: bytes | None = None) -> dict[str, Any]:
        try:
            reply = self._session.request(method, self._url + ending, data=body, timeout=_TIMEOUT_SECONDS)
        except requests.RequestException as cause:
            raise InputError(
                f"No answer from {self._url} ({type(cause).__name__}). Is the server running, with that REST port?"
            ) from cause
        if reply.ok:
            return codec.parse_object(reply.content)
        text = _error_text(reply)
        if reply.status_code in (400, 413) or text.startswith(REFUSAL):  # LiteRT's comes as a 500
            raise RequestError(text)
        answered = f"{self._url} answered {reply.status_code}: {text.rstrip('.')}."
        if reply.status_code in _BUSY_STATUSES:
            raise _Busy(answered)
        advice = "To ask another model, end --url in /v1/models/NAME." if reply.status_code == 404 else _SEE_THE_LOG
        raise InputError(f"{answered} {advice}")


class _Grpc:
    def __init__(self, address: str, name: str, version: int | None, key: str, *, secure: bool) -> None:
        options = [("grpc.max_receive_message_length", -1)]
        if secure:
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(), options)
        else:
            channel = grpc.insecure_channel(address, options)
        self._stub, self._address, self._key = PredictionServiceStub(channel), address, key
        self._model = ModelSpec(name=name, version=None if version is None else {"value": version})
        request = GetModelMetadataRequest(model_spec=self._model, metadata_field=["signature_def"])
        try:
            stated = _patiently(self._ask, self._stub.GetModelMetadata, request).metadata["signature_def"]
        except RequestError as cause:
            raise InputError(f"{address} does not describe a model: {cause}") from cause
        self.signature = chosen(read_signatures(SignatureDefMap.FromString(stated.value).signature_def), key)

    def __call__(self, batch: Batch) -> Batch:
        request = api.predict_request(batch, self._key)
        request.model_spec.MergeFrom(self._model)
        reply = _patiently(self._ask, self._stub.Predict, request)
        return {alias: api.to_array(alias, each) for alias, each in reply.outputs.items()}

    def _ask(self, call: Any, request: Any) -> Any:
        try:
            return call(request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as cause:
            code, text = cause.code().name, cause.details() or ""
            is_too_large = code == "RESOURCE_EXHAUSTED" and _TOO_LARGE.search(text)
            if code in _FAULTS_OF_THE_ROWS or is_too_large or text.startswith(REFUSAL):
                raise RequestError(text) from cause
            if code == "UNAVAILABLE" and re.search("failed to connect|resol", text):  # gRPC's own words
                raise InputError(
                    f"No answer from {self._address} ({text}). Is the server running, with that gRPC port?"
                ) from cause
            answered = f"{self._address} answered {code}: {text.rstrip('.')}."
            if code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                raise _Busy(answered) from cause
            advice = "Check the model's name and version." if code == "NOT_FOUND" else _SEE_THE_LOG
            raise InputError(f"{answered} {advice}") from cause
