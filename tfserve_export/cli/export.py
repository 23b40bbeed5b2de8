"""The main command: one export, or with -m a sweep."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tfserve_export.cli import terminal
from tfserve_export.cli.completion import complete
from tfserve_export.cli.help import show_help
from tfserve_export.cli.json_output import prints_to_stderr, show_result
from tfserve_export.cli.signals import interruptible
from tfserve_export.cli.sweep import EndedSweep, SweepStart, refuse_listed_intervals, show_ranking
from tfserve_export.config.arguments import as_typed, for_hydra
from tfserve_export.config.compose import hydra_ready, to_config
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.paths import CONF
from tfserve_export.core.report import Export
from tfserve_export.sweep.objective import objective
from tfserve_export.sweep.outcome import record

_COMPLETION = {"-sc", "--shell-completion"}


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        show_help([each for each in arguments if "=" in each and "-m" not in arguments])
        return 0
    if _COMPLETION & set(arguments):
        complete([each for each in arguments if each not in _COMPLETION])
        return 0
    as_json = "--json" in arguments
    with prints_to_stderr() if as_json else nullcontext():
        result = _result([each for each in arguments if each != "--json"])
    if isinstance(result, EndedSweep):
        return show_ranking(result, as_json=as_json)
    if not isinstance(result, Export):
        if as_json:
            raise InputError("Nothing was exported, so --json has no result. Check the flags; standard error has more.")
        return result
    if as_json:
        show_result({"ok": True, "exit_code": 0} | vars(result) | {"path": str(result.path)})
    else:
        from tfserve_export.cli.summary import show_export

        show_export(result)
    return 0


def _result(arguments: list[str]) -> Export | EndedSweep | int:
    """An exit code where Hydra ran no job, as after its own flags."""
    results: list[Export | ExportError] = []

    def job(composed: DictConfig) -> float | None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return _sweep_job(composed)
        try:
            results.append(_single(composed))
        except ExportError as failure:  # here, or Hydra would add a line of its own
            results.append(failure)
        return None

    SweepStart.folder, SweepStart.listed = None, ()
    try:
        with interruptible():
            _run_hydra(job, arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as cause:
        if SweepStart.folder is None:
            raise
        # Jobs keep their failures to themselves, so this is a signal, or comes from the sweeper or the launcher.
        ours = (
            cause if isinstance(cause, ExportError) else InputError(f"The sweep stopped: {str(cause) or repr(cause)}")
        )
        return EndedSweep(SweepStart.folder, ours)
    if SweepStart.folder is not None:
        return EndedSweep(SweepStart.folder, None)
    if not results:
        return 0
    if isinstance(results[0], ExportError):
        raise results[0]
    return results[0]


def _run_hydra(job: Callable[[DictConfig], float | None], arguments: list[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print a traceback, and exit with 1 whatever went wrong
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    own_arguments, sys.argv[1:] = sys.argv[1:], for_hydra(arguments)
    try:
        with hydra_ready():
            try:
                hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")(job)()
            except HydraException:
                refuse_listed_intervals()
                raise
    finally:
        sys.argv[1:] = own_arguments


def _sweep_job(composed: DictConfig) -> float:
    context = HydraConfig.get()
    overrides = list(context.overrides.task)
    terminal.say(f"Job {context.job.num}: {' '.join(map(as_typed, overrides))}", stderr=True)
    folder = Path(context.runtime.output_dir)
    outcome = record(folder, context.job.num, overrides, lambda: _trial(composed, folder))
    return objective(outcome, maximize="maximize" in str(_direction()))


def _direction() -> object:
    return OmegaConf.select(HydraConfig.get().sweeper, "direction")


def _single(composed: DictConfig) -> Export:
    config = to_config(composed, HydraConfig.get())
    with terminal.progress() as show_stage:
        from tfserve_export import pipeline
        from tfserve_export.core import memory

        if not config.optimize.tune:
            memory.return_large_blocks_at_once()
        return pipeline.run(config, show_stage)


def _trial(composed: DictConfig, folder: Path) -> Export:
    if OmegaConf.is_list(_direction()):
        raise InputError(f"hydra.sweeper.direction is {_direction()}, but a job has one score. Leave it out.")
    config = to_config(composed, HydraConfig.get())
    terminal.load_tensorflow()
    from tfserve_export import pipeline

    return pipeline.run(config, trial_dir=folder)
