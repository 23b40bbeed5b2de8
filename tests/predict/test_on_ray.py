"""`predict --ray` and a sweep, on a local instance and on two nodes."""

import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import golden
from support.launchers import offline_environment

pytestmark = pytest.mark.slow
PREDICT = [sys.executable, "-m", "tfserve_export", "predict"]
# `ray start` adds no second node to an instance that is kept on loopback; Ray's class for tests is made for that.
TWO_NODES = """
import pathlib, signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
pathlib.Path("address").write_text(cluster.address)
signal.pause()
"""


@pytest.fixture
def offline():
    return offline_environment() | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local"}


@pytest.fixture
def cluster(offline):
    """The process that holds two nodes, with a processor each. `offline` then names their cluster."""
    offline["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # the nodes of a cluster must share one
    holder = psutil.Popen([sys.executable, "-c", TWO_NODES], env=offline)
    try:
        offline["RAY_ADDRESS"] = wait_for(lambda: Path("address").exists() and Path("address").read_text(), holder)
        yield holder
    finally:
        stop(holder)


def stop(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def busy_worker(cluster):
    for child in cluster.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "RayWorker" in (title := " ".join(child.cmdline())) and ".submit" in title:
                return child
    return None


def save_wine(count):
    """The golden rows again and again, with every thousandth one spoilt."""
    x = np.resize(golden("dense")["x"], (count, 13))
    x[::1000, 0] = np.nan
    pq.write_table(pa.table({f"x{at}": x[:, at] for at in range(13)}), "wine.parquet")


def test_a_local_instance_reports_bad_input_plainly(shipped, offline):
    save_wine(10)
    Path("broken.parquet").write_text("no")
    arguments = [shipped["dense_binary"].path, "wine.parquet", "broken.parquet", "--ray", "--output", "out.csv"]
    run = subprocess.run([*PREDICT, *arguments], env=offline, capture_output=True, text=True, timeout=300)
    assert (run.returncode, Path("out.csv").exists(), "Traceback" in run.stderr) == (2, False, False), run.stderr
    assert "broken.parquet cannot be read as Parquet" in run.stderr


def test_every_row_is_answered_once_though_a_worker_is_killed(cli, shipped, offline, cluster):
    save_wine(count := 400_000)
    arguments = [shipped["dense_binary"].path, "wine.parquet", "--batch-size", "32"]
    with psutil.Popen([*PREDICT, *arguments, "--ray", "--output", "ray.parquet"], env=offline) as run:
        try:
            wait_for(lambda: any(each.stat().st_size > 1000 for each in Path().glob(".predict-*/draft")), run)
            wait_for(lambda: busy_worker(cluster), run).kill()
            assert not Path("ray.parquet").exists()
            assert run.wait(300) == 2
        finally:
            stop(run)
    table = pq.read_table("ray.parquet")
    np.testing.assert_array_equal(table["key"], np.arange(count))
    expected = np.resize(golden("dense")["probability"], count)
    expected[::1000] = np.nan
    scores = [each[0] if each else np.nan for each in table["score"].to_pylist()]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    cli("predict", *arguments, "--output", "here.parquet")
    assert table.equals(pq.read_table("here.parquet"))


def test_a_run_ends_when_its_workers_keep_dying(shipped, offline, cluster):
    save_wine(400_000)
    arguments = [shipped["dense_binary"].path, "wine.parquet", "--batch-size", "1", "--ray", "--output", "ray.parquet"]
    with Path("errors").open("w") as errors, psutil.Popen([*PREDICT, *arguments], env=offline, stderr=errors) as run:
        try:
            deadline = time.monotonic() + 200
            while run.poll() is None:
                assert time.monotonic() < deadline
                if worker := busy_worker(cluster):
                    with suppress(psutil.NoSuchProcess):
                        worker.kill()
                time.sleep(0.05)
        finally:
            stop(run)
    assert (run.returncode, "Ray could not finish" in Path("errors").read_text()) == (2, True)
    assert not Path("ray.parquet").exists()


def test_a_sweep_joins_the_cluster(offline, cluster):
    address = f"hydra.launcher.ray.init.address={offline['RAY_ADDRESS']}"
    command = [sys.executable, "-m", "tfserve_export", "-m", "+recipe=dense_binary", "hydra/launcher=ray", address]
    run = subprocess.run(command, env=offline, capture_output=True, text=True, timeout=300)
    assert "Publish the winner" in run.stdout, run.stderr
