"""Commands run the file that a server would. A version with another model's LiteRT file shows which one ran."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import requests
import tensorflow as tf

import tfserve_export
from support import fails, random, rows, save_model, served
from support.preview import preview
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.savedmodel.sample import judge_reply
from tfserve_export.serving.predictors import connect

FLAG = "--prefer_tflite_model=true"
KERNEL = random(3, 2)
X = random(40, 3, seed=1)
VERTEX = "--project", "shop", "--region", "europe-west4", "--bucket", "models", "--dry-run"


def linear(folder, kernel):
    def build():
        x = rows()
        return {"x": x}, {"y": tf.matmul(x, kernel)}

    return save_model(build, folder)


def exported(folder, kernel, *arguments):
    source = linear(folder / "source/1", kernel)
    return tfserve_export.export(
        f"source={source}", f"export_dir={folder}", "name=m", "serving.files=true", *arguments
    ).path


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """One with a LiteRT file that answers X @ KERNEL, and one without that answers minus that."""
    return {
        "litert": exported(tmp_path_factory.mktemp("litert"), KERNEL, "runtime=litert"),
        "negated": exported(tmp_path_factory.mktemp("negated"), -KERNEL),
    }


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    np.save(folder / "x.npy", X)
    return exported(folder, KERNEL, "runtime=litert", "optimize=int8", f"verify.samples={folder}/x.npy")


@pytest.fixture
def swapped(versions):
    """Its SavedModel answers -X @ KERNEL, and its LiteRT file X @ KERNEL."""
    folder = shutil.copytree(versions["negated"], Path("m/1").absolute())
    shutil.copy(versions["litert"] / "model.tflite", folder)
    np.save("x.npy", X)
    np.testing.assert_allclose(served(folder, x=X)["y"], -X @ KERNEL, atol=1e-5)
    return folder


@pytest.fixture
def mixed(versions):
    """Only the older version holds a LiteRT file."""
    shutil.copytree(versions["litert"], "m/1")
    shutil.copytree(versions["negated"], "m/2")
    return Path("m").absolute()


def checked(cli, folder):
    code, out, _ = cli("check", folder, "--json")
    findings = json.loads(out)["findings"]
    return code, [each["code"] for each in findings if each["level"] != "ok"], findings


def test_predict(swapped, cli):
    code, out, _ = cli("predict", swapped.parent, "x.npy", "--json")
    assert code == 0
    np.testing.assert_allclose([json.loads(line)["outputs"]["y"] for line in out.splitlines()], X @ KERNEL, atol=1e-5)


def test_a_worker_of_ray(swapped, monkeypatch):
    ray = pytest.importorskip("ray")
    from tfserve_export.predict.on_ray import RayWorker

    monkeypatch.setattr(ray, "get", Path.read_bytes)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    files = {str(each.relative_to(swapped)): each for each in swapped.rglob("*") if each.is_file()}
    predictor = RayWorker(files, "serving_default", 8)._answerer._predictor
    np.testing.assert_allclose(predictor({"x": X})["y"], X @ KERNEL, atol=1e-5)


def test_bench(swapped, cli, monkeypatch):
    sizes, run = set(), LiteRtModel.run
    monkeypatch.setattr(LiteRtModel, "run", lambda model, feeds, key: sizes.add(len(feeds["x"])) or run(model, feeds))
    code, out, _ = cli("bench", swapped.parent, "--batch-sizes", "7", "--seconds", "0", "--json")
    assert (code, json.loads(out)[0]["file"]) == (0, "model.tflite")
    assert 7 in sizes
    (swapped / "model.tflite").unlink()
    assert "m/1/saved_model.pb" in cli("bench", swapped, "--seconds", "0")[1]


@pytest.mark.parametrize("batching", [False, True])
def test_the_preview(swapped, batching):
    with preview(swapped.parent, batching=batching) as server:
        for url in (server.rest, f"grpc://{server.grpc}"):
            reply = connect(url, "m", None, "serving_default")({"x": X[:5]})
            np.testing.assert_allclose(reply["y"], X[:5] @ KERNEL, atol=1e-5)
        assert requests.post(f"{server.model_url}:predict", json={"instances": [[1, 2]]}).status_code >= 400
        assert server.log == ["Serving version 1 of m from model.tflite."]


def test_diff(versions, swapped, cli):
    gained = json.loads(cli("diff", versions["negated"], swapped, "--samples", "x.npy", "--json")[1])
    assert gained["drift"]["outputs"][0]["largest"] == pytest.approx(np.abs(2 * X @ KERNEL).max(), rel=1e-4)
    lost = json.loads(cli("diff", swapped, versions["negated"], "--no-run", "--json")[1])
    for found, words in ((gained, "model.tflite is new"), (lost, "model.tflite is gone")):
        (change,) = found["changes"]
        assert words in change["message"]
        assert not found["breaking"]


def test_the_live_version_is_scored_by_its_litert_file(swapped, export):
    labels = (X @ KERNEL).argmax(1)
    labels[:10] = 1 - labels[:10]  # so that the negated model gets some right
    np.savetxt("labelled.csv", np.column_stack([X, labels]), "%g", ",", header="a,b,c,label", comments="")
    verify = {"samples": "labelled.csv", "against_live": True, "accept": {"labels": True, "score": True}}
    with fails("live.worse"):
        export(source=linear("negated/1", -KERNEL), name="m", export_dir=Path.cwd(), verify=verify)


def test_check_passes_an_export_and_names_each_file(versions, cli):
    code, faults, findings = checked(cli, versions["litert"])
    assert (code, faults) == (0, [])
    files = [each["message"].partition(":")[0] for each in findings if each["check"] == "warm-up"]
    assert files == ["saved_model.pb", "model.tflite"]


def test_check_refuses_the_file_of_another_model(swapped, cli):
    assert checked(cli, swapped)[:2] == (1, ["litert.other-answers"])
    shutil.rmtree(swapped / "assets.extra")
    assert checked(cli, swapped)[:2] == (1, ["litert.other-answers"])


@pytest.mark.slow
def test_check_allows_int8_only_for_the_files_that_were_proved(int8, cli):
    assert checked(cli, int8)[:2] == (0, [])
    folder = shutil.copytree(int8, Path("m/1"))
    shutil.copy(linear("retrained/1", KERNEL * 1.01) / "saved_model.pb", folder)
    assert checked(cli, folder)[:2] == (1, ["litert.other-answers"])


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_damaged_file(swapped, cli, content):
    (swapped / "model.tflite").write_bytes(content)
    assert checked(cli, swapped)[:2] == (1, ["load.litert-fails"])
    for arguments in (("predict", swapped, "x.npy"), ("bench", swapped), ("promote", swapped.parent, 1)):
        code, out, errors = cli(*arguments)
        assert code
        assert "model.tflite" in out + errors


def test_a_plain_conversion(cli):
    class Linear(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
        def __call__(self, x):
            return {"y": x @ KERNEL}

    model = Linear()
    tf.saved_model.save(model, "m/1", model.__call__)
    Path("m/1/model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("m/1").convert())
    assert checked(cli, "m/1")[:2] == (1, ["litert.no-signature"])
    assert cli("bench", "m", "--seconds", "0")[0] == 0
    assert "other ports than its SavedModel" in " ".join(json.loads(cli("diff", "m", "m", "--json")[1])["notes"])


def test_a_file_with_flex_ops_is_not_damaged(swapped, cli):
    """The server links them, so `prune` must not take the version for one that cannot load."""
    function = tf.function(lambda x: tf.linalg.inv(x)).get_concrete_function(tf.TensorSpec([3, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    content = converter.convert()
    assert b"FlexMatrixInverse" in content
    (swapped / "model.tflite").write_bytes(content)
    assert cli("promote", swapped.parent, 1)[0] == 0


@pytest.mark.slow
def test_a_replay_takes_the_reply_of_either_file_and_no_other(int8, cli):
    (row,) = json.loads((int8 / "assets.extra/sample_request.json").read_text())["instances"]
    y = served(int8, x=[row["x"]])["y"]
    assert cli("predict", int8, "--replay")[0] == 0
    assert judge_reply(int8, y.tolist()).level == "ok"
    assert judge_reply(int8, (-y).tolist()).code == "replay.differs"
    without = shutil.copytree(int8, Path("m/1"), ignore=shutil.ignore_patterns("sample_reply_litert.json"))
    assert cli("predict", without, "--replay")[0] == 1


@pytest.mark.parametrize(("name", "is_needed"), [("litert", True), ("negated", False)])
def test_the_flag_of_one_version(versions, cli, name, is_needed):
    entrypoint = (versions[name] / "Dockerfile").read_text().partition("ENTRYPOINT ")[2]
    assert (FLAG in json.loads(entrypoint)) == is_needed
    code, script, _ = cli("deploy", versions[name], *VERTEX)
    assert (code, f",{FLAG}" in script) == (0, is_needed)
    uploads = [line for line in script.splitlines() if line.startswith("gcloud storage cp")]
    assert uploads[-1].endswith("saved_model.pb")
    assert uploads[-2].endswith("model.tflite") == is_needed


def test_the_flag_of_a_folder_in_which_any_version_needs_it(mixed, cli, monkeypatch):
    def become(_, arguments):
        raise SystemExit(arguments)

    assert FLAG in cli("promote", mixed, 2)[1]
    assert FLAG in cli("rollback", mixed)[1]
    assert (mixed / "3/model.tflite").read_bytes() == (mixed / "1/model.tflite").read_bytes()
    assert FLAG in cli(f"source={linear('source/1', KERNEL)}", "name=m", "export_dir=.")[1]
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(os, "execv", become)
    with pytest.raises(SystemExit) as handed_over:
        cli("serve", mixed)
    assert FLAG in handed_over.value.code
    for number in "13":
        shutil.rmtree(mixed / number)
    assert FLAG not in cli("promote", mixed, 2)[1]
