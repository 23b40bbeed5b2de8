"""`predict --url` against a preview whose model fails in the ways that a loaded server does."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from support import FIXTURES
from support.preview import preview
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.core.errors import InputError
from tfserve_export.data.codec import RequestError
from tfserve_export.serving import predictors


@pytest.fixture(scope="module")
def urls():
    with preview(FIXTURES / "rest/models/dense") as server:
        yield {"rest": server.rest, "grpc": f"grpc://{server.grpc}"}


@pytest.fixture
def predict(urls, cli, monkeypatch):
    """One row, for a model that first fails with each of `codes`."""

    def run(scheme, *codes):
        failures, answer = list(codes), LoadedModel.run

        def fail_first(*arguments):
            if failures:
                raise RequestError("not now", failures.pop(0))
            return answer(*arguments)

        monkeypatch.setattr(LoadedModel, "run", fail_first)
        monkeypatch.setattr(predictors, "_PAUSES_SECONDS", [0] * len(predictors._PAUSES_SECONDS))
        Path("row.jsonl").write_text("[1, 2, 3]\n")
        return cli("predict", "dense", "row.jsonl", "--url", urls[scheme], "--json")

    return run


@pytest.mark.parametrize(
    ("scheme", "codes"),
    [
        ("rest", ["RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED"]),
        ("grpc", ["UNAVAILABLE"] * 5),
        ("grpc", ["RESOURCE_EXHAUSTED"] * 5),
        ("rest", ["INVALID_ARGUMENT"] * 9),
    ],
)
def test_a_busy_server_is_asked_again(predict, scheme, codes):
    code, out, _ = predict(scheme, *codes)
    assert (code, json.loads(out)["outputs"]) == (0, {"y": [1, 4, 12]})


@pytest.mark.parametrize("scheme", ["rest", "grpc"])
@pytest.mark.parametrize(("codes", "text"), [(["UNAVAILABLE"] * 6, "after 6 tries"), (["INTERNAL"], "log of the")])
def test_a_lasting_failure_is_not_blamed_on_the_name(predict, scheme, codes, text):
    code, _, errors = predict(scheme, *codes)
    assert (code, text in errors, "not now" in errors, "NAME" in errors) == (2, True, True, False)


@pytest.mark.parametrize("scheme", ["rest", "grpc"])
@pytest.mark.parametrize("status", ["INVALID_ARGUMENT", "OUT_OF_RANGE", "FAILED_PRECONDITION"])
def test_a_refused_row_is_reported_in_its_place(predict, scheme, status):
    code, out, _ = predict(scheme, *[status] * 100)
    assert (code, json.loads(out)["error"]) == (2, "not now")


def test_a_full_thread_pool_is_never_blamed_on_a_row(predict):
    code, out, errors = predict("grpc", *["RESOURCE_EXHAUSTED"] * 100)
    assert (code, json.loads(out)["ok"], "still busy" in errors) == (2, False, True)


@pytest.mark.slow
def test_a_row_that_is_too_large_for_grpc_is_blamed(urls):
    with pytest.raises(RequestError, match="larger than max"):
        predictors.connect(urls["grpc"], "dense", None, "serving_default")({"x": np.ones((1, 300_000), np.float32)})


@pytest.fixture
def disturbed(urls, monkeypatch):
    """A client that has had one answer. From then on, a share of all requests fails, as does any negative row."""

    def connect(share):
        ask = predictors.connect(urls["grpc"], "dense", None, "serving_default")
        ask({"x": np.float32([[1, 2, 3]])})
        chance, answer = random.Random(0), LoadedModel.run

        def run(model, feeds, *arguments):
            if chance.random() < share or feeds["x"].min() < 0:
                raise RequestError("a bad row")
            return answer(model, feeds, *arguments)

        monkeypatch.setattr(LoadedModel, "run", run)
        monkeypatch.setattr(predictors, "_LONGEST_STAGGER_SECONDS", 0)
        return ask

    return connect


@pytest.mark.parametrize("share", [0, 76 / 180, 0.8])
def test_only_the_bad_row_is_blamed_while_another_client_fails_batches(disturbed, share):
    ask = disturbed(share)
    for _ in range(40):
        assert ask({"x": np.float32([[1, 2, 3]])})["y"].tolist() == [[1, 4, 12]]
    with pytest.raises(RequestError):
        ask({"x": np.float32([[-1, 2, 3]])})


def test_no_row_is_blamed_when_every_batch_fails(disturbed):
    with pytest.raises(InputError, match="another client"):
        disturbed(1)({"x": np.float32([[4, 5, 6]])})
