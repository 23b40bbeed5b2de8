"""Recurrent loops are rewritten where that is right, and answer as Keras does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfserve_export
from support import codes, ops_in, random, repaired, served
from support.recurrent import LAYERS, assert_same, saved, with_gaps
from tfserve_export.config.schema import OptimizeSection
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.passes import passes_for
from tfserve_export.passes.manager import run_passes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*does not support masking")]
LOOPS = "While", "StatelessWhile"


def optimized(path):
    passes = passes_for(OptimizeSection(), {}, max_pixels=1, must_loop=False)
    return run_passes(passes, repaired(f"source={path}"))


def assert_answers_as(model, network, length):
    with NetworkRunner(network) as run:
        for rows, steps in (1, 11), (1, 3), (3, 1), (5, 8), (5, 19):
            x = with_gaps(rows, length or steps)
            assert_same(run({"x": x}), model(x))


def in_tf_keras(*case):
    return pytest.param(tf_keras, *case)


@pytest.mark.parametrize(
    ("library", "name", "length", "is_masked"),
    [
        *((keras, name, None, True) for name in LAYERS),
        *((keras, name, 11, False) for name in ("lstm", "both ways", "gru")),
        in_tf_keras("lstm states", 11, True),
        in_tf_keras("lstm with dropout", None, False),
        in_tf_keras("old gru", None, True),
        in_tf_keras("stacked", 11, False),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_layers_are_rewritten(library, name, length, is_masked):
    make_layer, is_one_op = LAYERS[name]
    model, path = saved(library, make_layer, length, is_masked)
    network = optimized(path)
    assert not network.of_type(*LOOPS)
    assert bool(network.of_type("BlockLSTMV2")) == bool(network.batch_thresholds) == is_one_op
    assert_answers_as(model, network, length)


@pytest.mark.parametrize(("length", "is_masked"), [(None, False), (1, False), (16, False), (16, True)])
def test_initial_states_are_used(length, is_masked):
    model, path = saved(keras, LAYERS["lstm states"][0], length, is_masked, has_initial_state=True)
    network = optimized(path)
    assert not network.of_type(*LOOPS)
    assert_answers_as(model, network, length)


@pytest.mark.parametrize("is_masked", [False, True])
def test_nan_stays_in_its_row_and_an_empty_batch_is_answered(is_masked):
    model, path = saved(keras, LAYERS["both ways"][0], None, is_masked)
    with NetworkRunner(optimized(path)) as run:
        x = with_gaps(5, 10)
        x[0, 4] = np.nan
        assert np.isnan(run({"x": x})["y0"]).any((1, 2)).tolist() == [True, False, False, False, False]
        assert_same(run({"x": x}), model(x))
        assert_same(run({"x": x[:1]}), model(x[:1]))
        assert run({"x": x[:0]})["y0"].shape == (0, 10, 8)


@pytest.mark.parametrize(("library", "name"), [(keras, "both ways"), (tf_keras, "gru")])
def test_the_export_keeps_the_rewrite(export, library, name):
    model, path = saved(library, LAYERS[name][0], None, True)
    result = export(source=path)
    assert "passes.left-out" not in codes(result.checks, "warning")
    assert "recurrent loop" in " ".join(result.optimizations) and not set(LOOPS) & set(ops_in(result.path))
    x = with_gaps(5, 9)
    assert_same(served(result.path, x=x), model(x))


@pytest.mark.parametrize(("name", "rows"), [("lstm", 1), ("gru", 4)])
def test_a_model_with_a_fixed_batch_is_rewritten(export, name, rows):
    model, path = saved(keras, LAYERS[name][0], 9, True, rows=rows)
    result = export(source=path)
    assert "passes.left-out" not in codes(result.checks, "warning")
    assert "recurrent loop" in " ".join(result.optimizations)
    x = with_gaps(2 * rows, 9)
    assert_same({alias: each[rows:] for alias, each in served(result.path, x=x).items()}, model(x[rows:]))


def by_hand(order=(0, 1, 2, 3), start=0, stride=1, short=0, read=lambda step: step, last=tf.tanh, dtype=tf.float32):
    """An LSTM that Keras did not write, and its path."""
    kernel, recurrent_kernel = (tf.constant(random(size, 16, seed=size) / 2, dtype) for size in (3, 4))

    @tf.function(input_signature=[tf.TensorSpec((None, 6, 3), name="x")], autograph=False)
    def answer(x):
        steps = tf.TensorArray(dtype, 6).unstack(tf.transpose(tf.cast(x, dtype), [1, 0, 2]))

        def turn(step, c, h):
            gates = tf.split(tf.matmul(h, recurrent_kernel) + tf.matmul(steps.read(read(step)), kernel), 4, 1)
            i, f, g, o = (gates[index] for index in order)
            c = tf.tanh(g) * tf.sigmoid(i) + c * tf.sigmoid(f)
            return step + stride, c, last(c) * tf.sigmoid(o)

        zeros = tf.zeros([tf.shape(x)[0], 4], dtype)
        return {"y": tf.while_loop(lambda step, *_: step < 6 - short, turn, (start, zeros, zeros))[2]}

    tf.saved_model.save(tf.Module(), "model", answer)
    return answer, "model"


@pytest.mark.parametrize(("change", "is_one_op"), [({"order": (3, 2, 0, 1)}, True), ({"last": tf.sigmoid}, False)])
def test_gates_are_told_by_what_they_do(change, is_one_op):
    answer, path = by_hand(**change)
    network = optimized(path)
    assert not network.of_type(*LOOPS) and bool(network.of_type("BlockLSTMV2")) == is_one_op
    assert_answers_as(answer, network, 6)


@pytest.mark.parametrize(
    "change",
    [
        {"start": 1},
        {"stride": 2},
        {"short": 1},
        {"read": lambda step: 5 - step},
        {"last": tf.nn.softmax},
        {"dtype": tf.float64},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_loops_stay_as_they_are(change):
    answer, path = by_hand(**change)
    network = optimized(path)
    assert len(network.of_type(*LOOPS)) == 1 and not network.optimizations
    assert_answers_as(answer, network, 6)


def test_a_rewritten_export_can_be_a_source_in_turn(export):
    model = keras.Sequential([keras.Input((11, 3), name="x"), keras.layers.LSTM(4, return_sequences=True)])
    again = export(f"source={tfserve_export.export(model=model).path}", "name=again")
    assert not any("does not run on a batch" in each.message for each in again.checks if each.code == "batch.looped")
    x = random(3, 11, 3)
    (found,) = served(again.path, x=x).values()
    np.testing.assert_allclose(found, model(x), atol=1e-5)
