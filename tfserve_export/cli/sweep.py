"""The end of a sweep: the ranking, its files, and the command that publishes the winner."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from tfserve_export.cli.terminal import aligned, command, say, section, short


class ShowRanking(Callback):
    """conf/config.yaml names this class."""

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        # Hydra turns a callback's exceptions into warnings, and has no other way to set the exit code.
        raise SystemExit(show_ranking(Path(config.hydra.sweep.dir)))


def show_ranking(folder: Path) -> int:
    """The exit code: that of the job that failed worst."""
    from tfserve_export.sweep.files import write_csv, write_html
    from tfserve_export.sweep.outcome import read_outcomes
    from tfserve_export.sweep.ranking import rank

    if not (outcomes := read_outcomes(folder)):
        say(
            f"No job left its result in {folder}. Jobs on other machines need export_dir on a shared file system.",
            stderr=True,
        )
        return 2
    ranking = rank(outcomes)
    publish = command(*ranking.publishing_arguments())
    write_csv(ranking, folder / "results.csv")
    write_html(ranking, publish, folder / "report.html")
    section(ranking.basis, filter(None, [*aligned(ranking.table()), ranking.note]))
    section("Failed", (f"Job {each.outcome.job}: {each.outcome.error}" for each in ranking.entries if not each.rank))
    section("Reports", (short(folder / name) for name in ("results.csv", "report.html")))
    if ranking.winner:
        section("Publish the winner", [publish])
    return max(outcome.exit_code for outcome in outcomes)
