"""Code that says `tf.keras` runs on the Keras that trained the weights. Expected values come from that Keras."""

import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import asked, random, served
from tfserve_export import InputError
from tfserve_export.sources.formats.recipe.user_code import UserCode

IDS = np.int32([[1, 2, 3, 0, 0], [4, 0, 0, 0, 0], [5, 6, 7, 8, 1]])
X = 2 * random(3, 6)
DOUBLE = """
import tensorflow as tf


class Double(tf.keras.layers.Layer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.supports_masking = True

    def call(self, x):
        return 2 * tf.keras.backend.hard_sigmoid(x)
"""
BUILDER = """
import tensorflow as tf


def build(activation="hard_sigmoid"):
    return tf.keras.Sequential([tf.keras.Input([6], name="x"), tf.keras.layers.Dense(3, activation, name="y")])


class Gate(tf.keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="uniform")
        self.offset = tf.Variable(tf.ones(shape[-1:]), name="offset")

    def call(self, x, training):
        return x if training else x * self.gain + self.offset


class Squash(tf.keras.layers.Layer):
    def call(self, x):
        return tf.keras.activations.hard_sigmoid(x)


def ending_in(kind):
    x = tf.keras.Input([6], name="x")
    return tf.keras.Model(x, globals()[kind]()(tf.keras.layers.Dense(3)(x)))


class Net(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.norm = tf.keras.layers.BatchNormalization()
        self.last = tf.keras.layers.Dense(3, "hard_sigmoid")

    def call(self, x):
        return self.last(self.norm(x))
"""


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, in_empty_folder):
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("mine", "neighbour"):
        sys.modules.pop(name, None)


def as_in_training(code, library=tf_keras):
    """Write the code as mine.py, and run it with that library for `tf.keras`."""
    Path("mine.py").write_text(code)
    names = {"library": library, "__name__": "training"}
    exec(code.replace("tf.keras", "library"), names)
    return names


def assert_answers_as(result, model, x):
    np.testing.assert_allclose(*served(result.path, x=x).values(), model(x), atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "import tensorflow as tf; Dense = tf.keras.layers.Dense",
        "import tensorflow.compat.v2 as tf; Dense = tf.keras.layers.Dense",
        "import tensorflow.keras.layers as L; Dense = L.Dense",
        "from tensorflow import keras; Dense = keras.layers.Dense",
        "from tensorflow.keras.layers import *",
        "from tensorflow.python.keras.layers import Dense",
        "import keras; Dense = keras.layers.Dense",
        "from keras.layers.core import Dense",
        "from neighbour import Dense",
    ],
)
def test_each_way_to_import_keras_means_keras_2(line):
    Path("neighbour.py").write_text("from keras.layers import Dense")
    Path("mine.py").write_text(line)
    (module,) = UserCode.imported(["mine.py"], on_keras_2=True).modules
    assert module.Dense is tf_keras.layers.Dense
    assert tf.keras.layers.Dense is keras.layers.Dense


@pytest.mark.slow
@pytest.mark.parametrize("file", ["m.h5", "m.keras"])
def test_an_own_layer_beside_masks_and_a_recurrent_layer(export, file):
    layers, x = tf_keras.layers, tf_keras.Input([5], dtype="int32", name="x")
    masked = as_in_training(DOUBLE)["Double"]()(layers.Embedding(9, 4, "glorot_normal", mask_zero=True)(x))
    summed = layers.Add()([masked, layers.Embedding(9, 4, "glorot_normal")(x)])
    model = tf_keras.Model(
        x, layers.GlobalAveragePooling1D()(layers.GRU(2, return_sequences=True, unroll=True)(summed))
    )
    model.save(file)
    assert_answers_as(export(f"source={file}", "model.code=[mine.py]"), model, IDS)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["build", "Net"])
@pytest.mark.parametrize("file", ["w.h5", "run/ckpt"])
def test_weights_and_an_unchanged_builder(export, target, file):
    model = as_in_training(BUILDER)[target]()
    model(X, training=True)
    model.save_weights(file)
    assert_answers_as(export(source=file, input={"shape": [6]}, model={"_target_": f"mine.{target}"}), model, X)


@pytest.mark.slow
def test_an_own_layer_keeps_the_order_of_its_variables(export):
    model = as_in_training(BUILDER)["ending_in"]("Gate")
    model.save("m.keras")
    assert_answers_as(export("source=m.keras", "model.code=[mine.py]"), model, X)


@pytest.mark.slow
def test_a_layer_that_requires_training_is_told_so_beside_a_checkpoint(export):
    model = as_in_training(BUILDER)["ending_in"]("Gate")
    model.save_weights("run/ckpt")
    builder = {"_target_": "mine.ending_in", "kind": "Gate"}
    assert_answers_as(export(source="run/ckpt", input={"shape": [6]}, model=builder), model, X)


@pytest.mark.slow
def test_undated_weights_are_asked_about_where_an_own_layer_differs(export):
    as_in_training(BUILDER)["ending_in"]("Squash").save_weights("m.weights.h5")
    builder = {"_target_": "mine.ending_in", "kind": "Squash"}
    assert "model.written_for" in asked(export, source="m.weights.h5", model=builder)


@pytest.mark.slow
def test_a_checkpoint_of_keras_3_keeps_its_builder_on_keras_3(export):
    model = as_in_training(BUILDER, keras)["build"]()
    tf.train.Checkpoint(model=model).write("run/ckpt")
    assert_answers_as(export(source="run/ckpt", input={"shape": [6]}, model={"_target_": "mine.build"}), model, X)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "answer"), [(tf_keras, "keras2"), (keras, "keras3")], ids=["2", "3"])
def test_undated_weights_are_asked_about_only_where_the_two_differ(export, library, answer):
    def trained(activation):
        model = as_in_training(BUILDER, library)["build"](activation)
        model.save_weights("m.weights.h5")
        with h5py.File("m.weights.h5", "r+") as file:  # as before Keras 3 named its layers there
            file.visititems(lambda _, item: item.attrs.clear())
        return model, {"source": "m.weights.h5", "model": {"_target_": "mine.build", "activation": activation}}

    model, recipe = trained("tanh")
    assert_answers_as(export(**recipe), model, X)
    model, recipe = trained("hard_sigmoid")
    assert answer in asked(export, **recipe)["model.written_for"].readings
    assert_answers_as(export(f"model.written_for={answer}", **recipe), model, X)


@pytest.mark.slow
def test_a_builder_that_runs_only_on_keras_3_is_not_given_keras_2_weights_in_silence(export):
    as_in_training(BUILDER)["build"]().save_weights("w.h5")
    Path("mine.py").write_text(BUILDER + "\ntf.keras.layers.RMSNormalization\n")
    assert "model.written_for" in asked(export, source="w.h5", model={"_target_": "mine.build"})
    with pytest.raises(InputError, match="RMSNormalization"):
        export(source="w.h5", model={"_target_": "mine.build", "written_for": "keras2"})


@pytest.mark.slow
@pytest.mark.parametrize(("library", "file"), [(keras, "m.keras"), (tf_keras, "m.h5")], ids=["3", "2"])
@pytest.mark.parametrize("stated", ["pool", "mine.pool", "pool(x, mask)"])
def test_a_restated_lambda_gets_its_mask(export, library, file, stated):
    code = """
import tensorflow as tf

def pool(x, mask=None):
    return tf.reduce_sum(x if mask is None else x * tf.cast(mask, x.dtype)[..., None], 1)
"""
    pool = library.layers.Lambda(as_in_training(code)["pool"], output_shape=(4,), name="y")
    x = library.Input([5], dtype="int32", name="x")
    model = library.Model(x, pool(library.layers.Embedding(9, 4, "glorot_normal", mask_zero=True)(x)))
    model.save(file)
    assert_answers_as(export(source=file, model={"code": ["mine.py"], "lambdas": {"y": stated}}), model, IDS)
