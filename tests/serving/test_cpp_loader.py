"""Exports answer correctly in TensorFlow Serving's own loader, of this release and of 2.15."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from support import cpp_loader, encoded, golden, picture, random, served

OLD_PYTHON = os.environ.get("TF_2_15_PYTHON")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only the Linux wheel exports the loader")


@pytest.fixture(scope="module")
def jobs(shipped):
    """Enough images to take the path for large batches, and one that is no JPEG."""
    images = {"image_bytes": [encoded(picture(40, 50, seed), "JPEG" if seed else "PNG") for seed in range(30)]}
    rows = {"x": golden("dense")["x"].tolist(), "key": [2**53 + 1] * 40}
    return [(str(shipped[name].path), rows if name == "dense_binary" else images) for name in shipped]


def assert_as_in_python(jobs, replies):
    for (folder, feeds), reply in zip(jobs, replies, strict=True):
        for alias, expected in served(folder, **feeds).items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(reply[alias], expected, atol=1e-4, rtol=0)
            else:
                assert reply[alias] == expected.tolist()
    np.testing.assert_allclose(replies[1]["score"], golden("dense")["probability"], atol=1e-5, rtol=0)


@pytest.mark.slow
def test_shipped_recipes(jobs):
    assert_as_in_python(jobs, [cpp_loader.ask(*job) for job in jobs])


def test_keras_3(export):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([8, 8, 3], name="x"),
            layers.Conv2D(4, 3),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(200, name="y"),
        ]
    )
    model.save("m.keras")
    x = random(3, 8, 8, 3)
    np.testing.assert_allclose(cpp_loader.ask(export("source=m.keras").path, {"x": x})["y"], model(x), atol=1e-5)


@pytest.mark.skipif(
    not OLD_PYTHON, reason="TF_2_15_PYTHON does not name a Python with tensorflow-cpu 2.15; .ci/run sets it"
)
def test_shipped_recipes_on_tensorflow_2_15(jobs):
    Path("jobs").write_bytes(pickle.dumps(jobs))
    subprocess.run([OLD_PYTHON, cpp_loader.__file__, "jobs", "replies"], check=True)
    version, replies = pickle.loads(Path("replies").read_bytes())
    assert version.startswith("2.15.")
    assert_as_in_python(jobs, replies)
