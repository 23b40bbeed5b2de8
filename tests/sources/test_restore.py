import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import (
    FIXTURES,
    asked,
    codes,
    fails,
    random,
    rows,
    said,
    save_checkpoint,
    save_model,
    save_weights,
    served,
    tf1_graph,
    v1,
    variable,
)
from tfserve_export import InputError

X, KERNEL, BIAS = random(2, 3), random(3, 2, seed=1) * 2, random(2, seed=2)
SHADOW = KERNEL + random(3, 2, seed=3) / 20
WEIGHTS = {"dense/kernel": KERNEL, "dense/bias": BIAS}
EMA = WEIGHTS | {"dense/kernel/ExponentialMovingAverage": SHADOW}
LINEAR = {"input": {"kind": "dense", "features": 3}, "model": [{"type": "dense", "units": 2}]}


def diagnosis(export, *arguments, **recipe):
    with pytest.raises(InputError) as failure:
        export(*arguments, **recipe)
    assert not list(Path().glob("exports/*/*"))
    return str(failure.value)


def answers(result):
    return next(iter(served(result.path, x=X).values()))


def test_auto_takes_each_shadow_that_exists(export):
    result = export(source=save_weights(EMA), **LINEAR)
    np.testing.assert_allclose(answers(result), X @ SHADOW + BIAS, atol=1e-6)
    assert re.search(r"2 variables\b.*\b1 from EMA", said(result.checks, "weights"))


def test_never_takes_the_raw_weights(export):
    result = export("restore.ema=never", source=save_weights(EMA), **LINEAR)
    np.testing.assert_allclose(answers(result), X @ KERNEL + BIAS, atol=1e-6)


def test_require_names_the_variable_without_a_shadow(export):
    text = diagnosis(export, "restore.ema=require", source=save_weights(EMA), **LINEAR)
    assert "dense/bias has no EMA shadow" in text
    assert "dense/kernel" not in text


def test_shadows_under_another_suffix_are_a_question(export):
    source = save_weights(WEIGHTS | {"dense/kernel/EMA": SHADOW})
    question = asked(export, source=source, **LINEAR)["restore.ema"]
    assert ("/EMA" in question.seen, list(question.readings)) == (True, ["never", "prefer"])
    for line, kernel in (("restore.ema=never", KERNEL), ("restore.ema=prefer", SHADOW)):
        np.testing.assert_allclose(answers(export(line, source=source, **LINEAR)), X @ kernel + BIAS, atol=1e-6)
    np.testing.assert_allclose(
        answers(export("restore.ema_suffix=/EMA", source=source, **LINEAR)), X @ SHADOW + BIAS, atol=1e-6
    )


def test_a_shadow_made_inside_a_scope_is_found(export):
    source = save_weights(WEIGHTS | {"train/dense/kernel/ExponentialMovingAverage": SHADOW})
    np.testing.assert_allclose(answers(export(source=source, **LINEAR)), X @ SHADOW + BIAS, atol=1e-6)


def test_a_graph_that_reads_both_keeps_the_raw_value_beside_the_shadow(export):
    with tf1_graph() as session:
        tf.matmul(rows(), variable("w", KERNEL) - variable("w/ExponentialMovingAverage", SHADOW), name="y")
        source = save_checkpoint(session)
    np.testing.assert_allclose(answers(export(source=source)), X @ (KERNEL - SHADOW), atol=1e-6)


def trained(decay, *, initializer=None, has_bias=False, **saving):
    """A checkpoint after 60 steps, and the answers of its raw weights and of its shadows. No decay: no averaging."""
    with tf1_graph() as session:
        v1.set_random_seed(0)
        x = rows()
        weights = [v1.get_variable("dense/kernel", [3, 2], initializer=initializer)]
        if has_bias:
            weights.append(v1.get_variable("dense/bias", [2], initializer=tf.zeros_initializer()))
        y = tf.identity(sum(weights[1:], x @ weights[0]), "y")
        step = v1.train.GradientDescentOptimizer(0.05).minimize(tf.reduce_mean((y - x @ KERNEL - BIAS) ** 2))
        average = v1.train.ExponentialMovingAverage(decay or 0.9)
        update = average.apply(weights)
        session.run(v1.global_variables_initializer())
        for _ in range(60):
            session.run(step, {x: random(16, 3)})
            if decay:
                session.run(update)
        v1.train.Saver().save(session, str(Path("run/ckpt").absolute()), **saving)
        shadows = {each: session.run(average.average(each)) for each in weights}
        return session.run(y, {x: X}), X @ shadows[weights[0]] + (shadows[weights[1]] if has_bias else 0)


@pytest.mark.slow_except("zeros-True", "uniform-False")
@pytest.mark.parametrize("has_graph", [True, False])
@pytest.mark.parametrize(
    ("decay", "options"),
    [
        (None, {"initializer": v1.zeros_initializer()}),
        (None, {}),
        (None, {"initializer": v1.random_normal_initializer()}),
        (0.9999, {"has_bias": True}),
    ],
    ids=["zeros", "uniform", "normal", "barely updated"],
)
def test_shadows_that_hold_their_initial_values_are_a_question(export, decay, options, has_graph):
    raw, averaged = trained(decay, write_meta_graph=has_graph, **options)
    layers = [{"type": "dense", "units": 2, "bias": "has_bias" in options}]
    recipe = {"model": {"outputs": {"y": "y"}}} if has_graph else LINEAR | {"model": layers}
    question = asked(export, source="run", **recipe)["restore.ema"]
    assert ("initial values" in question.seen, list(question.readings)) == (True, ["never", "require"])
    for line, expected in (("restore.ema=never", raw), ("restore.ema=require", averaged)):
        np.testing.assert_allclose(answers(export(line, source="run", **recipe)), expected, atol=1e-5)


def test_shadows_that_stayed_in_the_initial_range_are_a_question_however_near(export):
    shadow = np.float32([[1, -1], [0.5, 0.9], [-0.8, 0.1]])  # Glorot's limit is 1.095
    source = save_weights(
        {"dense/kernel": shadow * 1.2, "dense/kernel/ExponentialMovingAverage": shadow, "dense/bias": BIAS}
    )
    assert "out of the range of initial values" in asked(export, source=source, **LINEAR)["restore.ema"].seen


def test_shadows_that_followed_training_are_served(export):
    raw, averaged = trained(0.9, has_bias=True)
    assert np.abs(raw - averaged).max() > 0.01
    np.testing.assert_allclose(answers(export(source="run", model={"outputs": {"y": "y"}})), averaged, atol=1e-5)


def test_a_saver_that_swaps_weights_and_shadows_is_followed(export):
    with tf1_graph() as session:
        weights, shadow = variable("w", KERNEL, trainable=True), variable("w/ExponentialMovingAverage", SHADOW)
        tf.matmul(rows(), weights, name="y")
        assigned = [v1.assign(weights, KERNEL * 3), v1.assign(shadow, SHADOW * 3)]
        session.run(assigned)
        v1.train.Saver({"w": shadow, "w/ExponentialMovingAverage": weights}).save(
            session, str(Path("run/c").absolute())
        )
    recipe = {"source": "run", "model": {"outputs": {"y": "y"}}}
    np.testing.assert_allclose(answers(export(**recipe)), X @ SHADOW * 3, atol=1e-5)
    np.testing.assert_allclose(answers(export("restore.ema=never", **recipe)), X @ KERNEL * 3, atol=1e-5)


def test_a_saved_model_answers_as_its_signature_unless_shadows_are_required(export):
    def build():
        variable("w/ExponentialMovingAverage", SHADOW, trainable=False)
        return {"x": (x := rows())}, {"y": x @ variable("w", KERNEL)}

    source = save_model(build)
    np.testing.assert_allclose(answers(export(source=source)), served(source, x=X)["y"], atol=1e-6)
    averaged = export("restore.ema=require", source=source)
    np.testing.assert_allclose(answers(averaged), X @ SHADOW, atol=1e-6)
    assert "1 variable " in said(averaged.checks, "reference")


def test_step_is_chosen_and_can_be_the_version(export):
    save_weights(WEIGHTS, "run/model.ckpt-9")
    source = save_weights(WEIGHTS | {"dense/kernel": SHADOW}, "run/model.ckpt-10")
    assert export("version=step", source=source, **LINEAR).version == 10
    earlier = export("version=step", "restore.step=9", source=source, **LINEAR)
    assert earlier.version == 9
    np.testing.assert_allclose(answers(earlier), X @ KERNEL + BIAS, atol=1e-6)
    with pytest.raises(InputError, match="Its steps: 9, 10"):
        export("restore.step=8", source=source, **LINEAR)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("architecture", [LINEAR, {"model": {"outputs": {"y": "y"}}}])
def test_sharded_and_partitioned_checkpoints(export, version, architecture):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        with tf.device("/cpu:1"):
            bias = variable("dense/bias", BIAS)
        kernel = v1.get_variable("dense/kernel", shape=[3, 2], partitioner=v1.fixed_size_partitioner(2))
        tf.add(rows() @ kernel, bias, "y")
        source = save_checkpoint(session, sharded=True, write_version=version)
        expected = X @ session.run(tf.convert_to_tensor(kernel)) + BIAS
    assert list(source.glob("*-00001-of-00002"))
    np.testing.assert_allclose(answers(export(source=source, **architecture)), expected, atol=1e-6)


def test_image_size_diagnosis(export):
    text = diagnosis(export, "+recipe=cifar10_jpeg", "input.image_size=32")
    assert "local3/weights is [4096,384] in the model but [2304,384]" in text
    assert "input.image_size=24 fits (so does any from 21 to 24" in text


def test_every_mismatch_is_listed_with_its_cause(export):
    text = diagnosis(export, "+recipe=dense_binary", "input.features=12", "model.layers.2.units=3")
    assert "trained on 13 features, not 12: set input.features" in text
    assert text.count("The checkpoint has 1 classes") == 2


def test_scope_prefix_diagnosis_and_its_remedy(export):
    source = save_weights({f"tower_0/{name}": value for name, value in WEIGHTS.items()})
    assert "restore.prefix=tower_0/" in diagnosis(export, source=source, **LINEAR)
    np.testing.assert_allclose(
        answers(export("restore.prefix=tower_0/", source=source, **LINEAR)), X @ KERNEL + BIAS, atol=1e-6
    )


def test_rename_diagnosis_and_its_remedy(export):
    source = save_weights({"fc/w": KERNEL, "dense/bias": BIAS})
    assert 'restore.rename: {"dense/kernel": "fc/w"}' in diagnosis(export, source=source, **LINEAR)
    result = export("restore.rename={dense/kernel:fc/w}", source=source, **LINEAR)
    assert result.weights["dense/kernel"]["key"] == "fc/w"


def test_suggested_renames_are_the_weights_in_order_and_never_optimizer_slots(export):
    layers = [{"type": "dense", "units": units} for units in (20, 20, 1)]
    text = diagnosis(export, source=FIXTURES / "dense/v1_checkpoint", input={"shape": [13]}, model=layers)
    assert re.findall(r'": "(.+)"}', text) == ["Variable", *(f"Variable_{index}" for index in range(1, 6))]


def test_a_wrong_prefix_is_named(export):
    assert "remove restore.prefix" in diagnosis(export, "restore.prefix=net/", source=save_weights(WEIGHTS), **LINEAR)


@pytest.mark.parametrize("argument", ["model.layers.1.bias=false", "restore.rename={Variable_3:Variable_1}"])
def test_weights_that_the_architecture_leaves_out_are_a_question(export, argument):
    question = asked(export, "+recipe=dense_binary", argument)["restore.partial"]
    assert "weights that the model does not use: Variable_3." in question.seen


def test_a_part_of_a_checkpoint_is_served_once_the_recipe_says_so(export):
    source = save_weights(WEIGHTS | {"auxiliary/kernel": SHADOW})
    result = export("restore.partial=true", source=source, **LINEAR)
    np.testing.assert_allclose(answers(result), X @ KERNEL + BIAS, atol=1e-6)


def test_a_misspelt_rename_is_refused(export):
    text = diagnosis(export, "+recipe=dense_binary", "restore.rename={Varaible:Variable}")
    assert "no variable of the model is called Varaible" in text


def test_the_shipped_recipes_draw_no_warning_about_weights_or_ports(shipped):
    warned = {finding.check for each in shipped.values() for finding in each.checks if finding.level == "warning"}
    assert warned.isdisjoint({"weights", "output", "signature"})


def test_initial_weights_are_never_exported(export):
    with tf1_graph() as session:
        saved = variable("saved", KERNEL)
        tf.add(rows() @ saved, variable("forgotten", BIAS), "y")
        source = save_checkpoint(session, var_list=[saved])
    assert "forgotten [2] is not in the checkpoint" in diagnosis(export, source=source)


def test_nan_weights_are_named(export):
    with fails("weights.nan", "dense/bias"):
        export(source=save_weights(WEIGHTS | {"dense/bias": np.float32([0, np.nan])}), **LINEAR)


def test_batch_norm_statistics_that_never_moved_draw_a_warning(export):
    values = {"gamma": 1, "beta": 0, "moving_mean": 0, "moving_variance": 1}
    source = save_weights(
        {f"batch_normalization/{role}": np.full(3, value, "float32") for role, value in values.items()}
    )
    result = export(source=source, input=LINEAR["input"], model=["batch_norm"])
    assert "weights.untrained-statistics" in codes(result.checks, "warning")


USER_CODE = """
import keras
import tensorflow as tf

def linear(x, units):
    with tf.compat.v1.variable_scope("dense"):
        return {"y": x @ tf.compat.v1.get_variable("kernel", [3, units]) + tf.compat.v1.get_variable("bias", [units])}

def tutorial(images):
    flat = tf.reshape(images, [128, -1])
    return flat @ tf.compat.v1.get_variable("weights", [flat.shape[1], 2])

class Net(tf.Module):
    def __init__(self, units):
        self.parts = [tf.Variable(tf.zeros([3, units])), tf.Variable(tf.zeros([units]))]

    def __call__(self, x):
        return x @ self.parts[0] + self.parts[1]

def leaves(x):
    raise SystemExit(0)

def keras_net(units):
    return keras.Sequential([keras.Input([3]), keras.layers.Dropout(0.5), keras.layers.Dense(units)])
"""


@pytest.fixture
def user_code(monkeypatch):
    Path("my_models.py").write_text(USER_CODE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield __import__("my_models")
    del sys.modules["my_models"]


def test_a_python_callable_is_the_architecture(export, user_code):
    result = export(source=save_weights(EMA), input=LINEAR["input"], model={"_target_": "my_models.linear", "units": 2})
    np.testing.assert_allclose(served(result.path, x=X)["y"], X @ SHADOW + BIAS, atol=1e-6)


def test_a_batch_size_baked_into_a_reshape_and_its_remedy(export, user_code):
    kernel, images = random(2304, 2), random(3, 6, 6, 64, seed=1)
    recipe = {
        "source": save_weights({"weights": kernel}),
        "input": {"shape": [6, 6, 64]},
        "model": {"_target_": "my_models.tutorial"},
    }
    text = diagnosis(export, **recipe)
    assert "18 against 2304 is a factor of 128" in text
    assert "model.batch=128" in text
    reply = served(export("model.batch=128", **recipe).path, x=images)
    np.testing.assert_allclose(reply["output"], images.reshape(3, -1) @ kernel, atol=1e-3)


@pytest.mark.parametrize("target", ["Net", "keras_net"])
@pytest.mark.parametrize(
    "wrap", [lambda model: tf.train.Checkpoint(model), lambda model: tf.train.Checkpoint(net=model)]
)
def test_an_object_checkpoint_restores_into_a_callable(export, user_code, target, wrap):
    model = getattr(user_code, target)(2)
    for each, value in zip(model.trainable_variables, (KERNEL, BIAS), strict=True):
        each.assign(value)
    wrap(model).save("run/ckpt")
    result = export(source="run", input=LINEAR["input"], model={"_target_": f"my_models.{target}", "units": 2})
    np.testing.assert_allclose(answers(result), X @ KERNEL + BIAS, atol=1e-6)
    assert not [code for code in codes(result.checks, "warning") if code.startswith("weights.")]


def test_of_two_models_in_one_checkpoint_the_user_chooses(export, user_code):
    trained = user_code.Net(2)
    trained.parts[0].assign(KERNEL)
    tf.train.Checkpoint(best=user_code.Net(2), net=trained).save("run/ckpt")
    recipe = {"source": "run", "input": LINEAR["input"], "model": {"_target_": "my_models.Net", "units": 2}}
    assert "Choose one with restore.prefix: best/, net/" in diagnosis(export, **recipe)
    np.testing.assert_allclose(answers(export("restore.prefix=net/", **recipe)), X @ KERNEL, atol=1e-6)


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_an_object_checkpoint_restores_into_a_layer_list(export, library):
    keras = __import__(library)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2, name="dense")])
    optimizer = keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.5)
    for _ in range(2):
        optimizer.apply_gradients([(tf.ones_like(each), each) for each in model.trainable_variables])
    tf.train.Checkpoint(model=model, optimizer=optimizer).save("run/ckpt")
    assert list(asked(export, source="run", **LINEAR)) == ["restore.ema"]
    np.testing.assert_allclose(answers(export("restore.ema=never", source="run", **LINEAR)), model(X), atol=1e-6)
    optimizer.finalize_variable_values(model.trainable_variables)
    np.testing.assert_allclose(answers(export("restore.ema=require", source="run", **LINEAR)), model(X), atol=1e-6)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("nowhere.net", "No module named 'nowhere'"),
        ("my_models.lienar", "has no attribute 'lienar'"),
        ("my_models.leaves", r"raised SystemExit at .*my_models.py:\d+"),
    ],
)
def test_a_callable_that_fails_is_named(export, user_code, target, expected):
    text = diagnosis(export, source=save_weights(WEIGHTS), input=LINEAR["input"], model={"_target_": target})
    assert re.search(expected, text)
