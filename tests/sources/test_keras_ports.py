"""Which tensor of a Keras model each port is, and what the file says that it means."""

import json
import zipfile
from collections import OrderedDict
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfserve_export
from support import asked, random, served
from tfserve_export.config.compose import compose
from tfserve_export.sources.load import load

X = random(3, 2)
LIBRARIES = pytest.mark.parametrize("library", [keras, tf_keras], ids=["3", "2"])


def loaded(*arguments, model=None):
    config = compose(arguments, needs_source=model is None)
    return load(model or config.source, config.model, config.input, config.restore)


def as_saved_by(version, model, edit):
    """The model in m.keras, with the config that `edit` makes of its own."""
    model.save("new.keras")
    with zipfile.ZipFile("new.keras") as new, zipfile.ZipFile("m.keras", "w") as old:
        old.writestr("config.json", edit(new.read("config.json").decode()))
        old.writestr("metadata.json", json.dumps({"keras_version": version}))
        old.writestr("model.weights.h5", new.read("model.weights.h5"))
    return "source=m.keras"


@LIBRARIES
def test_ordered_dicts_keep_their_ports_apart(library):
    user, item = library.Input([2], name="user"), library.Input([2], name="item")
    dense, joined = library.layers.Dense, library.layers.Concatenate()([user, item])
    outputs = [OrderedDict(z=dense(1, name="z")(joined), a=dense(1, name="a")(joined))]
    model = library.Model(OrderedDict(user=user, item=item), outputs)
    reply = served(tfserve_export.export(model=model).path, user=X, item=X[::-1])
    for name in "za":
        np.testing.assert_allclose(reply[name], model.get_layer(name)(np.hstack([X, X[::-1]])), atol=1e-6)


@LIBRARIES
def test_a_list_of_losses_follows_the_order_that_keras_gives_a_dict(library):
    x = library.Input([2])
    model = library.Model(x, {name: library.layers.Dense(2, name=name)(x) for name in "za"})
    model.compile("sgd", ["mse", "mae"])
    logs = model.evaluate(X, {"z": X, "a": X}, verbose=0, return_dict=True)
    assert logs["a_loss"] == pytest.approx(np.mean((model(X)["a"] - X) ** 2), rel=1e-4)
    assert {alias: loss.name for alias, loss in loaded(model=model).losses.items()} == {"a": "mse", "z": "mae"}


@LIBRARIES
def test_a_predict_step_of_the_models_own_is_what_it_serves(library):
    class Calibrated(library.Model):
        def predict_step(self, data):
            return tf.sigmoid(self(data, training=False) / 2)

    model = Calibrated(x := library.Input([2], name="x"), library.layers.Dense(1, name="y")(x))
    reply = served(tfserve_export.export(model=model).path, x=X)
    np.testing.assert_allclose(reply["y"], model.predict(X, verbose=0), atol=1e-6)


def test_the_lone_output_of_a_nested_model_gains_no_axis(export):
    inner = keras.Model(x := keras.Input([2]), keras.layers.Dense(4, name="inner")(x))
    model = keras.Sequential([keras.Input([2], name="x"), inner, keras.layers.Dropout(0.1, name="y")])
    source = as_saved_by("3.3.3", model, lambda text: text.replace('["inner", 0, 0]', '[["inner", 0, 0]]'))
    np.testing.assert_allclose(served(export(source).path, x=X)["y"], model(X), atol=1e-6)


def test_a_file_of_keras_3_0_keeps_the_names_of_its_ports(export):
    def as_then(text):
        config = json.loads(text.replace('"keras.initializers"', '"keras.src.initializers.random_initializers"'))
        for layer in config["config"]["layers"][2:]:
            del layer["config"]["name"]
        return json.dumps(config)

    hidden = keras.layers.Dense(3, bias_initializer="random_normal")(x := keras.Input([2], name="x"))
    model = keras.Model(x, [keras.ops.sum(hidden, 1), keras.ops.max(hidden, 1)])
    reply = served(export(as_saved_by("3.0.0", model, as_then)).path, x=X)
    np.testing.assert_allclose([reply[name] for name in model.output_names], model(X), atol=1e-6)


def test_a_layers_name_means_the_port_of_that_name(export):
    x = keras.Input([3, 2], name="x")
    model = keras.Model(x, keras.layers.LSTM(2, return_state=True, name="memory")(x)[2])
    model.save("m.keras")
    reply = served(export("source=m.keras", "model.outputs={y:memory}").path, x=X[None])
    np.testing.assert_allclose(reply["y"], model(X[None]), atol=1e-6)


@LIBRARIES
def test_another_layer_with_several_outputs_is_a_question(export, library):
    layers, x = library.layers, library.Input([2], name="x")
    encoder = library.Model(inner := library.Input([2]), [layers.Dense(2)(inner), layers.Dense(2)(inner)], name="code")
    library.Model(x, layers.Add()(encoder(x))).save("m.keras")
    recipe = {"source": "m.keras", "model": {"outputs": {"y": "code"}}}
    assert list(asked(export, **recipe)["model.outputs.y"].readings) == ["code:0", "code:1"]
    reply = served(export("model.outputs.y=code:1", **recipe).path, x=X)
    np.testing.assert_allclose(reply["y"], encoder(X)[1], atol=1e-6)


def test_a_recurrent_layer_means_its_output_and_not_its_states():
    x = keras.Input([3, 2])
    model = keras.Model(x, keras.layers.Add()(keras.layers.GRU(2, return_state=True, name="memory")(x)))
    assert not loaded("model.outputs={y:memory}", model=model).questions


def losses_of(folder):
    return {alias: (loss.activation, loss.from_logits) for alias, loss in loaded(f"source={folder}").losses.items()}


def tagger():
    model = tf_keras.Sequential([tf_keras.Input([2], name="x"), tf_keras.layers.Dense(3, name="y")])
    model.compile("sgd", tf_keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def test_the_loss_of_a_saved_model_chooses_the_sigmoid(export):
    (model := tagger()).save("theirs")
    reply = served(export("source=theirs", "output=top_k", "output.k=1").path, x=X)
    np.testing.assert_allclose(reply["scores"][:, 0], np.max(tf.sigmoid(model(X)), 1), atol=1e-6)
    Path("theirs/keras_metadata.pb").write_bytes(b"\x0a\xff")
    assert losses_of("theirs") == {}


def test_a_loss_belongs_only_to_what_the_model_itself_gives():
    model = tagger()
    serve = tf.function(lambda x: {"own": model(x), "y": model(x) * 3}, input_signature=[tf.TensorSpec([None, 2])])
    model.save("theirs", signatures=serve)
    assert losses_of("theirs") == {"own": ("sigmoid", True)}


@pytest.mark.parametrize("kind", [list, tuple, dict])
def test_each_output_of_a_saved_model_has_its_own_loss(kind):
    x, losses = tf_keras.Input([2]), {"z": tf_keras.losses.CategoricalCrossentropy(from_logits=True), "a": "bce"}
    outputs = {name: tf_keras.layers.Dense(2, name=f"{name}_layer")(x) for name in losses}
    model = tf_keras.Model(x, outputs if kind is dict else kind(outputs.values()))
    model.compile("sgd", losses if kind is dict else kind(losses.values()))
    model.save("theirs")
    assert losses_of("theirs") == {"z_layer": ("softmax", True), "a_layer": ("sigmoid", False)}


def test_the_loss_of_a_saved_subclass():
    class Own(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.last = tf_keras.layers.Dense(3)

        def call(self, x):
            return self.last(x)

    model = Own()
    model.compile("sgd", tf_keras.losses.BinaryCrossentropy(from_logits=True))
    model(X)
    model.save("theirs")
    assert losses_of("theirs") == {"output_1": ("sigmoid", True)}
