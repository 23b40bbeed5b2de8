"""Keras models that need the user's own Python, come in several files, or are in memory."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import yaml

import tfserve_export
from support import fails, random, said, served, signature_of
from tfserve_export import InputError

pytestmark = pytest.mark.slow

FORMATS = pytest.mark.parametrize(
    ("library", "file"),
    [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.h5"), (tf_keras, "m.keras")],
    ids=["3", "3-h5", "2-h5", "2"],
)
LIBRARIES = pytest.mark.parametrize("library", [keras, tf_keras], ids=["3", "2"])
X = random(4, 3)
TEAM = """
from os import system

import tensorflow as tf
import {library} as keras


def squash(x):
    return x / (1 + tf.abs(x))


class Gate(keras.layers.Layer):
    def __init__(self, gain=1.0, **settings):
        super().__init__(**settings)
        self.gain = gain

    def build(self, shape):
        self.w = self.add_weight(name="w", shape=shape[-1:], initializer="uniform")

    def call(self, x):
        return x * tf.sigmoid(self.w * self.gain)

    def get_config(self):
        return super().get_config() | dict(gain=self.gain)


class Net(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.last = keras.layers.Dense(2)

    def call(self, x):
        return self.last(x)

    def get_config(self):
        return dict()


def build(units):
    layers = keras.layers
    return keras.Sequential([keras.Input([3], name="x"), layers.Lambda(squash), layers.Dense(units, name="y")])
"""


@pytest.fixture
def team(monkeypatch):
    def write(library):
        Path("team.py").write_text(TEAM.format(library=library.__name__))
        monkeypatch.syspath_prepend(Path.cwd())
        return importlib.import_module("team")

    yield write
    sys.modules.pop("team", None)


def stack(library, *layers):
    x = inputs = library.Input([3], name="x")
    for layer in (*layers, library.layers.Dense(2, name="y")):
        x = layer(x)
    return library.Model(inputs, x)


def assert_answers_as(result, model, x=X):
    ((alias, _),) = signature_of(result)[0].items()
    np.testing.assert_allclose(*served(result.path, **{alias: x}).values(), model(x), atol=1e-5)


def suggested(failure):
    return yaml.safe_load(str(failure.value).partition("Put this into the recipe:")[2])["model"]


@FORMATS
def test_the_teams_own_layer_and_activation(export, team, library, file):
    code = team(library)
    model = stack(library, code.Gate(20.0, name="gate"), library.layers.Dense(3, code.squash))
    model.save(file)
    with fails("ops.needs-code", r"gate \(Gate\)") as failure:
        export(source=file)
    assert suggested(failure) == {"code": ["???"]}
    for name in ("team.py", "team"):
        assert_answers_as(export(f"source={file}", f"model.code=[{name}]"), model)


def test_a_keras_2_file_with_a_layer_that_now_is_keras_3s(export, team):
    model = stack(tf_keras, team(tf_keras).Gate(20.0))
    model.save("m.h5")
    Path("today.py").write_text(TEAM.format(library="keras"))
    assert_answers_as(export("source=m.h5", "model.code=[today.py]"), model)


def test_a_file_cannot_reach_what_the_users_code_merely_imports(export, team):
    team(tf_keras)
    stack(tf_keras, tf_keras.layers.Lambda(lambda x: x, name="f")).save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1]["config"] |= {"function": "system", "function_type": "function"}
        file.attrs["model_config"] = json.dumps(config)
    with fails("ops.needs-code", r"f \(Lambda\)"):
        export("source=m.h5", "model.code=[team.py]")


@LIBRARIES
def test_a_subclassed_model(export, team, library):
    model = team(library).Net()
    model(X)
    model.save("m.keras")
    assert_answers_as(export("source=m.keras", "model.code=[team.py]"), model)


def with_lambda(library, file):
    model = stack(library, library.layers.Lambda(lambda x: x[:, :2] / 2, name="half"))
    stored = stack(
        library,
        library.layers.Lambda(lambda x: (__import__("pathlib").Path("ran").touch(), x[:, :2] / 2)[1], name="half"),
    )
    stored.set_weights(model.get_weights())
    stored.save(file)
    Path("ran").unlink()
    return model


@FORMATS
def test_a_lambda_stated_again(export, cli, library, file):
    model = with_lambda(library, file)
    with fails("ops.needs-code") as failure:
        export(source=file)
    assert suggested(failure) == {"lambdas": {"half": "???"}}
    assert cli("init", file)[0] == 0
    assert "model.lambdas.half" in cli("+recipe=m")[2]
    assert_answers_as(export("+recipe=m", "model.lambdas.half=tf.multiply(x[:, :2], 0.5)"), model)
    Path("halves.py").write_text("def half(x):\n    return x[:, :2] / 2\n")
    assert_answers_as(export(f"source={file}", "model.lambdas={half: halves.half}"), model)
    assert not Path("ran").exists()


@FORMATS
def test_a_lambda_that_is_cut_off(export, library, file):
    model = with_lambda(library, file)
    result = export(f"source={file}", "model.inputs={halved:half}", "input.shape=[2]")
    assert_answers_as(result, model.layers[-1], X[:, :2])
    with fails("ops.needs-code", r"half \(Lambda\)"):
        export(f"source={file}", "model.inputs={x:x}", "model.outputs={halved:half}")
    assert not Path("ran").exists()


@FORMATS
def test_a_trusted_file_runs_its_lambda(export, library, file):
    model = with_lambda(library, file)
    assert_answers_as(export(f"source={file}", "model.trust=true"), model)
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("model.lambdas.hlaf=x", "Did you mean half"),
        ("model.lambdas.half=x +", r"model\.lambdas\.half raised SyntaxError"),
        ("model.lambdas.half=x + y", "name 'y' is not defined"),
        ("model.code=[absent.py]", "absent.py does not exist"),
    ],
)
def test_mistakes_in_the_users_code_are_named(export, argument, expected):
    with_lambda(keras, "m.keras")
    with pytest.raises(InputError, match=expected):
        export("source=m.keras", argument)


@LIBRARIES
@pytest.mark.parametrize("source", ["net.json", "net.weights.h5", "."])
def test_architecture_and_weights_in_two_files(export, library, source):
    model = stack(library, library.layers.Dense(4, "tanh"))
    Path("net.json").write_text(model.to_json(), encoding="utf-8-sig")
    Path("history.json").write_text('{"loss": [1.0]}')
    model.save_weights("net.weights.h5")
    result = export(f"source={source}")
    assert_answers_as(result, model)
    assert (result.name, set(result.source["files"])) == ("net", {"net.json", "net.weights.h5"})


def test_of_several_weights_the_user_chooses(export):
    model = stack(tf_keras)
    Path("model.json").write_text(model.to_json())
    model.save_weights("best.h5")
    stack(tf_keras).save_weights("last.h5")
    with pytest.raises(InputError, match=r"best\.h5, last\.h5"):
        export("source=model.json")
    assert_answers_as(export("source=best.h5", "model.architecture=model.json"), model)


@pytest.mark.parametrize(("library", "file"), [(keras, "m.weights.h5"), (keras, "m.keras"), (tf_keras, "w.h5")])
def test_weights_and_a_builder(export, team, library, file):
    model = team(library).build(2)
    model.save(file) if file.endswith("keras") else model.save_weights(file)
    assert_answers_as(export(source=file, model={"_target_": "team.build", "units": 2}), model)


@pytest.mark.parametrize(("library", "file"), [(keras, "m.weights.h5"), (tf_keras, "w.h5"), (keras, "m.keras")])
def test_weights_and_a_list_of_layers(export, library, file):
    dense = library.layers.Dense
    model = library.Sequential([library.Input([3]), dense(4, "relu", name="dense"), dense(2, name="dense_1")])
    model.save(file) if file.endswith("keras") else model.save_weights(file)
    layers = [{"type": "dense", "units": 4, "activation": "relu"}, {"type": "dense", "units": 2}]
    assert_answers_as(export(source=file, input={"shape": [3]}, model=layers), model)


def test_a_new_key_beside_a_target_is_still_its_argument(export):
    Path("picker.py").write_text("def pick(x, architecture):\n    return x * {'wide': 2.0}[architecture]\n")
    stack(keras).save_weights("m.weights.h5")
    result = export(
        source="m.weights.h5", input={"shape": [3]}, model={"_target_": "picker.pick", "architecture": "wide"}
    )
    assert_answers_as(result, lambda x: 2 * x)


@pytest.mark.parametrize("name", ["M.KERAS", "m.zip", "m.model", "M.H5", "folder", "folder/config.json"])
def test_any_name_will_do(export, name):
    model = stack(keras)
    if name.startswith("folder"):
        model.save("folder", zipped=False)
    else:
        model.save(saved := "m.h5" if name in ("m.model", "M.H5") else "m.keras")
        shutil.move(saved, name)
    assert_answers_as(export(f"source={name}"), model)


@LIBRARIES
def test_a_shared_layer_means_the_call_that_the_inputs_reach(export, library):
    tower, left, right = stack(library), library.Input([3], name="left"), library.Input([3], name="right")
    library.Model([left, right], library.layers.Dot(1)([tower(left), tower(right)])).save("m.keras")
    for side in ("left", "right"):
        result = export(source="m.keras", model={"inputs": {"x": side}, "outputs": {"y": tower.name}})
        assert_answers_as(result, tower)
        assert "Keras calls it" in said(result.checks, "reference")


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
@pytest.mark.parametrize("source", ["m.keras", "saved"])
def test_recurrent_dropout_is_no_state(export, layer, source):
    model = keras.Sequential([keras.Input([None, 3]), layer(2, dropout=0.2, recurrent_dropout=0.2)])
    model.save(source) if source == "m.keras" else model.export(source, verbose=False)
    assert_answers_as(export(source=source), model, random(4, 5, 3))


@LIBRARIES
def test_a_training_callback_exports_without_disturbing_the_training(library):
    def trained(callbacks):
        library.utils.set_random_seed(0)
        model = stack(library, library.layers.BatchNormalization())
        model.compile(library.optimizers.Adam(0.1, use_ema=True), library.losses.BinaryCrossentropy(from_logits=True))
        model.fit(X, X[:, :2] > 0, epochs=2, verbose=0, shuffle=False, callbacks=callbacks)
        return model

    class Publish(library.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            result = tfserve_export.export("output=top_k", "version=step", "name=live", model=self.model)
            expected = -np.sort(-tf.sigmoid(self.model(X)))
            np.testing.assert_allclose(served(result.path, x=X)["scores"], expected, atol=1e-6)

    np.testing.assert_array_equal(trained([Publish()])(X), trained([])(X))
    assert sorted(each.name for each in Path("exports/live").iterdir()) == ["1", "2"]


class Lookup(tf.Module):
    def __init__(self):
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
        self.vectors = tf.Variable(X)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(self, word):
        return {"vector": tf.gather(self.vectors, self.table.lookup(word))}


def test_a_module_in_memory():
    result = tfserve_export.export(model=Lookup())
    np.testing.assert_allclose(served(result.path, word=["b", "?"])["vector"], X[[2, 0]])
    with pytest.raises(InputError, match="not str"):
        tfserve_export.export(model="m.keras")


def test_the_python_api_chooses_the_tensorflow_backend():
    stack(keras).save("m.keras")
    program = "import os, tfserve_export; tfserve_export.export('source=m.keras'); print(os.environ['KERAS_BACKEND'])"
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"KERAS_BACKEND": "jax"}, capture_output=True
    )
    assert done.stdout.split() == [b"jax"], done.stderr


def test_the_command_imports_keras_only_when_it_is_needed():
    program = (
        "import sys; from tfserve_export.cli.terminal import load_tensorflow; load_tensorflow(); "
        "print('keras' in sys.modules); from tensorflow.keras.optimizers import Adam; import tensorflow as tf; "
        "print(tf.keras.optimizers.Adam is Adam, tf.keras.backend.backend())"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"KERAS_BACKEND": "jax"}, capture_output=True
    )
    assert done.stdout.split() == [b"False", b"True", b"tensorflow"], done.stderr
