"""Settings under which Hydra's launchers stay on this machine."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

LAUNCHERS = {
    "joblib": ["hydra.launcher.n_jobs=2"],
    "ray": [
        "hydra.launcher.ray.init.address=local",
        "+hydra.launcher.ray.init.num_cpus=2",
        "+hydra.launcher.ray.init.include_dashboard=false",
    ],
}


def offline_environment():
    # Ray asks the cloud's metadata address who it runs on unless this file exists, and looks for a route to the
    # internet unless it is told that it is no cluster.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {"HOME": str(Path.cwd()), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


_HEAD_NODE = """
import ray, sys
started = ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=80_000_000)
print(started.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@contextmanager
def ray_cluster():
    """The address of a cluster of one node, which ends when its standard input is closed."""
    environment = offline_environment() | {"RAY_USAGE_STATS_ENABLED": "0"}
    with subprocess.Popen(
        [sys.executable, "-c", _HEAD_NODE], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address
