"""How much longer each task takes at ten times the size, where 10x is linear: python benchmarks/growth.py [NAME ...]"""

import contextlib
import io
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfserve_export.cli import main as command

v1 = tf.compat.v1
ROUNDS = 3


def seconds_of(arguments: list[object]) -> float:
    """Of CPU time for one command, with TensorFlow imported already."""
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        assert command(list(map(str, arguments))) == 0
    return time.process_time() - start


def predict_on_named_features(folder: Path, size: int) -> float:
    """100 rows of CSV through a model with an input for each column."""
    names = [f"feature_{number}" for number in range(size)]
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {name: v1.placeholder(tf.float32, [None]) for name in names}
        v1.saved_model.simple_save(session, str(folder / "model"), inputs, {"sum": tf.add_n(list(inputs.values()))})
    rows = np.random.default_rng(0).standard_normal((100, size))
    np.savetxt(folder / "rows.csv", rows, fmt="%.5f", delimiter=",", header=",".join(names), comments="")
    return seconds_of(["predict", folder / "model", folder / "rows.csv", "--output", folder / "scores.csv"])


def export_named_inputs(folder: Path, size: int) -> float:
    """Each input is scaled by itself, as in a Keras model with a Normalization for each column."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {f"feature_{number}": v1.placeholder(tf.float32, [None, 1]) for number in range(size)}
        scaled = tf.concat([(each - 1) * 2 for each in inputs.values()], 1)
        output = scaled @ np.random.default_rng(0).standard_normal((size, 2), "float32")
        v1.saved_model.simple_save(session, str(folder / "model"), inputs, {"y": output})
    return seconds_of([f"source={folder / 'model'}", "input=dense", f"export_dir={folder / 'exports'}"])


def prune_versions(folder: Path, size: int) -> float:
    """Down to the newest, from copies of one export."""
    seconds_of(["+recipe=dense_binary", f"export_dir={folder}", "name=model"])
    for number in range(2, size + 1):
        shutil.copytree(folder / "model/1", folder / "model" / str(number))
    return seconds_of(["prune", folder / "model", "--keep", 1])


# A task gets an empty folder and a size, and returns the seconds of the part that counts. Beside it is the small size.
TASKS: dict[str, tuple[Callable[[Path, int], float], int]] = {
    "export": (export_named_inputs, 100),
    "predict": (predict_on_named_features, 100),
    "prune": (prune_versions, 100),
}


def median_seconds(task: Callable[[Path, int], float], size: int) -> float:
    times = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            times.append(task(Path(folder), size))
    return statistics.median(times)


def main(names: list[str]) -> None:
    for name in names or TASKS:
        task, size = TASKS[name]
        small, large = median_seconds(task, size), median_seconds(task, 10 * size)
        print(f"{name}: {small:.2f} s at {size:,}, {large:.2f} s at {10 * size:,} ({large / small:.1f}x)")


if __name__ == "__main__":
    main(sys.argv[1:])
