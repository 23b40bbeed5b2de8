"""Every kind of source, against the outputs of the TensorFlow that wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import (
    FIXTURES,
    PUBLIC,
    asked,
    encoded,
    golden,
    golden_images,
    needs_public,
    picture,
    random,
    rows,
    save_frozen,
    save_model,
    save_weights,
    served,
    signature_of,
    v1,
    variable,
)
from tfserve_export import InputError

CASES = sorted(PUBLIC.glob("models/*/case.json"))
BATCH_NORM = {
    "inputs": {"x": "Placeholder:0"},
    "outputs": {"logits": "dense/BiasAdd:0"},
    "constants": {"Placeholder_2:0": False, "Placeholder_3:0": 1.0},
}


@needs_public
@pytest.mark.parametrize("file", CASES, ids=lambda file: file.parent.name)
@pytest.mark.slow
def test_published_models(export, file):
    case, expected = json.loads(file.read_text()), np.load(file.with_name("golden.npz"))
    result = export(
        source=file.parent / case["entry"], model={key: case[key] for key in ("inputs", "outputs", "constants")}
    )
    assert all(shape[0] is None for side in signature_of(result) for _, shape in side.values())
    feeds = {alias: expected[f"in_{alias}"] for alias in case["inputs"]}
    whole = {alias: each.view(f"V{each.itemsize}").tolist() for alias, each in feeds.items() if each.dtype.kind == "S"}
    for alias, values in served(result.path, **feeds | whole).items():
        assert values.shape == expected[f"out_{alias}"].shape
        np.testing.assert_allclose(values, expected[f"out_{alias}"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("step", [90, 100])
@pytest.mark.parametrize(("policy", "weights"), [("never", "raw"), ("require", "ema")])
def test_batch_norm_checkpoint(export, step, policy, weights):
    expected = golden("batch_norm")
    result = export(
        f"restore.step={step}", f"restore.ema={policy}", source=FIXTURES / "batch_norm/train", model=BATCH_NORM
    )
    np.testing.assert_allclose(
        served(result.path, x=expected["x"])["logits"], expected[f"logits_{weights}_{step}"], atol=1e-5
    )
    assert "device pins" in " ".join(result.repairs)


@pytest.mark.slow_except("-100", "model.ckpt-90.index-90")
@pytest.mark.parametrize(
    ("entry", "step"),
    [
        ("", 100),
        ("checkpoint", 100),
        ("model.ckpt", 100),
        ("model.ckpt-90", 90),
        ("model.ckpt-90.meta", 90),
        ("model.ckpt-90.index", 90),
        ("model.ckpt-90.data-00000-of-00001", 90),
    ],
)
def test_any_of_a_checkpoints_names_will_do(export, entry, step):
    assert export(source=FIXTURES / "batch_norm/train" / entry, model=BATCH_NORM).source["step"] == step


def test_a_step_without_its_own_meta_uses_anothers(export):
    shutil.copytree(FIXTURES / "batch_norm/train", "run", ignore=shutil.ignore_patterns("*100.meta", "checkpoint"))
    assert export(source="run", model=BATCH_NORM).source["step"] == 100


def test_dense_session_bundle_and_cloud_ml_collections(export):
    expected = golden("dense")
    bundle = export(f"source={FIXTURES}/dense/session_bundle")
    np.testing.assert_allclose(served(bundle.path, x=expected["x"])["score"], expected["probability"], atol=1e-5)
    reply = served(export("source=sample:wine").path, x=expected["x"], key=np.arange(40))
    np.testing.assert_array_equal(reply["prediction"], expected["prediction"])
    np.testing.assert_array_equal(reply["key"], np.arange(40))


@pytest.mark.slow
@needs_public
def test_cifar10_session_bundle(export):
    expected = golden("cifar10")
    result = export(f"source={FIXTURES}/cifar10/session_bundle")
    reply = served(result.path, inputs=golden_images(expected))
    np.testing.assert_allclose(reply["scores"], -np.sort(-expected["logits_inception_ema"])[:, :2], atol=1e-3)
    assert (
        reply["classes"][0, 0]
        == ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"][
            expected["logits_inception_ema"][0].argmax()
        ].encode()
    )


@pytest.mark.slow
@needs_public
def test_cifar10_training_graph(export):
    expected = golden("cifar10")
    model = {"inputs": {"images": "shuffle_batch:0"}, "outputs": {"logits": "softmax_linear/softmax_linear:0"}}
    result = export(source="sample:cifar10", model=model, input="jpeg", preprocess="cifar10")
    np.testing.assert_allclose(
        served(result.path, image_bytes=golden_images(expected))["logits"], expected["logits_training_ema"], atol=1e-3
    )
    assert "fixed at 128, by editing shapes" in " ".join(result.repairs)


@pytest.mark.slow
@needs_public
def test_a_rejected_saved_model_is_repaired(export, cli):
    result = export(f"source={FIXTURES}/inception/rejected_saved_model")
    assert cli("check", result.path.parent)[0] == 0
    expected = golden("inception")
    (alias,) = signature_of(result)[0]
    (reply,) = served(result.path, **{alias: golden_images(expected)}).values()
    np.testing.assert_allclose(reply, expected["final_result"], atol=1e-4, rtol=0)


def test_text_graph(export):
    binary = save_frozen(lambda: tf.add(rows() * 2, 1, "y"))
    Path("graph.pbtxt").write_text(str(v1.GraphDef.FromString(binary.read_bytes())))
    np.testing.assert_allclose(served(export("source=graph.pbtxt").path, x=[[1, 2, 3]])["y"], [[3, 5, 7]])


def test_a_saved_model_with_odd_tags_and_keys_keeps_its_aliases(export):
    source = save_model(lambda: ({"in": (x := rows())}, {"out": x * variable("w", 2.0)}), key="odd", tags="serve")
    np.testing.assert_allclose(served(export(source=source).path, **{"in": [[1, 2, 3]]})["out"], [[2, 4, 6]])


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("rows_in_signature", [None, 1, 4])
def test_tf2_saved_model_with_loops_tables_assets_pins_and_xla(export, rows_in_signature):
    Path("words.txt").write_text("red\ngreen\nblue\n")
    Path("suffix.txt").write_text("!")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), 0)
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0)
    module.counts.insert(["blue"], [10.0])
    module.suffix = tf.saved_model.Asset("suffix.txt")
    module.embedding, module.gain = tf.Variable(random(3, 2)), tf.Variable(2.0)
    twice = tf.function(lambda x: x * 2, jit_compile=True)

    @tf.function(input_signature=[tf.TensorSpec([rows_in_signature], tf.string, "word")])
    def serve(word):
        x = twice(tf.gather(module.embedding, module.table.lookup(word))) * module.counts.lookup(word)[:, None]
        for _ in tf.range(3):
            with tf.device("/job:worker/device:GPU:3"):
                x *= module.gain
        return {"vector": x, "echo": word + tf.io.read_file(module.suffix)}

    tf.saved_model.save(module, "theirs", {"lookup": serve})
    result = export("source=theirs")
    for gone in (Path("words.txt"), Path("suffix.txt")):
        gone.unlink()
    shutil.rmtree("theirs")
    reply = served(result.path, word=["blue", "green", "red"])
    np.testing.assert_allclose(reply["vector"], random(3, 2)[::-1] * [[160], [16], [16]], rtol=1e-6)
    assert reply["echo"].tolist() == [b"blue!", b"green!", b"red!"]


def test_tf1_saved_model_with_a_vocabulary_and_a_local_variable(export):
    Path("words.txt").write_text("red\ngreen\n")

    def build():
        word = v1.placeholder(tf.string, [None])
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), -1)
        offset = variable("offset", np.int64(10), collections=[v1.GraphKeys.LOCAL_VARIABLES], trainable=False)
        return {"word": word}, {"id": table.lookup(word) * variable("scale", np.int64(2)) + offset}

    source = save_model(
        build,
        main_op=lambda: tf.group(v1.tables_initializer(), v1.local_variables_initializer()),
        assets_collection=lambda: v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
    )
    Path("words.txt").unlink()
    result = export(source=source)
    assert served(result.path, word=["green", "other"])["id"].tolist() == [12, 8]
    assert (result.path / "assets/words.txt").read_text() == "red\ngreen\n"


@pytest.mark.parametrize("arguments", [[], ["optimize=none"], ["optimize=int8"]])
@pytest.mark.slow
def test_an_export_is_a_source_too_and_loads_in_tensorflow_2(export, arguments):
    first = export("+recipe=cifar10_jpeg", *arguments)
    images = [encoded(picture())]
    expected = served(first.path, image_bytes=images)["scores"]
    np.testing.assert_allclose(
        served(export(f"source={first.path}").path, image_bytes=images)["scores"], expected, atol=1e-5
    )
    loaded = tf.saved_model.load(str(first.path))
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](image_bytes=tf.constant(images))["scores"], expected, atol=1e-5
    )


def test_a_wrong_tensor_name_gets_a_suggestion(export):
    with pytest.raises(InputError, match=r"model.outputs: .* Did you mean dense/BiasAdd:0"):
        export(source=FIXTURES / "batch_norm/train", model=BATCH_NORM | {"outputs": {"logits": "dense/Biasadd:0"}})


def test_checkpoints_that_nothing_orders_are_asked_about(export):
    for name in ("best", "last"):
        save_weights({"dense/kernel": random(3, 2), "dense/bias": random(2)}, f"run/{name}.ckpt")
    recipe = {"source": "run", "input": {"shape": [3]}, "model": [{"type": "dense", "units": 2}]}
    readings = asked(export, **recipe)["source"].readings
    assert sorted(Path(each).name for each in readings) == ["best.ckpt", "last.ckpt"]
    assert export(**recipe | {"source": "run/best.ckpt"}).source["path"].endswith("best.ckpt")
