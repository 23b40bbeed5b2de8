"""Versions whose manifest has no record of their files, or that have no manifest."""

import shutil

import pytest
import tensorflow as tf

from support import FIXTURES

WEIGHTS = "variables/variables.data-00000-of-00001"
DAMAGE = {
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "altered": lambda file: file.write_bytes(file.read_bytes()[::-1]),
    "lost": lambda file: shutil.rmtree(file) if file.is_dir() else file.unlink(),
}


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("foreign"), tf.Module()
    (folder / "words.txt").write_text("a")
    model.weight, model.words = tf.Variable(tf.range(99.0)), tf.saved_model.Asset(folder / "words.txt")
    model.call = tf.function(lambda x: x * model.weight, input_signature=[tf.TensorSpec([99])])
    for number in "12":
        tf.saved_model.save(model, folder / "m" / number)
    return folder / "m"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, damage) for name in (WEIGHTS, "variables/variables.index", "saved_model.pb") for damage in DAMAGE),
        ("variables", "lost"),
        ("assets/words.txt", "lost"),
    ],
)
def test_damage_is_found_by_reading(foreign, tmp_path, cli, name, damage):
    base = shutil.copytree(foreign, tmp_path / "m")
    DAMAGE[damage](base / "1" / name)
    for command in ("promote", "rollback"):
        code, _, error = cli(command, base, 1)
        assert (code, "1 cannot load" in error or "has no version 1" in error) == (2, True), error
    assert cli("promote", base, 2)[0] == 0


def test_an_export_of_the_first_release_is_promoted_and_copied(tmp_path, cli):
    base = shutil.copytree(FIXTURES / "release_0_1/exports/batch_norm", tmp_path / "m")
    shutil.copytree(base / "1", base / "2")
    assert cli("promote", base, 1)[0] == cli("rollback", base)[0] == 0


def test_a_users_edits_beside_the_model_are_no_damage_but_a_broken_warm_up_is(base, cli):
    warmup = base / "1/assets.extra/tf_serving_warmup_requests"
    (base / "1/Dockerfile").write_text("FROM mine")
    (base / "1/assets.extra/sample_request.json").unlink()
    warmup.write_bytes(warmup.read_bytes() * 2)
    assert cli("promote", base, 1)[0] == 0
    DAMAGE["cut short"](warmup)
    assert "tf_serving_warmup_requests is damaged" in cli("promote", base, 1)[2]
