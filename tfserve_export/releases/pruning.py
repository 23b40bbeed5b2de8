"""Remove old versions, but none that a server may still need."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, Url
from tfserve_export.releases.history import Unloadable, numbered_folders
from tfserve_export.releases.integrity import is_part_of_a_model, listed_fault, stored_fault
from tfserve_export.releases.labels import ModelConfigFile
from tfserve_export.releases.running import RunningServer
from tfserve_export.releases.store import VersionStore

_SETTLE_SECONDS = 5  # a server polls models.config every 2 s
_GCS_CACHE_SECONDS = 5  # for so long, it goes by what it last learned of an object


@dataclass(frozen=True)
class Pruning:
    removed: list[int]
    kept: list[int]
    bytes: int
    dry_run: bool
    unloadable: list[Unloadable]  # neither removed nor counted as kept


@dataclass(frozen=True)
class _Choice:
    config: ModelConfigFile
    kept: list[int]
    to_remove: dict[int, Place]
    unloadable: list[Unloadable]


def prune(
    store: VersionStore,
    keep: int,
    *,
    dry_run: bool = False,
    settle_seconds: float | None = None,
    server: RunningServer | None = None,
) -> Pruning:
    """A server routes by the labels that it last read, so a change of those is given `settle_seconds` to reach it."""
    if settle_seconds is None:
        is_gcs = isinstance(store.place, Url) and store.place.scheme == "gs"
        settle_seconds = _SETTLE_SECONDS + (_GCS_CACHE_SECONDS if is_gcs else 0)
    chooser = _Chooser(store, keep)
    while True:
        # Reading versions and waiting take long, so both are done before the lock, and the choice is made again in it.
        foreseen = chooser.choice()
        if dry_run:
            _require_labels_that_load(foreseen)
            return _report(store, foreseen, dry_run=True)
        if server and foreseen.to_remove and not _stranded_labels(foreseen):
            _await(server, foreseen)
        with store.locked():
            choice = chooser.choice()
            _require_labels_that_load(choice)
            if server and choice != foreseen:
                continue
            has_to_settle = choice.config.exists and choice.to_remove
            wait = settle_seconds - max(store.age(choice.config.file), 0) if has_to_settle else 0
            if wait <= 0:
                report = _report(store, choice, dry_run=False)
                for version in choice.to_remove.values():
                    store.remove(version)
                return report
        time.sleep(wait)


class _Chooser:
    """Decides what stays. It reads each version that stays in full, but only once."""

    def __init__(self, store: VersionStore, keep: int) -> None:
        self._store, self._keep = store, keep
        self._whole: set[Place] = set()

    def choice(self) -> _Choice:
        config, folders = ModelConfigFile.read(self._store), numbered_folders(self._store)
        named = {*config.labels.values(), *config.model.model_version_policy.specific.versions}
        fault_of = self._fault if len(folders) > self._keep else partial(listed_fault, self._store)  # else none can go
        kept: list[int] = []
        to_remove, unloadable = {}, []
        for number, version in reversed(folders.items()):
            if len(kept) >= self._keep and number not in named:
                if self._is_a_model(version):
                    to_remove[number] = version
                else:
                    unloadable.append(Unloadable(number, version, [], "it is no SavedModel"))
            elif fault := fault_of(version):
                unloadable.append(Unloadable(number, version, config.labels_of(number), fault))
            else:
                kept.append(number)
        return _Choice(config, kept[::-1], dict(reversed(to_remove.items())), unloadable[::-1])

    def _fault(self, version: Place) -> str | None:
        fault = None if version in self._whole else stored_fault(self._store, version)
        if fault is None:
            self._whole.add(version)
        return fault

    def _is_a_model(self, version: Place) -> bool:
        try:
            is_a_file = isinstance(version, Path) and version.is_file()
            return not is_a_file and is_part_of_a_model(self._store.sizes(version))
        except FileNotFoundError:  # another prune has taken it
            return False


def _stranded_labels(choice: _Choice) -> dict[str, int]:
    return {label: number for label, number in choice.config.labels.items() if number not in choice.kept}


def _require_labels_that_load(choice: _Choice) -> None:
    if not choice.to_remove:
        return
    reasons = {each.version: each.reason for each in choice.unloadable}
    for label, number in _stranded_labels(choice).items():
        raise InputError(
            f"The label {label} names version {number}, which cannot load: {reasons.get(number, 'it is not there')}. "
            "A server may still use an older version for it, so nothing was removed. Move the label with promote."
        )


def _await(server: RunningServer, choice: _Choice) -> None:
    try:
        for newest in choice.config.served(choice.kept)[-1:]:
            server.await_version(newest)
        server.await_labels(choice.config.labels)
    except InputError as cause:
        raise InputError(f"Nothing was removed. {cause}") from cause


def _report(store: VersionStore, choice: _Choice, *, dry_run: bool) -> Pruning:
    size = sum(sum(store.sizes(version).values()) for version in choice.to_remove.values())
    return Pruning(list(choice.to_remove), choice.kept, size, dry_run, choice.unloadable)
