"""SavedModels exported from JAX, against the answers that JAX itself gave. scripts/make_jax_models.py wrote them."""

import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import FIXTURES, PUBLIC, asked, codes, cpp_loader, encoded, fails, meta_graph, needs_public, served
from tfserve_export import InputError
from tfserve_export.releases import store_at
from tfserve_export.serving.needs import flags_of_folder, flags_of_store

JAX = FIXTURES / "jax"
FLAG = "--xla_cpu_compilation_enabled=true"
OLD_PYTHON = os.environ.get("TF_2_15_PYTHON")
GOOD = "batch_of_4 cpu_and_tpu special_functions sharded keras_images keras_sequences"


def golden(name):
    return np.load(JAX / name / "golden.npz")


def answers(export, x):
    (values,) = served(export.path, x=x).values()
    return values


@pytest.mark.slow
@pytest.mark.parametrize("name", GOOD.split())
def test_it_answers_as_jax_did(export, name):
    done, expected = export(source=JAX / name), golden(name)
    np.testing.assert_allclose(answers(done, expected["x"][:7]), expected["y"][:7], atol=1e-5, rtol=0)
    assert set(codes(done.checks, "warning")) - {"batch.looped"} == {"ops.needs-xla"}  # so no module is too new


@pytest.mark.slow
def test_our_input_and_head_go_around_it(export):
    expected = golden("keras_images")
    done = export(
        "input=jpeg", "preprocess=unit_range", "output=top_k", source=JAX / "keras_images", labels={"names": [*"abc"]}
    )
    files = [encoded(Image.fromarray(np.round(each * 255).astype(np.uint8)), "PNG") for each in expected["x"]]
    reply = served(done.path, image_bytes=files)
    assert reply["classes"][:, 0].tolist() == [[b"a", b"b", b"c"][best] for best in expected["y"].argmax(axis=1)]
    np.testing.assert_allclose(reply["scores"][:, 0], expected["y"].max(axis=1), atol=0.02)  # pixels were rounded


@pytest.mark.slow
def test_rows_are_looped_over_since_no_example_can_show_that_they_stay_apart(export):
    done, expected = export(source=JAX / "threshold"), golden("threshold")
    assert "batch.looped" in codes(done.checks, "warning")
    with_a_huge_row = np.concatenate([expected["x"], np.full((1, 4), 1e31, np.float32)])
    np.testing.assert_allclose(answers(done, with_a_huge_row)[:-1], expected["y"], atol=1e-5, rtol=0)


@pytest.mark.slow
def test_the_recipe_can_vouch_for_the_rows(export):
    done, expected = export("model.batch=free", source=JAX / "free_batch"), golden("free_batch")
    assert not any("each_row" in node.name for node in meta_graph(done.path).graph_def.node)
    np.testing.assert_allclose(answers(done, expected["x"]), expected["y"], atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code", "naming"),
    [
        ("calls_tensorflow", "ops.module-calls-out", "tf.call_tf_function"),
        ("calls_lapack", "ops.module-calls-out", "lapack_spotrf_ffi"),
        ("tpu", "ops.module-platform", "for TPU"),
        ("sharded_by_shardy", "ops.module-unreadable", "Shardy"),
    ],
)
def test_an_export_and_check_refuse_it_by_its_cause(export, cli, name, code, naming):
    with fails(code, naming):
        export(source=JAX / name)
    status, out, _ = cli("check", JAX / name, "--json")
    assert (status, code in [each["code"] for each in json.loads(out)["findings"]]) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["auto", "free"])
def test_rows_that_visibly_mix_are_refused(export, batch):
    with fails("rows.mixed"):
        export(f"model.batch={batch}", source=JAX / "centred")


@pytest.mark.slow
def test_only_a_variable_that_gets_its_own_value_back_is_no_state(export):
    assert export(source=JAX / "state_kept").version == 1
    for name in ("state_summed", "state_swapped"):
        assert "model.state" in asked(export, source=JAX / name)


@pytest.mark.slow
def test_mixed_precision_stays_as_jax_compiled_it(export):
    done, expected = export("model.batch=loop", source=JAX / "keras_bfloat16"), golden("keras_bfloat16")
    np.testing.assert_allclose(answers(done, expected["x"]).astype(np.float32), expected["y"], atol=2**-6, rtol=0)
    with pytest.raises(InputError, match="JAX compiled for bfloat16"):
        export("model.batch=loop", "optimize=float32", source=JAX / "keras_bfloat16")


@pytest.mark.slow
def test_litert_is_refused(export):
    with fails("litert.missing-ops", "XlaCallModule"):
        export("runtime=litert", source=JAX / "batch_of_1")


def test_every_command_and_file_has_the_flag(cli):
    status, out, _ = cli(f"source={JAX / 'batch_of_1'}", "name=net", "serving.files=true")
    assert status == 0
    expected = golden("batch_of_1")
    np.testing.assert_allclose(served("exports/net/1", x=expected["x"])["y"], expected["y"], atol=1e-5, rtol=0)
    assert FLAG in next(line for line in out.splitlines() if "docker run" in line)
    assert FLAG in Path("exports/net/1/Dockerfile").read_text()
    assert FLAG in cli("promote", "exports/net", "1")[1]
    deploy = ("deploy", "exports/net/1", "--project", "p", "--region", "us-east1", "--bucket", "bbb", "--dry-run")
    assert FLAG in cli(*deploy)[1]
    status, out, _ = cli("check", "exports/net")
    assert (status, FLAG in out) == (0, True)


def test_the_flag_follows_from_the_graph_of_a_version_without_a_manifest():
    shutil.copytree(FIXTURES / "rest/models/dense/1", "net/1")
    assert flags_of_store(store_at(Path("net").absolute())) == []
    shutil.copytree(JAX / "free_batch", "net/2")
    assert flags_of_store(store_at(Path("net").absolute())) == [FLAG]
    Path("text").mkdir()
    Path("text/saved_model.pbtxt").write_text(f"meta_graphs {{ {meta_graph(JAX / 'free_batch')} }}")
    assert flags_of_folder(Path("text")) == [FLAG]


@pytest.mark.slow
def test_check_knows_that_no_released_server_reads_what_jax_wrote(cli):
    status, out, _ = cli("check", JAX / "best_two", "--server-version", "2.21", "--json")
    (found,) = [each for each in json.loads(out)["findings"] if each["code"] == "target.module-too-new"]
    assert (status, "StableHLO 1.15 (it reads 1.13)" in found["message"]) == (1, True)
    assert "composite ops on a free axis" in found["message"]


@needs_public
@pytest.mark.slow
def test_a_custom_call_that_the_server_lacks_is_refused(export):
    with fails("target.module-too-new", "mhlo.erf"):
        export("target.version=2.15", source=PUBLIC.parent / "reports/jax_export_savedmodel/model/net")


@pytest.mark.slow
@pytest.mark.skipif(not OLD_PYTHON, reason="TF_2_15_PYTHON does not name a Python with tensorflow-cpu 2.15")
def test_a_restated_module_runs_on_tensorflow_2_15(export):
    done, expected = export("target.version=2.15", source=JAX / "best_two"), golden("best_two")
    Path("jobs").write_bytes(pickle.dumps([(str(done.path), {"x": expected["x"].tolist()})]))
    subprocess.run([OLD_PYTHON, cpp_loader.__file__, "jobs", "replies"], check=True)
    version, (reply,) = pickle.loads(Path("replies").read_bytes())
    assert version.startswith("2.15.")
    np.testing.assert_allclose(reply["y"], expected["y"], atol=1e-5, rtol=0)
