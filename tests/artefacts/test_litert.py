"""The LiteRT file answers as Keras does, on a phone and as the server feeds it, and a wrong one is refused."""

import os
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from keras import layers
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow.lite.tools import flatbuffer_utils

import tfserve_export
from support import ROOT, asked, codes, fails, golden, meta_graph, random, rows, said, save_model, served, v1
from support.preview import preview
from tfserve_export import InputError
from tfserve_export.artefacts.litert import artefact, convert, guards, signatures
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.data.codec import RequestError
from tfserve_export.passes.exact import masks, singly
from tfserve_export.search import runtimes
from tfserve_export.serving.predictors import connect

LABELS = ["ant", "bee", "cat"]
TOP_K = "output=top_k", "output.k=3", "output.given=logits", "labels.names=[ant,bee,cat]"
FLATBUFFERS = os.environ.get("FLATBUFFERS_INCLUDE")


def two_inputs():
    keras.utils.set_random_seed(0)
    ids, age = keras.Input([4], dtype="int32", name="ids"), keras.Input([1], name="age")
    words = layers.Flatten()(layers.Embedding(500, 8)(ids))
    return keras.Model([ids, age], layers.Dense(3)(layers.Dense(64, "relu")(layers.Concatenate()([words, age]))))


def request(count):
    rng = np.random.default_rng(count)
    return {"ids": rng.integers(0, 500, (count, 4), "int32"), "age": random(count, 1, seed=count)}


def assert_as_keras(reply, model, feeds):
    probabilities = tf.nn.softmax(model([feeds["ids"], feeds["age"].reshape(-1, 1)])).numpy()
    np.testing.assert_allclose(reply["scores"], -np.sort(-probabilities), atol=1e-5)
    assert [each[0].decode() for each in reply["classes"]] == [LABELS[each] for each in probabilities.argmax(1)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("litert"), two_inputs()
    model.save(folder / "m.keras")
    return model, tfserve_export.export(f"source={folder}/m.keras", f"export_dir={folder}", "runtime=litert", *TOP_K)


@pytest.fixture
def in_this_process(monkeypatch):
    """The same converter, without the seconds that a new process takes to import TensorFlow."""
    from tfserve_export.artefacts.litert import converter_process

    class Later:
        returncode = 0

        def __init__(self, arguments):
            self.folder, self.types = Path(arguments[0]), arguments[1:]

        def communicate(self, timeout):
            converter_process.main(self.folder, self.types)
            return b"", b""

    monkeypatch.setattr(convert, "started", lambda _, arguments, cwd: nullcontext(Later(arguments)))


def linear(build=lambda x: x @ random(3, 3), shape=(None, 3), dtype="float32"):
    def ports():
        x = v1.placeholder(dtype, shape)
        return {"x": x}, {"y": build(x)}

    return f"source={save_model(ports)}"


def nothing_was_published():
    return not any(file.is_file() and not file.name.endswith(".lock") for file in Path("exports").rglob("*"))


# What a good file does


def test_the_server_gets_keras_own_answers_whatever_the_order_of_batch_sizes(exported):
    model, export = exported
    with LiteRtModel(export.path) as lite:
        for count in (8, 3, 1, 33, 2):
            assert_as_keras(lite.run(request(count)), model, request(count))
        flat = request(5) | {"age": random(5)}  # a column may come as a vector
        assert_as_keras(lite.run(flat), model, flat)
        assert lite.run(request(0))["scores"].shape == (0, 3)
    assert_as_keras(served(export.path, **request(3)), model, request(3))
    assert [each.message.startswith("model.tflite") for each in export.checks if each.code == "parity"] == [False, True]


def test_a_phone_finds_the_same_signature(exported):
    model, export = exported
    run = tf.lite.Interpreter(str(export.path / "model.tflite")).get_signature_runner("serving_default")
    assert run.get_input_details()["ids"]["shape_signature"].tolist() == [-1, 4]
    assert_as_keras(run(**request(6)), model, request(6))


def entry_of(export):
    model = flatbuffer_utils.read_model(str(export.path / "model.tflite"))
    (entry,) = (each for each in model.metadata if each.name == b"signature_defs_metadata")
    return model, bytes(model.buffers[entry.buffer].data)


def assert_is_the_saved_models(serialized, model, export):
    found, wanted = SignatureDef.FromString(serialized), meta_graph(export.path).signature_def["serving_default"]
    graph = model.subgraphs[0]
    for side in ("inputs", "outputs"):
        names = [graph.tensors[index].name.decode() for index in getattr(graph, side)]
        assert sorted(each.name for each in getattr(found, side).values()) == sorted(names)
        for info in (*getattr(found, side).values(), *getattr(wanted, side).values()):
            info.name = ""
    assert found == wanted


def test_the_metadata_holds_the_saved_models_signature(exported):
    model, entry = entry_of(exported[1])
    assert_is_the_saved_models(
        bytes(flexbuffers.GetRoot(entry).AsMap["serving_default"].AsStringBytes), model, exported[1]
    )


@pytest.mark.slow
@pytest.mark.skipif(not FLATBUFFERS, reason="FLATBUFFERS_INCLUDE does not name FlatBuffers' headers; .ci/run sets it")
def test_the_servers_own_library_reads_the_metadata(exported):
    model, entry = entry_of(exported[1])
    subprocess.run(["g++", "-I", FLATBUFFERS, ROOT / "tests/support/signature_reader.cc", "-o", "read"], check=True)
    key, value = subprocess.run(["./read"], input=entry, capture_output=True, check=True).stdout.decode().split()
    assert key == "serving_default"
    assert_is_the_saved_models(bytes.fromhex(value), model, exported[1])


@pytest.mark.parametrize(
    "bad",
    [
        {"ids": np.ones((2, 8), "int32")},
        {"age": random(3, 1)},
        {"age": random(2, 2)},
        {"ids": np.full((2, 4), 500, "int32")},
    ],
    ids=["twice the width", "more rows", "a wide column", "an unknown id"],
)
def test_what_the_saved_model_refuses_is_refused(exported, bad):
    model, export = exported
    with pytest.raises((tf.errors.OpError, ValueError)):
        served(export.path, **request(2) | bad)
    with LiteRtModel(export.path) as lite:
        with pytest.raises(RequestError):
            lite.run(request(2) | bad)
        assert_as_keras(lite.run(request(2)), model, request(2))


def test_all_scores_can_be_reached_to_compare_them_by_class(exported):
    model, export = exported
    with LiteRtModel(export.path) as lite:
        scores = lite.unranked(request(4))["scores"]
    np.testing.assert_allclose(scores, tf.nn.softmax(model(list(request(4).values()))), atol=1e-5)


@pytest.mark.usefixtures("in_this_process")
class TestKindsOfModel:
    def test_an_image_with_channels_first_is_refused(self, export):
        source = linear(lambda x: tf.reduce_mean(x, (1, 2)), (None, 4, 5, 3))
        with LiteRtModel(export(source, "runtime=litert").path) as lite:
            np.testing.assert_allclose(
                lite.run({"x": random(2, 4, 5, 3)})["y"], random(2, 4, 5, 3).mean((1, 2)), atol=1e-6
            )
            with pytest.raises(RequestError):
                lite.run({"x": random(2, 3, 4, 5)})

    def test_the_mean_of_a_large_flat_map_is_as_exact_as_tensorflows(self, export):
        source = linear(lambda x: tf.reduce_mean(x, (1, 2)), (None, 112, 112, 32))
        flat = 3 + random(1, 1, 1, 32) / 2 + random(1, 112, 112, 32) / 1e4
        reply = LiteRtModel(export(source, "runtime=litert").path).run({"x": flat})
        np.testing.assert_allclose(reply["y"], flat.mean((1, 2), float), rtol=5e-6)

    @pytest.mark.parametrize("wrapped", [False, True])
    def test_an_assertion_is_kept(self, export, wrapped):
        def build(x):
            holds = tf.reduce_all(x < 1e20)
            check = tf.Assert(holds, [x]) if wrapped else tf.raw_ops.Assert(condition=holds, data=[x])
            with tf.control_dependencies([check]):
                return 2 * x

        with LiteRtModel(export(linear(build), "runtime=litert").path) as lite:
            np.testing.assert_array_equal(lite.run({"x": random(2, 3)})["y"], 2 * random(2, 3))
            with pytest.raises(RequestError):
                lite.run({"x": np.full((2, 3), 1e30, "float32")})

    def test_values_that_no_example_reaches(self, export):
        functions = {
            "softplus": tf.nn.softplus,
            "is_inf": lambda x: tf.math.is_inf(3 / x),
            "ratio": lambda x: tf.where(tf.math.is_finite(3 / x), 3 / x, -1.0),
            "rsqrt": tf.math.rsqrt,
            "divided": lambda x: 2 / tf.sqrt(x),
            "power": lambda x: x**-0.5,
            "exp": lambda x: tf.exp(-x * x),
            "expm1": lambda x: tf.math.expm1(-x * x),
            "selu": tf.nn.selu,
        }

        def ports():
            x, ids = rows(), v1.placeholder("int64", [None])
            shifted = tf.abs(x) + tf.where(tf.equal(x, -999), x, 0.5)  # zero only for a value that no example has
            outputs = {name: function(shifted) for name, function in functions.items()}
            return {"x": x, "ids": ids}, outputs | {"low": tf.nn.softplus(x), "hot": tf.one_hot(ids, 3)}

        path = export(f"source={save_model(ports)}", "runtime=litert").path
        feeds = {
            "x": np.array([[-999, 200, -30], [np.nan, np.inf, 1], [0, -2, 3]], "float32"),
            "ids": np.array([2**32 + 1, 1 - 2**32, 2]),
        }
        reply = LiteRtModel(path).run(feeds)
        largest = 1e38  # LiteRT may give the largest float for infinity
        for alias, wanted in served(path, **feeds).items():
            found = reply[alias].clip(max=largest)
            np.testing.assert_allclose(found, wanted.clip(max=largest), rtol=1e-5, atol=1e-30, err_msg=alias)

    def test_rare_values_inside_a_loop(self, export):
        def turn(count, x, ids, *_):
            shifted = tf.abs(x) + tf.where(tf.equal(x, -999), x, 0.5)
            return count + 1, x, ids, tf.nn.softplus(x), shifted**-0.5, tf.one_hot(ids, 3)

        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([None], "int64", "ids")])
        def answer(x, ids):
            *_, soft, power, hot = tf.while_loop(lambda count, *_: count < 2, turn, (0, x, ids, x, x, x))
            return {"soft": soft, "power": power, "hot": hot}

        tf.saved_model.save(tf.Module(), "theirs", answer)
        result = export("source=theirs", "runtime=litert")
        feeds = {"x": np.array([[200, -30, -999]], "float32"), "ids": np.array([2**32 + 1])}
        reply = LiteRtModel(result.path).run(feeds)
        for alias, wanted in answer(**feeds).items():
            np.testing.assert_allclose(reply[alias].clip(max=1e38), wanted.numpy().clip(max=1e38), 1e-5, 1e-30)
        assert any(note.startswith("model.tflite: Restated OneHot") for note in result.repairs)

    def test_a_mask_still_hides_what_is_not_finite(self, export):
        def build(x):
            scores = tf.math.log(tf.abs(x + 999))
            return tf.where(tf.not_equal(x, -999), tf.nn.softmax(scores), 0.0)

        lite = LiteRtModel(export(linear(build), "runtime=litert").path)
        np.testing.assert_array_equal(lite.run({"x": np.full((1, 3), -999, "float32")})["y"], [[0, 0, 0]])

    def test_the_founding_dense_model_answers_as_tensorflow_0_12_did(self, export):
        wanted = golden("dense")
        with LiteRtModel(export("+recipe=dense_binary", "runtime=litert").path) as lite:
            reply = lite.run({"x": wanted["x"], "key": np.arange(40)})
        np.testing.assert_allclose(reply["score"], wanted["probability"], atol=1e-5)

    def test_a_key_comes_back_and_two_outputs_may_be_equal(self, export):
        def ports():
            x = rows()
            return {"x": x}, {"y": tf.tanh(x), "z": tf.tanh(x)}

        result = export(f"source={save_model(ports)}", "+signature.keys.key=string", "runtime=litert")
        reply = LiteRtModel(result.path).run({"x": random(2, 3), "key": np.array([b"a", b"bc"], object)})
        assert reply["key"].tolist() == [b"a", b"bc"]
        np.testing.assert_allclose([reply["y"], reply["z"]], [np.tanh(random(2, 3))] * 2, atol=1e-6)

    @pytest.mark.parametrize("is_wrong", [False, True])
    def test_masked_attention(self, export, monkeypatch, is_wrong):
        ids = keras.Input([None], dtype="int32", name="ids")
        x = layers.Embedding(9, 8, mask_zero=True)(ids)
        model = keras.Model(ids, layers.GlobalAveragePooling1D(name="y")(layers.MultiHeadAttention(2, 4)(x, x)))
        model.set_weights([random(*each.shape, seed=seed) for seed, each in enumerate(model.get_weights())])
        model.save("m.keras")
        if is_wrong:
            monkeypatch.setattr(masks.MaskByArithmetic, "check", lambda *_: np.array(0, np.float32))
        result = export("source=m.keras", "runtime=litert")
        assert ("passes.left-out" in codes(result.checks, "warning")) == is_wrong
        assert is_wrong or "mask by arithmetic" in " ".join(result.optimizations)
        feed = np.array([[3, 1, 0, 0], [5, 0, 8, 2]], "int32")
        np.testing.assert_allclose(LiteRtModel(result.path).run({"ids": feed})["y"], model(feed), atol=1e-4)

    @pytest.mark.parametrize("is_wrong", [False, True])
    def test_large_maps_run_row_by_row(self, export, monkeypatch, is_wrong):
        monkeypatch.setattr(singly, "MIN_MAP_BYTES", 0)
        if is_wrong:
            monkeypatch.setattr("tfserve_export.graph.scan._shifted", lambda table, item: 0 * table + item)
        stack = [layers.Conv2D(4, 3, activation="relu"), layers.GlobalMaxPooling2D(name="y")]
        model = keras.Sequential([keras.Input([9, 9, 3], name="x"), *stack])
        model.save("m.keras")
        result = export("source=m.keras", "runtime=litert")
        assert ("passes.left-out" in codes(result.checks, "warning")) == is_wrong
        assert is_wrong or "one after another" in " ".join(result.optimizations)
        x = random(7, 9, 9, 3)
        np.testing.assert_allclose(LiteRtModel(result.path).run({"x": x})["y"], model(x), atol=1e-5)

    @pytest.mark.parametrize(("weights", "share", "atol"), [("float16", 0.55, 0.002), ("int8", 0.35, 0.05)])
    def test_fewer_bits(self, export, weights, share, atol):
        kernel, x = random(400, 200) / 20, random(64, 400)
        np.save("x.npy", x)
        source = linear(lambda x: tf.nn.softmax(x @ kernel), (None, 400))
        result = export(source, "runtime=litert", f"optimize={weights}", "verify.samples=x.npy")
        assert (result.path / "model.tflite").stat().st_size < share * kernel.nbytes
        np.testing.assert_allclose(LiteRtModel(result.path).run({"x": x})["y"], tf.nn.softmax(x @ kernel), atol=atol)


@pytest.mark.slow
def test_a_recurrent_model_in_int8(export):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([9, 32], name="x"), layers.LSTM(32), layers.Dense(2, name="y")])
    model.save("m.keras")
    np.save("x.npy", random(16, 9, 32))
    result = export("source=m.keras", "runtime=litert", "optimize=int8", "verify.samples=x.npy")
    np.testing.assert_allclose(
        LiteRtModel(result.path).run({"x": random(3, 9, 32)})["y"], model(random(3, 9, 32)), atol=0.03
    )


@pytest.mark.slow
def test_attention_in_int8_takes_values_beyond_the_samples(export):
    keras.utils.set_random_seed(0)
    x = keras.Input([9, 64], name="x")
    model = keras.Model(x, layers.Dense(64, name="y")(x + layers.MultiHeadAttention(2, 32)(x, x)))
    model.save("m.keras")
    np.save("x.npy", random(16, 9, 64) / 10)
    result = export("source=m.keras", "runtime=litert", "optimize=int8", "verify.samples=x.npy")
    larger = random(3, 9, 64)
    np.testing.assert_allclose(LiteRtModel(result.path).run({"x": larger})["y"], model(larger), atol=0.1)
    assert (result.path / "model.tflite").stat().st_size < 4 * model.count_params() * 0.6


# What is refused


def test_a_jpeg_input_names_its_ops(export):
    with fails("litert.missing-ops", "DecodeJpeg.*input=tensor"):
        export("+recipe=cifar10_jpeg", "runtime=litert")
    assert nothing_was_published()


def test_signatures_that_the_server_would_lose_are_a_question(export):
    recipe = "+recipe=dense_binary", "signature.methods=[predict,classify]"
    assert [*asked(export, *recipe, "runtime=litert")["runtime"].settings] == [
        "runtime=tensorflow",
        "signature.methods=[predict]",
    ]
    result = export(*recipe, "runtime=fastest")
    assert "classify" in said(result.checks, "runtime")
    assert not (result.path / "model.tflite").exists()


@pytest.mark.parametrize(("choice", "naming"), [("bfloat16", "bfloat16"), ("int8", "verify.samples")])
def test_a_lossy_choice_that_does_not_fit(export, choice, naming):
    with pytest.raises(InputError, match=naming):
        export(linear(), "runtime=litert", f"optimize={choice}")


@pytest.mark.parametrize(
    ("code", "model"),
    [
        ("litert.port-type", {"build": tf.tanh, "dtype": "float64"}),
        ("litert.strings", {"build": lambda x: tf.equal(x, "a"), "dtype": "string"}),
        ("litert.missing-ops", {"build": lambda x: tf.math.erfinv(tf.tanh(x) / 2)}),
    ],
)
@pytest.mark.usefixtures("in_this_process")
def test_what_the_server_cannot_run(export, code, model):
    with fails(code):
        export(linear(**model), "runtime=litert")


def test_a_crash_of_the_converter_leaves_nothing_behind(export, monkeypatch, tmp_path):
    Path("crash.py").write_text("import os, sys\nsys.stdin.read()\nopen('litter', 'w')\nos.abort()\n")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(convert, "PROGRAM", tmp_path / "crash.py")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    source = linear()
    with fails("litert.converter-crashed"):
        export(source, "runtime=litert")
    assert nothing_was_published()
    result = export(source, "runtime=fastest")
    assert "converter" in said(result.checks, "runtime")
    assert not [*(tmp_path / "temporary").rglob("litter"), *tmp_path.rglob("*.tflite")]


def edited(edit, last_only=False):
    """A converter that edits its files."""

    def converted(*arguments):
        files = convert.converted(*arguments)
        for index in range(len(files) - 1 if last_only else 0, len(files)):
            model = flatbuffer_utils.convert_bytearray_to_object(bytearray(files[index]))
            edit(model)
            files[index] = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
        return files

    return converted


def buffer_of(model, shape):
    return next(model.buffers[each.buffer] for each in model.subgraphs[0].tensors if tuple(each.shape) == shape)


def a_wrong_weight(model):
    kernel = buffer_of(model, (3, 64))
    kernel.data = (np.frombuffer(kernel.data, np.float32) * 1.01).view(np.uint8)


def a_wrong_row_that_no_example_reads(model):
    table = buffer_of(model, (500, 8))
    table.data = np.array(table.data)
    table.data[32 * 377] ^= 1


def a_newer_op(model):
    (entry,) = (each for each in model.metadata if each.name == b"min_runtime_version")
    model.buffers[entry.buffer].data = np.frombuffer(b"2.22.0\0\0", np.uint8)


def classes_in_another_order(model):
    kernel = buffer_of(model, (3, 64))
    kernel.data = np.roll(np.reshape(kernel.data, (3, -1)), 1, 0).ravel()


def as_a_blob(values):
    return bytes(flexbuffers.Dumps(dict(values)))


def named(rename):
    right = signatures._named
    return lambda ports, tensors: rename(right(ports, tensors))


FAULTS = {
    "a wrong weight": ("parity.differs", artefact, "converted", edited(a_wrong_weight)),
    "a wrong row": ("stored.differs", artefact, "converted", edited(a_wrong_row_that_no_example_reads)),
    "a newer op": ("litert.newer-ops", artefact, "converted", edited(a_newer_op)),
    "no metadata": ("litert.no-signature", artefact, "with_signature", lambda content, *_: content),
    "a blob for a string": ("litert.other-ports", signatures, "_flexbuffer_map", as_a_blob),
    "another key": ("litert.lost-signature", signatures, "DEFAULT_SIGNATURE", "predict"),
    "the graph's tensor names": ("load.litert-fails", signatures, "_named", lambda ports, _: ports),
    "other aliases": (
        "litert.other-ports",
        signatures,
        "_named",
        named(lambda ports: {f"{k}_": v for k, v in ports.items()}),
    ),
}


@pytest.mark.slow_except("a wrong weight", "a wrong row", "a blob for a string")
@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.usefixtures("in_this_process")
def test_a_wrong_file_is_refused(export, monkeypatch, name):
    code, *fault = FAULTS[name]
    two_inputs().save("m.keras")
    monkeypatch.setattr(*fault)
    with fails(code):
        export("source=m.keras", "runtime=litert", *TOP_K)
    assert nothing_was_published()


def test_a_file_that_is_cut_short_does_not_load(exported):
    with fails("load.litert-fails"):
        LiteRtModel(Path(), (exported[1].path / "model.tflite").read_bytes()[:999])


@pytest.mark.usefixtures("in_this_process")
def test_inputs_that_the_server_resizes_one_by_one_need_their_guard(export, monkeypatch):
    def ports():
        a, b = rows(3, "a"), rows(4, "b")
        return {"a": a, "b": b}, {"y": tf.concat([a, b], 1) @ random(7, 2)}

    source = f"source={save_model(ports)}"
    export(source, "runtime=litert")
    monkeypatch.setattr(guards, "_check_shapes", lambda _: None)
    with fails("request.fails"):
        export(source, "runtime=litert")


def test_predict_reports_a_row_that_a_server_refuses_in_its_place(exported):
    with preview(exported[1].path.parent) as server, pytest.raises(RequestError):
        connect(server.rest, "m", None, "serving_default")(request(2) | {"ids": np.full((2, 4), 500, "int32")})


@pytest.mark.usefixtures("in_this_process")
def test_a_rounded_file_whose_classes_are_mixed_up_is_refused_though_its_ranked_scores_are_right(export, monkeypatch):
    two_inputs().save("m.keras")
    arguments = "source=m.keras", "runtime=litert", "optimize=float16", "verify.max_lossy_change=0.01", *TOP_K
    export(*arguments)
    monkeypatch.setattr(artefact, "converted", edited(classes_in_another_order, last_only=True))
    with fails("lossy.above-limit"):
        export(*arguments)


@pytest.mark.parametrize(("gain", "has_the_file"), [(1.01, False), (1.5, True)])
@pytest.mark.usefixtures("in_this_process")
def test_fastest_goes_by_the_race(export, monkeypatch, gain, has_the_file):
    monkeypatch.setattr(runtimes, "started_race", lambda _: nullcontext(lambda _: gain))
    result = export(linear(), "runtime=fastest")
    assert (result.path / "model.tflite").exists() == has_the_file
    assert f"{gain:.2f}x" in said(result.checks, "runtime")


@pytest.mark.slow
def test_the_race_runs_in_a_process_of_its_own(exported):
    Path("statistics.py").write_text("raise SystemExit('a script in the working folder')")
    with runtimes.started_race(exported[1].path) as race:
        assert 0 < race([request(1), request(8)]) < np.inf


@pytest.mark.usefixtures("in_this_process")
def test_the_second_key_of_keras_own_export_is_served_too(export):
    model = two_inputs()
    model.export("theirs", verbose=False)
    with LiteRtModel(export("source=theirs", "runtime=litert").path) as lite:
        (reply,) = lite.run(request(3), "serve").values()
    np.testing.assert_allclose(reply, model(list(request(3).values())), atol=1e-5)
    assert "signature.keep=[]" in asked(export, "source=theirs", "runtime=litert", *TOP_K)["runtime"].settings


def with_an_assertion(a, b):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(a < 1e20), data=[a])]):
        return tf.minimum(a - b, 1e9)


@pytest.mark.parametrize(
    "other", [lambda a, b: tf.minimum(a - b, 2e9), lambda a, b: tf.minimum(b - a, 1e9), with_an_assertion]
)
def test_a_signature_that_only_looks_like_the_default_one_would_be_lost(export, other):
    def signature(function):
        specs = tf.TensorSpec([None, 3], name="a"), tf.TensorSpec([None, 3], name="b")
        return tf.function(lambda a, b: {"y": function(a, b)}, input_signature=specs)

    both = {"serving_default": signature(lambda a, b: tf.minimum(a - b, 1e9)), "other": signature(other)}
    tf.saved_model.save(tf.Module(), "theirs", both)
    assert "other" in asked(export, "source=theirs", "runtime=litert")["runtime"].seen
