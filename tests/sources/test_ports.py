"""Ports that are ragged, sparse, time-major, flattened or in half precision, and ops from TensorFlow Text."""

import importlib
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support import codes, meta_graph, random, rows, said, save_frozen, save_model, served, signature_of, v1
from tfserve_export import InputError

LISTS = [[3, 1, 4], [2], [5, 9]]
PADDED, LENGTHS = [[3, 1, 4], [2, 0, 0], [5, 9, 0]], [3, 1, 2]
TEXTS = ["one two three", "", "Four five"]
W = random(3, 3)


def saved(function, *specs):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, "theirs", module.serve)
    return "source=theirs"


def basket():
    layers = tf_keras.layers
    stack = [layers.Embedding(10, 4, "normal"), layers.GlobalAveragePooling1D(), layers.Dense(2, name="y")]
    return tf_keras.Sequential([tf_keras.Input([None], dtype="int32", ragged=True, name="ids"), *stack])


@pytest.mark.slow
def test_a_ragged_input_of_a_saved_model_is_taken_padded(export):
    (model := basket()).save("theirs")
    result = export("source=theirs")
    reply = served(result.path, args_0=PADDED, args_0_lengths=LENGTHS)
    np.testing.assert_allclose(reply["y"], model(tf.ragged.constant(LISTS)), atol=1e-6)
    assert "args_0_lengths" in said(result.checks, "signature.padded-input")


def test_a_ragged_input_of_a_keras_file_is_taken_padded_unless_rows_are_whole(export):
    (model := basket()).save("m.h5")
    reply = served(export("source=m.h5", "model.inputs={x:ids}").path, x=PADDED, x_lengths=LENGTHS)
    np.testing.assert_allclose(reply["y"], model(tf.ragged.constant(LISTS)), atol=1e-6)
    assert signature_of(export("source=m.h5", "input.lengths=false"))[0] == {"ids": ("int32", [None, None])}


@pytest.mark.slow
def test_a_recurrent_layer_stops_at_the_length_of_each_ragged_row(export):
    ids = tf_keras.Input([None], dtype="int32", ragged=True, name="ids")
    model = tf_keras.Sequential([ids, tf_keras.layers.Embedding(10, 4, "normal"), tf_keras.layers.GRU(2, name="y")])
    model.save("m.h5")
    reply = served(export("source=m.h5").path, ids=PADDED, ids_lengths=[3, 0, 2])
    np.testing.assert_allclose(reply["y"], model(tf.ragged.constant([LISTS[0], [], LISTS[2]])), atol=1e-6)


@pytest.mark.parametrize(("library", "source"), [(tf_keras, "theirs"), (tf_keras, "m.h5"), (keras, "m.keras")])
def test_a_sparse_input_is_taken_as_a_matrix(export, library, source):
    model = library.Model(x := library.Input([3], sparse=True), library.layers.Dense(2, name="y")(x))
    model.save(source)
    result, counts = export(source=source), np.float32([[0, 2, 0], [0, 0, 0], [1, 0, 3]])
    ((alias, spec),) = signature_of(result)[0].items()
    assert spec == ("float32", [None, 3])
    np.testing.assert_allclose(
        served(result.path, **{alias: counts})["y"], model(tf.sparse.from_dense(counts)), atol=1e-6
    )


@pytest.mark.parametrize("columns", [None, 2])
def test_sparse_ids_of_tensorflow_1_are_a_list_in_which_zero_counts(export, columns):
    def build():
        ids = v1.sparse_placeholder(tf.int64, [None, columns])
        return {"ids": ids}, {"y": tf.nn.embedding_lookup_sparse(tf.constant(W), ids, None, combiner="sum")}

    reply = served(export(source=save_model(build)).path, ids=[[0, 2], [1, 0]], ids_lengths=[2, 1])
    np.testing.assert_allclose(reply["y"], [W[0] + W[2], W[1]], atol=1e-6)


def test_an_input_without_a_dense_form_is_named(export):
    source = saved(lambda x: {"y": tf.reduce_sum(x, [1, 2])}, tf.RaggedTensorSpec([None, None, None], tf.float32))
    with pytest.raises(InputError, match=r"The input \w+ is a ragged tensor"):
        export(source)


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_a_ragged_output_is_padded_beside_the_dense_ones(export, kind):
    def serve(text):
        words = tf.strings.split(text)
        deep = tf.strings.bytes_split(words)
        return {
            "words": words if kind == "ragged" else words.to_sparse(),
            "size": tf.strings.length(text),
            "deep": deep,
        }

    result = export(saved(serve, tf.TensorSpec([None], tf.string)))
    reply = served(result.path, text=TEXTS)
    assert reply["words"].tolist() == [[b"one", b"two", b"three"], [b""] * 3, [b"Four", b"five", b""]]
    assert (reply["words_lengths"].tolist(), reply["size"].tolist()) == ([3, 0, 2], [13, 0, 9])
    assert "deep" in said(result.checks, "signature.output-left-out")


@pytest.mark.parametrize("optimize", ["exact", "float16"])
def test_decoded_ctc_is_padded_as_the_source_pads_it(export, optimize):
    def decode(x):
        (best,), _ = tf.nn.ctc_greedy_decoder(tf.transpose(x, [1, 0, 2]), tf.fill(tf.shape(x)[:1], 6))
        return tf.identity(tf.sparse.to_dense(best, -1), "y")

    source, x = save_frozen(lambda: decode(v1.placeholder(tf.float32, [None, 6, 4], "x"))), random(7, 6, 4)
    reply = served(export(source=source, model={"outputs": {"y": "y"}}, optimize=optimize).path, x=x)
    np.testing.assert_array_equal(reply["y"], decode(x))
    np.testing.assert_array_equal(reply["y_lengths"], np.sum(decode(x) >= 0, 1))


def test_padding_to_the_longest_text_never_reaches_another_output(export):
    layers, text = keras.layers, keras.Input([], dtype="string", name="text")
    tokens = layers.TextVectorization(vocabulary=["one", "two", "five"])(text)
    model = keras.Model(text, {"tokens": tokens, "y": layers.GlobalAveragePooling1D()(layers.Embedding(5, 2)(tokens))})
    model.save("m.keras")
    reply = served(export("source=m.keras").path, text=TEXTS[::2])
    assert reply["tokens"].tolist() == [[2, 3, 1], [1, 4, 0]]
    np.testing.assert_allclose(reply["y"][1], model(tf.constant(TEXTS[2:]))["y"][0], atol=1e-6)


def recurrence(x):
    """Time-major."""
    return tf.scan(lambda state, step: tf.tanh(state @ W + step), x, tf.zeros_like(x[0]))


@pytest.mark.slow_except("shape1")
@pytest.mark.parametrize("shape", [(None, None, 3), (5, None, 3), (None, 1, 3), (5, 4, 3), (5, 5, 3)])
def test_a_time_major_model_takes_and_gives_its_rows_first(export, shape):
    def build():
        states = recurrence(x := v1.placeholder(tf.float32, shape))
        return {"x": x}, {"states": states, "last": states[-1]}

    result, x = export(source=save_model(build)), random(7, 5, 3)
    reply, expected = served(result.path, x=x), recurrence(x.swapaxes(0, 1)).numpy()
    np.testing.assert_allclose(reply["states"], expected.swapaxes(0, 1), atol=1e-5)
    np.testing.assert_allclose(reply["last"], expected[-1], atol=1e-5)
    assert "x is time-major" in said(result.checks, "signature")


def test_a_loop_over_the_batch_is_not_time_major(export):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 5, 3]))}, {"y": tf.map_fn(tf.tanh, x)}))
    assert signature_of(export(source=source))[0] == {"x": ("float32", [None, 5, 3])}


@pytest.mark.parametrize("count", [None, 4])
@pytest.mark.parametrize("is_by_step", [False, True])
def test_an_output_flattened_over_rows_and_steps_gets_its_rows_back(export, count, is_by_step):
    def build():
        x = v1.placeholder(tf.float32, [count, 5, 3])
        return {"x": x}, {"y": tf.reshape(tf.transpose(x, [1, 0, 2]) if is_by_step else x, [-1, 3]) @ W}

    x = random(7, 5, 3)
    np.testing.assert_allclose(served(export(source=save_model(build)).path, x=x)["y"], x @ W, atol=1e-5)


@pytest.mark.slow_except("keras-m.keras")
@pytest.mark.parametrize(("library", "source"), [(keras, "m.keras"), (tf_keras, "theirs")])
def test_mixed_precision_is_pointed_out_and_can_be_undone(export, library, source):
    def build(dtype):
        stack = [library.layers.LSTM(4, dtype=dtype), library.layers.Dense(2, "softmax", dtype=dtype, name="y")]
        return library.Sequential([library.Input([5, 3], name="x"), *stack])

    model, twin, x = build("mixed_float16"), build("float32"), random(4, 5, 3)
    twin.set_weights(model.get_weights())
    model.save(source)
    assert "speed.narrow-floats" in codes(export(source=source).checks, "warning")
    result = export(source=source, optimize="float32")
    np.testing.assert_allclose(served(result.path, x=x)["y"], twin(x), atol=1e-6)


def tokenizing():
    text = importlib.import_module("tensorflow_text")
    pieces = text.FastWordpieceTokenizer(["[UNK]", "one", "t", "##wo", "five"], token_out_type=tf.int32)

    def serve(line):
        return {"ids": pieces.tokenize(text.case_fold_utf8(line)).to_tensor(shape=[None, 4])}

    return saved(serve, tf.TensorSpec([None], tf.string)), serve


@pytest.mark.slow
def test_a_model_with_tensorflow_text_is_exported_in_a_fresh_process(cli):
    source, serve = tokenizing()
    done = subprocess.run([sys.executable, "-m", "tfserve_export", source, "target.version=2.15"], capture_output=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(served("exports/theirs/1", line=TEXTS)["ids"], serve(tf.constant(TEXTS))["ids"])
    assert cli("check", "theirs")[0] == 0


@pytest.mark.parametrize(
    ("op", "expected"),
    [("TFText>NotLoadedHere", "the extra 'text'"), ("SimpleMLInferenceOpWithHandle", "Decision Forests")],
)
def test_ops_that_only_the_server_has_do_not_fail_a_check(cli, op, expected):
    folder = save_model(lambda: ({"x": (x := rows())}, {"y": tf.abs(x, "theirs")}))
    meta = meta_graph(folder)
    next(node for node in meta.graph_def.node if node.name == "theirs").op = op
    (folder / "saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta]).SerializeToString())
    code, out, _ = cli("check", folder, "--json")
    (finding,) = (each for each in json.loads(out)["findings"] if each["level"] != "ok")
    assert (code, finding["code"], expected in str(finding)) == (0, "load.server-only", True)
    assert expected in cli(f"source={folder}")[2]
