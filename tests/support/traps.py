"""Small models that a careless exporter publishes with wrong answers, each with the right ones."""

import json
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import layers

v1 = tf.compat.v1
TRAPS = {}


@dataclass
class Trap:
    recipe: dict
    inputs: dict
    outputs: dict  # computed row by row by the source; empty where only a refusal is right
    refusal: tuple[str, str] | None  # its code, and what it must name; None where the model must be exported


def trap(write):
    TRAPS[write.__name__] = write
    return write


def rows(*shape, scale=1):
    return (np.random.normal(size=(6, *shape)) * scale).astype("float32")


def finish(folder, source, inputs, outputs, settings=None, refusal=None):
    return Trap({"source": str(folder / source)} | (settings or {}), inputs, outputs, refusal)


def saved(folder, build, **inputs):
    """Save what `build` returns, ({alias: placeholder}, output), and give its answers for one row at a time."""
    with tf.Graph().as_default(), v1.Session() as session:
        ports, output = build()
        v1.saved_model.simple_save(session, str(folder / "model"), ports, {"y": output})
        return np.concatenate(
            [session.run(output, {ports[k]: v[i : i + 1] for k, v in inputs.items()}) for i in range(6)]
        )


def one_input(batch, function):
    def build():
        x = v1.placeholder(tf.float32, [batch, 3], "x")
        return {"x": x}, function(x)

    return build


@trap
def negative_axis(folder):
    """Built for one row, and reduces over the batch axis by its negative index. Made-up inputs never pass 300."""
    x = np.abs(rows(3, scale=900))
    y = saved(folder, one_input(1, lambda x: x / tf.maximum(tf.reduce_max(x, [-2, -1]), 300.0)), x=x)
    return finish(folder, "model", {"x": x}, {"y": y})


@trap
def any_over_the_batch(folder):
    """Built for one row, and scales it only if it looks like 0..255 pixels."""
    x = (np.random.uniform(size=(6, 3)) * np.array([[1], [255]] * 3)).astype("float32")
    y = saved(folder, one_input(1, lambda x: tf.where(tf.reduce_any(x > 10), x / 255, x)), x=x)
    return finish(folder, "model", {"x": x}, {"y": y})


@trap
def rows_mix_with_one_sample(folder):
    """Subtracts the batch's mean, and the user gives a single sample."""
    x = rows(3)
    y = saved(folder, one_input(None, lambda x: x - 0.5 * tf.reduce_mean(x, 0, keepdims=True)), x=x)
    (folder / "one.jsonl").write_text(json.dumps({"x": x[0].tolist()}) + "\n")
    return finish(
        folder, "model", {"x": x}, {"y": y}, {"verify": {"samples": "one.jsonl"}}, refusal=("rows.mixed", "Mean")
    )


@trap
def clipped_sigmoid(folder):
    """Gives probabilities, though its last op is no sigmoid."""
    x = rows(3)
    y = saved(
        folder, one_input(None, lambda x: tf.clip_by_value(tf.sigmoid(x @ [[1.0], [-2.0], [0.5]]), 1e-7, 1 - 1e-7)), x=x
    )
    return finish(folder, "model", {"x": x}, {"score": y, "prediction": y > 0.5}, {"output": {"kind": "binary"}})


@trap
def input_named_like_a_switch(folder):
    """`constrain` is a real input, whose name merely contains "train"."""

    def build():
        x, constrain = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.bool, None, "constrain")
        return {"x": x, "constrain": constrain}, tf.where(constrain, tf.clip_by_value(x, -0.1, 0.1), x * 2)

    inputs = {"x": rows(3), "constrain": np.array([[True], [False]] * 3)}
    return finish(folder, "model", inputs, {"y": saved(folder, build, **inputs)})


@trap
def dropout_left_on(folder):
    """Monte-Carlo dropout. Dropping the seed's update serves one frozen mask, which is neither the mean nor a draw."""
    x = keras.Input(batch_shape=(1, 6), name="x")
    model = keras.Model(x, layers.Dense(2, name="y")(layers.Dropout(0.5)(layers.Dense(32)(x), training=True)))
    model.save(folder / "model.keras")
    return finish(folder, "model.keras", {"x": rows(6)}, {}, refusal=("random.answers-change", "dropout"))


@trap
def averages_after_early_stopping(folder):
    """The file's weights are the best epoch's, and the optimiser's averages are the last epoch's."""
    x = rows(3)
    model = keras.Sequential([keras.Input((3,), name="x"), layers.Dense(1, name="y")])
    model.compile(keras.optimizers.Adam(0.3, use_ema=True, ema_momentum=0.5), "mse")
    stop = keras.callbacks.EarlyStopping(patience=12, restore_best_weights=True)
    model.fit(x, np.full(6, 9.0), validation_data=(x, np.full(6, 1.0)), epochs=20, callbacks=[stop], verbose=0)
    model.save(folder / "model.keras")
    return finish(folder, "model.keras", {"x": x}, {"y": keras.saving.load_model(folder / "model.keras")(x).numpy()})


@trap
def multi_label_logits(folder):
    """Compiled with binary cross-entropy, so a softmax over its logits means nothing."""
    x = rows(3)
    model = keras.Sequential([keras.Input((3,), name="x"), layers.Dense(4, name="y")])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.save(folder / "model.keras")
    scores = -np.sort(-tf.sigmoid(model(x)).numpy())
    return finish(folder, "model.keras", {"x": x}, {"scores": scores}, {"output": {"kind": "top_k", "k": 4}})


@trap
def large_ids(folder):
    """Ids above 2^24 do not survive float32."""
    ids = np.random.randint(2e7, 9e7, (6, 2))
    stack = [
        layers.Hashing(1000),
        layers.Embedding(1000, 4, "glorot_normal"),
        layers.Flatten(),
        layers.Dense(1, name="y"),
    ]
    model = keras.Sequential([keras.Input((2,), dtype="int64", name="x"), *stack])
    model.save(folder / "model.keras")
    return finish(folder, "model.keras", {"x": ids}, {"y": model(ids).numpy()}, {"input": {"kind": "dense"}})
