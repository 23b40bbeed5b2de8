import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from support import FIXTURES, PUBLIC, golden, needs_public, save_weights, served
from tfserve_export.core.paths import SAMPLES

AMBIGUOUS = {"v2_indigo_rnn_while", "v2_pnet_queue_gpu"}  # two copies of a network, and three towers


def test_the_summary_says_what_was_made_and_what_to_run_next(cli):
    code, out, _ = cli("+recipe=dense_binary", "target=vertex")
    assert code == 0
    for text in (
        "Published exports/dense_binary/1",
        "x           float32 [N,13]",
        "sample weights",
        "docker run",
        "curl -d",
        "deploy",
    ):
        assert text in out
    assert [child.name for child in Path().iterdir()] == ["exports"]
    try_it = next(line for line in out.splitlines() if " predict exports" in line)
    assert cli(*shlex.split(try_it[try_it.index("predict") :]))[0] == 0


def test_exit_codes(cli):
    assert cli("+recipe=dense_binary", "output.threshold=7")[0] == 2
    assert cli("+recipe=nope")[0] == 2
    source = save_weights({"dense/kernel": np.float32([[np.nan]])})
    assert cli(f"source={source}", "input.shape=[1]", "model.layers=[{type:dense,units:1,bias:false}]")[0] == 1


def test_hydras_own_flags(cli):
    code, out, _ = cli("--help")
    assert (code, "recipe: cifar10_jpeg, dense_binary, imagenet_classifier" in out) == (0, True)
    assert "k: 7" in cli("+recipe=cifar10_jpeg", "--cfg", "job", "output.k=7")[1]
    assert cli("--version")[1].startswith("tfserve-export ")
    assert not list(Path().iterdir())


def test_the_lines_printed_for_a_wrong_keep_prob_fix_it(cli):
    source = f"source={FIXTURES}/batch_norm/train"
    code, _, err = cli(source, "model.constants={Placeholder_3:0:0.5,Placeholder_2:0:false}")
    Path("recipes").mkdir()
    Path("recipes/fixed.yaml").write_text(err[err.index("model:") :])
    assert (code, cli("+recipe=fixed", source)[0]) == (1, 0)


@pytest.mark.slow
def test_an_input_that_no_output_needs_draws_a_warning(cli):
    source = f"source={FIXTURES}/inception/retrained_graph.pb"
    out = cli("+recipe=inception_retrained", source, "input=tensor", "model.inputs={pixels:Mul:0}", "optimize=none")[1]
    assert "No output depends on image_bytes" in out


def test_names_stay_text_in_shell_lines_and_server_files(cli):
    name = 'a" } $(b) [red]é,'
    out = cli(
        "+recipe=dense_binary", f"name={name}", "serving.files=true", "serving.batching=true", "target.version=2.15"
    )[1]
    folder = Path("exports", name, "1")
    docker, curl = (shlex.split(line) for line in out.splitlines() if line.strip().startswith(("docker", "curl")))
    assert {f"--model_name={name}", "tensorflow/serving:2.15.1"} <= set(docker)
    assert Path(curl[2].removeprefix("@")).is_file()
    (entry,) = text_format.Parse((folder / "models.config").read_text(), ModelServerConfig()).model_config_list.config
    assert (entry.name, entry.model_platform) == (name, "tensorflow")
    assert f"COPY . {entry.base_path}/1\n" in (folder / "Dockerfile").read_text()
    assert "max_execution_batch_size { value: 32 }" in (folder / "batching_params.pbtxt").read_text()


def test_inspect(cli):
    found = json.loads(cli("inspect", FIXTURES / "batch_norm/train", "--json")[1])
    assert (found["format"], found["step"], found["steps"]) == ("checkpoint", 100, [90, 100])
    assert [port["tensor"] for port in found["inputs"] + found["outputs"]] == ["Placeholder:0", "dense/BiasAdd:0"]
    assert found["switches"] == {"Placeholder_2:0": False, "Placeholder_3:0": 1.0}
    assert sum(bool(variable["shadow"]) for variable in found["variables"]) == 6
    assert "Placeholder_2:0  false" in cli("inspect", FIXTURES / "batch_norm/train")[1]


@pytest.mark.slow_except("source0")
@pytest.mark.parametrize(
    "source",
    [
        FIXTURES / "batch_norm/train",
        FIXTURES / "inception/retrained_graph.pb",
        SAMPLES / "cifar10",
        FIXTURES / "dense/session_bundle",
    ],
)
def test_init_writes_a_recipe_that_exports_as_it_stands(cli, source):
    assert cli("init", source, "--name", "mine")[0] == 0
    assert cli("+recipe=mine")[0] == 0
    assert cli("init", source, "--name", "mine")[0] == 2


@needs_public
@pytest.mark.parametrize("file", sorted(PUBLIC.glob("models/*/case.json")), ids=lambda file: file.parent.name)
@pytest.mark.slow
def test_init_on_published_models(cli, file):
    case = json.loads(file.read_text())
    report = json.loads(cli("init", file.parent / case["entry"], "--json")[1])
    assert report["complete"] == (file.parent.name not in AMBIGUOUS)
    assert cli(f"+recipe={report['name']}")[0] == (0 if report["complete"] else 2)
    if not report["complete"]:
        assert next(iter(case["inputs"].values())) in Path(report["recipe"]).read_text()
    elif len(case["inputs"]) == 1 and "wav_bytes" not in case["inputs"]:
        (x,), (y,) = (
            [values for name, values in np.load(file.with_name("golden.npz")).items() if name.startswith(side)]
            for side in ("in", "out")
        )
        version = Path("exports", report["name"], "1")
        (alias,) = json.loads((version / "assets.extra/manifest.json").read_text())["signatures"]["serving_default"][
            "inputs"
        ]
        np.testing.assert_allclose(*served(version, **{alias: x}).values(), y, atol=1e-3)


@pytest.mark.slow
def test_init_writes_the_open_questions(cli):
    model = keras.Sequential([keras.Input(batch_shape=(1, 2, 3)), keras.layers.GRU(2, stateful=True)])
    model.save("m.keras")
    assert json.loads(cli("init", "m.keras", "--json")[1])["complete"] is False
    assert cli("+recipe=m")[0] == 2
    recipe = Path("recipes/m.yaml")
    recipe.write_text(recipe.read_text().replace("# model.state: reset", "model.state: reset"))
    assert cli("+recipe=m")[0] == 0


def test_init_lists_the_variables_of_a_checkpoint_without_a_graph(cli):
    cli("init", FIXTURES / "dense/v1_checkpoint")
    text = Path("recipes/v1_checkpoint.yaml").read_text()
    assert ("Variable_2 [20,20]" in text, "Adam" in text) == (True, False)


def test_predict_from_csv_reports_a_bad_row_and_keeps_the_rest(cli, shipped):
    expected = golden("dense")
    lines = [",".join(map(str, row)) for row in expected["x"]]
    Path("wine.csv").write_text("\n".join([*lines[:3], "1,2", *lines[3:]]))
    code, out, err = cli("predict", shipped["dense_binary"].path.parent, "wine.csv", "--json", "--batch-size", "7")
    results = list(map(json.loads, out.splitlines()))
    assert (code, results.pop(3)["input"], "1 of 41 rows failed" in err) == (2, "wine.csv:4", True)
    np.testing.assert_allclose([each["outputs"]["score"] for each in results], expected["probability"], atol=1e-5)
    table = cli("predict", shipped["dense_binary"].path, "wine.csv")[1].splitlines()
    assert (table[0].split(), len(table)) == (["input", "key", "prediction", "score"], 42)


def test_bench(cli, shipped):
    timings = json.loads(
        cli("bench", shipped["cifar10_jpeg"].path, "--batch-sizes", "1,3", "--seconds", "0", "--json")[1]
    )
    assert [(each["batch_size"], each["runs"]) for each in timings] == [(1, 5), (3, 5)]
    assert all(0 < each["p50_ms"] <= each["p90_ms"] <= each["p99_ms"] for each in timings)
    assert "rows/s" in cli("bench", FIXTURES / "rest/models/keyed", "--seconds", "0")[1]
