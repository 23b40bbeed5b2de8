"""Settings under which Hydra's launchers stay on this machine."""

import os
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
