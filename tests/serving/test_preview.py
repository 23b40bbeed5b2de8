import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, urlsplit

import grpc
import numpy as np
import pytest
import requests
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from support import FIXTURES, encoded, golden, picture, served
from support.preview import MAX_REQUEST_BYTES, preview
from tfserve_export.artefacts.savedmodel.api import predict_request
from tfserve_export.data.codec import outer_lengths
from tfserve_export.serving import repository

MODELS = FIXTURES / "rest/models"
CASES = [json.loads(line) for line in (FIXTURES / "rest/cases.jsonl").read_text(encoding="utf-8").splitlines()]
ROW = '{"instances": [[1, 2, 3]]}'


@pytest.fixture(scope="module")
def servers(shipped):
    bases = [*MODELS.iterdir(), shipped["dense_binary"].path.parent, shipped["cifar10_jpeg"].path.parent]
    with ExitStack() as stack:
        yield {base.name: stack.enter_context(preview(base)) for base in bases}


def canonical(body):
    """Parsed and written again, so that NaN equals NaN, but 1 does not equal 1.0."""
    return json.dumps(json.loads(body.decode(errors="surrogateescape")), sort_keys=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_exchange(servers, case):
    reply = requests.post(f"{servers[case['model']].model_url}:{case['verb']}", case["request_body"].encode())
    assert reply.status_code == case["http_status"]
    if reply.ok:
        assert canonical(reply.content) == canonical(case["reply_body"].encode(errors="surrogateescape"))
    else:
        assert reply.json().keys() == {"error"}


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("POST", "/v1/models/dense/versions/1:predict", 200, "predictions"),
        ("POST", "/v1/models/d%65nse:predict", 200, "predictions"),
        ("POST", "/v1/models/nope:predict", 404, "Latest(nope)"),
        ("POST", "/v1/models/dense/versions/9:predict", 404, "Specific(dense, 9)"),
        ("POST", "/v1/models/dense/labels/zz:predict", 400, "Unrecognized servable version label"),
        ("GET", "/v1/models/nope", 404, "any versions of model nope"),
        ("GET", "/v1/models/dense/versions/9", 404, "version 9"),
        ("GET", "/v1/models/dense/labels/zz", 200, "AVAILABLE"),
        ("GET", "/v1/models", 400, "Missing model name"),
        ("GET", "/v1/models/dense:predict", 400, "Malformed request"),
        ("POST", "/v1/models/dense:predict?a=1", 400, "Malformed request"),
        ("PUT", "/v1/models/dense:predict", 400, "Malformed request"),
        ("GET", "/health", 404, "<html>"),
    ],
)
def test_routing(servers, method, path, status, text):
    reply = requests.request(method, servers["dense"].rest + path, data=ROW)
    assert (reply.status_code, text in reply.text) == (status, True)


def test_status_and_metadata(servers):
    url = servers["dense"].model_url
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert requests.get(url).json() == {"model_version_status": [available]}
    metadata = requests.get(f"{url}/metadata").json()
    assert metadata["model_spec"] == {"name": "dense", "signature_name": "", "version": "1"}
    x = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    assert (x["dtype"], x["tensor_shape"]["dim"][0]) == ("DT_FLOAT", {"size": "-1", "name": ""})


def test_limits(servers):
    url, zipped = f"{servers['dense'].model_url}:predict", {"Content-Encoding": "gzip"}
    assert requests.post(url, gzip.compress(ROW.encode()), headers=zipped).json() == {"predictions": [[1, 4, 12]]}
    padded = (ROW + " " * MAX_REQUEST_BYTES).encode()
    assert requests.post(url, gzip.compress(padded), headers=zipped).status_code == 413
    assert requests.post(url, padded).status_code == 413
    assert requests.post(url, iter([padded])).status_code == 413
    assert "nested more than 32" in requests.post(url, '{"instances": ' + "[" * 500_000).json()["error"]


@pytest.mark.parametrize(
    ("verb", "form"),
    [
        ("predict", '{"instances": ROWS}'),
        ("predict", '{"inputs": ROWS}'),
        ("predict", '{"inputs": {"x": ROWS}}'),
        ("classify", '{"examples": ROWS}'),
    ],
)
def test_too_many_rows_over_rest(servers, verb, form):
    reply = requests.post(f"{servers['dense'].model_url}:{verb}", form.replace("ROWS", str([0] * 100_001)))
    assert (reply.status_code, "100,001 rows, above the limit of 100,000" in reply.text) == (413, True)


@pytest.mark.parametrize("row", [1, [1, 2, 3, 4], [[1, 2], [3, 4]], {"a": [1, 2, 3, 4], "b": 2}, 'é,"],[,\\', [], {}])
def test_rows_are_counted_whatever_they_hold(row):
    for count, expected in ((3, []), (4, [4])):
        for document in (
            {"signature_name": "a,[", "instances": [row] * count},
            {"inputs": {"k": [0], "x": [row] * count}},
        ):
            assert list(outer_lengths(json.dumps(document).encode(), 3)) == expected


def test_too_many_rows_over_grpc(servers):
    def claiming(*shape):
        request = predict_request({"x": np.float32([[1]])}, "", "dense")
        for dim, size in zip(request.inputs["x"].tensor_shape.dim, shape, strict=True):
            dim.size = size
        return request

    stub = PredictionServiceStub(grpc.insecure_channel(servers["dense"].grpc))
    assert len(stub.Predict(claiming(100_000, 3)).outputs["y"].float_val) == 300_000
    examples = ClassificationRequest(model_spec={"name": "dense"}, input={"example_list": {"examples": [{}] * 100_001}})
    for call, request, text in [
        (stub.Predict, claiming(100_001, 3), "--max-request-rows"),
        (stub.Predict, claiming(1, MAX_REQUEST_BYTES + 1), "--max-request-mb"),
        (stub.Classify, examples, "--max-request-rows"),
    ]:
        with pytest.raises(grpc.RpcError, match=text) as failure:
            call(request)
        assert failure.value.code().name == "RESOURCE_EXHAUSTED"


def test_classify_and_regress_on_an_export(servers):
    expected = golden("dense")
    url, examples, p = (
        servers["dense_binary"].model_url,
        [{"x": expected["x"][0].tolist()}],
        expected["probability"][0, 0],
    )
    regressed = requests.post(f"{url}:regress", json={"signature_name": "regress", "examples": examples}).json()
    assert regressed == {"results": [pytest.approx(p, abs=1e-5)]}
    classified = requests.post(f"{url}:classify", json={"signature_name": "classify", "examples": examples}).json()
    assert classified == {"results": [[["0", pytest.approx(1 - p, abs=1e-5)], ["1", pytest.approx(p, abs=1e-5)]]]}


def test_grpc_predict(servers):
    stub = PredictionServiceStub(grpc.insecure_channel(servers["dense"].grpc))
    batch = {"x": np.float32([[1, 2, 3]])}
    reply = stub.Predict(predict_request(batch, "", "dense"))
    assert list(reply.outputs["y"].float_val) == [1, 4, 12]
    assert (reply.model_spec.name, reply.model_spec.version.value, reply.model_spec.signature_name) == (
        "dense",
        1,
        "serving_default",
    )
    for request, code in [
        (predict_request(batch, "zz", "dense"), "FAILED_PRECONDITION"),
        (predict_request(batch, "", "nope"), "NOT_FOUND"),
        (predict_request(batch | {"spare": batch["x"]}, "", "dense"), "INVALID_ARGUMENT"),
        (predict_request({"x": np.int32([[1, 2, 3]])}, "", "dense"), "INVALID_ARGUMENT"),
    ]:
        with pytest.raises(grpc.RpcError) as failure:
            stub.Predict(request)
        assert failure.value.code().name == code


@pytest.mark.slow_except("rest")
@pytest.mark.parametrize("scheme", ["rest", "grpc"])
def test_predict_asks_a_server_and_survives_a_bad_row(servers, shipped, cli, scheme):
    server, version = servers["cifar10_jpeg"], shipped["cifar10_jpeg"].path
    url = server.rest if scheme == "rest" else f"grpc://{server.grpc}"
    assert cli("predict", version, "--replay", "--url", url)[0] == 0
    not_served = shutil.copytree(version, "cifar10_jpeg/9")
    assert "Specific(cifar10_jpeg, 9)" in cli("predict", not_served, "--replay", "--url", url)[2]
    Path("a.jpg").write_bytes(encoded(picture()))
    Path("b.jpg").write_bytes(b"not an image")
    code, out, _ = cli("predict", "cifar10_jpeg", "b.jpg", "a.jpg", "--url", url, "--json")
    bad, good = map(json.loads, out.splitlines())
    assert (code, "not a JPEG" in bad["error"]) == (2, True)
    np.testing.assert_allclose(
        good["outputs"]["scores"], served(version, image_bytes=[encoded(picture())])["scores"][0], atol=1e-5
    )


def test_replay_catches_a_server_with_other_weights(servers, export, cli):
    other = export("+recipe=cifar10_jpeg", "restore.ema=never")
    code, out, _ = cli("predict", other.path, "--replay", "--url", servers["cifar10_jpeg"].rest)
    assert (code, "does not answer as the export did" in out) == (1, True)


@pytest.mark.slow
def test_no_request_fails_while_versions_come_and_one_is_broken(export, monkeypatch):
    monkeypatch.setattr(repository, "POLL_SECONDS", 0.02)
    first = export("+recipe=dense_binary")
    body, statuses, stop = (first.path / "assets.extra/sample_request.json").read_bytes(), [], threading.Event()

    def ask():
        with requests.Session() as session:
            while not stop.is_set() and len(statuses) < 100_000:
                statuses.append(session.post(f"{server.model_url}:predict", body).status_code)

    def wait_for(version, state):
        for _ in range(600):
            known = requests.get(server.model_url).json()["model_version_status"]
            if (str(version), state) in [(each["version"], each["state"]) for each in known]:
                return
            time.sleep(0.05)
        pytest.fail(f"version {version} never became {state}")

    with preview(first.path.parent) as server:
        clients = [threading.Thread(target=ask) for _ in range(3)]
        for client in clients:
            client.start()
        try:
            wait_for(export("+recipe=dense_binary").version, "AVAILABLE")
            (first.path.parent / "3").mkdir()
            wait_for(3, "LOADING")
            wait_for(export("+recipe=dense_binary").version, "AVAILABLE")
            wait_for(2, "END")  # at the next poll
        finally:
            stop.set()
            for client in clients:
                client.join()
        assert requests.post(f"{server.rest}/v1/models/dense_binary/versions/2:predict", body).status_code == 404
    assert set(statuses) == {200}


@pytest.mark.slow
def test_the_command_serves_on_loopback():
    name = "a b:é"
    shutil.copytree(MODELS / "dense", name)
    command = [sys.executable, "-m", "tfserve_export", "serve", name, "--port", "0", "--preview"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[2]
            assert url.startswith("http://127.0.0.1:")
            assert requests.post(f"{url}/v1/models/{quote(name, safe='')}:predict", ROW).json() == {
                "predictions": [[1, 4, 12]]
            }
        finally:
            process.send_signal(signal.SIGINT)


@pytest.mark.slow
def test_sigterm_stops_the_command_while_a_request_is_under_way():
    options = ["--port", "0", "--preview", "--max-request-rows", "1"]
    command = [sys.executable, "-m", "tfserve_export", "serve", MODELS / "dense", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[2]
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as unfinished:
                unfinished.sendall(b"POST /v1/models/dense:predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
                two_rows = {"instances": [[1, 2, 3]] * 2}
                assert requests.post(f"{url}/v1/models/dense:predict", json=two_rows).status_code == 413
                process.terminate()
                assert process.wait(60) == 128 + signal.SIGTERM
                assert b" 503 " in unfinished.recv(100)
        finally:
            process.kill()


def test_the_real_server_is_preferred():
    server = Path("tensorflow_model_server")
    server.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    server.chmod(0o755)
    command = [sys.executable, "-m", "tfserve_export", "serve", MODELS / "dense", "--port", "9000"]
    flags = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": str(Path.cwd())}
    ).stdout.splitlines()
    assert flags == [
        "--rest_api_port=9000",
        "--port=8500",
        "--model_name=dense",
        f"--model_base_path={MODELS / 'dense'}",
        "--max_num_load_retries=60",
        "--load_retry_interval_micros=1000000",
        "--num_load_threads=4",
    ]
