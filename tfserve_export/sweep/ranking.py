"""Rank a sweep's jobs, and lay them out as one table."""

import math
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser

from tfserve_export.config.arguments import as_typed
from tfserve_export.core.phrases import counted, size_text
from tfserve_export.core.scores import MEASURES, measure_of, merit, score_text
from tfserve_export.sweep.outcome import Outcome

_SHARED_NOTE = (
    "* Measured while other jobs ran, so too high by an unknown amount, and not used for ranking. Compare with `bench`."
)


@dataclass(frozen=True)
class Entry:
    rank: int | None  # None for a job that failed
    outcome: Outcome
    settings: dict[str, str]  # those that differ between jobs
    shared_machine: bool

    @property
    def checks(self) -> str:
        if self.outcome.exit_code:
            return "failed"
        return f"passed, {counted(len(self.outcome.warnings), 'warning')}" if self.outcome.warnings else "passed"


@dataclass(frozen=True)
class Ranking:
    entries: list[Entry]
    measure: str | None  # one of MEASURES, where the samples had labels

    @property
    def winner(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.rank == 1), None)

    @property
    def basis(self) -> str:
        first = f"{MEASURES[self.measure]}, then " if self.measure else ""
        rest = "size" if self.note else "latency at batch 1"
        advice = "" if self.measure else " Add labelled verify.samples to rank by accuracy."
        return f"Ranked by {first}{rest}.{advice}"

    @property
    def note(self) -> str:
        return _SHARED_NOTE if any(entry.shared_machine for entry in self.entries) else ""

    def publishing_arguments(self) -> list[str]:
        return [as_typed(override) for override in self.winner.outcome.overrides] if self.winner else []

    def table(self) -> list[list[str]]:
        """The ranking as rows of text for people, headings first."""
        keys = list(self.entries[0].settings)
        rows = [["rank", "job", *keys, *filter(None, [self.measure]), "latency", "size", "checks"]]
        return rows + [self._row(entry) for entry in self.entries]

    def _row(self, entry: Entry) -> list[str]:
        metrics = entry.outcome.metrics
        cells = [str(entry.rank or "-"), str(entry.outcome.job), *entry.settings.values()]
        if self.measure:
            cells.append(score_text(self.measure, metrics[self.measure]) if self.measure in metrics else "-")
        if not metrics:
            return [*cells, "-", "-", entry.checks]
        latency = f"{metrics['latency_ms']:.2f} ms{'*' if entry.shared_machine else ''}"
        return [*cells, latency, size_text(metrics["bytes"]), entry.checks]


def rank(outcomes: list[Outcome]) -> Ranking:
    shared = {
        each.job
        for each in outcomes
        for other in outcomes
        if other is not each and other.started < each.ended and each.started < other.ended
    }

    measure = measure_of({name: value for each in outcomes for name, value in each.metrics.items()})

    def order(outcome: Outcome) -> tuple[float, ...]:
        metrics = outcome.metrics
        latency = 0 if shared else metrics.get("latency_ms", 0)
        return (
            bool(outcome.exit_code),
            -merit(measure, metrics[measure]) if measure and measure in metrics else math.inf,
            latency,
            metrics.get("bytes", 0),
            outcome.job,
        )

    ordered = sorted(outcomes, key=order)
    settings = [_settings(outcome) for outcome in ordered]
    all_keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in all_keys if len({each.get(key) for each in settings}) > 1]
    entries = []
    for place, (outcome, own) in enumerate(zip(ordered, settings, strict=True), 1):
        passed, shown = not outcome.exit_code, {key: own.get(key, "") for key in differing}
        entries.append(Entry(place if passed else None, outcome, shown, passed and outcome.job in shared))
    return Ranking(entries, measure)


def _settings(outcome: Outcome) -> dict[str, str]:
    parsed = OverridesParser.create().parse_overrides(outcome.overrides)
    texts = {}
    for each in parsed:
        value = each.value()
        texts[each.key_or_group] = value if isinstance(value, str) else each.get_value_element_as_str()
    return texts
