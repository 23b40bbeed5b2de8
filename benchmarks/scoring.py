"""Score 100,000 and 1,000,000 Parquet rows here and on Ray: python benchmarks/scoring.py"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import tfserve_export
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.cli import main as command
from tfserve_export.core.tensors import take

BATCH = 1024  # what `predict --output` chooses for this model


def model_seconds(model: LoadedModel, x: np.ndarray) -> float:
    """With the rows in memory, and the answers dropped."""
    feeds, start = {"x": x, "key": np.arange(len(x))}, time.perf_counter()
    for low in range(0, len(x), BATCH):
        model.run(take(feeds, slice(low, low + BATCH)))
    return time.perf_counter() - start


def command_seconds(arguments: list[str]) -> float:
    """With TensorFlow imported already. Loading the model counts."""
    start = time.perf_counter()
    assert command(arguments) == 0
    return time.perf_counter() - start


def whole_process(arguments: list[str], home: Path) -> tuple[float, float]:
    """Seconds, and the peak in MB of the proportional set sizes of all its processes together."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud's metadata address who it runs on
    offline = {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": "local"}
    start, peak = time.perf_counter(), 0
    run = psutil.Popen(
        [sys.executable, "-m", "tfserve_export", *arguments], env=os.environ | offline, stdout=subprocess.DEVNULL
    )
    while run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_full_info().pss for each in [run, *run.children(recursive=True)]))
        time.sleep(0.5 if "--ray" in arguments else 0.05)
    assert run.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def main(folder: Path) -> None:
    version = tfserve_export.export("+recipe=dense_binary", f"export_dir={folder}").path
    model = LoadedModel.load(version)
    for count in (100_000, 1_000_000):
        x = np.random.default_rng(0).standard_normal((count, 13), "float32")
        pq.write_table(pa.table({f"x{at}": x[:, at] for at in range(13)}), folder / "rows.parquet")
        arguments = ["predict", str(version), str(folder / "rows.parquet"), "--output"]
        here, on_ray = [*arguments, str(folder / "here.parquet")], [*arguments, str(folder / "ray.parquet"), "--ray"]
        own, ours = np.median([(model_seconds(model, x), command_seconds(here)) for _ in range(3)], axis=0)
        print(f"{count:,} rows: the model {count / own:,.0f} rows/s, predict {count / ours:,.0f} ({own / ours:.2f})")
        for name, each in (("here", here), ("on Ray", on_ray)):
            seconds, peak = whole_process(each, folder)
            print(f"  {name}: {seconds:.1f} s, {count / seconds:,.0f} rows/s ({own / seconds:.3f}), {peak:,.0f} MB")
        assert pq.read_table(folder / "here.parquet").equals(pq.read_table(folder / "ray.parquet"))
        print("  the results are equal", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
