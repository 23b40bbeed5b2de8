"""How two versions differ. TensorFlow is imported only to read a graph or weights, or to run the models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfserve_export.config.schema import Config
from tfserve_export.config.validate import KINDS
from tfserve_export.core import layout
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.releases.compatibility import Change, changes
from tfserve_export.releases.contract import Contract
from tfserve_export.releases.drift import Drift, drift
from tfserve_export.releases.weights import WeightChanges, listed_changes, stored_changes


@dataclass(frozen=True)
class Setting:
    key: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Difference:
    breaking: bool
    changes: list[Change]
    config: list[Setting] | None  # each of these is None where it was not compared, and a note says why
    same_source: bool | None
    weights: WeightChanges | None
    drift: Drift | None
    notes: list[str]


def highest_whole(path: Path) -> Path:
    """The version that `path` means: itself, or the highest in it that a server can load."""
    versions = {} if layout.graph_file(path) else layout.whole_versions(path)
    folder = versions[max(versions)] if versions else layout.version_folder(path)
    if not layout.graph_file(folder):
        raise InputError(f"{path} has no version with a saved_model.pb. Name a folder such as exports/NAME/1.")
    return folder


def difference(old: Path, new: Path, samples: Path | None, *, runs: bool) -> Difference:
    """Compare two versions. Unless it `runs` them, it reads only their manifests, or the graph where there is none."""
    before, after = (Contract.stored_in(each, trust_manifest=not runs) for each in (old, new))
    notes = [
        f"The {which} version's labels and configuration were not compared: "
        + (" ".join(each.faults) or "it has no manifest.")
        for which, each in (("old", before), ("new", after))
        if each.manifest is None
    ]
    config = same_source = listed = weights = drifted = None
    if before.manifest and after.manifest:
        config = list(_settings(before.manifest.config, after.manifest.config))
        same_source = before.manifest.source["sha256"] == after.manifest.source["sha256"]
        weights = listed = listed_changes(before.manifest.weights, after.manifest.weights)
    if runs:
        try:
            weights = stored_changes(old, new, listed)
        except ExportError as cause:
            notes.append(f"The values of weights were not compared: {cause}")
        try:
            drifted = drift(old, new, before, after, samples)
        except ExportError as cause:
            if samples:  # the user asked for this
                raise
            notes.append(f"Answers were not compared: {cause}")
    else:
        notes.append("Answers and the values of weights were not compared, since the models were not loaded.")
    if runs and any((each / layout.LITERT).is_file() for each in (old, new)):
        notes.append(
            f"Answers come from the old version's {layout.served_file(old)} and the new one's "
            f"{layout.served_file(new)}. Weights are those of the SavedModels."
        )
    found = [*changes(before, after), *_of_the_served_file(old, new)]
    return Difference(
        breaking=any(each.breaking for each in found),
        changes=found,
        config=config,
        same_source=same_source,
        weights=weights,
        drift=drifted,
        notes=notes,
    )


def _of_the_served_file(old: Path, new: Path) -> Iterator[Change]:
    """No client of a server breaks, since it serves the SavedModel where there is no LiteRT file."""
    had, has = ((each / layout.LITERT).is_file() for each in (old, new))
    if has and not had:
        yield Change(DEFAULT_SIGNATURE, f"{layout.LITERT} is new, and a server that prefers it runs it", breaking=False)
    elif had and not has:
        yield Change(DEFAULT_SIGNATURE, f"{layout.LITERT} is gone, so every server runs the SavedModel", breaking=False)


def _settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Setting]:
    """A key that an earlier release did not have counts as being at its default."""
    defaults = dict(_leaves(Config().as_data()))
    old, new = (dict(each) | {group: _own_keys(group, each[group]) for group in KINDS} for each in (old, new))
    before, after = dict(_leaves(old)), dict(_leaves(new))
    for key in before | after:
        one, other = (each.get(key, defaults.get(key)) for each in (before, after))
        if one != other:
            yield Setting(key, one, other)


def _own_keys(group: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 stored the keys of every kind of input and head, and a default for `input.dtype`."""
    foreign = KINDS[group].foreign_keys({"kind": section["kind"]})
    own = {key: value for key, value in section.items() if key not in foreign}
    return own | {"dtype": None} if own.get("dtype") == "float32" else own


def _leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
