"""What the export takes a model to mean, and when it asks."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import asked, codes, fails, random, rows, said, save_frozen, save_model, served, signature_of, v1
from tfserve_export import InputError

X, W = random(4, 3), random(3, 1, seed=1)


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x)))


def frozen(build, x=rows):
    return {"source": save_frozen(lambda: tf.identity(build(x()), "y")), "model": {"outputs": {"y": "y"}}}


@pytest.mark.parametrize(
    "probability",
    [
        lambda x: (tf.sigmoid(x @ W) + tf.sigmoid(x @ -W[::-1])) / 2,
        lambda x: 1 / (1 + tf.exp(-(x @ W))),
        lambda x: (tf.tanh(x @ W) + 1) * 0.5,
        lambda x: tf.nn.relu6(x @ W + 3) / 6,
        lambda x: 1 - tf.nn.softmax(x)[:, :1],
        lambda x: tf.exp(tf.nn.log_softmax(x))[:, 1:2],
        lambda x: tf.sigmoid(x) @ [[0.2], [0.3], [0.5]],
        lambda x: tf.reduce_max(tf.sigmoid(x), 1),
        lambda x: tf.sigmoid(x[:, :1]) * tf.sigmoid(x @ W) + (1 - tf.sigmoid(x[:, :1])) * tf.sigmoid(x[:, 1:2]),
    ],
)
def test_probabilities_are_told_from_the_graph(export, probability):
    result = export("output=binary", **frozen(probability))
    np.testing.assert_allclose(
        served(result.path, x=X)["score"].ravel(), np.ravel(probability(tf.constant(X))), atol=1e-6
    )
    assert re.search(r"\by\b.*probabilities.*the graph", said(result.checks, "output"))


def test_probabilities_that_only_examples_show_are_asked_about(export):
    recipe = frozen(lambda x: tf.sin(x @ W) * tf.cos(x @ W) / 2 + tf.sin(x @ W * 3) / 1e3 + 0.3 + (x @ W - x @ W))
    assert "stayed within 0..1" in asked(export, "output=binary", **recipe)["output.given"].seen
    result = export("output=binary", "output.given=probabilities", **recipe)
    wanted = np.sin(2 * X @ W) / 4 + np.sin(X @ W * 3) / 1e3 + 0.3
    np.testing.assert_allclose(served(result.path, x=X)["score"], wanted, atol=1e-6)


def test_an_argmax_is_not_squashed(export):
    two = frozen(lambda x: tf.cast(tf.argmax(x[:, :2], 1), tf.float32))
    assert served(export("output=binary", **two).path, x=X)["score"].ravel().tolist() == X[:, :2].argmax(1).tolist()
    with pytest.raises(InputError, match="holds the indices of classes"):
        export("output=binary", **frozen(lambda x: tf.cast(tf.argmax(x, 1), tf.float32)))


def test_labels_name_the_indices_of_a_model_that_ranks_by_itself(export):
    def build():
        scores, ids = tf.math.top_k(tf.nn.softmax(x := rows()), 3)
        return {"x": x}, {"best": scores, "ids": ids}

    recipe = {"source": save_model(build), "labels": {"names": ["a", "b", "c"]}}
    assert served(export(**recipe).path, x=[[1, 3, 2]])["classes"].tolist() == [[b"b", b"c", b"a"]]
    with pytest.raises(InputError, match="ranks best by itself"):
        export("output=top_k", **recipe)


def test_logits_that_look_like_probabilities_on_small_inputs(export):
    result = export("output=binary", **frozen(lambda x: x @ (W / 100) + 0.5))
    np.testing.assert_allclose(served(result.path, x=X)["score"], sigmoid(X @ W / 100 + 0.5), atol=1e-6)
    assert re.search(r"sigmoid.*\by\b", said(result.checks, "output"))


def test_a_log_probability_and_a_sum_of_probabilities(export):
    result = export("output=binary", **frozen(lambda x: tf.nn.log_softmax(x)[:, 1:2]))
    np.testing.assert_allclose(served(result.path, x=X)["score"], tf.nn.softmax(X)[:, 1:2], atol=1e-6)
    assert "output.given" in asked(export, "output=top_k", **frozen(lambda x: tf.nn.softmax(x) + tf.nn.softmax(2 * x)))


def test_classes_are_ranked_where_their_probabilities_have_all_become_zero(export):
    result = export("output=top_k", **frozen(tf.identity))
    assert served(result.path, x=[[0, 1000, 500]])["classes"].tolist() == [[1, 2, 0]]


@pytest.mark.slow_except("keras-m.h5")
@pytest.mark.parametrize(
    ("library", "file"), [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.h5"), (tf_keras, "m.keras")]
)
def test_each_output_follows_its_own_loss(export, library, file):
    x, losses = library.Input([3], name="x"), library.losses
    model = library.Model(x, [library.layers.Dense(3, name=name)(x) for name in ("tags", "topic")])
    model.compile(
        "sgd",
        {
            "topic": losses.CategoricalCrossentropy(from_logits=True),
            "tags": losses.BinaryCrossentropy(from_logits=True),
        },
    )
    model.save(file)
    for name, activation, logits in zip(("tags", "topic"), (tf.sigmoid, tf.nn.softmax), model(X), strict=True):
        result = export(f"source={file}", "output=top_k", f"output.of={name}")
        np.testing.assert_allclose(served(result.path, x=X)["scores"], -np.sort(-activation(logits)), atol=1e-6)
        assert re.search(rf"{activation.__name__.removesuffix('_v2')} to {name}\b", said(result.checks, "output"))


def test_a_sigmoid_on_a_regression_is_asked_about(export):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.save("m.keras")
    assert "trained with mse" in asked(export, "source=m.keras", "output=binary")["output.given"].seen


@pytest.mark.parametrize(
    ("name", "other", "is_asked"),
    [
        ("is_training", tf.abs, True),
        ("isTrain_ph", tf.abs, True),
        ("train_station", tf.abs, False),
        ("contest", tf.abs, False),
        ("phase", tf.abs, False),
        ("normalize", lambda x: x / tf.sqrt(tf.nn.moments(x, [1], keepdims=True)[1] + 1), False),
    ],
)
def test_an_input_that_is_a_switch_only_by_its_whole_name_is_a_question(export, name, other, is_asked):
    def build():
        x, flag = rows(), v1.placeholder(tf.bool, [], name)
        return {"x": x, name: flag}, {"y": tf.cond(flag, lambda: other(x), lambda: x)}

    source = save_model(build)
    if is_asked:
        setting = f"model.constants={{{name}:false}}"
        assert setting in asked(export, source=source)["model.constants"].settings
        np.testing.assert_allclose(served(export(setting, source=source).path, x=X)["y"], X)
    else:
        assert set(signature_of(export(source=source))[0]) == {"x", name}


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((None, 4, 4, 3), {"input": "jpeg", "preprocess": "unit_range"}),
        ((None, 3), {"input": {"kind": "dense", "scale": 2}}),
    ],
)
def test_preprocessing_that_is_rounded_away_is_asked_about(export, shape, settings):
    recipe = frozen(lambda x: tf.cast(x, tf.float32), lambda: v1.placeholder(tf.uint8, shape))
    assert "is rounded, since" in asked(export, **recipe, **settings)["verify.accept.preprocess"].seen
    assert export("verify.accept.preprocess=true", **recipe, **settings).version == 1


def test_pixels_that_nothing_scales_are_asked_about(export):
    def pooled(scale):
        def pixels():
            return v1.placeholder(tf.float32, [None, 4, 4, 3])

        return frozen(lambda x: tf.reduce_mean(x * scale, [1, 2]) @ W, pixels)

    assert "unit_range" in asked(export, "input=jpeg", **pooled(1))["preprocess"].readings
    assert export("input=jpeg", "preprocess=none", **pooled(1)).version == 1
    assert "preprocess" in codes(export("input=jpeg", **pooled(1 / 255)).checks, "ok")
    assert "verify.accept.preprocess" in asked(export, "input=jpeg", "preprocess=unit_range", **pooled(1 / 255))


def test_a_mean_is_subtracted_before_a_unix_time_is_rounded(export):
    given = {"kind": "dense", "features": ["time", "a", "b"], "mean": [1.7e9, 0, 0], "scale": [60, 1, 1]}
    result = export(**frozen(tf.identity), input=given)
    assert served(result.path, time=[1.7e9 + 30], a=[1], b=[2])["y"].tolist() == [[0.5, 1, 2]]


def test_named_integer_features_stay_integers(export):
    recipe = frozen(lambda x: x % 7, lambda: v1.placeholder(tf.int64, [None, 2]))
    result = export(**recipe, input={"kind": "dense", "features": ["user", "item"]})
    assert served(result.path, user=[2**53 + 1], item=[2**24 + 1])["y"].tolist() == [[(2**53 + 1) % 7, (2**24 + 1) % 7]]


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: keras.layers.GaussianNoise(0.1)(x, training=True),
        lambda x: keras.layers.Dropout(0.5)(keras.layers.Dropout(0.5)(x, training=True), training=True),
        lambda x: keras.layers.LSTM(2, dropout=0.5)(x, training=True),
    ],
)
@pytest.mark.parametrize("source", ["m.keras", "saved"])
def test_a_draw_from_a_seed_variable_is_refused_as_random(export, layer, source):
    model = keras.Model(x := keras.Input([2, 3]), layer(x))
    model.save(source) if source == "m.keras" else model.export(source, verbose=False)
    with fails("random.answers-change"):
        export(source=source)


def test_a_draw_from_a_constant_seed_is_a_constant(export):
    def project(x):
        return x @ tf.random.stateless_normal([3, 2], [1, 2])

    np.testing.assert_allclose(served(export(**frozen(project)).path, x=X)["y"], project(X), atol=1e-5)


def test_a_keras_saved_model_keeps_its_weights_beside_the_optimizers_averages(export):
    model = tf_keras.Sequential([tf_keras.Input([3], name="x"), tf_keras.layers.Dense(2, name="y")])
    model.compile(tf_keras.optimizers.Adam(0.3, use_ema=True, ema_momentum=0.5), "mse")
    for _ in range(3):
        model.train_on_batch(X, random(4, 2))
    model.save("saved")
    result = export("source=saved")
    np.testing.assert_allclose(served(result.path, x=X)["y"], model(X), atol=1e-6)
    assert "weights.unused-averages" in codes(result.checks, "warning")
