"""Graphs that TensorFlow fuses wrongly where oneDNN is on are served rightly, whichever CPU exported them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from support import random, save_frozen, v1

GAMMA, BETA = random(8, seed=1), random(8, seed=2)
SQUARE_GAMMA, SQUARE_BETA = random(1, 8, 8, seed=3), random(1, 8, 8, seed=4)
EPSILON = 1e-12
WITH_ONEDNN = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}  # it is chosen once for a process
# This saves each model's answer beside it.
ASK_WITH_ONEDNN = """
import sys, numpy as np, tensorflow.compat.v1 as v1
for folder in sys.argv[1:]:
    with v1.Graph().as_default(), v1.Session() as session:
        ports = v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        y = session.run(ports.outputs["y"].name, {ports.inputs["x"].name: np.load(f"{folder}.x.npy")})
        np.save(f"{folder}.y.npy", y)
"""


def norm(axes, gamma, beta, epsilon=EPSILON):
    def build(x):
        """With the mean and variance as TensorFlow 1 computed them."""
        mean = tf.reduce_mean(x, axes, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, tf.stop_gradient(mean)), axes, keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)

    def expected(x):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * gamma + beta

    return build, expected


def spelled_out(x):
    """TensorFlow's own rewrites turn this into the form that it fuses."""
    mean = tf.reduce_mean(x, 1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(tf.square(x - mean), 1, keepdims=True) + EPSILON) * GAMMA
    return tf.identity(BETA - mean * scale) + x * scale


def as_keras_2(x):
    """Its LayerNormalization over the last two axes, each of which has 8 places."""
    import tf_keras

    normalised = tf_keras.layers.LayerNormalization((1, 2), center=False, scale=False)(x)
    return normalised * SQUARE_GAMMA + SQUARE_BETA


CASES = {
    "two_axes": ((8, 8), as_keras_2, norm((1, 2), SQUARE_GAMMA, SQUARE_BETA, 1e-3)[1]),
    "layer_norm": ((5, 8), *norm((2,), GAMMA, BETA)),
    "spelled_out": ((8,), spelled_out, norm((1,), GAMMA, BETA)[1]),
    "gamma_for_each_step": ((5, 8), *norm((2,), random(5, 8), random(5, 8))),
    "one_gamma": ((5, 6, 8), *norm((1, 2), GAMMA[:1], BETA[:1])),
    "gamma_for_each_line": ((8, 8, 8), *norm((1, 2), GAMMA[:, None, None], BETA[:, None, None])),
    "steep_leak": ((8,), lambda x: tf.maximum(x * 2, x), lambda x: np.maximum(x * 2, x)),
}


def frozen(shape, build):
    return save_frozen(lambda: tf.tanh(build(v1.placeholder(tf.float32, (None, *shape), "x")), "y"))


def exported(export, name, shape, build, *arguments):
    return export(*arguments, source=frozen(shape, build), name=name, model={"outputs": {"y": "y"}})


@pytest.mark.slow
@pytest.mark.parametrize("optimize", ["exact", "none"])
def test_onednn_serves_the_right_answers(export, optimize):
    expected = {}
    for name, (shape, build, in_numpy) in CASES.items():
        result, x = exported(export, name, shape, build, f"optimize={optimize}"), random(4, *shape) / 100
        assert "oneDNN would fuse wrongly" in " ".join(result.repairs), name
        np.save(f"{result.path}.x.npy", x)
        expected[str(result.path)] = np.tanh(in_numpy(x.astype("float64")))
    command = [sys.executable, "-c", ASK_WITH_ONEDNN, *expected]
    subprocess.run(command, env=WITH_ONEDNN, check=True)
    for folder, y in expected.items():
        np.testing.assert_allclose(np.load(f"{folder}.y.npy"), y, atol=1e-5, err_msg=folder)


@pytest.mark.slow
def test_the_proof_sees_a_fusion_that_depends_on_the_shape_of_the_input():
    shape, build, _ = CASES["layer_norm"]
    source = frozen(shape, build)
    without_the_repair = (
        "from tfserve_export import export, passes; passes.avoid_wrong_fusions = lambda network: network; "
        f"export('source={source}')"
    )
    done = subprocess.run([sys.executable, "-c", without_the_repair], env=WITH_ONEDNN, capture_output=True, text=True)
    assert "parity: The export does not answer as its source" in done.stderr


def test_what_is_fused_rightly_is_left_alone(export):
    def build(x):
        return tf.nn.batch_normalization(tf.maximum(x * 0.2, x), BETA, GAMMA**2, BETA, GAMMA, 1e-3)

    assert "oneDNN" not in " ".join(exported(export, "model", (8,), build).repairs)
