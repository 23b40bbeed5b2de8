"""The preview server on a loopback port, in this process."""

import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn

from tfserve_export.config.schema import ServingSection
from tfserve_export.serving.limits import RequestLimits
from tfserve_export.serving.loading import USUAL_LOADING
from tfserve_export.serving.repository import Repository
from tfserve_export.serving.rest import make_app
from tfserve_export.serving.rpc import grpc_server

MAX_REQUEST_BYTES = 1_000_000
LIMITS = RequestLimits(MAX_REQUEST_BYTES)


@dataclass
class Preview:
    repository: Repository
    rest: str
    grpc: str
    log: list[str]

    @property
    def model_url(self):
        return f"{self.rest}/v1/models/{self.repository.name}"


@contextmanager
def preview(base, loading=USUAL_LOADING, **serving):
    log = []
    with (
        Repository(base, log.append, loading, ServingSection(**serving)) as repository,
        grpc_server(repository, "127.0.0.1:0", LIMITS) as grpc_port,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Configuring logging closes every handler, and absl's would close pytest's captured stream with it.
        server = uvicorn.Server(
            uvicorn.Config(make_app(repository, LIMITS), log_config=None, timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Preview(repository, f"http://127.0.0.1:{listener.getsockname()[1]}", f"127.0.0.1:{grpc_port}", log)
        finally:
            server.should_exit = True
            thread.join()


def wait_until(holds, seconds=180):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
