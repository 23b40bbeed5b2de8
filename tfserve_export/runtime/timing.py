"""Latency and throughput of a loaded model, without a network in between."""

import time
from dataclasses import dataclass

import numpy as np

from tfserve_export.runtime.model import Model
from tfserve_export.tensors import DEFAULT_SIGNATURE, Batch, cycled

_MIN_RUNS = 5


@dataclass(frozen=True)
class Timing:
    batch_size: int
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    rows_per_second: float


def measure(model: Model, rows: Batch, batch_size: int, seconds: float, key: str = DEFAULT_SIGNATURE) -> Timing:
    batch = cycled(rows, batch_size)
    model.run(batch, key)  # kernels are chosen on the first run of each shape
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _MIN_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(batch, key)
        times.append(time.perf_counter() - start)
    p50, p90, p99 = (np.percentile(times, (50, 90, 99)) * 1000).tolist()
    return Timing(batch_size, len(times), p50, p90, p99, batch_size * len(times) / sum(times))
