"""Calls to Cloud Storage and Vertex AI that outlast a bad connection, and never create a thing twice."""

import base64
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import google.auth
import requests
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud import aiplatform_v1
from google.cloud.storage import Client as StorageClient
from google.cloud.storage.retry import DEFAULT_RETRY as STORAGE_RETRY

from tfserve_export.core.errors import InputError
from tfserve_export.deploy.vertex_plan import DeploymentPlan

CALL_SECONDS = 120.0
RETRY_SECONDS = 600.0
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 15.0
_CHUNK_BYTES = 8 * 2**20  # the SDK's 100 MB would outlast CALL_SECONDS on a slow line

TRANSIENT = (
    exceptions.TooManyRequests,
    exceptions.InternalServerError,
    exceptions.BadGateway,
    exceptions.ServiceUnavailable,
    exceptions.GatewayTimeout,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    TransportError,
)


class OperationFailed(exceptions.GoogleAPIError):
    """The service's last word on an operation, which is never retried."""


def on_this_machine(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "http" or parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise InputError(f"--stand-in must be an http:// URL on this machine; found {url}.")
    return url.rstrip("/")


def dedicated_url(dns: str, *, stand_in: bool) -> str:
    """The API's reference gives the name with a scheme, and Google's own client expects it without."""
    host = dns.removeprefix("https://")
    return on_this_machine(f"http://{host}") if stand_in else f"https://{host}"


class VertexApi:
    def __init__(
        self, plan: DeploymentPlan, progress: Callable[[str], None], operation_seconds: float, stand_in: str | None
    ) -> None:
        self._plan, self._progress, self._operation_seconds = plan, progress, operation_seconds
        self._stand_in = on_this_machine(stand_in) if stand_in else None
        self._credentials = AnonymousCredentials() if stand_in else _default_credentials()
        self.url = self._stand_in or f"https://{plan.region}-aiplatform.googleapis.com"
        self.models = self._client(aiplatform_v1.ModelServiceClient, self.url)
        self.endpoints = self._client(aiplatform_v1.EndpointServiceClient, self.url)
        self._session = AuthorizedSession(self._credentials)
        # What may be going on in the cloud: an operation's name, or a list's if the reply that named it was lost.
        self.unfinished: str | None = None

    def _client(self, kind: Any, url: str) -> Any:
        return kind(transport="rest", credentials=self._credentials, client_options={"api_endpoint": url})

    def predictions(self, endpoint: Any) -> Any:
        """A dedicated endpoint refuses the region's shared host."""
        url = self.url
        if endpoint.dedicated_endpoint_enabled:
            if not endpoint.dedicated_endpoint_dns:
                raise InputError(f"The dedicated endpoint {endpoint.name} has no host name yet. Try again later.")
            url = dedicated_url(endpoint.dedicated_endpoint_dns, stand_in=bool(self._stand_in))
        return self._client(aiplatform_v1.PredictionServiceClient, url)

    def call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call the service, with retries. It is only for calls that do no harm when they are repeated."""
        return _retry(*TRANSIENT)(method)(*arguments, timeout=CALL_SECONDS, **keywords)

    def get(self, method: Callable[..., Any], name: str) -> Any:
        with suppress(exceptions.NotFound):
            return self.call(method, name=name)
        return None

    @cached_property
    def _bucket(self) -> Any:
        options = {"api_endpoint": self._stand_in} if self._stand_in else None
        return StorageClient(self._plan.project, self._credentials, client_options=options).bucket(self._plan.bucket)

    def upload(self, file: Path) -> None:
        """Skips a file that is already there."""
        name = self._plan.blob_name(file)
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, partial(hashlib.md5, usedforsecurity=False)).digest()
        retry = STORAGE_RETRY.with_delay(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS).with_timeout(RETRY_SECONDS)

        # The precondition fails when an attempt arrived but its reply did not; the next look finds the file.
        @_retry(exceptions.PreconditionFailed)
        def upload_unless_there() -> None:
            stored = self._bucket.get_blob(name, retry=retry, timeout=CALL_SECONDS)
            if stored is None or stored.md5_hash != base64.b64encode(digest).decode():
                self._bucket.blob(name, chunk_size=_CHUNK_BYTES).upload_from_filename(
                    file, if_generation_match=stored.generation if stored else 0, retry=retry, timeout=CALL_SECONDS
                )

        upload_unless_there()

    def create_once(self, doing: str, owner: str, find: Callable[[], Any], start: Callable[..., Any]) -> Any:
        """What `find` returns, after `start` if that is needed. `owner` is the resource that the operation is under.

        A request whose reply was lost may have arrived, in this run or an earlier one. So before each attempt, the
        owner's operations are left to end, and the thing is looked for again.
        """

        @_retry(*TRANSIENT, exceptions.Conflict)
        def start_if_needed() -> str | None:
            for running in self._running(owner):
                self._wait(running, f"{doing} (waiting for an operation that began earlier)")
            if find() is not None:
                return None
            self.unfinished = f"{owner}/operations"
            try:
                return start(timeout=CALL_SECONDS).operation.name
            except exceptions.ClientError:
                self.unfinished = None
                raise

        name = start_if_needed()
        failure = self._wait(name, doing).get("error") if name else None
        if failure:
            self.unfinished = None
            raise OperationFailed(f"{failure.get('message', failure)} (operation {name})")
        found = find()
        if found is None:
            raise OperationFailed(f"operation {name} ended well, but what it made is not there.")
        self.unfinished = None
        return found

    def _running(self, owner: str) -> list[str]:
        names: list[str] = []
        page: dict[str, Any] = {"nextPageToken": None}
        with suppress(exceptions.NotFound):
            while True:
                page = self.call(self._read, f"{owner}/operations", params={"pageToken": page["nextPageToken"]})
                names += [each["name"] for each in page.get("operations", []) if not each.get("done")]
                if not page.get("nextPageToken"):
                    break
        return names

    def _wait(self, name: str, doing: str) -> dict[str, Any]:
        self.unfinished, start = name, time.monotonic()
        self._progress(doing)
        while not (operation := self.call(self._read, name)).get("done"):
            waited = time.monotonic() - start
            if waited > self._operation_seconds:
                raise TimeoutError(f"an operation was not done after {waited:.0f} s (--timeout).")
            time.sleep(min(LONGEST_PAUSE_SECONDS, FIRST_PAUSE_SECONDS + waited / 2))
            self._progress(f"{doing} ({waited // 60:.0f} min)")
        return operation

    def _read(self, name: str, **options: Any) -> dict[str, Any]:
        """Read a resource as plain JSON, since the SDK refuses an operation with a field or type that is new to it."""
        reply = self._session.get(f"{self.url}/v1/{name}", **options)
        if not reply.ok:
            raise exceptions.from_http_response(reply)
        return reply.json()


def _retry(*errors: type[Exception]) -> Retry:
    return Retry(
        lambda error: isinstance(error, errors), FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, timeout=RETRY_SECONDS
    )


def _default_credentials() -> Any:
    try:
        return google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
    except GoogleAuthError as cause:
        raise InputError(
            "No Google credentials were found. Run `gcloud auth application-default login`, or use --dry-run."
        ) from cause
