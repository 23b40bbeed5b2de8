"""What an operator does with published versions: list, label, roll back and prune them."""

import re
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place
from tfserve_export.core.phrases import listing
from tfserve_export.releases.labels import ModelConfigFile
from tfserve_export.releases.store import VersionStore
from tfserve_export.savedmodel.manifest import write_manifest


@dataclass(frozen=True)
class Release:
    """One version, as `versions` shows it. Most fields are None for a SavedModel that another tool wrote."""

    version: int
    path: Place
    live: bool  # whether a request that names no version gets this one
    labels: list[str]
    bytes: int
    created: str | None = None
    source: str | None = None
    step: int | None = None
    copy_of: int | None = None
    metrics: dict[str, float] | None = None
    note: str | None = None  # why its manifest could not be read


@dataclass(frozen=True)
class Promotion:
    label: str
    version: int | None  # None where the label was taken away
    previous: int | None
    config_file: Place
    base_path: str  # where the server finds the versions


@dataclass(frozen=True)
class Rollback:
    version: int
    path: Place
    copy_of: int
    replaces: int
    labels_left: list[str]  # those that still name the version which was replaced


@dataclass(frozen=True)
class Pruning:
    removed: list[int]
    kept: list[int]
    bytes: int
    dry_run: bool


def releases(store: VersionStore) -> list[Release]:
    versions, config = _versions(store), ModelConfigFile.read(store)
    live = max(config.served(versions), default=None)
    listed = (
        Release(number, place, number == live, config.labels_of(number), sum(store.sizes(place).values()))
        for number, place in versions.items()
    )
    return [_with_manifest(store, each) for each in listed]


def promote(store: VersionStore, number: int | None, label: str, base_path: str | None = None) -> Promotion:
    """With no number, take the label away."""
    _versions(store)
    with store.locked():
        config = ModelConfigFile.read(store)
        previous = config.labels.get(label)
        if number is not None:
            store.version(number)
            config.assign(label, number)
        elif previous is not None:
            del config.model.version_labels[label]
        else:
            raise InputError(f"{store.place} has no label {label}. It has: {listing(config.labels) or 'none'}.")
        config.model.base_path = base_path or config.model.base_path
        config.write()
    return Promotion(label, number, previous, config.file, config.model.base_path)


def rollback(store: VersionStore, number: int | None) -> Rollback:
    versions, config = _versions(store), ModelConfigFile.read(store)
    newest = max(versions)
    number = _one_before(store, versions) if number is None else number
    if number == newest:
        raise InputError(f"Version {number} is the newest already. Name an earlier one: {listing(versions, 20)}.")
    original = store.version(number)
    manifest = store.manifest(original)
    with store.staging() as staged:
        with store.locked():
            store.copy_out(store.version(number), staged)
        dockerfile = (staged / "Dockerfile").read_text(encoding="utf-8") if (staged / "Dockerfile").is_file() else ""

        def finish(new: int) -> None:
            if manifest is None:
                return
            origin = {"copy_of": number, "replaces": newest, "created": manifest.created}
            now = datetime.now(UTC).isoformat(timespec="seconds")
            if dockerfile:
                renumbered = re.sub(rf"(?<={layout.CONTAINER_BASE}/){number}\b", str(new), dockerfile)
                (staged / "Dockerfile").write_text(renumbered, encoding="utf-8")
            write_manifest(
                replace(manifest, version=new, created=now, source=manifest.source | {"rollback": origin}), staged
            )

        new = store.publish(staged, None, finish)
    return Rollback(new, store.place / str(new), number, newest, config.labels_of(newest))


def prune(store: VersionStore, keep: int, *, dry_run: bool, settle_seconds: float) -> Pruning:
    """A server routes by the labels that it last read, so a change of those is given `settle_seconds` to reach it."""
    _versions(store)
    while True:
        with nullcontext() if dry_run else store.locked():
            versions, config = store.versions(), ModelConfigFile.read(store)
            pinned = config.model.model_version_policy.specific.versions
            kept = sorted({*list(versions)[-keep:], *config.labels.values(), *pinned} & set(versions))
            removed = [number for number in versions if number not in kept]
            wait = settle_seconds - max(store.age(config.file), 0) if config.exists and removed and not dry_run else 0
            if wait <= 0:
                size = sum(sum(store.sizes(versions[number]).values()) for number in removed)
                for number in () if dry_run else removed:
                    store.remove(versions[number])
                return Pruning(removed, kept, size, dry_run)
        time.sleep(wait)


def _versions(store: VersionStore) -> dict[int, Place]:
    if versions := store.versions():
        return versions
    is_one = layout.version_number(store.place.name) is not None
    hint = f"Name the folder above it, {store.place.parent}." if is_one else "Name one such as exports/NAME."
    raise InputError(f"{store.place} is no folder of numbered versions. {hint}")


def _with_manifest(store: VersionStore, release: Release) -> Release:
    try:
        manifest = store.manifest(release.path)
    except InputError as cause:  # one damaged manifest should not hide the other versions
        return replace(release, note=str(cause))
    if manifest is None:
        return release
    source = manifest.source
    return replace(
        release,
        created=manifest.created,
        source=manifest.config["source"] if source["sample"] else source["path"],
        step=source["step"],
        copy_of=source.get("rollback", {}).get("copy_of"),
        metrics=manifest.metrics,
    )


def _one_before(store: VersionStore, versions: dict[int, Place]) -> int:
    """A second rollback goes further back, and never returns to the version that the first one replaced."""
    current = max(versions)
    while current in versions and (manifest := store.manifest(versions[current])) and "rollback" in manifest.source:
        current = manifest.source["rollback"]["copy_of"]
    if earlier := [number for number in versions if number < current]:
        return earlier[-1]
    raise InputError(f"{store.place} has no version before {current}. Name the one to copy: {listing(versions, 20)}.")
