"""What an operator does with published versions: list them, label them and roll back."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from tfserve_export.artefacts.manifest import write_manifest
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, read_text
from tfserve_export.core.phrases import listing
from tfserve_export.core.report import Export
from tfserve_export.releases.integrity import folder_fault, listed_fault, stored_fault
from tfserve_export.releases.labels import ModelConfigFile
from tfserve_export.releases.running import RunningServer
from tfserve_export.releases.store import Finish, VersionStore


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
class Unloadable:
    """A folder that a server takes for a version, and fails to load."""

    version: int
    path: Place
    labels: list[str]
    reason: str

    def __str__(self) -> str:
        labelled = f" ({', '.join(self.labels)})" if self.labels else ""
        return f"Version {self.version}{labelled} cannot load: {self.reason}."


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
    labels_moved: list[str]  # from the version that was replaced to the new one


def releases(store: VersionStore) -> tuple[list[Release], list[Unloadable]]:
    folders, config = numbered_folders(store), ModelConfigFile.read(store)
    faults = {number: listed_fault(store, place) for number, place in folders.items()}
    live = max(config.served(number for number in folders if not faults[number]), default=None)
    listed, unloadable = [], []
    for number, place in folders.items():
        if fault := faults[number]:
            unloadable.append(Unloadable(number, place, config.labels_of(number), fault))
            continue
        with suppress(FileNotFoundError):  # pruned meanwhile
            size = sum(store.sizes(place).values())
            listed.append(_with_manifest(store, Release(number, place, number == live, config.labels_of(number), size)))
    return listed, unloadable


def promote(
    store: VersionStore,
    number: int | None,
    label: str,
    base_path: str | None = None,
    *,
    server: RunningServer | None = None,
) -> Promotion:
    """Point the label at that version, or take the label away if there is no number."""
    numbered_folders(store)
    if number is not None:
        _require_whole(number, stored_fault(store, store.version(number)))
        planned = ModelConfigFile.read(store)
        planned.assign(label, number)
        if server and planned.exists:  # without the file, a server loads only the highest version
            with _outcome("The label was not moved"):
                server.await_version(number)
    with store.locked():
        config = ModelConfigFile.read(store)
        previous = config.labels.get(label)
        if number is not None:
            store.version(number)
            config.assign(label, number)
        elif previous is not None:
            del config.model.version_labels[label]
        else:
            raise InputError(f"{store.place} has no label {label}. It has: {listing(config.labels)}.")
        config.model.base_path = base_path or config.model.base_path
        config.write()
    if server:
        with _outcome(f"{config.file} was changed, but the server has not followed"):
            server.await_labels({label: number})
    return Promotion(label, number, previous, config.file, config.model.base_path)


def rollback(store: VersionStore, number: int | None, *, server: RunningServer | None = None) -> Rollback:
    """Publish a copy of an earlier version, and give it the labels of the newest."""
    numbered_folders(store)
    moved: list[str] = []
    with store.staging() as staged:
        with store.locked():  # so that `prune` cannot take the original while it is copied
            original, newest = _rollback_between(store, number)
            manifest = store.manifest(store.version(original))
            store.copy_out(store.version(original), staged)
        _require_whole(original, folder_fault(staged))
        finish = _renumbering(staged, manifest, original=original, replaces=newest)

        def move_labels(new: int) -> None:
            with _outcome(f"Version {new} was published, but its labels were not moved. Do that with promote"):
                config = ModelConfigFile.read(store)
                moved.extend(config.labels_of(newest))
                config.model.version_labels.update(dict.fromkeys(moved, new))
                if moved:
                    config.write()

        new = store.publish(staged, None, finish, move_labels)
    if server:
        with _outcome(f"Version {new} was published, so do not roll back again. The server has not followed"):
            server.await_version(new)
            server.await_labels(dict.fromkeys(moved, new))
    return Rollback(new, store.place / str(new), original, newest, moved)


def numbered_folders(store: VersionStore) -> dict[int, Place]:
    if folders := store.folders():
        return folders
    is_one = layout.version_number(store.place.name) is not None
    hint = f"Name the folder above it, {store.place.parent}." if is_one else "Name one such as exports/NAME."
    raise InputError(f"{store.place} is no folder of numbered versions. {hint}")


@contextmanager
def _outcome(sentence: str) -> Iterator[None]:
    """Start the message of a failure with what has been changed by then."""
    try:
        yield
    except InputError as cause:
        raise InputError(f"{sentence}. {cause}") from cause


def _require_whole(number: int, fault: str | None) -> None:
    if fault:
        raise InputError(f"Version {number} cannot load: {fault}. Nothing was changed. Name another version.")


def _rollback_between(store: VersionStore, number: int | None) -> tuple[int, int]:
    """The version to copy, and the one that the copy replaces."""
    versions, config = store.versions(), ModelConfigFile.read(store)
    if not versions:
        raise InputError(f"{store.place} has no version with a saved_model.pb, so there is none to go back to.")
    if config.model.model_version_policy.HasField("specific"):
        raise InputError(
            f"The model_version_policy in {config.file} loads only the versions that it names, so no server would take "
            "a copy. Name the earlier version there and promote it, or set the policy to `all {}`."
        )
    number = _one_before(store, versions) if number is None else number
    if number == max(versions):
        raise InputError(f"Version {number} is the newest already. Name an earlier one: {listing(versions, 20)}.")
    return number, max(versions)


def _renumbering(staged: Path, manifest: Export | None, *, original: int, replaces: int) -> Finish:
    """What writes a copy's own number into its files for servers and its manifest."""
    before_number = {
        staged / "Dockerfile": f"{layout.CONTAINER_BASE}/",
        staged / layout.KSERVE_SERVICE: f"={layout.KSERVE_BASE}/",
        staged / layout.KSERVE_CONFIG: "versions: ",
    }
    texts = {file: read_text(file) for file in before_number if file.is_file()}

    def finish(new: int) -> None:
        if manifest is None:
            return
        for file, text in texts.items():
            renumbered = re.sub(rf"(?<={before_number[file]}){original}\b", str(new), text)
            file.write_text(renumbered, encoding="utf-8")
        origin = {"copy_of": original, "replaces": replaces, "created": manifest.created}
        source, now = manifest.source | {"rollback": origin}, datetime.now(UTC).isoformat(timespec="seconds")
        write_manifest(replace(manifest, version=new, created=now, source=source), staged)

    return finish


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
    while current in versions:
        manifest = store.manifest(versions[current])
        if not manifest or "rollback" not in manifest.source:
            break
        current = manifest.source["rollback"]["copy_of"]
    if earlier := [number for number in versions if number < current]:
        return earlier[-1]
    raise InputError(f"{store.place} has no version before {current}. Name the one to copy: {listing(versions, 20)}.")
