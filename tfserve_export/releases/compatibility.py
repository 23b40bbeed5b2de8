"""What changes for the clients of one version when another takes its place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tfserve_export.config.schema import VerifySection
from tfserve_export.core import layout
from tfserve_export.core.description import OutputDescription, RequestDescription
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, error, has_errors, ok, warning
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import CLASSIFY, DEFAULT_SIGNATURE, PREDICT, REGRESS, Port, Shape, Signature
from tfserve_export.releases.contract import Contract

_CHECK = "compatible"
_MOST_SHOWN = 8
_OWN_OUTPUT = "the model's own output"


@dataclass(frozen=True)
class Change:
    signature: str
    message: str
    breaking: bool

    def __str__(self) -> str:
        return self.message if self.signature == DEFAULT_SIGNATURE else f"in {self.signature}, {self.message}"


@dataclass(frozen=True)
class Live:
    """The versions that clients use now."""

    base: Path  # a local folder that holds them
    labels: Mapping[str, int]
    is_in_a_bucket: bool

    @property
    def has_clients(self) -> bool:
        """Nobody labels a model, or puts it into a bucket, only to try it."""
        return bool(self.labels) or self.is_in_a_bucket

    def versions(self) -> dict[str, Path]:
        """The highest and the labelled ones, by what to call them."""
        folders = layout.whole_versions(self.base)
        names = {number: f"version {number} ({label})" for label, number in self.labels.items() if number in folders}
        highest = {max(folders): f"the live version {max(folders)}"} if folders else {}
        return {name: folders[number] for number, name in sorted((names | highest).items(), reverse=True)}


def held_against_live(export: Export, verify: VerifySection, live: Live) -> Export:
    """Add a finding on each live version's clients to the export. Raises CheckFailed if one is an error."""
    is_required = live.has_clients if verify.compatible is None else verify.compatible
    new = Contract.of(export)
    findings = [_against(name, version, new, is_required=is_required) for name, version in live.versions().items()]
    checks = [*export.checks, *(findings or [ok(_CHECK, "no version is live yet")])]
    if has_errors(findings):
        raise CheckFailed(checks)
    return replace(export, checks=checks)


def _against(live: str, version: Path, new: Contract, *, is_required: bool) -> Finding:
    report = error if is_required else warning
    anyway = "To publish it anyway, set verify.compatible=false."
    remedy = anyway if is_required else "With verify.compatible=true, such a version is not published."
    try:
        old = Contract.stored_in(version, trust_manifest=False)
    except (InputError, OSError) as cause:
        return report("compatible.unreadable", f"This version cannot be compared with {live}: {cause}", remedy)
    found = changes(old, new)
    problems = [f"The labels of {live} cannot be compared: {fault}" for fault in old.faults]
    breaks = [str(each) for each in found if each.breaking]
    if breaks:
        rest = f"; and {len(breaks) - _MOST_SHOWN} more" if len(breaks) > _MOST_SHOWN else ""
        problems.insert(0, f"This breaks clients of {live}: {'; '.join(breaks[:_MOST_SHOWN])}{rest}.")
        remedy = f"Keep the old interface, or export under another name. {remedy}"
        return report("compatible.breaks", " ".join(problems), remedy)
    if problems:
        return report("compatible.labels-unreadable", " ".join(problems), remedy)
    if old.manifest is None:
        summary = f"the signatures of {live} are kept; it has no manifest, so labels and meanings were not compared"
    else:
        summary = f"no client of {live} breaks"
    return ok(_CHECK, "; ".join([summary, *map(str, found[:_MOST_SHOWN])]))


def changes(old: Contract, new: Contract) -> list[Change]:
    """The breaking ones first."""
    gone, added = (sorted(one.signatures.keys() - other.signatures.keys()) for one, other in ((old, new), (new, old)))
    found = [Change(key, f"the signature {key} is gone", True) for key in gone]
    found += [Change(key, f"the signature {key} is new", False) for key in added]
    for key in sorted(old.signatures.keys() & new.signatures.keys()):
        before, after = old.signatures[key], new.signatures[key]
        own = list(_of_signatures(before, after))
        if old.manifest and new.manifest:
            for alias in sorted(before.outputs.keys() & after.outputs.keys()):
                own += _of_meanings(key, alias, old.manifest, new.manifest)
            own += _of_requests(key, before, old.manifest, new.manifest)
        found += [Change(key, message, breaking) for message, breaking in own]
    return sorted(found, key=lambda each: not each.breaking)


Found = Iterator[tuple[str, bool]]  # each message, and whether the change breaks a client


def _of_signatures(old: Signature, new: Signature) -> Found:
    before, after = old.method or PREDICT, new.method or PREDICT
    if before != after:
        yield f"the method was {before.rpartition('/')[2]} and is {after.rpartition('/')[2]}", True
    yield from _of_inputs(old.inputs, new.inputs)
    yield from _of_outputs(old, new)


def _of_inputs(old: Mapping[str, Port], new: Mapping[str, Port]) -> Found:
    gone, added = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
    if len(gone) == len(added) == 1:
        yield f"the input {gone[0]} is replaced by {added[0]}", True
    else:
        yield from ((f"the input {alias} is gone, so a request that has it is refused", True) for alias in gone)
        yield from ((f"the input {alias} is new, and every request needs it", True) for alias in added)
    for alias in sorted(old.keys() & new.keys()):
        before, after = old[alias], new[alias]
        if str(before) != str(after):
            is_wider = before.dtype == after.dtype and _covers(after.shape, before.shape)
            yield f"the input {alias} was {before} and is {after}", not is_wider


def _of_outputs(old: Signature, new: Signature) -> Found:
    gone, added = sorted(old.outputs.keys() - new.outputs.keys()), sorted(new.outputs.keys() - old.outputs.keys())
    if len(gone) == len(added) == 1:
        yield f"the output {gone[0]} is replaced by {added[0]}", True
    elif not gone and added and len(old.outputs) == 1 and old.method != CLASSIFY:
        (only,) = old.outputs
        yield f"{only} is joined by {listing(added)}, so REST replies hold objects where they held bare values", True
    else:
        yield from ((f"the output {alias} is gone", True) for alias in gone)
        yield from ((f"the output {alias} is new", False) for alias in added)
    rows = {port.shape[0] for port in old.inputs.values() if port.shape}
    for alias in sorted(old.outputs.keys() & new.outputs.keys()):
        before, after = old.outputs[alias], new.outputs[alias]
        if str(before) == str(after):
            continue
        shape = after.shape
        if shape and shape[0] is None and len(rows) == 1:  # a client that sends the old number of rows still gets it
            shape = (*rows, *shape[1:])
        is_kept = _covers(before.shape, shape)
        if old.method == new.method == REGRESS:  # whose reply is one value for each row, from either shape
            is_kept = True
        yield f"the output {alias} was {before} and is {after}", before.dtype != after.dtype or not is_kept


def _covers(wide: Shape | None, narrow: Shape | None) -> bool:
    """Whether every tensor of the shape `narrow` also has the shape `wide`."""
    if wide is None or narrow is None:
        return wide is None
    return len(wide) == len(narrow) and all(size in (None, own) for size, own in zip(wide, narrow, strict=True))


def _of_meanings(key: str, alias: str, old: Export, new: Export) -> Found:
    before, after = old.description.output(key, alias), new.description.output(key, alias)
    is_same_model = old.source["sha256"] == new.source["sha256"]
    if before.box_order and after.box_order and before.box_order != after.box_order:
        yield f"the corners of {alias} were in the order {before.box_order} and are in {after.box_order}", True
    if all(each.is_own or not each.holds for each in (before, after)):
        yield from _of_own_output(alias, before, after, is_same_model=is_same_model)
        return
    was, now = (_OWN_OUTPUT if each.is_own or not each.holds else each.holds for each in (before, after))
    if was != now:
        # The own output of a SavedModel may be that of an earlier head.
        if any(each.is_own and of.source["format"] == "SavedModel" for each, of in ((before, old), (after, new))):
            yield f"{alias} held {was} and holds {now}, so its labels and meaning were not compared", False
            return
        yield f"{alias} held {was} and holds {now}", True
    if before.labels is not None and after.labels is not None:
        yield from _of_labels(alias, before, after)
    if was != now:
        return
    if before.threshold != after.threshold:
        yield f"the threshold of {alias} was {before.threshold} and is {after.threshold}", False
    if before.units != after.units and is_same_model:  # new weights may need a new scale for the old units
        yield f"{alias} is in other units, since the same model has another output.scale or output.offset", True
    if before.belongs_to_its_weights and not is_same_model:
        yield f"{alias} comes from another model, so vectors that clients have stored may not match it", False


def _of_own_output(alias: str, before: OutputDescription, after: OutputDescription, *, is_same_model: bool) -> Found:
    was, now = ((each.tensor or "").removesuffix(":0") for each in (before, after))
    if before.holds and after.holds and before.holds != after.holds:
        yield f"{alias} held {before.holds} and holds {after.holds}, to judge by output.given or its values", True
    elif was and now and was != now and is_same_model:
        yield f"{alias} was the tensor {was} and is {now} of the same model", True


def _of_labels(alias: str, before: OutputDescription, after: OutputDescription) -> Found:
    old, new = before.labels or [], after.labels or []
    old_count, new_count = len(old) or before.classes, len(new) or after.classes
    if not old and old_count and new_count and old_count != new_count:
        yield f"{alias} had {counted(old_count, 'class')} and has {new_count}", True
    elif not old and new:
        yield f"{alias} now has labels", False  # where they change a reply, so does its type or its meaning
    elif old != new:
        old_names, new_names = set(old), set(new)
        lost, gained = [each for each in old if each not in new_names], [each for each in new if each not in old_names]
        parts = [f"{verb} {listing(names, 3)}" for verb, names in (("lost", lost), ("gained", gained)) if names]
        if parts:
            yield f"the labels of {alias} {' and '.join(parts)}", True
        elif moved := [index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other]:
            at = moved[0]
            yield f"the labels of {alias} are in another order: class {at} was {old[at]} and is {new[at]}", True
        else:
            yield f"{alias} had {counted(len(old), 'label')} and has {len(new)}", True


def _of_requests(key: str, signature: Signature, old: Export, new: Export) -> Found:
    """What a request must hold, where its names, types and shapes do not say."""
    before, after = old.description.request, new.description.request
    required = sorted(before.defaults.keys() - after.defaults.keys())
    if key in ("classify", "regress") and required:
        yield f"an example may no longer leave out {listing(required)}", True
    if key != DEFAULT_SIGNATURE:
        return
    if before.holds and after.holds:
        yield from _of_encodings(before, after)
    takes_numbers = not (before.holds or after.holds)
    if takes_numbers and before.is_scaled != after.is_scaled and old.source["sha256"] == new.source["sha256"]:
        now = "now scales" if after.is_scaled else "no longer scales"
        yield f"the export {now} {listing(sorted(signature.inputs.keys() - signature.keys))} for the same model", True


def _of_encodings(before: RequestDescription, after: RequestDescription) -> Found:
    if before.holds != after.holds:
        yield f"requests held {before.holds} and must hold {after.holds}", True
    elif after.sample_rate and before.sample_rate != after.sample_rate:
        yield f"WAV files had {before.sample_rate or 'any number of'} Hz and must have {after.sample_rate} Hz", True
    elif before.max_pixels and after.max_pixels and after.max_pixels < before.max_pixels:
        yield f"images could have {before.max_pixels:,} pixels and can have {after.max_pixels:,}", True
