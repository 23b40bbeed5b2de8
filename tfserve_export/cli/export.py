"""The main command: one export, or with -m a sweep."""

import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from tfserve_export.cli import terminal
from tfserve_export.cli.summary import show_export
from tfserve_export.config.arguments import for_hydra
from tfserve_export.config.compose import hydra_ready, to_config
from tfserve_export.paths import CONF


def main(arguments: list[str]) -> int:
    # Hydra reads sys.argv, and would otherwise print a traceback and exit with 1 whatever went wrong.
    own_arguments, sys.argv[1:] = sys.argv[1:], for_hydra(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        with hydra_ready():
            hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")(job)()
    except SystemExit as stop:  # after --help, and at the end of a sweep
        return int(stop.code or 0)
    finally:
        sys.argv[1:] = own_arguments
    return 0


def job(composed: DictConfig) -> None:
    config = to_config(composed, HydraConfig.get().runtime.choices.get("recipe"))
    with terminal.progress() as show_stage:
        from tfserve_export import engine

        export = engine.run(config, show_stage)
    show_export(export)
