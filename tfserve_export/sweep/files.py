"""A sweep's results as CSV, and as one HTML page that needs no other file."""

import csv
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tfserve_export.core.phrases import size_text
from tfserve_export.core.scores import MEASURES, score_text
from tfserve_export.data.table import as_text
from tfserve_export.sweep.ranking import Ranking

_METRICS = (*MEASURES, "rmse", "samples", "latency_ms", "bytes")
_LAST_COLUMNS = ("latency_while_others_ran", "checks", "path", "error")
_TICKS = 5


def write_csv(ranking: Ranking, file: Path) -> None:
    entries = ranking.entries
    metrics = [name for name in _METRICS if any(name in entry.outcome.metrics for entry in entries)]
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["rank", "job", *entries[0].settings, *metrics, *_LAST_COLUMNS])
        for entry in entries:
            outcome, settings = entry.outcome, map(as_text, entry.settings.values())
            numbers = [outcome.metrics.get(name) for name in metrics]
            texts = map(as_text, (entry.checks, outcome.path, outcome.error))
            writer.writerow([entry.rank, outcome.job, *settings, *numbers, entry.shared_machine, *texts])


def write_html(ranking: Ranking, publish_command: str, file: Path) -> None:
    measure = ranking.measure or "bytes"
    title = MEASURES.get(measure, "size")
    tick_text = partial(score_text, measure) if ranking.measure else size_text
    passed = [entry for entry in ranking.entries if entry.rank and measure in entry.outcome.metrics]
    latencies, scores = ([entry.outcome.metrics[name] for entry in passed] for name in ("latency_ms", measure))
    x, y = _Axis.around(latencies, from_zero=True), _Axis.around(scores, from_zero=not ranking.measure)
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = pages.get_template("report.html").render(
        ranking=ranking,
        table=ranking.table(),
        command=publish_command,
        points=list(zip(passed, map(x.place, latencies), map(y.place, scores), strict=True)),
        x_ticks=[(x.place(value), f"{value:.3g}") for value in x.ticks()],
        y_ticks=[(y.place(value), tick_text(value)) for value in y.ticks()],
        y_title=title[0].upper() + title[1:],
    )
    file.write_text(page, encoding="utf-8")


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
        """Where a value lies on the axis, from 0 to 1."""
        return (value - self.low) / (self.step * self.steps)

    def ticks(self) -> list[float]:
        return [self.low + index * self.step for index in range(self.steps + 1)]
