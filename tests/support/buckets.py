"""S3 and Google Cloud Storage servers on loopback, with clients that hold dummy credentials and ask nothing else."""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection
from http.server import HTTPServer
from io import BytesIO
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

BUCKET = "models"
_KEY, _SECRET = "dummy", "dummy-secret"
_SET_BY_THE_RELAY = "Date", "Server", "Transfer-Encoding", "Connection"


@dataclass
class BucketServer:
    scheme: str
    client_settings: dict = field(default_factory=dict)
    writes: list[str] = field(default_factory=list)  # "PUT key" and "DELETE key", in order
    # Called with each of those before it is carried out. It may return an HTTP status to answer with instead.
    fault: Callable[[str], int | None] = lambda _: None

    def intercepted(self, write):
        if not (status := self.fault(write)):
            self.writes.append(write)
        return status


@contextmanager
def s3_server():
    from moto.moto_server.werkzeug_app import create_backend_app

    moto, lock = create_backend_app("s3"), threading.Lock()

    def one_at_a_time(environ, respond):
        with lock:  # S3 decides a conditional write atomically, and moto by itself does not
            return list(moto(environ, respond))

    with _watched_s3(one_at_a_time) as bucket:
        yield bucket


@contextmanager
def minio_server():
    """A real MinIO, behind a relay that records writes and injects faults."""
    with minio_port() as port:

        def relay(environ, respond):
            headers = {key[5:].replace("_", "-"): value for key, value in environ.items() if key.startswith("HTTP_")}
            headers.pop("EXPECT", None)
            if environ.get("CONTENT_TYPE"):
                headers["Content-Type"] = environ["CONTENT_TYPE"]
            body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(environ["REQUEST_METHOD"], environ["RAW_URI"], body, headers)
                reply = connection.getresponse()
                passed_on = [each for each in reply.getheaders() if each[0] not in _SET_BY_THE_RELAY]
                respond(f"{reply.status} {reply.reason}", passed_on)
                return [reply.read()]

        with _watched_s3(relay) as bucket:
            yield bucket


@contextmanager
def minio_port():
    """Of a MinIO on loopback that calls nobody. The test is skipped where it is not installed."""
    program = shutil.which("minio")
    if program is None:
        pytest.skip("MinIO is not on the PATH; conda-forge's minio-server has it")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        settings = {"MINIO_ROOT_USER": _KEY, "MINIO_ROOT_PASSWORD": _SECRET, "MINIO_UPDATE": "off", "HOME": home}
        settings |= {"MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "PATH": os.defpath}
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{home}/data"]
        with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + 60
                while not _is_ready(port):
                    assert process.poll() is None and time.monotonic() < deadline, "MinIO did not start"
                    time.sleep(0.1)
                yield port
            finally:
                process.kill()


def _is_ready(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


def s3_settings(endpoint):
    return {"key": _KEY, "secret": _SECRET, "endpoint_url": endpoint, "client_kwargs": {"region_name": "eu-west-1"}}


@contextmanager
def _watched_s3(backend):
    from werkzeug.serving import make_server

    bucket = BucketServer("s3")

    def app(environ, respond):
        method, key = environ["REQUEST_METHOD"], environ["PATH_INFO"].removeprefix(f"/{BUCKET}/")
        if method in ("PUT", "DELETE") and (status := bucket.intercepted(f"{method} {key}")):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            code = {403: "AccessDenied", 409: "ConditionalRequestConflict", 503: "SlowDown"}[status]
            respond(f"{status} {code}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()]
        return backend(environ, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with _serving(make_server("127.0.0.1", 0, app, threaded=True)) as endpoint:
        bucket.client_settings = s3_settings(endpoint)
        yield bucket


@contextmanager
def gcs_server():
    from gcp_storage_emulator.exceptions import NotFound
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    bucket = BucketServer("gs")

    class Handler(RequestHandler):
        """The emulator ignores preconditions. The service answers 412 to ifGenerationMatch=0 where an object exists."""

        def do_POST(self):
            query = parse_qs(urlsplit(self.path).query)
            if "/rewriteTo/" in self.path:
                key = unquote(urlsplit(self.path).path.rpartition("/o/")[2])
                return self._refuse(status) if (status := bucket.intercepted(f"PUT {key}")) else super().do_POST()
            if query.get("uploadType") != ["multipart"]:
                return super().do_POST()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.rfile, key = BytesIO(body), json.loads(re.search(rb"\{.*\}", body)[0])["name"]
            if query.get("ifGenerationMatch") == ["0"] and self._exists(key):
                return self._refuse(412)
            return self._refuse(status) if (status := bucket.intercepted(f"PUT {key}")) else super().do_POST()

        def do_DELETE(self):
            key = unquote(urlsplit(self.path).path.partition("/o/")[2])
            return self._refuse(status) if (status := bucket.intercepted(f"DELETE {key}")) else super().do_DELETE()

        def _exists(self, key):
            try:
                return bool(self.storage.get_file_obj(BUCKET, key))
            except NotFound:
                return False

        def _refuse(self, status):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"code": status, "message": "Refused"}}).encode())

    with _serving(HTTPServer(("127.0.0.1", 0), partial(Handler, Storage(use_memory_fs=True)))) as endpoint:
        bucket.client_settings = {"token": "anon", "project": "dummy", "endpoint_url": endpoint}
        yield bucket


@contextmanager
def _serving(server):
    server.handle_error = lambda *_: None  # a killed client leaves a broken pipe
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()
