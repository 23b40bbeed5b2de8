"""Random networks of blocks that the passes look for."""

import numpy as np
import tensorflow as tf

from support import v1
from tfserve_export.graph.build import capture, flat_graph
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.sources.weights.variables import large_constants, with_weights

MAP = 6, 6, 4


def blocks(rng, x):
    """Each adds ops that some pass looks for, or that only look like it."""
    depth = x.shape[3]

    def weights(*shape):
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32")

    def positive(*shape):
        return rng.uniform(0.5, 2, shape).astype("float32")

    def conv(x, size=1, outputs=depth):
        return tf.nn.conv2d(x, weights(size, size, depth, outputs), 1, "SAME")

    def checked():
        with tf.control_dependencies([tf.debugging.check_numerics(x, "")]):
            return tf.identity(x)

    def pinned():
        with tf.device("/cpu:0"):
            return tf.tanh(x)

    def biased(y):
        return tf.nn.bias_add(y, weights(y.shape[-1]))

    def padded():
        return tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), weights(3, 3, depth, depth), 1, "VALID")

    def dense():
        flat = tf.reshape(x, [-1, depth])
        return tf.reshape(biased(flat @ weights(depth, depth)), [-1, *x.shape[1:]])

    def attention():
        steps = tf.reshape(x, [-1, x.shape[1] * x.shape[2], depth])
        scores = tf.einsum("btk,bsk->bts", steps, tf.tanh(steps)) * 0.1
        return tf.reshape(tf.nn.softmax(scores) @ steps, [-1, *x.shape[1:]])

    return {
        "pinned": pinned,
        "neutral": lambda: tf.tanh(x * 1.0),
        "scaled input": lambda: conv(tf.tanh(x) * positive(depth) + positive(depth)),
        "padded": padded,
        "five wide": lambda: tf.nn.relu(biased(conv(x, 5))),
        "usual lrn": lambda: tf.nn.lrn(x, 2, 1.5, 0.2, 0.75),
        "steep leak": lambda: tf.maximum(x, tf.constant(2.0) * x),
        "dense": dense,
        "attention": attention,
        "dense by pixel": lambda: biased(tf.einsum("bhwc,cd->bhwd", x, weights(depth, depth))),
        "gelu": lambda: 0.5 * x * tf.math.erfc(-x * 0.5**0.5),
        "strided": lambda: tf.nn.conv2d(tf.nn.relu(conv(x, 3)), weights(1, 1, depth, depth), 2, "VALID"),
        "residual": lambda: x + biased(conv(x, 3)),
        "batch norm": lambda: v1.nn.fused_batch_norm(
            conv(x, 3), *(positive(depth) for _ in range(4)), is_training=False
        )[0],
        "written-out batch norm": lambda: tf.nn.batch_normalization(
            conv(x), *(tf.constant(positive(depth)) for _ in range(4)), 1e-3
        ),
        "depthwise": lambda: (
            positive(2 * depth) - tf.nn.depthwise_conv2d(x, weights(2, 2, depth, 2), [1] * 4, "SAME") / positive(1)
        ),
        "shared": lambda: (y := conv(x)) * positive(depth) + y,
        "by position": lambda: conv(x) * positive(x.shape[2], 1),
        "divisor": lambda: positive(depth) / (tf.abs(conv(x)) + 1),
        "pool and narrow": lambda: tf.nn.bias_add(
            conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 1, depth // 2 + 1), weights(depth // 2 + 1)
        ),
        "max pool and narrow": lambda: conv(tf.nn.max_pool2d(x, 3, 1, "SAME"), 1, depth // 2 + 1),
        "lrn": lambda: tf.nn.lrn(x, 2, 1.5, 0.2, rng.choice([0.5, 0.75, 1.0])),
        "wide kernel": lambda: tf.nn.relu(tf.nn.bias_add(conv(x, rng.integers(4, 6)), weights(depth))),
        "checked": checked,
        "dropout": lambda: v1.nn.dropout(x, v1.placeholder_with_default(1.0, [])),
        "branch": lambda: tf.cond(
            v1.placeholder_with_default(bool(rng.integers(2)), []), lambda: conv(x) * 2, lambda: -x
        ),
        "live branch": lambda: tf.cond(tf.size(x) > 0, lambda: tf.identity(conv(x) * positive(depth)), lambda: -x),
        "loop": lambda: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, conv(y) * positive(depth)), (0, x))[1],
    }


BLOCKS = list(blocks(None, np.zeros((1, 1, 1, 1))))


def random_network(names, seed, rows=None):
    rng = np.random.default_rng(seed)
    with flat_graph():
        x = y = v1.placeholder(tf.float32, [rows, *MAP])
        for name in names:
            y = blocks(rng, y)[name]()
        flat = tf.reshape(y, [rows or -1, y.shape[1:].num_elements()])
        z = (
            tf.matmul(flat, rng.standard_normal((3, flat.shape[1])).astype("float32"), transpose_b=True)
            * [1.0, 2.0, 3.0]
            + 1
        )
        network = capture({"x": x}, {"y": y, "z": z}, Network())
    network = with_weights(network, {}, large_constants(network, network.nodes))
    network.prune()
    return network


def answers(network, x):
    with NetworkRunner(network) as run:
        return run({"x": x})


def assert_same(found, expected):
    for alias, values in expected.items():
        np.testing.assert_allclose(found[alias], values, atol=2e-5 * max(np.abs(values).max(), 1), rtol=0)
