"""Today's models: our exports beside Keras's own, a plain LiteRT conversion, OpenVINO and a large matrix product.

    python benchmarks/modern_models.py MODERN EXPORTS [--hub HUB] [--clients N] [--lossy CHOICE...] [--only NAME...]

MODERN and HUB are the folders that make_modern_models.py and make_hub_models.py fill. The exports go into EXPORTS, and
a later run reuses them. OpenVINO takes part where it is installed; `pip install --no-deps openvino` leaves out its
telemetry. Keep the machine otherwise idle.
"""

import argparse
import math
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tfserve_export.cli.terminal import load_tensorflow

MODERN = "tabular", "lstm", "encoder", "mobilenetv2", "efficientnetb0", "resnet50"
BATCH_SIZES = 1, 8
SECONDS = 2  # for each contender, at each batch size
TURN_SECONDS = 0.02
MATRIX_SIDE = 1024
CHOICES = {
    "tensorflow": [],
    "fastest": ["runtime=fastest"],
    "bfloat16": ["optimize=bfloat16"],
    "int8": ["optimize=int8", "runtime=litert"],
}
LOSSY = "bfloat16", "int8"
_CONVERT = (
    "import pathlib, sys, tensorflow as tf; "
    "pathlib.Path(sys.argv[2]).write_bytes(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())"
)
# Multiplications and additions in the convolutions and matrix products of one row, from the layers' sizes.
GFLOP = {
    "tabular": 0.00039,
    "lstm": 0.092,
    "encoder": 2.87,
    "mobilenetv2": 0.60,
    "efficientnetb0": 0.77,
    "resnet50": 7.72,
    "resnet18": 3.63,
    "minilm": 2.87,
}

Rows = list[np.ndarray]  # for each input, in the order of their names


@dataclass(frozen=True)
class Subject:
    name: str
    source: Path
    keras_export: Path
    rows: Rows
    arguments: tuple[str, ...] = ()


def subjects(modern: Path, hub: Path | None) -> Iterator[Subject]:
    for name in MODERN:
        yield Subject(name, modern / f"{name}.keras", modern / f"keras_{name}", [np.load(modern / f"{name}.npy")])
    if hub:
        rng = np.random.default_rng(0)
        tokens = rng.integers(1000, 30000, (8, 128), "int32")
        images = rng.standard_normal((8, 224, 224, 3), "float32")
        at_one_size = "input.shape=[224,224,3]", "signature.keep=[]"
        yield Subject("resnet18", hub / "resnet18", hub / "resnet18", [images], at_one_size)
        texts = [np.ones_like(tokens), np.zeros_like(tokens), tokens]
        yield Subject("minilm", hub / "minilm", hub / "minilm", texts, ("signature.keep=[]",))


def exported(subject: Subject, exports: Path, choice: str) -> Path:
    """The version that one of CHOICES gives."""
    from workbench import TOOL, children_cpu_seconds, peak_mb

    version = exports / choice / subject.name / "1"
    if not version.exists():
        arguments = [f"source={subject.source}", *subject.arguments, f"export_dir={exports / choice}"]
        arguments += [f"name={subject.name}", *CHOICES[choice]]
        if choice in LOSSY:  # random weights give answers that are all but tied, so no limit on their change fits
            arguments.append("verify.max_lossy_change=1e9")
        if choice == "int8":
            arguments.append(f"verify.samples={_samples(subject, exports)}")
        start, start_of_cpu = time.perf_counter(), children_cpu_seconds()
        peak = peak_mb([*TOOL, *arguments])
        taken, of_cpu = time.perf_counter() - start, children_cpu_seconds() - start_of_cpu
        print(f"  {choice}: exported in {taken:.0f} s ({of_cpu:.0f} s of CPU) and {peak:.0f} MB", flush=True)
    return version


def _samples(subject: Subject, exports: Path) -> Path:
    from workbench import input_names

    file = exports / f"{subject.name}.npz"
    np.savez(file, **dict(zip(input_names(exported(subject, exports, "tensorflow")), subject.rows, strict=True)))
    return file


def plain_conversion(subject: Subject, exports: Path) -> Path | None:
    """None where it does not convert."""
    from workbench import run

    file = exports / f"{subject.name}.tflite"
    if not file.exists():
        run([sys.executable, "-c", _CONVERT, subject.keras_export, file], check=False)
    return file if file.exists() else None


def contenders(subject: Subject, exports: Path, lossy: list[str], clients: int) -> dict[str, Callable[..., object]]:
    from runtimes import in_litert, in_openvino, in_tensorflow

    asks = {"keras": in_tensorflow(subject.keras_export)}
    for choice in ("tensorflow", "fastest", *lossy):
        version = exported(subject, exports, choice)
        file = version / "model.tflite"
        asks[choice] = in_litert(file) if file.exists() else in_tensorflow(version)
    plain = plain_conversion(subject, exports)
    if plain:
        asks["plain"] = in_litert(plain)
    if find_spec("openvino"):
        asks["openvino"] = in_openvino(subject.keras_export, threads=clients, clients=clients)
    return asks


def compare(subject: Subject, asks: dict[str, Callable[..., object]], clients: int) -> dict[str, float]:
    """Speed-ups over Keras's export: the geometric mean over the batch sizes."""
    import tensorflow as tf
    from workbench import interleaved, profile, seconds

    clock, matrix = time.process_time if clients == 1 else time.perf_counter, tf.random.normal([MATRIX_SIDE] * 2)
    gains: dict[str, list[float]] = {name: [] for name in (*asks, "limit")}
    with ThreadPoolExecutor(clients) as pool:
        for size in BATCH_SIZES:
            rows = [each[:size] for each in subject.rows]
            asks["keras"](rows)
            once = seconds(partial(asks["keras"], rows))
            requests = math.ceil(TURN_SECONDS / once)  # of each client, in each turn
            turns = [partial(_turn, pool, clients, requests, partial(ask, rows)) for ask in asks.values()]
            times = interleaved(math.ceil(max(5, SECONDS / (requests * once))), *turns, clock=clock)
            times = [each / (requests * clients) for each in times]
            (product,) = interleaved(9, lambda: matrix @ matrix, clock=clock)
            rate = 2 * MATRIX_SIDE**3 / product / 1e9
            for name, taken in zip(gains, [*times, size * GFLOP[subject.name] / rate], strict=True):
                gains[name].append(times[0] / taken)
            latest = {name: each[-1] for name, each in gains.items()}
            print(f"  batch {size}: Keras {times[0] * 1e3:.2f} ms; {_listed(latest)} at {rate:.0f} GFLOP/s")
    print(f"  profile on TensorFlow: {profile(asks['tensorflow'], rows)}")
    return {name: statistics.geometric_mean(each) for name, each in gains.items()}


def _turn(pool: ThreadPoolExecutor, clients: int, requests: int, ask: Callable[[], object]) -> None:
    together = threading.Barrier(clients)

    def client() -> None:
        together.wait()
        for _ in range(requests):
            ask()

    for each in [pool.submit(client) for _ in range(clients)]:
        each.result()


def _listed(gains: dict[str, float]) -> str:
    return ", ".join(f"{name} {gain:.2f}x" for name, gain in gains.items() if name != "keras")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modern", type=Path)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--hub", type=Path)
    parser.add_argument("--clients", type=int, default=1, help="one is timed in CPU time, and more by the clock")
    parser.add_argument("--lossy", nargs="+", choices=LOSSY, default=[], help="also time these")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    arguments = parser.parse_args()
    load_tensorflow()
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(arguments.clients)
    tf.config.threading.set_inter_op_parallelism_threads(arguments.clients)
    results = {}
    for subject in subjects(arguments.modern, arguments.hub):
        if not arguments.only or subject.name in arguments.only:
            print(subject.name)
            asks = contenders(subject, arguments.exports, arguments.lossy, arguments.clients)
            results[subject.name] = compare(subject, asks, arguments.clients)
            print(f"  mean: {_listed(results[subject.name])}", flush=True)
    modern = [results[name] for name in MODERN if name in results]
    if modern:
        # Where a plain conversion fails, its user stays with Keras's export.
        means = {name: statistics.geometric_mean(each.get(name, 1) for each in modern) for name in modern[0]}
        print(f"Geometric mean of {len(modern)} models with random weights: {_listed(means)}")


if __name__ == "__main__":
    main()
