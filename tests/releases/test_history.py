"""versions, promote, rollback and prune on a folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from support import said
from tfserve_export.releases import pruning


@pytest.fixture
def ask(cli):
    def run(*arguments):
        code, out, error = cli(*arguments, "--json")
        assert code == 0, error
        return json.loads(out)

    return run


def stored_config(base):
    return text_format.Parse((base / "models.config").read_text(), ModelServerConfig()).model_config_list.config[0]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_versions_lists_foreign_and_damaged_ones_too(base, ask, cli):
    (base / "1/assets.extra/manifest.json").unlink()
    (base / "2/assets.extra/manifest.json").write_text("[]")
    (base / "9").mkdir()
    one, two, three = ask("versions", base)["versions"]
    assert (one["created"], "is not a manifest" in two["note"]) == (None, True)
    assert (three["version"], three["live"], three["source"]) == (3, True, "sample:wine")
    assert three["bytes"] == sum(map(len, contents(base / "3").values()))
    assert cli("versions", base)[1].splitlines()[3].startswith("3 (live)")
    assert "Version 9 cannot load: it has no saved_model.pb" in cli("versions", base)[1]


def test_labels_go_into_a_config_that_loads_their_versions(base, ask):
    ask("promote", base, 1)
    ask("promote", base, 3, "--label", 'can"ary')
    assert ask("promote", base, 2, "--label", "stable")["previous"] == 1
    config = stored_config(base)
    assert (config.name, config.base_path, config.model_platform) == ("wine", str(base), "tensorflow")
    assert (dict(config.version_labels), config.model_version_policy.HasField("all")) == (
        {"stable": 2, 'can"ary': 3},
        True,
    )
    ask("promote", base, "--remove", "--label", 'can"ary', "--base-path", "/mnt/wine")
    assert (dict(stored_config(base).version_labels), stored_config(base).base_path) == ({"stable": 2}, "/mnt/wine")


def test_a_users_own_policy_is_kept_and_respected(base, ask, cli):
    policy = "model_version_policy { specific { versions: 1 versions: 2 } }"
    text = f'model_config_list {{\r\n config {{ name: "wine" base_path: "/m" {policy} }} }}'
    (base / "models.config").write_text(text, encoding="utf-8-sig")
    ask("promote", base, 2)
    assert list(stored_config(base).model_version_policy.specific.versions) == [1, 2]
    assert [each["live"] for each in ask("versions", base)["versions"]] == [False, True, False]
    assert "does not load version 3" in cli("promote", base, 3)[2]
    assert ask("prune", base, "--keep", 1)["removed"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("promote", "wine", 7), "has no version 7. It has: 1, 2"),
        (("promote", "wine", 1, "--label", "a/b"), "without / or :"),
        (("promote", "wine"), "Name the version"),
        (("promote", "wine", "--remove"), "has no label stable"),
        (("promote", "wine", 1, "--base-path", "models/wine"), "absolute path or a URL; found 'models/wine'"),
        (("promote", "wine", 1, "--url", "localhost:8501"), "must be the server's REST address"),
        (("rollback", "wine", 3), "is the newest already"),
        (("versions", "wine/1"), "Name the folder above it"),
        (("prune", "nothing", "--keep", 1), "is no folder of numbered versions"),
        (("versions", "ftp://host/a"), "only gs:// and s3://"),
    ],
)
def test_mistakes_are_named_and_change_nothing(base, cli, arguments, message):
    before = contents(base)
    code, _, error = cli(*arguments)
    assert (code, message in error) == (2, True), error
    assert {name: content for name, content in contents(base).items() if name != ".lock"} == before


def test_a_rollback_is_an_exact_copy_that_says_where_it_came_from(base, ask):
    ask("promote", base, 3)
    done = ask("rollback", base)
    assert done == {"version": 4, "path": str(base / "4"), "copy_of": 2, "replaces": 3, "labels_moved": ["stable"]}
    assert dict(stored_config(base).version_labels) == {"stable": 4}
    copy, original = contents(base / "4"), contents(base / "2")
    manifest, before = (json.loads(each.pop("assets.extra/manifest.json")) for each in (copy, original))
    assert copy.pop("Dockerfile") == original.pop("Dockerfile").replace(b"model/2", b"model/4")
    card = "assets.extra/model_card.md"
    assert b"copy of version 2" in copy.pop(card) and b"copy of" not in original.pop(card)
    assert copy == original
    assert manifest["source"].pop("rollback") == {"copy_of": 2, "replaces": 3, "created": before["created"]}
    for name in ("Dockerfile", card):
        assert manifest["files"].pop(name) != before["files"].pop(name)
    assert manifest == before | {"version": 4, "created": manifest["created"]}


def test_a_second_rollback_goes_further_back(base, ask, cli):
    assert [ask("rollback", base)["copy_of"] for _ in range(2)] == [2, 1]
    assert "has no version before 1" in cli("rollback", base)[2]
    assert ask("rollback", base, 3)["version"] == 6


def test_a_later_export_scores_the_rollback(base, ask, export):
    Path("rows.csv").write_text("\n".join([",".join([*(f"x{n}" for n in range(13)), "label"]), "1," * 13 + "1"]))
    ask("rollback", base)
    arguments = "export_dir=.", "name=wine", "verify.samples=rows.csv", "verify.against_live=true"
    assert "version 4" in said(export("+recipe=dense_binary", *arguments, "output.threshold=0.2").checks, "live")


def test_prune_keeps_the_newest_and_the_labelled(base, ask):
    ask("promote", base, 1)
    before = contents(base)
    planned = ask("prune", base, "--keep", 1, "--dry-run")
    assert (planned["removed"], planned["kept"], contents(base)) == ([2], [1, 3], before)
    assert ask("prune", base, "--keep", 1, "--settle", 0) == planned | {"dry_run": False}
    assert sorted(child.name for child in base.iterdir() if child.is_dir()) == ["1", "3"]


def test_prune_hides_a_version_before_it_deletes_a_file(base, ask, monkeypatch):
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)  # as if it were killed there
    ask("prune", base, "--keep", 2)
    assert not (base / "1").exists()
    assert len(list(base.glob(".removed-*/saved_model.pb"))) == 1
    monkeypatch.undo()
    ask("rollback", base)
    assert not list(base.glob(".removed-*"))


def test_prune_gives_servers_time_to_read_a_moved_label(base, ask, monkeypatch):
    ask("promote", base, 3)

    def sleep(seconds):
        assert (base / "1").exists() and 50 < seconds <= 60
        os.utime(base / "models.config", (0, 0))

    monkeypatch.setattr(pruning.time, "sleep", sleep)
    assert ask("prune", base, "--keep", 1, "--settle", 60)["removed"] == [1, 2]
    assert (base / "models.config").stat().st_mtime == 0


def test_none_of_them_imports_tensorflow(base):
    program = (
        "import sys; from tfserve_export.cli import main\n"
        "for line in ('versions wine', 'promote wine 1', 'rollback wine', 'prune wine --keep 1 --settle 0'):\n"
        "    assert main(line.split()) == 0\n"
        "assert not {'tensorflow', 'fsspec'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
