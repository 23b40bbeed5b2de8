"""Small recurrent models, and sequences for them."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from support import random

# By name: what makes the layer, and whether it is an LSTM that one op can run.
LAYERS = {
    "lstm": (lambda layers: layers.LSTM(4), True),
    "lstm states": (lambda layers: layers.LSTM(4, return_sequences=True, return_state=True, go_backwards=True), True),
    "both ways": (lambda layers: layers.Bidirectional(layers.LSTM(4, return_sequences=True)), True),
    "lstm with dropout": (lambda layers: layers.LSTM(4, dropout=0.2, recurrent_dropout=0.2), True),
    "hard lstm": (lambda layers: layers.LSTM(4, recurrent_activation="hard_sigmoid"), False),
    "relu lstm": (lambda layers: layers.LSTM(4, activation="relu", use_bias=False), False),
    "gru": (lambda layers: layers.GRU(4, return_sequences=True, return_state=True), False),
    "old gru": (lambda layers: layers.GRU(4, reset_after=False), False),
    "simple": (lambda layers: layers.SimpleRNN(4, return_sequences=True), False),
    "stacked": (lambda layers: layers.RNN([layers.LSTMCell(5), layers.GRUCell(4)]), False),
}


def saved(library, make_layer, length, is_masked, has_initial_state=False, rows=None):
    """A model with random weights, as biases start at zero, and the path of its file."""
    x = library.Input((length, 3), rows, name="x")
    steps = library.layers.Masking()(x) if is_masked else x
    options = {}
    if has_initial_state:
        options["initial_state"] = [library.layers.Dense(4)(x[:, 0]) for _ in range(2)]
    outputs = tf.nest.flatten(make_layer(library.layers)(steps, **options))
    named = {f"y{n}": library.layers.Activation("linear", name=f"y{n}")(each) for n, each in enumerate(outputs)}
    model = library.Model(x, named)
    model.set_weights([random(*each.shape, seed=seed) / 2 for seed, each in enumerate(model.get_weights())])
    path = Path("model.keras" if library is keras else "model")
    model.save(path)
    return model, path


def with_gaps(rows, length):
    """Zeros at the end, at the start, in the middle, everywhere and nowhere."""
    x = random(max(rows, 4), length, 3, seed=rows)
    x[0, -3:] = x[1, :2] = x[2, 1::3] = x[3] = 0
    return x[:rows]


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for alias, values in expected.items():
        assert actual[alias].shape == values.shape
        np.testing.assert_allclose(actual[alias], values, rtol=1e-4, atol=1e-5)
