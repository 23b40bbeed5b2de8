"""Wait for a running server to catch up with a change, by asking its REST API."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

from tfserve_export.core.errors import InputError

_POLL_SECONDS = 0.25
_REPLY_SECONDS = 10
_UNKNOWN = 400, 404  # the statuses for a label, a version or a model that the server does not have
_BUSY = 429, 502, 503, 504


class RunningServer:
    def __init__(self, url: str, name: str, timeout_seconds: float) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"--url {url} must be the server's REST address, such as http://localhost:8501.")
        url = url.rstrip("/")
        self._url = url if "/v1/models/" in url else f"{url}/v1/models/{quote(name, safe='')}"
        self._timeout_seconds = timeout_seconds

    def await_version(self, number: int) -> None:
        self._await(partial(self._version_lag, number))

    def await_labels(self, labels: Mapping[str, int | None]) -> None:
        """None stands for a label that has been taken away."""
        for label, number in labels.items():
            if number is not None:
                self.await_version(number)
            self._await(partial(self._label_lag, label, number))

    def _await(self, lag: Callable[[], str | None]) -> None:
        """`lag` says how the server is behind, or gives None once it is not."""
        patiently = Retrying(
            retry=retry_if_result(bool), wait=wait_fixed(_POLL_SECONDS), stop=stop_after_delay(self._timeout_seconds)
        )
        try:
            patiently(lag)
        except RetryError as cause:
            raise InputError(
                f"After {self._timeout_seconds} s, {self._url} {cause.last_attempt.result()}. Check that the server "
                "polls this model's versions and its models.config, and read its log. If it is slow, raise --timeout."
            ) from cause

    def _version_lag(self, number: int) -> str | None:
        reply = self._get(f"/versions/{number}")
        if not reply.ok:
            return f"answers {reply.status_code} for version {number}"
        status = self._field(reply, "model_version_status", 0)
        if status.get("state") == "AVAILABLE":
            return None
        failure = status.get("status", {}).get("error_message")
        if status.get("state") == "END" and failure:
            raise InputError(f"{self._url} cannot load version {number}: {failure.rstrip('.')}.")
        return f"has version {number} in the state {status.get('state')}"

    def _label_lag(self, label: str, number: int | None) -> str | None:
        # The status route ignores a label, whereas metadata names the version that answered.
        reply = self._get(f"/labels/{quote(label, safe='')}/metadata")
        if reply.ok:
            followed = str(self._field(reply, "model_spec", "version"))
            return None if followed == str(number) else f"still takes {label} for version {followed}"
        if number is None and reply.status_code == 400:
            return None
        return f"answers {reply.status_code} for the label {label}"

    def _get(self, route: str) -> requests.Response:
        try:
            reply = requests.get(self._url + route, timeout=_REPLY_SECONDS)
        except requests.RequestException as cause:
            raise InputError(
                f"No answer from {self._url} ({type(cause).__name__}). Is the server running, with that REST port?"
            ) from cause
        if not reply.ok and reply.status_code not in (*_UNKNOWN, *_BUSY):
            raise InputError(f"{reply.url} answered {reply.status_code} {reply.reason}. Check --url.")
        return reply

    def _field(self, reply: requests.Response, key: str, inner: str | int) -> Any:
        try:
            return reply.json()[key][inner]
        except (ValueError, LookupError, TypeError) as cause:
            raise InputError(f"{reply.url} does not answer as TensorFlow Serving does. Check --url.") from cause
