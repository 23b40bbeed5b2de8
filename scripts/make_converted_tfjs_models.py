"""Convert a small Keras 2 model with TensorFlow.js's Python converter, once for each way of storing its weights.

    pip install --no-deps tensorflowjs
    python scripts/make_converted_tfjs_models.py tests/fixtures/tfjs

make_tfjs_models.js then adds what TensorFlow.js answers.
"""

import importlib
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import tf_keras
from tf_keras import layers

SHARD_BYTES = 301  # so that shards end in the middle of a value


def converter():
    """Its module for Keras files alone. The packages around that import JAX and decision forests."""
    for package in ("tensorflowjs", "tensorflowjs.converters"):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return importlib.import_module("tensorflowjs.converters.keras_h5_conversion")


def build():
    steps = layers.Input((4, 3), name="steps")
    base = tf_keras.Sequential([layers.Conv1D(3, 2, input_shape=(4, 3)), layers.BatchNormalization()])
    states = layers.Bidirectional(layers.LSTM(2))(base(steps, training=False))
    model = tf_keras.Model(steps, layers.Dense(3, activation="softmax", name="scores")(states))
    model.compile("sgd", "categorical_crossentropy")
    random = np.random.default_rng(0)
    for each in model.weights:
        each.assign(random.uniform(0.5 if "variance" in each.name else -1, 1, each.shape))
    return model


def main(root):
    conversion = converter()
    with tempfile.TemporaryDirectory() as folder:
        build().save(f"{folder}/model.h5")
        for dtype in ("float32", "float16", "uint16", "uint8"):
            topology, groups = conversion.h5_merged_saved_model_to_tfjs_format(f"{folder}/model.h5")
            target = root / f"converted_{dtype}"
            target.mkdir(parents=True, exist_ok=True)
            quantised = None if dtype == "float32" else {dtype: True}
            conversion.write_artifacts(topology, groups, str(target), quantised, SHARD_BYTES)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
