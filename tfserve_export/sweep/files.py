"""A sweep's results as CSV, and as one HTML page that needs no other file."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tfserve_export.phrases import size_text
from tfserve_export.sweep.ranking import SHARED_NOTE, Ranking, score_text

_METRICS = ("accuracy", "mae", "rmse", "samples", "latency_ms", "bytes")
_TICKS = 5


def write_csv(ranking: Ranking, file: Path) -> None:
    entries = ranking.entries
    metrics = [name for name in _METRICS if any(name in entry.outcome.metrics for entry in entries)]
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(
            ["rank", "job", *entries[0].settings, *metrics, "latency_while_others_ran", "checks", "path", "error"]
        )
        for entry in entries:
            outcome = entry.outcome
            numbers = [outcome.metrics.get(name) for name in metrics]
            texts = map(_as_text, (entry.checks, outcome.path, outcome.error))
            writer.writerow(
                [
                    entry.rank,
                    outcome.job,
                    *map(_as_text, entry.settings.values()),
                    *numbers,
                    entry.shared_machine,
                    *texts,
                ]
            )


def write_html(ranking: Ranking, publish_command: str, file: Path) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    passed = [
        entry for entry in ranking.entries if entry.rank and (ranking.measure or "bytes") in entry.outcome.metrics
    ]
    measure = ranking.measure or "bytes"
    x = _Axis.around([entry.outcome.metrics["latency_ms"] for entry in passed], from_zero=True)
    y = _Axis.around([entry.outcome.metrics[measure] for entry in passed], from_zero=not ranking.measure)
    page = templates.get_template("report.html").render(
        ranking=ranking,
        table=ranking.table(),
        command=publish_command,
        note=SHARED_NOTE if any(entry.shared_machine for entry in ranking.entries) else "",
        points=[
            (entry, x.place(entry.outcome.metrics["latency_ms"]), y.place(entry.outcome.metrics[measure]))
            for entry in passed
        ],
        x_ticks=[(x.place(value), f"{value:.3g}") for value in x.ticks()],
        y_ticks=[
            (y.place(value), score_text(measure, value) if ranking.measure else size_text(value)) for value in y.ticks()
        ],
        y_title={"accuracy": "Accuracy", "mae": "Mean absolute error", "bytes": "Size"}[measure],
    )
    file.write_text(page, encoding="utf-8")


def _as_text(cell: str) -> str:
    """A spreadsheet would take these beginnings for a formula."""
    return (
        f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"-[\d.]+", cell) else cell
    )


@dataclass(frozen=True)
class _Axis:
    low: float
    step: float
    steps: int

    @classmethod
    def around(cls, values: list[float], *, from_zero: bool) -> "_Axis":
        """Round ticks that enclose the values."""
        low, high = 0 if from_zero else min(values, default=0), max(values, default=1)
        rough = (high - low or abs(high) / 10 or 1) / _TICKS
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        first = math.floor(low / step)
        return cls(first * step, step, max(math.ceil(high / step) - first, 1))

    def place(self, value: float) -> float:
        """From 0 to 1."""
        return (value - self.low) / (self.step * self.steps)

    def ticks(self) -> list[float]:
        return [self.low + index * self.step for index in range(self.steps + 1)]
