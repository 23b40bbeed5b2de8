"""The end of a sweep: the ranking, its files, and the command that publishes the winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, flag_override

from tfserve_export.cli.json_output import show_result
from tfserve_export.cli.terminal import aligned, command, section, short, show_error
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.sweep.outcome import read_outcomes
from tfserve_export.sweep.ranking import Ranking, rank

_REPORTS = ("results.csv", "report.html")


class SweepStart(Callback):
    """Learns a sweep's settings, which Hydra tells only its callbacks. conf/config.yaml names this class."""

    folder: ClassVar[Path | None] = None
    listed: ClassVar[Sequence[str]] = ()  # the overrides, where the sweeper only lists their values and cannot search

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        SweepStart.folder = Path(config.hydra.sweep.dir).absolute()
        sweeper = config.hydra.sweeper
        if sweeper._target_.endswith(".BasicSweeper"):
            params = [f"{key}={value}" for key, value in (sweeper.params or {}).items()]
            SweepStart.listed = [*params, *config.hydra.overrides.task]


def refuse_listed_intervals() -> None:
    """Say what to do about an interval that Hydra's own sweeper has refused."""
    overrides = OverridesParser.create().parse_overrides(list(SweepStart.listed))
    if any(each.is_interval_sweep() for each in overrides):
        raise InputError("interval(...) needs a sweeper that searches. Add hydra/sweeper=optuna, or list the values.")


@dataclass(frozen=True)
class EndedSweep:
    folder: Path
    stopped_by: ExportError | None  # where not every job ran


class RayClusterSettings(Callback):
    """Lets Hydra's Ray launcher join a cluster. conf/config.yaml names this class.

    Unless the key is there, the launcher sets object_store_memory, which Ray refuses for a cluster that is running.
    """

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if config.hydra.launcher._target_.endswith(".RayLauncher"):
            settings = config.hydra.launcher.ray.init
            with flag_override(settings, ["readonly", "struct"], False):
                settings.setdefault("object_store_memory", None)


def show_ranking(sweep: EndedSweep, *, as_json: bool) -> int:
    """The exit code: that of whatever stopped the sweep, or else of the job that failed worst."""
    from tfserve_export.sweep.files import write_csv, write_html

    folder, stopped_by = sweep.folder, sweep.stopped_by
    outcomes = read_outcomes(folder)
    if not outcomes:
        raise stopped_by or InputError(
            f"No job left its result in {folder}. Jobs on other machines need export_dir on a shared file system."
        )
    ranking = rank(outcomes)
    publish = command(*ranking.publishing_arguments())
    table, page = (folder / name for name in _REPORTS)
    write_csv(ranking, table)
    write_html(ranking, publish, page)
    exit_code = stopped_by.exit_code if stopped_by else max(outcome.exit_code for outcome in outcomes)
    if stopped_by:
        show_error(ExportError(f"{stopped_by}\nOnly the jobs that finished are ranked."))
    if as_json:
        ending = {"ok": not exit_code, "exit_code": exit_code, "error": stopped_by and str(stopped_by)}
        show_result(ending | {"folder": str(folder)} | _as_data(ranking))
        return exit_code
    section(ranking.basis, filter(None, [*aligned(ranking.table()), ranking.note]))
    section("Failed", (f"Job {each.outcome.job}: {each.outcome.error}" for each in ranking.entries if not each.rank))
    section("Reports", map(short, (table, page)))
    if ranking.winner:
        section("Publish the winner", [publish])
    return exit_code


def _as_data(ranking: Ranking) -> dict[str, Any]:
    jobs = [
        {
            "rank": entry.rank,
            "job": entry.outcome.job,
            "settings": entry.settings,
            "exit_code": entry.outcome.exit_code,
            "error": entry.outcome.error or None,
            "path": entry.outcome.path or None,
            "warnings": entry.outcome.warnings,
            "metrics": entry.outcome.metrics,
            "latency_while_others_ran": entry.shared_machine,
        }
        for entry in ranking.entries
    ]
    publish = ranking.publishing_arguments() if ranking.winner else None
    return {"measure": ranking.measure, "jobs": jobs, "publish": publish}
