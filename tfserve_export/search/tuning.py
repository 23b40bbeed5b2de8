"""Find by timing which exact passes slow a model down on this machine."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tfserve_export.artefacts.base import Artefact, LoadedArtefact
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.progress import Progress
from tfserve_export.core.tensors import Batch, cycled
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.passes.manager import run_passes
from tfserve_export.stages.plan import Plan
from tfserve_export.stages.rewrite import chosen_passes

SECONDS = 300  # after which no further pass is tried
RACE_SECONDS = 2
MIN_GAIN = 1.03  # two loads of one model can differ by less
_MIN_ROUNDS, _MAX_ROUNDS = 7, 1000  # seven wins in a row are luck less than once in a hundred times
_SURE = 2.33  # standard deviations, for the same odds
_FAILURES = (*RUN_ERRORS, CheckFailed, RequestError)

clock = time.perf_counter


def tuned(plan: Plan, artefact: Artefact, progress: Progress) -> Plan:
    """The plan without the exact passes that slow this model down, if `optimize.tune` asks for that."""
    if not plan.config.optimize.tune:
        return plan
    evidence = plan.study.evidence
    request = evidence.ordinary_request()

    def loaded_without(skip: Sequence[str]) -> LoadedArtefact:
        passes = chosen_passes(_skipping(plan, skip), artefact)
        network = run_passes(passes.lossy, passes.faithful_network())
        with tempfile.TemporaryDirectory() as folder:
            artefact.write(plan.interface.assemble(network, request, evidence.examples[0].answers), Path(folder))
            return artefact.load(Path(folder))

    batch_sizes = sorted(set(plan.config.serving.warmup_batches)) or [1]
    tuner = Tuner(loaded_without=loaded_without, request=request, batch_sizes=batch_sizes, progress=progress)
    # The last passes are the likeliest to depend on the CPU, and time may run out.
    last_first = chosen_passes(plan, artefact).at_work()[::-1]
    choice = tuner.tune(last_first, plan.config.optimize.skip)
    return _skipping(plan, choice.skip).with_findings([choice.finding])


def _skipping(plan: Plan, names: Sequence[str]) -> Plan:
    optimize = plan.config.optimize.model_copy(update={"skip": tuple(names), "tune": False})
    return replace(plan, config=plan.config.model_copy(update={"optimize": optimize}))


@dataclass(frozen=True)
class Tuned:
    skip: tuple[str, ...]
    finding: Finding


@dataclass(frozen=True)
class Tuner:
    """Leaves out one pass after another, and keeps each gain. At most two models are loaded at a time."""

    loaded_without: Callable[[Sequence[str]], LoadedArtefact]
    request: Batch
    batch_sizes: Sequence[int]
    progress: Progress

    def tune(self, names: Sequence[str], skip: Sequence[str]) -> Tuned:
        """Time the model without each of `names` in turn. The recipe leaves out those of `skip` already."""
        deadline = clock() + SECONDS
        gains: dict[str, float] = {}
        untimed: dict[str, str] = {}  # the reason, by pass
        best: LoadedArtefact | None = None
        with ExitStack() as held:
            for name in names:
                if clock() > deadline:
                    untimed[name] = "time ran out"
                    continue
                self.progress(f'Timing it without "{name}"')
                with ExitStack() as trial:
                    try:
                        best = best or held.enter_context(self.loaded_without([*skip, *gains]))
                        rival = trial.enter_context(self.loaded_without([*skip, *gains, name]))
                        gain = self._race(best, rival)
                    except _FAILURES as cause:  # the proof deals with a pass that is at fault
                        untimed[name] = reason(cause)
                        continue
                    if gain:
                        held.close()
                        best, gains[name] = rival, gain
                        held.enter_context(trial.pop_all())
        return Tuned((*skip, *gains), self._finding(names, skip, gains, untimed))

    def _race(self, best: LoadedArtefact, rival: LoadedArtefact) -> float | None:
        """How many times faster the rival is, if it surely is. Each batch size counts the same."""
        self._round(best, rival)  # kernels are chosen on the first run of each shape
        ratios: list[float] = []
        deadline = clock() + RACE_SECONDS
        while len(ratios) < _MAX_ROUNDS:
            needs_more_wins = len(ratios) < _MIN_ROUNDS and all(ratio > 1 for ratio in ratios)
            if clock() >= deadline and not needs_more_wins:
                break
            if len(ratios) % 2:  # they take turns at going first
                ratios.append(1 / self._round(rival, best))
            else:
                ratios.append(self._round(best, rival))
        wins, gain = sum(ratio > 1 for ratio in ratios), statistics.median(ratios)
        is_sure = 2 * wins - len(ratios) > _SURE * math.sqrt(len(ratios))
        return gain if is_sure and gain >= MIN_GAIN else None

    def _round(self, first: LoadedArtefact, second: LoadedArtefact) -> float:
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
            return warning("tune.untimed", f"{message}. Kept without timing: {causes}.", f"{repeat}.")
        return ok("tune", f"{message}. {repeat}")


def seconds_for(model: LoadedArtefact, batch: Batch) -> float:
    start = clock()
    model.run(batch)
    return clock() - start
