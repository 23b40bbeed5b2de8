"""Latency and throughput of a loaded model, without a network in between."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel.read import REEXPORT, chosen, read_saved_model
from tfserve_export.artefacts.savedmodel.warmup import recorded_requests
from tfserve_export.artefacts.served import load_as_served
from tfserve_export.core.errors import InputError
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, cycled
from tfserve_export.data.codec import RequestError
from tfserve_export.data.records import RecordReader, first_samples, stacked
from tfserve_export.graph.examples import NothingRuns

_MIN_RUNS = 5


@dataclass(frozen=True)
class Timing:
    batch_size: int
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    rows_per_second: float


def bench(
    folder: Path,
    key: str,
    batch_sizes: list[int],
    seconds: float,
    samples: Path | None,
    progress: Callable[[str], None],
) -> list[Timing]:
    """Time the file of a version that a server would run."""
    timings = []
    with load_as_served(folder) as model:
        given = _given_rows(model, key, samples, max(batch_sizes))
        try:
            rows = model.try_out(key, read_saved_model(folder).graph, given).inputs
            for size in batch_sizes:
                progress(f"Timing batches of {size}")
                timings.append(measure(model.runner(key), rows, batch_size=size, seconds=seconds))
        except (NothingRuns, RequestError) as cause:
            remedy = (
                "`predict` on the samples names the ones at fault." if samples else "Give real inputs with --samples."
            )
            raise InputError(f"{key} does not run: {cause}. {remedy}") from cause
    return timings


def _given_rows(model: LoadedArtefact, key: str, samples: Path | None, most: int) -> Batch:
    """The user's samples, else the version's warm-up rows. Empty where rows have to be made up."""
    signature = chosen(model.signatures, key)
    if not all(port.shape is None or port.has_free_batch for port in signature.inputs.values()):
        raise InputError(f"{key} has no free batch axis, so there are no batch sizes to compare. {REEXPORT}")
    if samples:
        return stacked(first_samples(RecordReader(signature.inputs, signature.keys), samples, most, most)[0])
    recorded = recorded_requests(model.folder).get(key, {})
    return {alias: values for alias, values in recorded.items() if alias in signature.inputs}


def measure(run: Runner, rows: Batch, *, batch_size: int, seconds: float) -> Timing:
    """Time requests of one size for `seconds`."""
    batch = cycled(rows, batch_size)
    run(batch)  # kernels are chosen on the first run of each shape
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _MIN_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - start)
    p50, p90, p99 = (np.percentile(times, (50, 90, 99)) * 1000).tolist()
    return Timing(
        batch_size=batch_size,
        runs=len(times),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        rows_per_second=batch_size * len(times) / sum(times),
    )
