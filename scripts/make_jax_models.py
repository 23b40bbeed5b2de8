"""Write tests/fixtures/jax: small SavedModels exported from JAX, each with the answers that JAX itself gave.

Run it where JAX is installed beside TensorFlow and Keras 3: python scripts/make_jax_models.py [NAME ...]
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

FOLDER = Path(__file__).parents[1] / "tests/fixtures/jax"
ROWS = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)

# Otherwise each module records the paths of the Python files that made it.
jax.config.update("jax_traceback_in_locations_limit", 0)


def from_keras(folder, layers, x, policy="float32"):
    """Trained for a few steps, so that batch norm has statistics of its own."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name, name="x"), *layers()])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, np.arange(len(x)) % 3, epochs=20, verbose=0)
    model.export(folder, verbose=False)
    np.savez(folder / "golden.npz", x=x, y=model.predict(x, verbose=0).astype(np.float32))


def image_layers():
    layers = keras.layers
    features = [layers.Conv2D(4, 3), layers.BatchNormalization(momentum=0.5), layers.Activation("gelu")]
    return [*features, layers.MaxPool2D(), layers.Flatten(), layers.Dropout(0.5), layers.Dense(3, "softmax")]


def sequence_layers():
    return [keras.layers.Embedding(20, 4), keras.layers.LSTM(4), keras.layers.Dense(3, "softmax")]


def from_function(folder, function, batch=None, has_golden=True, shardy=True, **options):
    """`function` takes the weights and the rows."""
    jax.config.update("jax_use_shardy_partitioner", shardy)
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    shapes = None if batch else [None, "b, 4"]
    converted = jax2tf.convert(function, polymorphic_shapes=shapes, with_gradient=False, **options)
    serve = tf.function(lambda x: {"y": converted(module.weights, x)}, autograph=False)
    tf.saved_model.save(module, folder, serve.get_concrete_function(tf.TensorSpec([batch, 4], name="x")))
    if has_golden:
        np.savez(folder / "golden.npz", x=ROWS, y=np.concatenate([function(WEIGHTS, row[None]) for row in ROWS]))


def with_state(folder, step):
    """`step` takes two variables and a row, and gives the answer and their next values, as Keras's own export does."""
    module = tf.Module()
    module.first, module.second = tf.Variable(WEIGHTS[:, 0]), tf.Variable(WEIGHTS[:, 1])
    converted = jax2tf.convert(step, with_gradient=False, native_serialization_platforms=["tpu", "cpu"])

    @tf.function(autograph=False)
    def serve(x):
        y, first, second = converted(module.first, module.second, x)
        module.first.assign(first)
        module.second.assign(second)
        return {"y": y}

    tf.saved_model.save(module, folder, serve.get_concrete_function(tf.TensorSpec([1, 4], name="x")))


def dense(weights, x):
    return jax.nn.softmax(jnp.tanh(x @ weights))


def centred(weights, x):
    return (x - x.mean(axis=0)) @ weights


def mixes_past_a_threshold(weights, x):
    return x @ weights + jnp.where(x.max() > 1e30, 1.0, 0.0)


def best_two(weights, x):
    return jax.lax.top_k(x @ weights, 2)[0]


def sharded(weights, x):
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    return jax.lax.with_sharding_constraint(x @ weights, jax.NamedSharding(mesh, jax.P("rows")))


def special_functions(weights, x):
    y = jnp.tanh(x @ weights) / 2
    odd = jnp.arcsin(y) + jnp.arcsinh(y) + jnp.arctanh(y) + jnp.sinh(y) + jnp.tan(y) + jax.lax.erf(y)
    return jnp.cumsum(odd + jnp.arccos(y) + jnp.arccosh(y + 2) + jnp.cosh(y), axis=1)


def calls_tensorflow(weights, x):
    sine = jax2tf.call_tf(tf.math.sin, call_tf_graph=True, output_shape_dtype=jax.ShapeDtypeStruct(x.shape, x.dtype))
    return sine(x) @ weights


def calls_lapack(weights, x):
    return x @ weights @ jnp.linalg.cholesky(weights.T @ weights)


IMAGES = np.random.default_rng(2).uniform(size=(8, 8, 8, 3)).astype(np.float32)
TOKENS = np.random.default_rng(3).integers(20, size=(8, 5)).astype(np.int32)
MODELS = {
    "keras_images": partial(from_keras, layers=image_layers, x=IMAGES),
    "keras_sequences": partial(from_keras, layers=sequence_layers, x=TOKENS),
    "keras_bfloat16": partial(from_keras, layers=image_layers, x=IMAGES, policy="mixed_bfloat16"),
    "state_kept": partial(with_state, step=lambda a, b, x: (a * x + b, a, b)),
    "state_summed": partial(with_state, step=lambda a, b, x: (a * x + b, a, b + x[0])),
    "state_swapped": partial(with_state, step=lambda a, b, x: (a * x + b, b, a)),
    "free_batch": partial(from_function, function=dense),
    "batch_of_1": partial(from_function, function=dense, batch=1),
    "batch_of_4": partial(from_function, function=dense, batch=4),
    "best_two": partial(from_function, function=best_two),
    "cpu_and_tpu": partial(from_function, function=dense, native_serialization_platforms=["tpu", "cpu"]),
    "threshold": partial(from_function, function=mixes_past_a_threshold),
    "special_functions": partial(from_function, function=special_functions),
    "sharded": partial(from_function, function=sharded, shardy=False),
    "sharded_by_shardy": partial(from_function, function=sharded, has_golden=False),
    "tpu": partial(from_function, function=dense, has_golden=False, native_serialization_platforms=["tpu"]),
    "centred": partial(from_function, function=centred, has_golden=False),
    "calls_tensorflow": partial(from_function, function=calls_tensorflow, batch=1, has_golden=False),
    "calls_lapack": partial(from_function, function=calls_lapack, has_golden=False, shardy=False),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        jax.config.update("jax_use_shardy_partitioner", True)
        MODELS[name](FOLDER / name)
        (FOLDER / name / "fingerprint.pb").unlink()
