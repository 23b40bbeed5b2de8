"""Find the preprocessing that labelled samples speak for, and notice when the recipe's is not that."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tfserve_export.artefacts.base import Artefact
from tfserve_export.config.schema import Config, OptimizeSection, VerifySection
from tfserve_export.config.steps import Resize
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, error, ok, warning
from tfserve_export.core.phrases import counted
from tfserve_export.core.questions import Question, doubt
from tfserve_export.data.records import Record, sound_records
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.images import plain
from tfserve_export.images.pipelines import Pipeline, presets
from tfserve_export.metrics.accuracy import no_labels, unclear_answer
from tfserve_export.passes.manager import PassManager
from tfserve_export.search.race import Entrant, Race
from tfserve_export.signature.inputs import make_input
from tfserve_export.signature.inputs.base import Input, InputSettings
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.interface import Interface
from tfserve_export.sources.load import Trained
from tfserve_export.stages.plan import Plan, input_settings, plan_signature
from tfserve_export.stages.rewrite import chosen_passes

MAX_SAMPLES = 512
_SHOWN = 5


def planned_with_best_preprocess(trained: Trained, config: Config, labels: Sequence[str], artefact: Artefact) -> Plan:
    """The plan for `preprocess=auto`, with the steps that score best on the samples."""
    settings = input_settings(config)
    # A first plan, without the samples, gives the head and a network that takes batches.
    plainest = {
        "verify": VerifySection(),
        "optimize": OptimizeSection(compute=config.optimize.compute),
        "preprocess": _starting_point(settings).steps,
    }
    first = plan_signature(trained, config.model_copy(update=plainest), labels)
    network = chosen_passes(first, artefact).faithful_network()
    best, finding = _best_pipeline(network, first.interface, settings, config.verify)
    trained = replace(trained, findings=[*trained.findings, finding])
    return plan_signature(trained, config.model_copy(update={"preprocess": best.steps}), labels)


def doubts_on_preprocess(plan: Plan, passes: PassManager) -> list[Question]:
    """A question, if a preset does clearly better on the labelled images than the recipe's own steps."""
    verify = plan.config.verify
    if not isinstance(plan.interface.request.front, Pixels) or verify.accept.preprocess:
        return []
    return _better_preset(passes.faithful_network(), plan.interface, input_settings(plan.config), verify)


def advice_on_preprocess(plan: Plan, passes: PassManager, failed: Sequence[Finding]) -> list[Finding]:
    """For an export that failed after it was scored: an error that names a better preset, if there is one."""
    if not any(each.check in ("accuracy", "error") for each in failed):
        return []
    remedy = "Check what training did, or use preprocess=auto."
    doubts = doubts_on_preprocess(plan, passes)
    return [error("preprocess.better-preset", each.seen, remedy) for each in doubts]


def _starting_point(settings: InputSettings) -> Pipeline:
    """What the search starts from: a plain resize, and no scaling."""
    return replace(Pipeline.of(settings.steps), geometry=(Resize(convention="half_pixel"),))


def _best_pipeline(
    network: Network, interface: Interface, settings: InputSettings, verify: VerifySection
) -> tuple[Pipeline, Finding]:
    """Find the best steps one choice at a time, since all of their combinations would be some thousands."""
    front, start = interface.request.front, _starting_point(settings)
    assert isinstance(front, Pixels)  # since it has steps
    if interface.answer() is None:
        raise unclear_answer()
    with _race(network, interface, settings, verify) as race:
        if all(record.label is None for record in race.records):
            raise no_labels(verify)

        def best_of(pipelines: Sequence[Pipeline]) -> Pipeline:
            ranking = race.ranking(pipelines)
            if not ranking:
                raise InputError(f"preprocess=auto: the model does not answer {verify.samples} in any usual way.")
            return ranking[0].pipeline

        best = best_of(start.with_each_scaling(front.channels))
        (alias,) = map(interface.request.public, front.specs)
        images = [record.values[alias] for record in race.records]
        sizes = {each.shape[:2] or plain.size(each.item()) for each in images}
        assert front.size  # which the resize needed
        best = best_of(best.with_each_framing(front.size, sizes.pop() if len(sizes) == 1 else None))
        best = best_of(best.with_each_scaling(front.channels))
        best = best_of(best.with_each_convention())
        best = best_of(best.with_each_dct() if settings.given.kind == "jpeg" else [best])
        race.ranking(each for each in _presets_like(start) if each.geometry and each.scaling == best.scaling)
        finished = [each.pipeline for each in race.entrants.values() if each and each.count == len(race.records)]
        ranking = race.ranking(finished)
        chosen = _likeliest(ranking)
        return chosen.pipeline, _report(chosen, ranking, sum(map(bool, race.entrants.values())))


def _better_preset(
    network: Network, interface: Interface, settings: InputSettings, verify: VerifySection
) -> list[Question]:
    own = Pipeline.of(settings.steps)
    rivals = [*_presets_like(own), *(replace(own, scaling=each.scaling) for each in presets().values())]
    with _race(network, interface, settings, verify) as race:
        mine = next(iter(race.ranking([own])), None)
        if mine is None or mine.score.merit == 1:
            return []
        best = race.ranking((each for each in rivals if each != own), must_beat=mine)
        if not (best and best[0].is_clearly_ahead_of(mine)):
            return []
        message = (
            f"preprocess={best[0].pipeline} scores {best[0].score} on {counted(mine.count, 'sample')}, "
            f"where the recipe's steps score {mine.score}."
        )
    others = {"preprocess=auto": "let the samples show what training did"}
    if best[0].pipeline.preset:
        others = {f"preprocess={best[0].pipeline.preset}": "training did that"} | others
    return [doubt("preprocess", message, "training did as the recipe says", others)]


def _presets_like(own: Pipeline) -> list[Pipeline]:
    """With the same orientation, which is a matter of the clients and not of training."""
    orient = {"orient": own.decode.orient}
    return [replace(each, decode=each.decode.model_copy(update=orient)) for each in presets().values()]


@contextmanager
def _race(network: Network, interface: Interface, settings: InputSettings, verify: VerifySection) -> Iterator[Race]:
    assert verify.samples
    records = _drawn(sound_records(interface.request.reader(verify.label_column), verify.samples))

    def front_for(pipeline: Pipeline) -> Input | None:
        return make_input(replace(settings, steps=pipeline.steps, fast_decode=False), network)

    with NetworkRunner(network) as run:
        yield Race(run, interface, front_for, records, verify.samples)


def _drawn(records: Iterator[Record]) -> list[Record]:
    """At random and in a random order, since samples usually come class by class."""
    rng = np.random.default_rng(0)
    return heapq.nsmallest(MAX_SAMPLES, records, key=lambda _: rng.random())


def _likeliest(ranking: Sequence[Entrant]) -> Entrant:
    """Of many near-equal ways to crop and resize, one wins by luck. A preset with its scaling is the better bet."""
    best = ranking[0]
    alike = (each for each in ranking if each.pipeline.preset and each.pipeline.scaling == best.pipeline.scaling)
    return next((each for each in alike if not best.is_clearly_ahead_of(each)), best)


def _report(chosen: Entrant, ranking: Sequence[Entrant], tried: int) -> Finding:
    best_by_scaling = {each.pipeline.scaling: each for each in reversed(ranking)}.values()
    shown = [each for each in ranking if each in (*ranking[:_SHOWN], *best_by_scaling, chosen)]
    lines = [
        f"auto tried {tried} pipelines on {counted(chosen.count, 'sample')}. Of those that stayed in the running:",
        *(f"  {'*' if each is chosen else ' '} {each.score}  {each.pipeline}" for each in shown),
        "To keep the one that it chose (*), put this into the recipe:",
        "  preprocess:" + ("" if chosen.pipeline.steps else " []"),
        *(f"    - {line}" for line in chosen.pipeline.as_yaml()),
    ]
    message = "\n    ".join(lines)
    close = [each for each in ranking if each is not chosen and not chosen.is_clearly_ahead_of(each)]
    if not close:
        return ok("preprocess", message)
    differs = (
        "in their scaling too"
        if any(each.pipeline.scaling != chosen.pipeline.scaling for each in close)
        else "only in how they decode, crop and resize"
    )
    advice = (
        f"The leaders are too close to tell apart on {counted(chosen.count, 'sample')}, and differ {differs}. "
        "Give more or harder samples, or check what training did."
    )
    return warning("preprocess.too-close", f"{message}\n   ", advice)
