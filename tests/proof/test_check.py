"""Each check, with a model that it must reject."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from support import FIXTURES, rows, save_model, v1, variable
from tfserve_export.artefacts.savedmodel import platforms
from tfserve_export.artefacts.savedmodel.api import predict_request
from tfserve_export.graph import execute


@pytest.fixture
def check(cli):
    """The exit code, and the messages of the warnings and errors by their level and code."""

    def run(folder, *options):
        code, out, _ = cli("check", folder, "--json", *options)
        findings = [each for each in json.loads(out)["findings"] if each["level"] != "ok"]
        assert all(each["remedy"] for each in findings)
        found = {}
        for each in findings:
            key = each["level"], each["code"]
            found[key] = found.get(key, "") + each["message"]
        return code, found

    return run


def model(function, x=rows, **options):
    return save_model(lambda: ({"x": (tensor := x())}, {"y": function(tensor)}), **options)


def doubling(**options):
    return model(lambda x: x * variable("w", 2.0), **options)


def edited(folder, change):
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0], {node.name: node for node in saved.meta_graphs[0].graph_def.node})
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


def without(folder, name):
    (folder / name).unlink()
    return folder


def with_file(folder, name, records):
    (folder / name).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / name)) as writer:
        for record in records:
            writer.write(record)
    return folder


def warmed(*records):
    return with_file(doubling(), "assets.extra/tf_serving_warmup_requests", records)


def log(**feeds):
    return PredictionLog(predict_log={"request": predict_request(feeds, "")}).SerializeToString()


def lookup(word):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0).lookup(word)


def from_file(word):
    Path("words.txt").write_text("a\n")
    return tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(Path("words.txt").absolute()), tf.string, -2, tf.int64, -1), 0
    ).lookup(word)


def words():
    return v1.placeholder(tf.string, [None])


def with_effect(effect):
    def function(x):
        with tf.control_dependencies([effect()]):
            return tf.identity(x)

    return function


def compiled():
    function = tf.function(lambda x: x * 2, jit_compile=True, input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(tf.Module(), "theirs/1", function)
    return Path("theirs/1")


def writing_in_a_loop():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def function(x):
        for _ in tf.range(2):
            tf.print(x, output_stream=f"file://{Path('written').absolute()}")
        return x

    tf.saved_model.save(tf.Module(), "theirs/1", function)
    return Path("theirs/1")


WITH_ASSETS = {
    "main_op": v1.tables_initializer,
    "assets_collection": lambda: v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
}
# How to make each model, the code of its error, and the values that the error must name.
BROKEN = {
    "tags": (lambda: doubling(tags=["serve", "gpu"]), "tags.no-serve"),
    "signature key": (lambda: doubling(key="predict_images"), "signature.no-default", "predict_images"),
    "fixed batch": (lambda: model(tf.abs, lambda: v1.placeholder(tf.float32, [1, 3])), "batch axis.fixed"),
    "scalar output": (lambda: model(tf.reduce_sum), "batch axis.fixed"),
    "hidden batch of one": (
        lambda: model(lambda x: x + tf.reshape(x, [1, 3])),
        "rows.only-one",
        "serving_default",
    ),
    "first row only": (lambda: model(lambda x: x[:1]), "rows.count"),
    "rows mixed": (lambda: model(lambda x: x - tf.reduce_mean(x, 0)), "rows.mixed"),
    "dropout on": (lambda: model(lambda x: tf.nn.dropout(x, 0.5)), "repeat.differs"),
    "NaN": (lambda: model(lambda x: tf.math.log(-x)), "request.not-finite", "serving_default"),
    "unfed": (
        lambda: model(lambda x: x * v1.placeholder(tf.float32, name="keep_prob")),
        "signature.unfed",
        "keep_prob",
    ),
    "classify": (lambda: doubling(method="tensorflow/serving/classify"), "signature.wrong-form"),
    "no index": (lambda: without(doubling(), "variables/variables.index"), "variables.missing"),
    "no shard": (lambda: without(doubling(), "variables/variables.data-00000-of-00001"), "variables.missing"),
    "beside a bundle": (lambda: with_file(doubling(), "export.meta", []), "layout.export-meta"),
    "pinned": (
        lambda: edited(doubling(), lambda _, nodes: setattr(nodes["w"], "device", "/device:GPU:0")),
        "devices.pinned",
    ),
    "unknown op": (
        lambda: edited(doubling(), lambda _, nodes: setattr(nodes["mul"], "op", "Custom")),
        "ops.unknown",
        "mul (Custom)",
    ),
    "python": (lambda: model(lambda x: v1.py_func(lambda x: Path("written").touch(), [x], tf.float32)), "ops.python"),
    "writes": (
        lambda: model(with_effect(lambda: tf.io.write_file("written", "x"))),
        "ops.reaches-outside",
        "WriteFile",
    ),
    "writes at load": (
        lambda: doubling(main_op=lambda: tf.io.write_file("written", "x")),
        "ops.reaches-outside",
        "WriteFile",
    ),
    "writes in a function": (writing_in_a_loop, "ops.reaches-outside", "PrintV2"),
    "reads": (lambda: model(tf.io.read_file, lambda: v1.placeholder(tf.string)), "ops.reaches-outside", "ReadFile"),
    "reads an undeclared vocabulary": (
        lambda: model(from_file, words, main_op=v1.tables_initializer),
        "ops.reaches-outside",
    ),
    "asset missing": (lambda: without(model(from_file, words, **WITH_ASSETS), "assets/words.txt"), "assets.missing"),
    "asset outside": (
        lambda: edited(
            model(from_file, words, **WITH_ASSETS),
            lambda meta, _: meta.asset_file_def.add(filename="../../../words.txt"),
        ),
        "assets.missing",
    ),
    "queue": (lambda: model(lambda x: x + v1.FIFOQueue(1, tf.float32, [[3]]).dequeue()), "ops.input-pipeline"),
    "table not filled": (lambda: model(lookup, words), "tables.not-filled"),
    "xla": (compiled, "ops.xla"),
    "warm-up fails": (lambda: warmed(log(wrong=np.float32([[1, 2, 3]]))), "warm-up.fails"),
    "warm-up corrupt": (lambda: warmed(b"\xff\xff"), "warm-up.fails"),
    "warm-up too long": (lambda: warmed(*[b""] * 1001), "warm-up.fails", "1000"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_model_is_rejected(check, fault):
    make, expected, *values = BROKEN[fault]
    code, found = check(make())
    assert (code, ("error", expected) in found) == (1, True), found
    assert all(value in found["error", expected] for value in values), found
    assert not Path("written").exists()


@pytest.mark.parametrize(
    "make", [doubling, lambda: model(from_file, words, **WITH_ASSETS), lambda: warmed(log(x=np.float32([[1, 2, 3]])))]
)
def test_a_sound_model_passes(check, make):
    assert check(make().parent) == (0, {})


@pytest.mark.slow
def test_our_own_exports_pass_for_every_target(check, shipped):
    for export in shipped.values():
        assert check(export.path, "--target", "cloud_ml", "--server-version", "2.15") == (0, {})
    assert ("warning", "target.wide-integers") in check(shipped["dense_binary"].path, "--target", "vertex")[1]


def test_the_founding_mistake(check):
    code, found = check(FIXTURES / "inception/rejected_saved_model")
    assert (code, ("error", "signature.no-default") in found) == (1, True)
    assert "input" in found["error", "batch axis.fixed"]


def test_a_folder_of_versions(check):
    base = doubling(folder="theirs/v0.1").parent
    assert ("error", "layout.no-versions") in check(base)[1]
    shutil.copytree(base / "v0.1", base / "7")
    shutil.copytree(base / "v0.1", base / "007")
    (base / "8").touch()
    code, found = check(base)
    assert code == 1
    assert "v0.1" in found["warning", "layout.ignored"]
    assert "007, 7" in found["warning", "layout.same-version"]
    assert "8" in found["error", "layout.no-graph"]


def test_an_older_server(check):
    new_op = model(lambda x: tf.raw_ops.DecodeWebP(contents=x[0]), words, folder="op/1")
    assert re.search(r"2\.15 .*DecodeWebP", check(new_op, "--server-version", "2.15")[1]["error", "target.missing-op"])
    new_attribute = model(lambda x: tf.raw_ops.MatMul(a=x, b=tf.eye(3), grad_a=True), folder="attribute/1")
    assert "MatMul.grad_a" in check(new_attribute, "--server-version", "2.16")[1]["error", "target.missing-attribute"]
    assert check(model(lambda x: x @ tf.eye(3)), "--server-version", "2.15")[0] == 0


def test_the_default_server_is_checked_with_a_warning(check, monkeypatch):
    new_op = model(lambda x: tf.raw_ops.DecodeWebP(contents=x[0]), words, folder="op/1")
    assert ("warning", "target.missing-op") not in check(new_op)[1]
    # Stands for an op that is newer than the default server.
    table = {op: attributes for op, attributes in platforms.op_table("2.21.0").items() if op != "Softsign"}
    monkeypatch.setattr(platforms, "op_table", {"2.21.0": table}.get)
    code, found = check(model(tf.nn.softsign))
    assert code == 0
    assert re.search(r"2\.21\.0 .*Softsign", found["warning", "target.missing-op"])
    assert check(model(tf.nn.softsign, folder="named/1"), "--server-version", "2.21")[0] == 1


def test_platform_rules(check):
    unranked = model(lambda x: tf.reshape(x, v1.placeholder_with_default([-1, 3], [None])), folder="unranked/1")
    assert (check(unranked)[0], check(unranked, "--target", "cloud_ml")[0]) == (0, 1)
    as_text = doubling()
    (as_text / "saved_model.pbtxt").write_text(str(SavedModel.FromString((as_text / "saved_model.pb").read_bytes())))
    assert (check(without(as_text, "saved_model.pb"))[0], check(as_text, "--target", "vertex")[0]) == (0, 1)


def test_an_endless_loop_is_given_up_on(check, monkeypatch):
    monkeypatch.setattr(execute, "TIMEOUT_SECONDS", 1)
    _, found = check(model(lambda x: tf.while_loop(lambda x: tf.size(x) > 0, lambda x: [x + 1], [x])[0]))
    assert "in time" in found["error", "request.made-up"]
