"""Damaged versions, a user's own policy and a full disk. These tests need no TensorFlow."""

import errno
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from support.prepared import FILES, publish_prepared
from tfserve_export import InputError
from tfserve_export.releases import store_at
from tfserve_export.releases.history import promote, releases, rollback
from tfserve_export.releases.pruning import prune

DAMAGE = {
    "cut short": lambda file: file.write_text("weig"),
    "altered": lambda file: file.write_text("weighty"),
    "lost": Path.unlink,
}


@pytest.fixture
def store(tmp_path):
    store = store_at(tmp_path / "m")
    for _ in range(3):
        publish_prepared(store)
    return store


def configure(store, text):
    config = f'model_config_list {{ config {{ name: "m" base_path: "/m" {text} }} }}'
    (store.place / "models.config").write_text(config)


def test_the_manifest_records_each_file(store):
    record = {"bytes": 7, "sha256": hashlib.sha256(b"weights").hexdigest()}
    manifest = json.loads((store.place / "1/assets.extra/manifest.json").read_text())
    assert manifest["files"].pop("assets.extra/model_card.md")["bytes"] > 0
    assert manifest["files"] == dict.fromkeys(FILES, record)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_version_is_not_promoted_copied_or_counted_as_kept(store, name, damage):
    DAMAGE[damage](store.place / "2" / name)
    for command in (lambda: promote(store, 2, "stable"), lambda: rollback(store, 2)):
        with pytest.raises(InputError, match=r"2 cannot load|has no version 2"):
            command()
    done = prune(store, 2)
    assert (done.kept, done.removed, [each.version for each in done.unloadable]) == ([1, 3], [], [2])
    assert name in done.unloadable[0].reason
    assert (list(store.folders()), store.labels()) == ([1, 2, 3], {})


def test_a_damaged_newest_version_is_not_live(store):
    DAMAGE["cut short"](store.place / "3" / FILES[2])
    listed, (unloadable,) = releases(store)
    assert [(each.version, each.live) for each in listed] == [(1, False), (2, True)]
    assert (unloadable.version, "has 4 bytes, but was published with 7" in unloadable.reason) == (3, True)


def test_prune_clears_old_remains_but_nothing_that_is_no_model(store):
    for name in ("-1", "0", "9"):
        (store.place / name).mkdir()
    (store.place / "0/notes.txt").write_text("mine")
    (store.place / "-2").write_text("mine")
    done = prune(store, 1)
    assert (done.removed, done.kept, list(store.folders())) == ([-1, 1, 2], [3], [-2, 0, 3, 9])


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda version: (version / FILES[1]).unlink()])
def test_prune_stops_at_a_label_that_cannot_load(store, damage):
    promote(store, 2, "stable")
    damage(store.place / "2")
    with pytest.raises(InputError, match="stable names version 2, which cannot load"):
        prune(store, 1, settle_seconds=0)
    assert 1 in store.versions()


def test_a_rollback_moves_only_the_labels_of_the_version_that_it_replaces(store):
    for label, number in {"old": 1, "stable": 3, "canary": 3}.items():
        promote(store, number, label)
    assert rollback(store, None).labels_moved == ["canary", "stable"]
    assert store.labels() == {"old": 1, "stable": 4, "canary": 4}


def test_a_rollback_copies_linked_weights(store, tmp_path):
    (store.place / "2/variables").rename(tmp_path / "elsewhere")
    (store.place / "2/variables").symlink_to(tmp_path / "elsewhere")
    assert (rollback(store, None).path / FILES[2]).read_text() == "weights"


@pytest.mark.parametrize(("policy", "labelled"), [("", 3), ("model_version_policy { latest { num_versions: 2 } }", 2)])
def test_no_new_version_pushes_a_labelled_one_out_of_a_latest_policy(store, policy, labelled):
    configure(store, f'{policy} version_labels {{ key: "stable" value: {labelled} }}')
    early = lambda: store.chosen_version("next", None)  # noqa: E731
    for command in (early, lambda: publish_prepared(store), lambda: rollback(store, 1)):
        with pytest.raises(InputError, match=rf"unload stable \(version {labelled}\)"):
            command()
    assert list(store.folders()) == [1, 2, 3]


def test_a_latest_policy_with_room_takes_a_new_version(store):
    configure(store, 'model_version_policy { latest { num_versions: 2 } } version_labels { key: "stable" value: 3 }')
    assert publish_prepared(store) == 4


def test_a_specific_policy_hides_no_version_without_a_word(store, caplog):
    configure(store, "model_version_policy { specific { versions: 3 } }")
    with pytest.raises(InputError, match="no server would take a copy"):
        rollback(store, None)
    assert (publish_prepared(store), "No server loads version 4" in caplog.text) == (4, True)


def test_prune_frees_a_full_disk(store, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (store.place / ".staging-killed/model").mkdir(parents=True)
    for method in ("rename", "write_bytes"):
        monkeypatch.setattr(Path, method, no_space)
    assert prune(store, 1).removed == [1, 2]
    assert [child.name for child in store.place.iterdir() if child.is_dir()] == ["3"]
