"""How far the answers of two versions are apart, on examples that need no labels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.masks import read_mask
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, each_row
from tfserve_export.core.tolerance import gap, is_float
from tfserve_export.data.codec import RequestError
from tfserve_export.data.records import Record, RecordReader, in_batches, sound_records, stacked
from tfserve_export.releases.contract import Contract

if TYPE_CHECKING:
    from tfserve_export.artefacts.base import LoadedArtefact

_BATCH = 32
_UNRANKED = "/unranked"  # after the alias of ranked scores, names all of them by class


@dataclass(frozen=True)
class OutputDrift:
    old: str
    new: str  # its alias in each version
    largest: float | None = None  # absolute differences, for floats that are finite
    mean: float | None = None
    differing: float | None = None  # the share of values, or of a mask's pixels, for any other type
    problem: str | None = None


@dataclass(frozen=True)
class Drift:
    examples: int
    origin: str
    other_class: int | None  # how many examples get another best class, where both manifests say where that is
    outputs: list[OutputDrift]


@dataclass
class Tally:
    """One output, over the examples so far."""

    old: str
    new: str
    is_mask: bool
    are_floats: bool = False
    values: int = 0
    total: float = 0
    largest: float = 0
    problem: str | None = None

    def add(self, old: np.ndarray, new: np.ndarray) -> None:
        if self.is_mask:
            old, new = read_mask(old.item()), read_mask(new.item())
        if old.shape != new.shape or is_float(old) != is_float(new) or (old.dtype == object) != (new.dtype == object):
            self.problem = "its shape or type differs"
            return
        self.are_floats = is_float(old)
        gaps = gap(new, old) if self.are_floats else np.asarray(old != new)
        self.values, self.total = self.values + gaps.size, self.total + float(gaps.sum())
        self.largest = max(self.largest, float(gaps.max(initial=0)))
        if not np.isfinite(self.total):
            self.problem = "one version answers with NaN or infinity"

    def result(self) -> OutputDrift:
        mean = self.total / max(self.values, 1)
        if self.problem:
            return OutputDrift(self.old, self.new, problem=self.problem)
        if self.are_floats:
            return OutputDrift(self.old, self.new, self.largest, mean)
        return OutputDrift(self.old, self.new, differing=mean)


def drift(old: Path, new: Path, before: Contract, after: Contract, samples: Path | None) -> Drift:
    """Of serving_default. Without `samples`, on the requests that are stored with the versions."""
    from tfserve_export.artefacts.served import load_as_served

    if not all(DEFAULT_SIGNATURE in each.signatures for each in (before, after)):
        raise InputError(f"both versions need a signature called {DEFAULT_SIGNATURE}.")
    tallies, count, classes = _tallies(before, after), 0, []
    order = _order_of_classes(before, after)
    with load_as_served(old) as one, load_as_served(new) as other:
        _require_ports_of(before, one, "old")
        _require_ports_of(after, other, "new")
        pairs = (
            zip(_replies(one, before, samples, "old"), _replies(other, after, samples, "new"), strict=True)
            if samples
            else _stored_replies(one, other)
        )
        for first, second in pairs:
            count += 1
            for tally in tallies:
                tally.add(*_comparable(tally, first, second, order))
            old_class, new_class = _best_classes(before, first, after, second)
            if old_class is not None and new_class is not None:
                classes.append(old_class != new_class)
    if not count:
        raise InputError("neither version stores a request that both take. Give examples with --samples.")
    origin = str(samples) if samples else "the stored requests"
    return Drift(count, origin, sum(classes) if len(classes) == count else None, [each.result() for each in tallies])


def _require_ports_of(contract: Contract, model: "LoadedArtefact", which: str) -> None:
    """The contract is the SavedModel's, which a LiteRT file from elsewhere may not keep."""
    stated, found = contract.signatures[DEFAULT_SIGNATURE], model.signatures.get(DEFAULT_SIGNATURE)
    if not found or found.inputs.keys() != stated.inputs.keys() or found.outputs.keys() != stated.outputs.keys():
        raise InputError(
            f"the {which} version's {layout.LITERT} has other ports than its SavedModel. `check` says what to do."
        )


def _tallies(before: Contract, after: Contract) -> list[Tally]:
    """For the outputs of one name, and for the two that are left where each version has one more."""
    old, new = (each.signatures[DEFAULT_SIGNATURE] for each in (before, after))
    pairs = [(alias, alias) for alias in old.outputs if alias in new.outputs and alias not in old.keys]
    gone, added = list(old.outputs.keys() - new.outputs.keys()), list(new.outputs.keys() - old.outputs.keys())
    pairs += [(gone[0], added[0])] if len(gone) == len(added) == 1 else []
    return [Tally(one, other, _is_mask(before, one) and _is_mask(after, other)) for one, other in pairs]


def _order_of_classes(before: Contract, after: Contract) -> list[int] | None:
    """Where the new version has each class of the old one, if both name the same classes."""
    old, new = (each.description.answer.labels if each.description.answer else [] for each in (before, after))
    places = {label: place for place, label in enumerate(new)}
    return [places[label] for label in old] if old and sorted(old) == sorted(places) else None


def _comparable(tally: Tally, first: Batch, second: Batch, order: list[int] | None) -> tuple[np.ndarray, np.ndarray]:
    """One output of each version, with ranked scores lined up by class."""
    from tfserve_export.artefacts.savedmodel.ranked import best_of_either

    old, new = first.get(tally.old + _UNRANKED), second.get(tally.new + _UNRANKED)
    if old is None or new is None or old.shape != new.shape:
        return first[tally.old], second[tally.new]
    if order and new.shape[-1] == len(order):
        new = new[..., order]
    return best_of_either(old, new, max(first[tally.old].size, second[tally.new].size))


def _reply(model: "LoadedArtefact", request: Batch) -> Batch:
    return model.run(request) | {alias + _UNRANKED: each for alias, each in model.unranked(request).items()}


def _is_mask(contract: Contract, alias: str) -> bool:
    return contract.description.output(DEFAULT_SIGNATURE, alias).is_mask


def _best_classes(before: Contract, first: Batch, after: Contract, second: Batch) -> tuple[object, object]:
    """By name where both versions have labels, and else by number."""
    answers = before.description.answer, after.description.answer
    by_name = all(answer and answer.labels for answer in answers)

    def best(answer: Answer | None, reply: Batch) -> object:
        if not (answer and answer.is_a_class and answer.output in reply):
            return None
        values, labels = reply[answer.output], answer.labels
        if answer.reading == "argmax" and sum(size > 1 for size in values.shape) != 1:  # no vector of classes
            return None
        found = values.argmax() if answer.reading == "argmax" else values.flat[0]
        if isinstance(found, bytes):
            name = found.decode(errors="replace")  # a head of the user's may also answer with no class
            return labels.index(name) if not by_name and name in labels else name
        return labels[int(found)] if by_name and 0 <= found < len(labels) else int(found)

    return best(answers[0], first), best(answers[1], second)


def _replies(model: "LoadedArtefact", contract: Contract, samples: Path, which: str) -> Iterator[Batch]:
    """Each version reads the samples in its own way, so files can be compared across a renamed input."""
    signature = model.signatures[DEFAULT_SIGNATURE]
    config = contract.manifest.config if contract.manifest else None
    label_column = config["verify"]["label_column"] if config else "label"
    defaults = contract.description.request.defaults
    features = contract.manifest.feature_names(DEFAULT_SIGNATURE) if contract.manifest else {}
    reader = RecordReader(signature.inputs, signature.keys, label_column, defaults, features)
    fixed = {port.shape[0] for port in signature.inputs.values() if port.shape} - {None}
    try:
        for records in in_batches(sound_records(reader, samples), 1 if fixed else _BATCH):
            yield from _answered(model, records)
    except InputError as cause:
        raise InputError(f"--samples, for the {which} version: {cause}") from cause


def _answered(model: "LoadedArtefact", records: list[Record]) -> list[Batch]:
    try:
        reply = _reply(model, stacked(records))
    except RequestError as cause:
        if len(records) > 1:
            for record in records:
                _answered(model, [record])  # to name the one that fails
        raise InputError(f"it refuses {records[0].where}: {cause}.") from cause
    if len(records) == 1:
        return [reply]
    if all(values.shape[:1] == (len(records),) for values in reply.values()):
        return each_row(reply)
    return [each for record in records for each in _answered(model, [record])]


def _stored_replies(one: "LoadedArtefact", other: "LoadedArtefact") -> Iterator[tuple[Batch, Batch]]:
    """To each distinct row of the versions' warm-up and sample requests that both take."""
    seen = set()
    for row in (*_stored_rows(one), *_stored_rows(other)):
        content = repr(sorted((alias, values.tolist()) for alias, values in row.items()))
        if content not in seen and all(_takes(each, row) for each in (one, other)):
            seen.add(content)
            with suppress(RequestError):
                yield _reply(one, row), _reply(other, row)


def _stored_rows(model: "LoadedArtefact") -> list[Batch]:
    from tfserve_export.artefacts.savedmodel.warmup import recorded_requests

    recorded = recorded_requests(model.folder).get(DEFAULT_SIGNATURE)
    if recorded and len({len(values) for values in recorded.values()}) == 1:
        return each_row(recorded)
    file, signature = model.folder / layout.SAMPLE_REQUEST, model.signatures[DEFAULT_SIGNATURE]
    records = RecordReader(signature.inputs, signature.keys).read([file] if file.is_file() else [])
    return [stacked([record]) for record in records if not record.problem]


def _takes(model: "LoadedArtefact", row: Batch) -> bool:
    return model.signatures[DEFAULT_SIGNATURE].inputs.keys() == row.keys()
