"""Stateful models: the question, and both of its answers."""

import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import asked, codes, fails, random, rows, save_checkpoint, served, signature_of, tf1_graph, v1, variable
from tfserve_export import InputError
from tfserve_export import export as export_in_memory
from tfserve_export.graph.state import Thread, threaded
from tfserve_export.sources import state

STEPS = random(5, 1, 2) + 1
Y = {"outputs": {"y": "y"}}


def streamed(result, steps, key="y"):
    """As a client does it: zeros first, and then each state output as the input of its name."""
    ports = signature_of(result)[0]
    carried = {
        alias: np.zeros([len(steps[0]), *shape[1:]], dtype) for alias, (dtype, shape) in ports.items() if alias != "x"
    }
    replies = []
    for step in steps:
        reply = served(result.path, x=step, **carried)
        carried = {alias: reply[alias] for alias in carried}
        replies.append(reply[key])
    return np.stack(replies)


def recurrent(library, batch=1):
    layers = library.layers
    x = library.Input((1, 2), batch_size=batch, name="x")
    hidden = layers.LSTM(4, stateful=True, return_sequences=True, name="inner")(x)
    return library.Model(x, layers.Dense(1, name="y")(layers.GRU(3, stateful=True)(hidden)))


def saved(module):
    tf.saved_model.save(module, "theirs", module.serve)
    return "theirs"


class Smoother(tf.Module):
    """It reads its state after writing it, and that state has no batch axis and does not start at zero."""

    def __init__(self):
        self.level, self.before, self.calls = tf.Variable([1.0, 2.0]), tf.Variable([0.0, 0.0]), tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([1, 2], name="x")])
    def serve(self, x):
        self.calls.assign_add(1)
        trend = self.level - self.before
        self.before.assign(self.level)
        self.level.assign_add((tf.reduce_mean(x, 0) - self.level) / 2)
        return {"y": x * self.level + trend}


@pytest.mark.slow_except("keras-m.keras")
@pytest.mark.parametrize(("library", "file"), [(keras, "m.keras"), (tf_keras, "m.h5"), (tf_keras, "theirs")])
def test_a_series_that_is_carried_equals_keras_own_predict(export, library, file):
    (model := recurrent(library)).save(file)
    assert list(asked(export, source=file)["model.state"].readings) == ["reset", "carry"]
    expected = model.predict(STEPS, batch_size=1, verbose=0)
    result = export("model.state=carry", source=file)
    assert list(signature_of(result)[0]) == ["x", "state_0", "state_1", "state_2"]
    np.testing.assert_allclose(streamed(result, STEPS[:, None])[:, 0], expected, atol=1e-5)
    assert "reference.shared" not in codes(result.checks, "warning")


def test_reset_answers_each_row_as_the_start_of_a_series(export):
    recurrent(keras).save("m.keras")
    expected = [keras.saving.load_model("m.keras")(step[None])[0] for step in STEPS[:2]]
    result = export("source=m.keras", "model.state=reset")
    np.testing.assert_allclose(served(result.path, x=STEPS[:2])["y"], expected, atol=1e-5)


@pytest.mark.slow
def test_each_row_is_a_series_whatever_the_batch_size_and_the_state_of_training(export):
    model, series = recurrent(tf_keras, batch=2), random(4, 2, 1, 2)
    expected = np.stack([model.predict_on_batch(step) for step in series])
    model.save("theirs")
    assert list(asked(export, "source=theirs")["model.state"].readings) == ["carry"]
    with pytest.raises(InputError, match="the saved state differs from row to row"):
        export("source=theirs", "model.state=reset")
    result = export("source=theirs", "model.state=carry")
    np.testing.assert_allclose(streamed(result, series[:, [0, 1, 0]]), expected[:, [0, 1, 0]], atol=1e-5)


@pytest.mark.slow
def test_a_cut_at_an_inner_layer_is_stateful_too(export):
    (model := recurrent(keras)).save("m.keras")
    recipe = {"source": "m.keras", "model": {"outputs": {"y": "inner"}}}
    assert list(asked(export, **recipe)) == ["model.state"]
    expected = keras.Model(model.input, model.get_layer("inner").output).predict(STEPS, batch_size=1, verbose=0)
    np.testing.assert_allclose(
        streamed(export("model.state=carry", **recipe), STEPS[:, None])[:, 0], expected, atol=1e-5
    )


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("is_in_memory", [False, True])
def test_a_signature_that_reads_what_it_wrote_starts_from_its_saved_state(export, is_in_memory):
    module = Smoother()

    def exported(*arguments):
        return export_in_memory(*arguments, model=module) if is_in_memory else export(*arguments, source=saved(module))

    assert "calls" not in asked(exported)["model.state"].seen
    carrying, resetting = exported("model.state=carry"), exported("model.state=reset")
    expected = [module.serve(step)["y"] for step in STEPS]
    np.testing.assert_allclose(streamed(carrying, STEPS), expected, atol=1e-5)
    np.testing.assert_allclose(served(resetting.path, x=STEPS[[0, 0], 0])["y"], [expected[0][0]] * 2, atol=1e-5)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("use_resource", [False, True])
def test_a_graph_that_adds_up_its_inputs(export, use_resource):
    with tf1_graph() as session:
        x, total = v1.placeholder(tf.float32, [1, 2], "x"), variable("total", [[0.0, 0.0]], use_resource=use_resource)
        tf.tanh(v1.assign_add(total, x) / 9, name="y")
        source = save_checkpoint(session)
    assert list(asked(export, source=source, model=Y)) == ["model.state"]
    result = export("model.state=carry", source=source, model=Y)
    np.testing.assert_allclose(streamed(result, STEPS), np.tanh(STEPS.cumsum(0) / 9), atol=1e-5)
    result = export("model.state=reset", source=source, model=Y)
    np.testing.assert_allclose(served(result.path, x=STEPS[:, 0])["y"], np.tanh(STEPS[:, 0] / 9), atol=1e-5)


def test_state_that_is_carried_wrongly_fails_the_proof(export, monkeypatch):
    def forgetful(network, updates):
        result, threads = threaded(network, updates)
        return result, {name: Thread(each.start, each.start) for name, each in threads.items()}

    monkeypatch.setattr(state, "threaded", forgetful)
    recurrent(keras).save("m.keras")
    with fails("parity.network-differs", "state_"):
        export("source=m.keras", "model.state=carry")


def test_state_that_cannot_be_carried_can_be_reset(export):
    module = tf.Module()
    module.last = tf.Variable(tf.zeros([2, 2]))

    def serve(x):
        y = x @ (module.last + 1)
        module.last.scatter_nd_update([[0]], x)
        return {"y": y}

    module.serve = tf.function(serve, input_signature=[tf.TensorSpec([1, 2], name="x")])
    assert list(asked(export, source=saved(module))["model.state"].readings) == ["reset"]
    with pytest.raises(InputError, match="updated by a ResourceScatterNdUpdate op"):
        export("source=theirs", "model.state=carry")
    result = export("source=theirs", "model.state=reset")
    np.testing.assert_allclose(served(result.path, x=STEPS[:, 0])["y"], STEPS[:, 0] @ np.ones([2, 2]), atol=1e-5)


def test_a_counter_and_a_scratch_variable_are_no_question(export):
    module = tf.Module()
    module.calls, module.scratch = tf.Variable(0), tf.Variable([[0.0, 0.0]])

    def serve(x):
        module.scratch.assign(x)
        return {"y": module.scratch * 2, "calls": module.calls.assign_add(1)}

    module.serve = tf.function(serve, input_signature=[tf.TensorSpec([1, 2], name="x")])
    result = export(source=saved(module), model=Y)
    np.testing.assert_allclose(served(result.path, x=STEPS[:, 0])["y"], STEPS[:, 0] * 2, atol=1e-6)


def test_batch_norm_whose_update_stands_still_at_inference_is_no_question(export):
    with tf1_graph() as session:
        x, mean = rows(2), variable("moving_mean", [1.0, 2.0], trainable=False)
        momentum = tf.cond(v1.placeholder_with_default(False, [], "is_training"), lambda: 0.9, lambda: 1.0)
        centred = x - mean
        with tf.control_dependencies([v1.assign_sub(mean, (mean - tf.reduce_mean(x, 0)) * (1 - momentum))]):
            tf.identity(centred, "y")
        source = save_checkpoint(session)
    np.testing.assert_allclose(served(export(source=source, model=Y).path, x=STEPS[0])["y"], STEPS[0] - [1, 2])


def test_a_builder_keeps_an_argument_called_state(export, monkeypatch):
    Path("scaled.py").write_text(
        "import tensorflow as tf\ndef build(x, state):\n    return x * state * tf.compat.v1.get_variable('w', [2])\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    with tf1_graph() as session:
        variable("w", [1.0, 2.0])
        source = save_checkpoint(session)
    result = export(source=source, input={"shape": [2]}, model={"_target_": "scaled.build", "state": 3})
    sys.modules.pop("scaled", None)
    np.testing.assert_allclose(served(result.path, x=STEPS[0])["output"], STEPS[0] * [3, 6], atol=1e-6)
