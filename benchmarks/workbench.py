"""The models, inputs and ways of timing that the measurements share."""

import random
import re
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfserve_export
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.core.paths import SAMPLES
from tfserve_export.graph.strings import made_up_jpeg

v1 = tf.compat.v1
Clock = Callable[[], float]

HERE = Path(__file__).parent
RECIPES = {"cifar10": "cifar10_jpeg", "dense": "dense_binary", "inception": "inception_retrained"}
TOOL = [sys.executable, "-m", "tfserve_export"]
# A child's peak counts the memory of the process that it was forked from, so a small one stands in between.
_REPORT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Workbench:
    def __init__(self, folder: Path) -> None:
        self.folder, self._count = folder, 0

    def fresh(self) -> Path:
        self._count += 1
        return self.folder / f"out_{self._count}"

    @cached_property
    def sources(self) -> dict[str, Path]:
        return {
            "cifar10": SAMPLES / "cifar10/model.ckpt-1700",
            "dense": SAMPLES / "wine/export",
            "inception": self.inception(1),
        }

    def inception(self, width: float) -> Path:
        file = self.folder / f"inception_{width}.pb"
        run([sys.executable, HERE / "make_inception_standin.py", file, "--width", width])
        return file

    def script(self, model: str, out: Path | None = None) -> list[object]:
        return [sys.executable, HERE / "handwritten_export.py", model, self.sources[model], out or self.fresh()]

    def arguments(self, model: str, *extra: str) -> list[str]:
        return [f"+recipe={RECIPES[model]}", f"source={self.sources[model]}", f"export_dir={self.fresh()}", *extra]

    def by_hand(self, model: str) -> Path:
        out = self.fresh()
        run(self.script(model, out))
        return out

    def ours(self, model: str, *extra: str) -> Path:
        return tfserve_export.export(*self.arguments(model, *extra)).path


def request(model: str, rows: int, size: tuple[int, int] | None = None) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    if model == "dense":
        return {"key": np.arange(rows), "x": rng.standard_normal((rows, 13), "float32")}
    size = size or ((32, 32) if model == "cifar10" else (240, 320))
    return {"image_bytes": np.array([made_up_jpeg(rng, *size) for _ in range(rows)], object)}


def loaded(folder: Path) -> Callable[..., object]:
    """Both sides are loaded in the same way, by TensorFlow's own graph-mode loader."""
    with tf.Graph().as_default():
        session = v1.Session()
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
    fetches = {alias: info.name for alias, info in signature.outputs.items()}
    names = {alias: info.name for alias, info in signature.inputs.items()}
    return lambda batch, **options: session.run(
        fetches, {names[alias]: each for alias, each in batch.items()}, **options
    )


def input_names(folder: Path) -> list[str]:
    return sorted(read_saved_model(folder).signatures["serving_default"].inputs)


def profile(ask: Callable[..., object], rows: object) -> str:
    """Shares of the time spent in ops."""
    times: Counter[str] = Counter()
    for _ in range(5):
        metadata = v1.RunMetadata()
        ask(
            rows,
            options=v1.RunOptions(trace_level=v1.RunOptions.SOFTWARE_TRACE),
            run_metadata=metadata,
        )
        for stats in metadata.step_stats.dev_stats[0].node_stats:
            op = stats.timeline_label.partition(" = ")[2].partition("(")[0]
            times[re.sub(r"^_(Mkl)?(Native)?(Fused)?", "", op)] += stats.all_end_rel_micros
    return ", ".join(f"{op} {time / times.total():.0%}" for op, time in times.most_common(5))


def interleaved(rounds: int, *contenders: Callable[[], object], clock: Clock = time.perf_counter) -> list[float]:
    """The median seconds of each, after one round that does not count. Each round has its own order."""
    order = random.Random(0)
    times = [
        {each: seconds(each, clock) for each in order.sample(contenders, len(contenders))} for _ in range(rounds + 1)
    ]
    return [statistics.median(round_[each] for round_ in times[1:]) for each in contenders]


def seconds(action: Callable[[], object], clock: Clock = time.perf_counter) -> float:
    start = clock()
    action()
    return clock() - start


def children_cpu_seconds() -> float:
    """A clock for whole commands, which other work on the machine hardly moves."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: list[object], *, check: bool = True) -> str:
    return subprocess.run([str(each) for each in command], capture_output=True, text=True, check=check).stdout


def peak_mb(command: list[object]) -> float:
    return int(run([sys.executable, "-c", _REPORT_PEAK, *command])) * 1024 / 1e6
