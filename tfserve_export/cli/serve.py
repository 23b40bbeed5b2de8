"""Serve a folder of versions: with tensorflow_model_server if it is on PATH, else with a preview for development."""

import argparse
import os
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from tfserve_export.cli import options as types
from tfserve_export.cli.terminal import load_tensorflow, say, short
from tfserve_export.config.schema import ServingSection
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.paths import local_path
from tfserve_export.releases import store_at
from tfserve_export.releases.labels import ModelConfigFile, chosen_by
from tfserve_export.serving.limits import MAX_REQUEST_ROWS, RequestLimits
from tfserve_export.serving.loading import USUAL_LOADING, Loading, why_incomplete
from tfserve_export.serving.needs import flags_of_store
from tfserve_export.serving.server_files import GRPC_PORT, REST_PORT, SERVER, curl_command, model_flags

_SECONDS_TO_FINISH = 5  # for requests under way, after a signal to stop


def main(arguments: list[str]) -> int:
    parser = types.parser_for("serve", __doc__, reports=False)
    parser.add_argument("base", help="the folder that holds the numbered versions; its name is the model's")
    parser.add_argument("--port", type=types.port, default=REST_PORT, help="for REST (default: %(default)s)")
    parser.add_argument("--grpc-port", type=types.port, help="also serve gRPC")
    parser.add_argument(
        "--preview", action="store_true", help="use the preview even where the real server is installed"
    )
    parser.add_argument("--host", default="127.0.0.1", help="the preview's address (default: %(default)s)")
    parser.add_argument(
        "--max-request-mb", type=types.positive, default=32, help="the preview's limit (default: %(default)s)"
    )
    parser.add_argument(
        "--max-request-rows",
        type=types.positive,
        default=MAX_REQUEST_ROWS,
        help="the preview's limit (default: %(default)s)",
    )
    parser.add_argument(
        "--batching", action="store_true", help="join clients' requests, which then fail together if one is bad"
    )
    for flag, default, meaning in (
        ("--load-retries", USUAL_LOADING.retries, "for a version that does not load"),
        ("--load-retry-seconds", round(USUAL_LOADING.retry_seconds), "between those"),
        ("--load-threads", USUAL_LOADING.threads, "how many versions load at once"),
    ):
        parser.add_argument(flag, type=_whole, default=default, help=f"{meaning} (default: %(default)s)")
    options = parser.parse_args(arguments)
    loading = Loading(options.load_retries, options.load_retry_seconds, options.load_threads)
    base = Path(os.path.normpath(local_path(options.base)))
    if layout.graph_file(base):
        raise InputError(
            f"{base} is one version. Name the folder that holds numbered versions, as in NAME/1/saved_model.pb."
        )
    if not base.is_dir():
        raise InputError(f"{base} is not a folder. Name one such as exports/NAME.")
    server = shutil.which(SERVER)
    if server and not options.preview:
        _become_server(server, base, options, loading)
    _preview(base, options, loading)
    return 0


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up; found {text}")
    return int(text)


def _become_server(server: str, base: Path, options: argparse.Namespace, loading: Loading) -> None:
    say(f"Starting {server}. Unlike the preview, it listens on every address of this machine.", stderr=True)
    store = store_at(base)
    config = ModelConfigFile.read(store)
    if Path(config.model.base_path) != base:
        raise InputError(f"{config.file} has the base_path {config.model.base_path}, not {base}. Correct it.")
    versions = layout.versions(base)
    for number in chosen_by(config.model, versions):
        problem = why_incomplete(versions[number])
        if problem:
            say(f"Version {number} cannot load, and holds up the start. {problem}", stderr=True)
    flags = [f"--rest_api_port={options.port}", f"--port={options.grpc_port or GRPC_PORT}"]
    flags += model_flags(base.name, str(base), labelled=config.exists, needed=flags_of_store(store), loading=loading)
    if options.batching:
        flags.append("--enable_batching=true")
    os.execv(server, [server, *flags])


def _preview(base: Path, options: argparse.Namespace, loading: Loading) -> None:
    with needs_extra("serve"):
        import starlette  # noqa: F401
        import uvicorn
    host, family = (f"[{options.host}]", socket.AF_INET6) if ":" in options.host else (options.host, socket.AF_INET)
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((options.host, options.port))
        except OSError as cause:
            raise InputError(
                f"Cannot listen on {host}:{options.port}: {cause.strerror}. Choose another --port or --host."
            ) from cause
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        load_tensorflow()
        from tfserve_export.serving.repository import Repository
        from tfserve_export.serving.rest import make_app
        from tfserve_export.serving.rpc import grpc_server

        limits = RequestLimits(options.max_request_mb * 1_000_000, options.max_request_rows)
        port = listener.getsockname()[1]
        serving = ServingSection(batching=options.batching)
        repository = stack.enter_context(Repository(base, lambda line: say(line, stderr=True), loading, serving))
        listener.listen()  # only now: a server has no port while it loads its first versions
        if options.grpc_port is not None:
            grpc_port = stack.enter_context(grpc_server(repository, f"{host}:{options.grpc_port}", limits))
            say(f"gRPC at grpc://{host}:{grpc_port}")
        say(f"REST at http://{host}:{port} (a preview for development; Ctrl+C stops it)", "bold")
        for newest in list(layout.whole_versions(base).values())[-1:]:
            if (newest / layout.SAMPLE_REQUEST).is_file():
                say(f"  {curl_command(short(newest), base.name, port)}")
        app = make_app(repository, limits)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)).run(
            [listener]
        )
