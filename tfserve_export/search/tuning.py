"""Find by timing which exact passes slow a model down on this machine."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.artefacts.savedmodel.write import Servable, write_saved_model
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, cycled
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.execute import RUN_ERRORS, reason

SECONDS = 300  # after which no further pass is tried
RACE_SECONDS = 2
MIN_GAIN = 1.03  # two loads of one model can differ by less
_MIN_ROUNDS, _MAX_ROUNDS = 7, 1000  # seven wins in a row are luck less than once in a hundred times
_SURE = 2.33  # standard deviations, for the same odds
_FAILURES = (*RUN_ERRORS, CheckFailed, RequestError)

clock = time.perf_counter


@dataclass(frozen=True)
class Tuned:
    skip: tuple[str, ...]
    finding: Finding


@dataclass(frozen=True)
class Tuner:
    """Leaves out one pass after another, and keeps each gain. At most two models are loaded at a time."""

    without: Callable[[Sequence[str]], Servable]
    request: Batch
    batch_sizes: Sequence[int]
    progress: Callable[[str], None]

    def tune(self, names: Sequence[str], skip: Sequence[str]) -> Tuned:
        """`names` are the passes to try without, and `skip` those that the recipe leaves out already."""
        deadline, gains, untimed = clock() + SECONDS, dict[str, float](), dict[str, str]()
        best: LoadedModel | None = None
        with ExitStack() as held:
            for name in names:
                if clock() > deadline:
                    untimed[name] = "time ran out"
                    continue
                self.progress(f'Timing it without "{name}"')
                with ExitStack() as trial:
                    try:
                        best = best or held.enter_context(self._loaded([*skip, *gains]))
                        rival = trial.enter_context(self._loaded([*skip, *gains, name]))
                        gain = self._race(best, rival)
                    except _FAILURES as cause:  # the proof deals with a pass that is at fault
                        untimed[name] = reason(cause)
                        continue
                    if gain:
                        held.close()
                        best, gains[name] = rival, gain
                        held.enter_context(trial.pop_all())
        return Tuned((*skip, *gains), self._finding(names, skip, gains, untimed))

    def _loaded(self, skip: Sequence[str]) -> LoadedModel:
        with tempfile.TemporaryDirectory() as folder:
            write_saved_model(self.without(skip), Path(folder), constants=True, collections=False)
            return LoadedModel(read_saved_model(Path(folder)))

    def _race(self, best: LoadedModel, rival: LoadedModel) -> float | None:
        """How many times faster the rival is, if it surely is. Each batch size counts the same."""
        self._round(best, rival)  # kernels are chosen on the first run of each shape
        ratios: list[float] = []
        deadline = clock() + RACE_SECONDS
        while len(ratios) < _MAX_ROUNDS and (
            clock() < deadline or (len(ratios) < _MIN_ROUNDS and min(ratios, default=2) > 1)
        ):
            ratios.append(1 / self._round(rival, best) if len(ratios) % 2 else self._round(best, rival))
        wins, gain = sum(ratio > 1 for ratio in ratios), statistics.median(ratios)
        is_sure = 2 * wins - len(ratios) > _SURE * math.sqrt(len(ratios))
        return gain if is_sure and gain >= MIN_GAIN else None

    def _round(self, first: LoadedModel, second: LoadedModel) -> float:
        batches = (cycled(self.request, size) for size in self.batch_sizes)
        return statistics.geometric_mean(seconds_for(first, batch) / seconds_for(second, batch) for batch in batches)

    def _finding(
        self, names: Sequence[str], skip: Sequence[str], gains: dict[str, float], untimed: dict[str, str]
    ) -> Finding:
        faster = [f'{gain:.2f}x as fast without "{name}"' for name, gain in gains.items()]
        if not names:
            message = "No optional pass changes this model, so there was nothing to time"
        else:
            outcome = listing(faster, len(faster)) if faster else "no faster without any pass that was timed"
            message = f"In batches of {listing(self.batch_sizes)}, it is {outcome}"
        line = "optimize.skip=[" + ",".join([*skip, *gains]) + "]"
        repeat = f"To repeat the choice, replace optimize=tune with '{line}'"
        if untimed:
            causes = "; ".join(f'"{name}" ({cause})' for name, cause in untimed.items())
            return warning("tune", f"{message}. Kept without timing: {causes}.", f"{repeat}.")
        return ok("tune", f"{message}. {repeat}")


def seconds_for(model: LoadedModel, batch: Batch) -> float:
    start = clock()
    model.run(batch)
    return clock() - start
