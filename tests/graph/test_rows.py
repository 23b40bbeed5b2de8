"""Following rows through a graph. The examples are small, so none of them shows the mixing by itself."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import random, repaired, v1
from tfserve_export.graph.build import capture, flat_graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.rows import why_rows_may_mix

W = random(6, 6)


def size(x):
    return tf.shape(x)[0]


def steps(x):
    """Time-major, as a recurrent layer takes them."""
    return tf.transpose(tf.reshape(x, [-1, 3, 2]), [1, 0, 2])


def bag(x):
    ids = tf.sparse.from_dense(tf.cast(tf.abs(x) * 2, tf.int64) % 6)
    return tf.nn.safe_embedding_lookup_sparse(tf.constant(W), ids, combiner="mean")


def repeated(x, count):
    return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, x * 2), (0, x))[1]


APART = {
    "product": lambda x: tf.nn.softmax(x @ W),
    "transposed product": lambda x: tf.transpose(tf.matmul(W, x, transpose_b=True)),
    "einsum": lambda x: tf.einsum("...a,...b->...ab", x, x),
    "attention": lambda x: tf.nn.softmax(tf.matmul(y := tf.reshape(x, [-1, 3, 2]), y, transpose_b=True)) @ y,
    "negative axis": lambda x: x / tf.reduce_max(x, -1, keepdims=True),
    "steps folded into the batch": lambda x: tf.reshape(tf.reshape(x, [-1, 2]) @ W[:2], [size(x), -1]),
    "time-major": lambda x: tf.reduce_sum(tf.scan(tf.add, steps(x)), 0),
    "zero state": lambda x: tf.concat([x, tf.zeros([size(x), 2])], 1),
    "sort": lambda x: tf.sort(x),
    "own index": lambda x: tf.gather(x, tf.argmax(x, 1), batch_dims=1),
    "numbered rows": lambda x: tf.gather_nd(x, tf.stack([tf.range(size(x)), tf.argmax(x, 1, tf.int32)], 1)),
    "mapped": lambda x: tf.map_fn(lambda row: tf.cond(tf.reduce_any(row > 0), lambda: row, lambda: -row), x),
    "mapped without a rule": lambda x: tf.map_fn(lambda row: tf.linalg.expm(tf.reshape(row[:4], [2, 2])), x),
    "dilated": lambda x: tf.nn.atrous_conv2d(tf.reshape(x, [-1, 2, 3, 1]), random(2, 2, 1, 1), 2, "SAME"),
    "asserted": lambda x: v1.verify_tensor_all_finite(x, "") * tf.ones_like(x),
    "sparse": bag,
    "one-hot": lambda x: tf.one_hot(tf.argmax(x, 1), 6, axis=1),
    "by row": lambda x: v1.where(x[:, 0] > 0, x, -x),
}
MIXING = {
    "Max": lambda x: x / tf.maximum(tf.reduce_max(x, [-2, -1]), 300),
    "Any": lambda x: tf.where(tf.reduce_any(x > 300), x / 255, x),
    "All": lambda x: tf.cond(tf.reduce_all(x < 300), lambda: tf.ones_like(x), lambda: x),
    "Sum": lambda x: x + tf.cast(tf.reduce_sum(tf.cast(x > 300, tf.int32)), tf.float32),
    "Min": lambda x: x + tf.minimum(tf.reduce_min(tf.transpose(x), 1), -300),
    "Mean": lambda x: x + tf.nn.relu(tf.reduce_mean(tf.reshape(x, [-1])) - 300),
    "ArgMax": lambda x: repeated(x, tf.argmax(x, 0, tf.int32)[0] // 300),
    "TopKV2": lambda x: x + tf.nn.relu(tf.sort(x, 0) - 300),
    "MatMul": lambda x: x + tf.nn.relu(tf.matmul(x, x, transpose_b=True) - 300) @ x,
    "Einsum": lambda x: x + tf.nn.relu(tf.einsum("ab,cb->ab", x, x) - 300),
    "Softmax": lambda x: x + 0 * tf.nn.softmax(x, 0),
    "Cumsum": lambda x: x + tf.nn.relu(tf.cumsum(x) - 300),
    "Roll": lambda x: tf.roll(x, 6, 0),
    "FusedBatchNorm": lambda x: v1.nn.fused_batch_norm(x[:, None, None], W[0], W[0])[0],
    "Conv2D": lambda x: tf.nn.conv2d(x[None, :, :, None], np.zeros((3, 1, 1, 1)), 1, "SAME")[0],
    "HistogramFixedWidth": lambda x: x + tf.cast(tf.histogram_fixed_width(x, [0.0, 900], 3)[2], tf.float32),
    "StridedSlice": lambda x: x[:128],
    "(?#from the end)StridedSlice": lambda x: x[-8:],
    "(?#turns of a loop)size of the batch": lambda x: repeated(x, size(x) // 16),
    "AddV2": lambda x: x + tf.nn.relu(x[:1] - 300),
    "other rows": lambda x: tf.reshape(tf.transpose(x), [-1, 6]),
    "size of the batch": lambda x: x * tf.cast(size(x) < 64, tf.float32),
    "(?#a branch on it)size of the batch": lambda x: tf.cond(size(x) < 64, lambda: x, lambda: -x),
    "(?#an empty selection)Sum": lambda x: x + tf.reduce_sum(tf.boolean_mask(x, x > 300)),
    "(?#its length)size of the batch": lambda x: x + tf.cast(tf.size(tf.where(x > 300)), tf.float32),
    "one row for each": lambda x: x[:1],
}


def verdict(build, is_flat):
    with flat_graph() if is_flat else tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, 6])
        network = capture({"x": x}, {"y": build(x)}, Network())
    return why_rows_may_mix(network, {"x": random(3, 6)})


@pytest.mark.parametrize("is_flat", [True, False], ids=["flat", "functional"])
@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart(name, is_flat):
    assert verdict(APART[name], is_flat) is None


@pytest.mark.parametrize("is_flat", [True, False], ids=["flat", "functional"])
@pytest.mark.parametrize("cause", MIXING)
def test_rows_that_mix_are_told_by_their_cause(cause, is_flat):
    found = verdict(MIXING[cause], is_flat) or ""
    assert re.search(cause, found)
    assert "does not run" not in found


def text_model(library, **options):
    words = library.layers.TextVectorization(vocabulary=["good", "bad"], **options)
    return [library.Input([], dtype="string"), words]


LAYERS = {
    "masked LSTM": lambda k: [
        k.Input([None], dtype="int32"),
        k.layers.Embedding(9, 4, mask_zero=True),
        k.layers.Bidirectional(k.layers.LSTM(3, return_sequences=True)),
        k.layers.GRU(2),
    ],
    "normalised": lambda k: [k.Input([4, 4, 4]), k.layers.GroupNormalization(2), k.layers.LayerNormalization()],
    "upsampled": lambda k: [k.Input([4, 4, 4]), k.layers.UpSampling2D(), k.layers.Conv2DTranspose(2, 3)],
    "distributed": lambda k: [k.Input([4, 4, 4]), k.layers.TimeDistributed(k.layers.Conv1D(2, 3)), k.layers.Dense(2)],
    "tokens": lambda k: [*text_model(k, output_sequence_length=4), k.layers.Embedding(9, 4)],
    "bag of words": lambda k: [*text_model(k, output_mode="multi_hot"), k.layers.Dense(2)],
    "categories": lambda k: [k.Input([2], dtype="int32"), k.layers.CategoryEncoding(9), k.layers.Dense(2)],
}


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["3", "2"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.slow
def test_keras_layers_keep_rows_apart(library, name):
    library.Sequential(LAYERS[name](library)).save("m.keras")
    network = repaired("source=m.keras")
    ((alias, port),) = network.inputs.items()
    shape = [3, *(each or 5 for each in port.shape[1:])]
    example = port.array([b"good bad", b"", b"so good"]) if port.dtype == "string" else np.ones(shape, port.dtype)
    assert why_rows_may_mix(network, {alias: example}) is None


def padded_or_cut(x):
    length = tf.shape(x)[1]
    return tf.cond(length < 20, lambda: tf.pad(x, [[0, 0], [0, 20 - length]]), lambda: x[:, :20]) @ random(20, 2)


def when_long(build, x):
    return tf.cond(tf.shape(x)[1] > 100, lambda: build(x), lambda: x)


BY_LENGTH = {
    "padded or cut": (padded_or_cut, None),
    "asserted": (lambda x: tf.compat.v1.verify_tensor_all_finite(when_long(tf.tanh, x), ""), None),
    "centred": (lambda x: when_long(lambda x: x - tf.reduce_mean(x), x), "Mean"),
    "nested": (lambda x: when_long(lambda x: tf.cond(tf.shape(x)[1] > 900, lambda: x[::-1], lambda: x), x), "other"),
    "case": (lambda x: tf.switch_case(tf.shape(x)[1] // 100, [lambda: x, lambda: -x, lambda: tf.cumsum(x)]), "Cumsum"),
    "loop": (
        lambda x: tf.while_loop(lambda i, _: i > 9, lambda i, x: (i - 9, tf.cumsum(x)), (tf.shape(x)[1], x))[1],
        "Cumsum",
    ),
}


@pytest.mark.parametrize("is_flat", [True, False], ids=["flat", "functional"])
@pytest.mark.parametrize("name", BY_LENGTH)
def test_rows_are_followed_where_the_example_does_not_go(name, is_flat):
    build, cause = BY_LENGTH[name]
    with flat_graph() if is_flat else tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, None])
        network = capture({"x": x}, {"y": build(x)}, Network())
    found = why_rows_may_mix(network, {"x": random(3, 6)})
    assert cause in (found or "") if cause else found is None
