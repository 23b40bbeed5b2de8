"""Recurrent layers and the loop over rows reach LiteRT with a free batch, and answer as their sources do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import codes, fails, random, save_frozen, v1
from support.recurrent import LAYERS, assert_same, saved, with_gaps
from tfserve_export.graph import scan

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking", "ignore:(?s).*Interpreter is deprecated")
# By name: the library, the layer, the length, and whether there is a mask.
CASES = {
    "masked gru": (keras, "gru", None, True),
    "masked both ways": (keras, "both ways", None, True),
    "lstm": (keras, "lstm", 11, False),
    "one step": (keras, "lstm states", 1, False),
    "hard lstm": (keras, "hard lstm", 16, True),
    "simple": (keras, "simple", None, False),
    "tf_keras lstm": (tf_keras, "lstm states", 11, True),
    "tf_keras old gru": (tf_keras, "old gru", None, True),
    "tf_keras stacked": (tf_keras, "stacked", None, False),
}


def on_a_phone(result):
    """One interpreter, which is resized from one request to the next."""
    assert "passes.left-out" not in codes(result.checks, "warning")
    return tf.lite.Interpreter(str(result.path / "model.tflite"), num_threads=1).get_signature_runner()


def assert_answers_as(model, ask, length):
    for rows, steps in (1, 11), (1, 3), (3, 1), (5, 16), (5, 70), (2, 9):
        x = with_gaps(rows, length or steps)
        assert_same(ask(x=x), model(x))
    assert_same(ask(x=0 * x), model(0 * x))


@pytest.mark.slow_except("masked gru")
@pytest.mark.parametrize("case", CASES)
def test_recurrent_layers_answer_as_in_keras(export, case):
    library, name, length, is_masked = CASES[case]
    model, path = saved(library, LAYERS[name][0], length, is_masked)
    assert_answers_as(model, on_a_phone(export("runtime=litert", source=path)), length)


@pytest.mark.slow
@pytest.mark.parametrize("is_masked", [False, True])
def test_initial_states_are_used(export, is_masked):
    model, path = saved(keras, LAYERS["lstm states"][0], None, is_masked, has_initial_state=True)
    assert_answers_as(model, on_a_phone(export("runtime=litert", source=path)), None)


@pytest.mark.slow
def test_nan_stays_in_its_row_and_an_empty_batch_is_answered(export):
    model, path = saved(keras, LAYERS["both ways"][0], None, False)
    ask, x = on_a_phone(export("runtime=litert", source=path)), with_gaps(5, 10)
    assert ask(x=x[:0])["y0"].shape == (0, 10, 8)
    x[0, 4] = np.nan
    assert_same({"y0": ask(x=x)["y0"][1:]}, model(x[1:]))


@pytest.mark.slow
@pytest.mark.parametrize(("length", "is_masked"), [(5, False), (5, True), (None, False)])
def test_a_dense_layer_may_come_first(export, length, is_masked):
    def stack(layers):
        return lambda steps: layers.Bidirectional(layers.LSTM(4, return_sequences=True))(layers.Dense(4, "relu")(steps))

    model, path = saved(keras, stack, length, is_masked)
    assert_answers_as(model, on_a_phone(export("runtime=litert", source=path)), length)


@pytest.mark.slow
def test_token_zero_is_padding(export):
    tokens = keras.Input((None,), dtype="int32", name="x")
    steps = keras.layers.Embedding(9, 3, mask_zero=True)(tokens)
    steps = keras.layers.Bidirectional(keras.layers.GRU(4, return_sequences=True))(steps)
    model = keras.Model(tokens, {"y": keras.layers.LSTM(4, name="y")(steps)})
    model.save("model.keras")
    x = np.int32([[3, 1, 0, 0, 0], [0, 0, 0, 0, 0], [0, 8, 0, 2, 5], [1, 2, 3, 4, 5]])
    assert_same(on_a_phone(export("runtime=litert", source="model.keras"))(x=x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("lstm", 1), ("gru", 4)])
def test_a_fixed_batch_is_freed(export, name, rows):
    model, path = saved(keras, LAYERS[name][0], 9, True, rows=rows)
    x = with_gaps(2 * rows, 9)
    answers = on_a_phone(export("runtime=litert", source=path))(x=x)
    assert_same({alias: each[rows:] for alias, each in answers.items()}, model(x[rows:]))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 3), (3,)], ids=["rows", "front"])
def test_rows_run_in_a_loop(export, shape):
    kernel = random(3, 2, seed=1)

    def build():
        x = v1.placeholder(tf.float32, shape, "x")
        return tf.matmul(tf.reshape(x / tf.reduce_max(tf.abs(x)), [1, 3]), kernel, name="y")

    ask = on_a_phone(export("runtime=litert", source=save_frozen(build), model={"outputs": {"y": "y"}}))
    for rows in 1, 5, 2:
        x = random(rows, 3, seed=rows)
        assert_same(ask(x=x), {"y": x / np.abs(x).max(1, keepdims=True) @ kernel})


@pytest.mark.slow
def test_a_wrong_loop_is_refused(export, monkeypatch):
    def at_the_wrong_end(table, item):
        shifted = tf.concat([item[None], table[:-1]], 0)
        shifted.set_shape(table.shape)
        return shifted

    monkeypatch.setattr(scan, "_shifted", at_the_wrong_end)
    _, path = saved(keras, LAYERS["gru"][0], 11, False)
    with fails("litert.missing-ops"):  # the proof has the pass left out, and Keras's own loop does not convert
        export("runtime=litert", source=path)
