"""What users stored with an earlier release still opens, and still means the same."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import FIXTURES, golden, said, served, signature_of
from tfserve_export.artefacts.manifest import read_manifest

STORED = Path("exports/batch_norm/1")
ARGUMENTS = ["+recipe=batch_norm", "output=top_k", "output.k=2", "signature.methods=[predict,classify]"]


@pytest.fixture(autouse=True)
def stored_files():
    shutil.copytree(FIXTURES / "release_0_1", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "batch_norm/train", "train")


def test_manifest_format_1_is_read_whole():
    stored, manifest = json.loads((STORED / "assets.extra/manifest.json").read_text()), read_manifest(STORED)
    assert stored.pop("format_version") == 1
    checks = stored.pop("checks")
    assert [{key: getattr(check, key) for key in checks[0]} for check in manifest.checks] == checks
    assert {field: getattr(manifest, field) for field in stored} == stored


@pytest.mark.parametrize("command", [["check", STORED], ["predict", STORED, "--replay"], [f"source={STORED}"]])
def test_a_stored_export_still_works(cli, command):
    code, out, err = cli(*command)
    assert code == 0, out + err


def test_a_stored_recipe_keeps_its_signatures_and_answers(export):
    result, x = (
        export(*ARGUMENTS, "verify.samples=samples.jsonl", "verify.against_live=true"),
        golden("batch_norm")["x"],
    )
    assert re.search(r"100\.0%.*100\.0%.*version 1", said(result.checks, "live"))
    for key in ("serving_default", "classify"):
        assert signature_of(result, key) == signature_of(read_manifest(STORED), key)
    for alias, values in served(STORED, x=x).items():
        np.testing.assert_allclose(served(result.path, x=x)[alias], values, atol=1e-6)


def test_a_stored_configuration_is_still_a_recipe(export):
    stored = read_manifest(STORED).config
    here = {"source": "train", "export_dir": "again", "verify": stored["verify"] | {"samples": "samples.jsonl"}}
    assert signature_of(export(**stored | here)) == signature_of(read_manifest(STORED))


SECOND = ["heads", "regression", "starter"]  # recipes of release a2db0a0, each with the version that it exported


@pytest.mark.slow_except("heads")
@pytest.mark.parametrize("name", ["batch_norm", *SECOND])
def test_versions_of_both_releases_replay_compare_and_roll_back(export, cli, name):
    shutil.copytree(FIXTURES / "release_a2db0a0", ".", dirs_exist_ok=True)
    base = Path("exports", name)
    assert cli("predict", base, "--replay")[0] == 0
    result = export(*(ARGUMENTS if name == "batch_norm" else [f"+recipe={name}"]), "verify.compatible=true")
    migrated = read_manifest(base / "1").description
    assert (migrated.request, migrated.answer.labels) == (result.description.request, result.description.answer.labels)
    for key, outputs in migrated.outputs.items():
        for alias, old in outputs.items():
            new = result.description.output(key, alias)
            assert old.is_own or replace(old, classes=new.classes) == new  # ca6f432 did not count the classes
    assert cli("diff", base, 1, 2, "--fail-on-breaking")[0] == 0
    assert cli("rollback", base, 1)[0] == 0
    assert read_manifest(base / "3").description == migrated
    assert cli("predict", base / "3", "--replay")[0] == 0
