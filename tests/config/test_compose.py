import subprocess
import sys
from pathlib import Path

import pytest

from tfserve_export import InputError
from tfserve_export.config.compose import compose


def write_recipe(text, name="mine.yaml"):
    Path("recipes").mkdir(exist_ok=True)
    Path("recipes", name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("outpt.k=1", "outpt.k is not a key. Did you mean output.k"),
        ("ema=never", "Did you mean restore.ema"),
        ("output.k=many", "output.k: should be a valid integer; found 'many'"),
        ("restore.ema=maybe", "'auto', 'require', 'prefer' or 'never'"),
        ("output=ranked", "It has: binary, detection, embedding"),
        ("model.layers.0.kernal=3", "model.layers.0.kernal is not a key"),
        ("name=a/b", "without slashes"),
        ("target.version=1.15", "from 2.15 on"),
        ("verify.min_accuracy=0.5", "need labelled verify.samples"),
        ("labels=labels.txt", "labels is a section, so it takes no value of its own. Set one of: labels.names"),
        ("preprocess=[standardize]", "goes in a recipe"),
        ("signature.aliases.scores=true", "put the word in quotes"),
        ("export_dir=hdfs://cluster/models", "is a URL"),
        ("chek", "Did you mean check?"),
        (".", "Did you mean source=.?"),
        ("output.k=(", "Write KEY=VALUE"),
    ],
)
def test_a_fault_is_named(argument, expected):
    with pytest.raises(InputError) as failure:
        compose(["+recipe=cifar10_jpeg", argument])
    assert expected in str(failure.value)


def test_all_faults_are_reported_at_once():
    with pytest.raises(InputError, match=r"(?s)version.*output\.k"):
        compose(["+recipe=cifar10_jpeg", "output.k=0", "version=last"])


@pytest.mark.slow
def test_a_fault_is_found_before_tensorflow_loads():
    program = (
        "import sys; from tfserve_export.cli import main; "
        "print(main(['source=a', 'output.k=0']), 'tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split() == [
        "2",
        "False",
    ]


@pytest.mark.parametrize(
    "name", ["my models/été", "lr=0.1,run[2]", "it's (new)", "${HOME}", "1e5", "back\\slash", 'a"b']
)
def test_paths_need_no_second_layer_of_quotes(name, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    config = compose([f"source=~/{name}", f"export_dir={name}", f"labels.file={name}", f"verify.samples={name}"])
    assert config.source == Path("/home/someone", name)
    assert config.export_dir == config.labels.file == config.verify.samples == Path.cwd() / name


def test_tensor_names_work_as_keys_on_the_command_line():
    config = compose(["source=a", "model.constants={dropout/keep_prob:0:1.0}", "model.inputs.images=a/b:0"])
    assert (config.model.constants, config.model.inputs) == ({"dropout/keep_prob:0": 1.0}, {"images": "a/b:0"})


def test_the_users_recipe_wins_over_a_shipped_one():
    write_recipe("source: theirs", "cifar10_jpeg.yaml")
    assert compose(["+recipe=cifar10_jpeg"]).source.name == "theirs"


def test_a_recipe_can_extend_another():
    write_recipe("defaults: [cifar10_jpeg, _self_]\noutput: {k: 4}")
    config = compose(["+recipe=mine"])
    assert (config.name, config.output.k, config.input.kind) == ("mine", 4, "jpeg")


def test_a_group_on_the_command_line_wins_over_the_recipes_own_values():
    write_recipe("source: a\ninput: jpeg\noutput: {kind: top_k, k: 3}\npreprocess: [standardize]")
    own = compose(["+recipe=mine"])
    assert (own.input.kind, own.output.kind, [step.type for step in own.preprocess]) == (
        "jpeg",
        "top_k",
        ["standardize"],
    )
    chosen = compose(["+recipe=mine", "output=raw", "preprocess=unit_range"])
    assert (chosen.output.kind, [step.type for step in chosen.preprocess]) == ("raw", ["resize", "scale"])


def test_a_recipes_own_optimisations_give_way_to_the_command_line():
    write_recipe("source: a\noptimize: {weights: int8, fast_decode: true}")
    assert compose(["+recipe=mine"]).optimize.weights == "int8"
    chosen = compose(["+recipe=mine", "optimize=exact"]).optimize
    assert (chosen.weights, chosen.fast_decode) == ("float32", False)


def test_a_recipe_can_extend_the_shipped_one_that_it_hides():
    write_recipe("defaults: [cifar10_jpeg, _self_]\noutput: {k: 4}", "cifar10_jpeg.yaml")
    config = compose(["+recipe=cifar10_jpeg"])
    assert (config.output.k, len(config.labels.names)) == (4, 10)


def test_recipes_in_a_circle_are_refused():
    write_recipe("defaults: other")
    write_recipe("defaults: mine", "other.yaml")
    with pytest.raises(InputError, match="in a circle"):
        compose(["+recipe=mine"])


@pytest.mark.parametrize(("name", "typed"), [("2024", "2024"), ("modèle", "modèle"), ("a", "./recipes/a.yaml")])
def test_any_file_name_is_a_recipe_name(name, typed):
    write_recipe("source: a\npreprocess: [standardize]", f"{name}.yaml")
    assert compose([f"+recipe={typed}"]).name == name


def test_label_names_stay_as_written():
    write_recipe("source: a\nlabels: {names: [010, 1.10, no, é è]}")
    names = ("010", "1.10", "no", "é è")
    assert compose(["+recipe=mine"]).labels.names == names
    assert compose(["source=a", "labels.names=[010, 1.10,no,é è]"]).labels.names == names


def test_a_recipe_saved_on_windows_reads_the_same():
    write_recipe("\ufeff# @package _global_\r\n\r\nsource: café\r\nmodel:\r\n  inputs:\r\n", "mine.YML")
    assert compose(["+recipe=mine"]).source.name == "café"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("source: [", "not valid YAML"),
        ("source: a\nsource: b", "duplicate key"),
        ("- a", "must hold keys"),
        ("labels: [a, b]", "labels is a section"),
        ("source: a".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_recipe_is_named(text, expected):
    write_recipe(text)
    with pytest.raises(InputError, match=rf"(?s)mine\.yaml.*{expected}"):
        compose(["+recipe=mine"])
