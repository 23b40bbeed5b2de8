"""Each exact pass fires on the forms that it is for, leaves their look-alikes alone, and answers as TensorFlow does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from support import codes, meta_graph, ops_in, random, save_frozen, served, v1
from tfserve_export.passes.exact import winograd

MAPS, SEQUENCES, ANY_LENGTH = (8, 8, 4), (5, 4), (None, 4)


@pytest.fixture
def exported(export):
    """Export a function of one tensor, compare it with eager TensorFlow on new rows, and give the result."""

    def run(function, shape, *arguments, sizes=None):
        source = save_frozen(lambda: tf.identity(function(v1.placeholder(tf.float32, (None, *shape), "x")), "y"))
        result = export(*arguments, source=source, model={"outputs": {"y": "y"}})
        assert "passes.left-out" not in codes(result.checks, "warning")
        for rows in (1, 9):
            x = 3 * random(rows, *(sizes or (size or 7 for size in shape)), seed=rows)
            expected = function(tf.constant(x)).numpy()
            np.testing.assert_allclose(served(result.path, x=x)["y"], expected, atol=1e-5 * np.abs(expected).max())
        return result

    return run


def conv(x, size=3, stride=1, padding="SAME", outputs=4, seed=1):
    kernel = random(size, size, x.shape[-1], outputs, seed=seed) / size
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), random(outputs, seed=seed))


def normalised(x, shift=1):
    return x * random(4, seed=2) + shift * random(4, seed=3)


def padded(x, before, after):
    return tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]])


def notes(result):
    return " ".join(result.optimizations)


@pytest.mark.parametrize(
    ("function", "shape", "biases"),
    [
        (lambda x: normalised(tf.nn.relu(x)) @ random(4, 3), (4,), 1),
        (lambda x: conv(normalised(tf.nn.relu(x)), padding="VALID"), MAPS, 1),
        (lambda x: conv(normalised(x), size=1), MAPS, 1),
        (lambda x: conv(x / 255), MAPS, 1),
        (lambda x: conv(normalised(x)), MAPS, 2),  # the zeros around the map are not shifted
        (lambda x: ((x - 2020) / 0.5) @ random(4, 3), (4,), 2),  # folded, 2020 would cancel in the sum
    ],
)
def test_scales_fold_forward(exported, function, shape, biases):
    result = exported(function, shape, "optimize.skip=[unfuse dense layers]")
    ops = [node.op for node in meta_graph(result.path).graph_def.node]
    assert not {"Mul", "RealDiv"} & set(ops)
    assert ops.count("BiasAdd") == biases


def test_a_scale_that_broadcasts_stays(exported):
    assert "Mul" in ops_in(exported(lambda x: normalised(x) @ random(4, 3), (1,)).path)


def test_scales_of_unlike_features_stay_out_of_rounded_weights(export):
    scales = np.float32([1e-6, 1e3] * 32)
    source = save_frozen(
        lambda: tf.matmul(v1.placeholder(tf.float32, (None, 64), "x") * scales, random(64, 16), name="y")
    )
    result = export("optimize=int8", source=source, model={"outputs": {"y": "y"}})
    x = random(4, 64, seed=5)
    np.testing.assert_allclose(served(result.path, x=x / scales)["y"], x @ random(64, 16), atol=0.3)


@pytest.mark.parametrize(
    ("shape", "before", "after", "stride", "is_absorbed"),
    [
        (MAPS, 0, 1, 2, True),
        (MAPS, 1, 1, 1, True),
        ((7, 7, 4), 1, 1, 2, True),
        (MAPS, 1, 1, 2, False),  # as PyTorch pads: the result has the size that SAME gives, and other values
        ((None, None, 4), 0, 1, 2, False),
    ],
)
def test_padding_is_absorbed_only_where_same_adds_it(exported, shape, before, after, stride, is_absorbed):
    result = exported(lambda x: conv(padded(x, before, after), 3, stride, "VALID"), shape)
    assert ("Pad" not in ops_in(result.path)) == is_absorbed


def test_the_recipe_gives_the_size_that_the_model_leaves_open(export):
    def build():
        tf.identity(conv(padded(v1.placeholder(tf.float32, (None, None, None, 3), "x"), 0, 1), 3, 2, "VALID"), "y")

    result = export(
        "input=jpeg", "preprocess=none", "input.image_size=8", source=save_frozen(build), model={"outputs": {"y": "y"}}
    )
    assert "Left the padding of their input to 1 convolution" in notes(result)


@pytest.mark.parametrize("shape", [MAPS, (7, 9, 4)])
@pytest.mark.parametrize(("size", "padding"), [(3, "SAME"), (2, "SAME"), (1, "VALID")])
def test_unread_pixels_are_not_computed(exported, shape, size, padding):
    def function(x):
        x = tf.nn.relu(x + conv(tf.nn.relu(conv(x, size, padding=padding)), 1, seed=2))
        return conv(x, 1, 2, "VALID", seed=3) * conv(x, 1, 2, "VALID", seed=4)

    assert "nothing reads from 2 convolutions" in notes(exported(function, shape))


def test_pixels_that_something_reads_are_computed(exported):
    def function(x):
        x = conv(x)
        return conv(x, 1, 2) + tf.nn.max_pool2d(x, 2, 2, "SAME")

    assert "nothing reads" not in notes(exported(function, MAPS))


@pytest.mark.parametrize(
    ("shortcut", "is_fused"),
    [
        (tf.nn.relu, True),
        (lambda x: tf.reduce_mean(x, [1, 2], keepdims=True), False),
        (lambda _: random(1, *MAPS), False),
    ],
)
def test_only_a_sum_that_broadcasts_nothing_becomes_add_n(exported, shortcut, is_fused):
    assert ("AddN" in ops_in(exported(lambda x: conv(x) + shortcut(x), MAPS).path)) == is_fused


@pytest.mark.parametrize("shape", [SEQUENCES, ANY_LENGTH])
@pytest.mark.parametrize(
    ("function", "is_flat"),
    [
        (lambda x: tf.nn.relu(tf.einsum("abc,cde->abde", x, random(4, 2, 3)) + random(2, 3)) * 0.5, True),
        (lambda x: tf.einsum("...c,cd->...d", x, random(4, 3)) * random(3), True),
        (lambda x: tf.einsum("abcd,cde->abe", tf.stack([x, -x], 2), random(2, 4, 3)), True),
        (lambda x: (x @ random(4, 3)) + random(1, 1, 3), True),
        (lambda x: (x @ random(4, 3)) * tf.reduce_sum(x, 1, keepdims=True)[..., :3], True),
        (lambda x: tf.einsum("abc,dc->abd", x, random(4, 4)), False),
        (lambda x: tf.einsum("abc,cd->adb", x, random(4, 4)), False),
        (lambda x: tf.matmul(x, random(4, 4), transpose_b=True), False),
    ],
)
def test_products_over_sequences_are_flattened(exported, function, is_flat, shape):
    assert ("MatMul" in ops_in(exported(function, shape).path)) == is_flat


@pytest.mark.parametrize(
    "equation", ["btnh,bsnh->bnts", "btnh,bsnh->bnst", "bnts,bsnh->btnh", "btnh,bsnh->btsn", "btnh,btnh->bt"]
)
def test_einsums_of_two_activations(exported, equation):
    result = exported(lambda x: tf.einsum(equation, x, tf.tanh(x)) / 3, (3, 3, 3))
    assert ("Einsum" in ops_in(result.path)) == equation.endswith("->bt")


def test_a_transposed_product_takes_no_copy(exported):
    result = exported(lambda x: tf.transpose(tf.matmul(x, tf.tanh(x[:, :2]), transpose_b=True), [0, 2, 1]), SEQUENCES)
    assert "Transpose" not in ops_in(result.path)


@pytest.mark.parametrize(("factor", "is_gelu"), [(0.5**0.5, True), (0.7071, False)])
def test_only_gelu_is_restated(exported, factor, is_gelu):
    assert ("Erf" in ops_in(exported(lambda x: 0.5 * x * tf.math.erfc(-x * factor), (4,)).path)) == is_gelu


def dense(x):
    return tf.nn.bias_add(x @ random(x.shape[-1], 4), random(4))


@pytest.mark.parametrize(
    ("function", "shape", "biases"),
    [
        (lambda x: dense(tf.nn.relu(dense(x))), (4,), 0),
        (lambda x: dense(tf.nn.gelu(dense(x))), (4,), 1),
        (lambda x: dense(tf.reduce_max(conv(x), [1, 2])), MAPS, 2),
    ],
)
def test_only_a_dense_model_is_kept_from_fusing(exported, function, shape, biases):
    assert ops_in(exported(function, shape).path).count("BiasAdd") == biases


@pytest.mark.parametrize(("shape", "padding"), [(MAPS, "SAME"), ((7, 10, 4), "SAME"), ((5, 9, 4), "VALID")])
def test_winograd_form(exported, monkeypatch, shape, padding):
    monkeypatch.setattr(winograd, "MIN_SAVING", 0)
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 0)
    result = exported(lambda x: tf.nn.relu(conv(x, padding=padding, outputs=6)), shape)
    assert "Batches of 8 or more run 1 convolution in Winograd's form" in notes(result)


@pytest.mark.parametrize("length", [6, None])
def test_a_keras_encoder_runs_on_matrices(export, length):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    x = layers.Embedding(20, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, bias_initializer="normal")(x, x))
    model = keras.Model(tokens, layers.Dense(8)(layers.Dense(16, "gelu", bias_initializer="normal")(x)))
    model.save("encoder.keras")
    result = export("source=encoder.keras")
    assert not {"Einsum", "Erfc"} & set(ops_in(result.path))
    rows = np.int32([[3, 4, 5, 0, 0, 0], [9, 8, 7, 6, 5, 4]])
    (found,) = served(result.path, tokens=rows).values()
    np.testing.assert_allclose(found, model(rows), atol=1e-5)
