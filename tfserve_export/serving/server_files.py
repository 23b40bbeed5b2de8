"""The commands and files that start TensorFlow Serving on a model. Names and paths are quoted for each language."""

import csv
import io
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfserve_export.config.schema import ServingSection, TargetSection
from tfserve_export.config.server_ops import server_release
from tfserve_export.core import layout
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.tensors import Signature
from tfserve_export.serving.batching import batching_parameters, unbatchable_ports
from tfserve_export.serving.loading import USUAL_LOADING, WHILE_DOWNLOADING, Loading
from tfserve_export.serving.needs import flags_of_folder

REST_PORT, GRPC_PORT = 8501, 8500
SERVER = "tensorflow_model_server"
BATCHING_FILE = "batching_params.pbtxt"
_MOUNT = layout.CONTAINER_BASE
CONFIG_POLL_SECONDS = 2
_SECONDS_TO_MOVE_LABELS = 5


def image_tag(server_version: str | None) -> str:
    return server_release(server_version)


def model_flags(
    name: str, base_path: str, *, labelled: bool, needed: Sequence[str], loading: Loading = USUAL_LOADING
) -> list[str]:
    """`needed` are the flags that the versions need, from `needs`."""
    if not labelled:
        return [f"--model_name={name}", f"--model_base_path={base_path}", *loading.flags(), *needed]
    return [
        f"--model_config_file={base_path}/{layout.MODEL_CONFIG}",
        f"--model_config_file_poll_wait_seconds={CONFIG_POLL_SECONDS}",
        "--allow_version_labels_for_unavailable_models=true",  # as all are, at the start
        *loading.flags(),
        *needed,
    ]


def batching_flags(version_path: str) -> list[str]:
    return ["--enable_batching=true", f"--batching_parameters_file={version_path}/{BATCHING_FILE}"]


def serving_commands(
    base: Place, server_version: str | None, configured_path: str | None = None, *, needed: Sequence[str]
) -> list[str]:
    """The commands that serve a model.

    `configured_path` is the base_path in the model config file, where the model has one.
    """
    name, labelled, before, loading = base.name, configured_path is not None, [], USUAL_LOADING
    if isinstance(base, Url) and base.scheme == "s3":  # the stock server has not read S3 since 2.7
        bucket, base = base, Path("served", name).absolute()
        before, loading = copy_commands(bucket, base), WHILE_DOWNLOADING
    if isinstance(base, Url):
        base_path, mounts = str(base), []
    else:
        base_path, mount = configured_path or _MOUNT, io.StringIO()  # Docker reads --mount as a line of CSV
        csv.writer(mount, lineterminator="").writerow(
            ["type=bind", f"source={base}", f"target={base_path}", "readonly"]
        )
        mounts = ["--mount", mount.getvalue()]
    docker = ["docker", "run", "--rm", "-p", f"{REST_PORT}:{REST_PORT}", *mounts, "--entrypoint", SERVER]
    server = [f"tensorflow/serving:{image_tag(server_version)}", f"--rest_api_port={REST_PORT}"]
    flags = model_flags(name, base_path, labelled=labelled, needed=needed, loading=loading)
    return [*before, shlex.join([*docker, *server, *flags])]


def copy_commands(bucket: Url, copy: Path) -> list[str]:
    """Bring a served copy of a bucket up to date: weights, then graphs, then labels, and last what was pruned."""
    sync = ["aws", "s3", "sync", str(bucket), str(copy)]
    versions = [*sync, "--exclude", ".*", "--exclude", layout.MODEL_CONFIG]
    # Without --exact-timestamps, sync skips a newer file of the same size.
    labels = [*sync, "--exact-timestamps", "--delete", "--exclude", "*", "--include", layout.MODEL_CONFIG]
    # sync deletes no folders, and a server waits at its start for one that has no graph.
    folders = ["find", str(copy), "-mindepth", "1", "-maxdepth", "1", "-type", "d", "-name", "[0-9]*"]
    without_graph = [word for name in layout.GRAPH_FILES for word in ("!", "-exec", "test", "-e", f"{{}}/{name}", ";")]
    return [
        shlex.join([*versions, "--exclude", f"*/{layout.GRAPH_FILES[0]}"]),
        shlex.join([*versions, "--delete"]),
        shlex.join(labels),
        f"sleep {_SECONDS_TO_MOVE_LABELS}",
        shlex.join([*folders, *without_graph, "-exec", "rm", "-r", "{}", "+"]),
    ]


def serving_notes(base: Place) -> list[str]:
    """What to know before running those commands."""
    notes = [
        "The image runs only on x86-64 processors with AVX. Elsewhere, as on Apple silicon, try the serve command."
    ]
    if isinstance(base, Url) and base.scheme == "gs":
        notes.append(
            "The server reads the bucket as its machine's service account, or by GOOGLE_APPLICATION_CREDENTIALS."
        )
    elif isinstance(base, Url):
        notes.append(
            "The stock server does not read S3. After each change, repeat the commands before docker, in their order."
        )
    return notes


def curl_command(version: Path, name: str, port: int = REST_PORT) -> str:
    url = f"http://localhost:{port}/v1/models/{quote(name, safe='')}:predict"
    return shlex.join(["curl", "-d", f"@{version / layout.SAMPLE_REQUEST}", url])


def write_server_files(
    folder: Path,
    name: str,
    version: int,
    signatures: Mapping[str, Signature],
    serving: ServingSection,
    target: TargetSection,
) -> None:
    """Write the files with which `docker build VERSION_FOLDER` gives an image that serves the version."""
    models = ModelServerConfig(
        model_config_list={"config": [{"name": name, "base_path": _MOUNT, "model_platform": "tensorflow"}]}
    )
    inside = f"{_MOUNT}/{version}"
    command = [
        SERVER,
        f"--port={GRPC_PORT}",
        f"--rest_api_port={REST_PORT}",
        f"--model_config_file={inside}/models.config",
        *USUAL_LOADING.flags(),
        *flags_of_folder(folder),
    ]
    files = {"models.config": text_format.MessageToString(models)}
    if serving.batching and not unbatchable_ports(signatures):
        command += batching_flags(inside)
        files[BATCHING_FILE] = batching_parameters(serving)
    files["Dockerfile"] = (
        f"FROM tensorflow/serving:{image_tag(target.version)}\n"
        f"COPY . {inside}\n"
        f"EXPOSE {GRPC_PORT} {REST_PORT}\n"
        f"ENTRYPOINT {json.dumps(command)}\n"
    )
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
