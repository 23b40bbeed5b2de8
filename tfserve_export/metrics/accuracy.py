"""Score a model on the user's labelled samples."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.manifest import stored_description
from tfserve_export.artefacts.served import load_as_served
from tfserve_export.config.heads import LabelsSection
from tfserve_export.config.schema import VerifySection
from tfserve_export.core import layout
from tfserve_export.core.description import Description
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, error, has_errors, ok, warning
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.questions import OpenQuestions, Question, doubt
from tfserve_export.core.scores import MEASURES, measure_of, merit, score_text
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch
from tfserve_export.data.codec import RequestError
from tfserve_export.data.records import Record, RecordReader, in_batches, sound_records, stacked
from tfserve_export.data.skipped import Skipped, skipped_text
from tfserve_export.images.notice import orientation_warning, stays_on_its_side
from tfserve_export.metrics import scorer_for

_BATCH = 32
_ENOUGH = 20  # samples
_NEAR_CHANCE = 0.2  # of the way from chance to a perfect score
_REMEDY = "Check preprocess, restore.ema and the order of the labels."


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]  # empty where the samples have no labels
    count: int
    chance: float | None = None
    skipped: Skipped = field(default_factory=Skipped)
    better_order: dict[int, int] = field(default_factory=dict)

    def __str__(self) -> str:
        name = "" if self.measure == "accuracy" else f"{MEASURES[self.measure]} "
        return name + score_text(self.measure, self.value)

    @property
    def measure(self) -> str:
        return measure_of(self.metrics) or ""

    @property
    def value(self) -> float:
        return self.metrics[self.measure]

    @property
    def merit(self) -> float:
        return merit(self.measure, self.value)

    @property
    def is_all_wrong(self) -> bool:
        """On more than bad luck explains. A detector has many tries on each sample."""
        return self.measure != "mae" and self.value == 0 and (self.measure == "mean_ap" or self.count >= _ENOUGH)

    @property
    def is_near_chance(self) -> bool:
        return self.chance is not None and self.value < self.chance + _NEAR_CHANCE * (1 - self.chance)


def sample_findings(
    model: LoadedArtefact, description: Description, verify: VerifySection, base: Path, labels: LabelsSection
) -> tuple[list[Finding], dict[str, float]]:
    """Score the model on `verify.samples`, and hold that against its floor and against the live version in `base`."""
    turned: list[str] = []

    def note_orientation(record: Record) -> None:
        if stays_on_its_side(record.values, description):
            turned.append(record.where)

    result = score(model, description, verify, note_orientation)
    # Findings are published, so this one counts the samples and does not name them.
    findings = [orientation_warning(counted(len(turned), "sample"))] if turned else []
    if result.skipped:
        findings.append(ok("skipped", f"{skipped_text(result.skipped)} in verify.samples"))
    if not result.metrics:
        if verify.needs_labels:
            raise no_labels(verify)
        where = f"a folder for each class, or the column {verify.label_column} (verify.label_column)"
        return [ok("samples", f"{result.count} answered; they have no labels, which go in {where}"), *findings], {}
    findings.append(_judged(result, verify))
    if not has_errors(findings):
        if result.better_order and not verify.accept.labels:
            raise OpenQuestions(
                [_on_the_order(result, description.answer.labels if description.answer else [], labels)]
            )
        if result.is_all_wrong and not (verify.accept.score or result.better_order):
            raise OpenQuestions([_on_no_score(result)])
    if verify.against_live:
        findings.append(_against_live(result, description, verify, base))
    return findings, result.metrics | {"samples": result.count}


def no_labels(verify: VerifySection) -> InputError:
    return InputError(
        f"verify.samples: {verify.samples} has no labels. "
        f"Use a folder for each class, or a column headed {verify.label_column}."
    )


def score(
    model: LoadedArtefact,
    description: Description,
    verify: VerifySection,
    see: Callable[[Record], None] = lambda _: None,
) -> Score:
    assert verify.samples
    signature, answer = model.signatures[DEFAULT_SIGNATURE], description.answer
    reader = RecordReader(signature.inputs, signature.keys, verify.label_column, description.request.defaults)
    scorer = scorer_for(answer, verify.samples) if answer and answer.output in signature.outputs else None
    unlabelled, count = [], 0
    for records in in_batches(sound_records(reader, verify.samples), _BATCH):
        for record, reply in _replies(model, records):
            see(record)
            count += 1
            if record.label is None:
                unlabelled.append(record.where)
            if scorer and (record.label is not None or scorer.allows_no_label):
                scorer.add(record, reply)
    if len(unlabelled) == count:
        return Score({}, count, skipped=reader.skipped)
    if scorer is None:
        raise unclear_answer()
    if unlabelled and not scorer.allows_no_label:
        raise InputError(f"verify.samples: some have labels, but not {listing(unlabelled, 3)}.")
    return Score(scorer.metrics(), count, scorer.chance(), skipped=reader.skipped, better_order=scorer.better_order())


def unclear_answer() -> InputError:
    return InputError(
        "verify.samples has labels, but it is not clear what the model's answer is. "
        "Choose a head, such as output=binary, top_k or regression. A head of your own must say in `describe` that "
        'exactly one output holds "values", or, with its labels, "classes, best first", "probabilities" or "logits".'
    )


def _replies(model: LoadedArtefact, records: list[Record]) -> Iterable[tuple[Record, Batch]]:
    try:
        reply = model.run(stacked(records))
    except RequestError as cause:
        if len(records) > 1:
            for record in records:
                _replies(model, [record])  # to name the one that fails
        raise InputError(f"verify.samples: the model refuses {records[0].where}: {cause}.") from cause
    return [(record, {alias: each[row, ...] for alias, each in reply.items()}) for row, record in enumerate(records)]


def _judged(result: Score, verify: VerifySection) -> Finding:
    name = "error" if result.measure == "mae" else "accuracy"
    limit_of_other_heads = verify.max_error if name == "accuracy" else verify.min_accuracy
    if limit_of_other_heads is not None:
        raise InputError("verify.max_error is for output=regression, and verify.min_accuracy for the other heads.")
    summary = f"{result} on {counted(result.count, 'sample')}"
    if verify.min_accuracy is not None and result.value < verify.min_accuracy:
        return error(
            "accuracy.below-floor", f"{summary} is below verify.min_accuracy, {verify.min_accuracy:.1%}.", _REMEDY
        )
    if verify.max_error is not None and not result.value <= verify.max_error:
        return error("error.above-limit", f"{summary} is above verify.max_error, {verify.max_error:g}.", _REMEDY)
    if result.is_near_chance:
        return warning(
            "accuracy.near-chance", f"{summary} is near chance, which would give {result.chance:.1%}.", _REMEDY
        )
    return ok(name, summary)


def _on_the_order(result: Score, names: list[str], stated: LabelsSection) -> Question:
    def name(index: int) -> str:
        return names[index] if names else f"class {index}"

    mixed_up = listing((f"{name(answered)} for {name(right)}" for answered, right in result.better_order.items()), 6)
    seen = (
        f"The export scores {result} on {counted(result.count, 'sample')}, and mostly answers {mixed_up}. "
        "Another order of the labels would score clearly better."
    )
    reordered = {}
    if stated.names or stated.file:
        order = [names[result.better_order.get(index, index)] for index in range(len(names))]
        quoted = (each if each.isidentifier() else json.dumps(each, ensure_ascii=False) for each in order)
        listed = f"[{','.join(quoted)}]"
        is_plain = not (stated.file or stated.offset)
        setting = f"labels.names={listed}" if is_plain else f"labels={{names:{listed},file:null,offset:0}}"
        reordered = {setting: "the samples are right"}
    return doubt("labels", seen, "the labels are right, and the model or the samples mix those classes up", reordered)


def _on_no_score(result: Score) -> Question:
    keys = "preprocess and the order of the labels"
    if result.measure == "mean_ap":
        keys += ", output.box_format, and that the samples' boxes have the model's units and order of x and y"
    seen = f"The export gets none of {counted(result.count, 'sample')} right ({result}). Check {keys}."
    return doubt("score", seen, "the recipe and the samples are right, and the model is no better")


def _against_live(new: Score, description: Description, verify: VerifySection, base: Path) -> Finding:
    versions = layout.whole_versions(base)
    if not versions:
        return ok("live", "no version is live yet")
    number, remedy = max(versions), "To publish it anyway, raise verify.max_drop or set verify.against_live=false."
    with load_as_served(versions[number]) as live:
        try:
            if DEFAULT_SIGNATURE not in live.signatures:
                raise InputError(f"it has no {DEFAULT_SIGNATURE}.")
            old = score(live, stored_description(live.folder, description), verify)
        except InputError as cause:
            return error("live.not-scored", f"Version {number} cannot be scored on these samples: {cause}", remedy)
    if old.measure != new.measure or new.merit < old.merit - verify.max_drop - 1e-12:
        return error("live.worse", f"{new} is worse than the live version {number}, which has {old}.", remedy)
    return ok("live", f"{new}, against {old} for the live version {number}")
