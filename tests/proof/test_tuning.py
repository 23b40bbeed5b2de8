"""optimize=tune and optimize.skip, on a clock that the test sets."""

import itertools
import re
import shlex

import numpy as np
import pytest
import tensorflow as tf

from support import ops_in, random, save_frozen, v1
from tfserve_export import InputError
from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.search import tuning

pytestmark = pytest.mark.slow

LRN, POOL = "write out LRN", "pool after projection"


@pytest.fixture
def recipe():
    def build():
        x = tf.nn.lrn(v1.placeholder(tf.float32, [None, 6, 6, 4], "x"), 1)
        tf.nn.conv2d(tf.nn.avg_pool2d(x, 3, 1, "SAME"), random(1, 1, 4, 2), 1, "SAME", name="y")

    return {"source": save_frozen(build), "model": {"outputs": {"y": "y"}}}


@pytest.fixture
def timed(monkeypatch):
    """Each request takes `seconds(keeps_lrn, rows)`."""

    def use(seconds):
        now = [0.0]

        def seconds_for(model, batch):
            keeps_lrn = any(op.type == "LRN" for op in model._session.graph.get_operations())
            taken = seconds(keeps_lrn, len(batch["x"]))
            now[0] += taken
            return taken

        monkeypatch.setattr(tuning, "seconds_for", seconds_for)
        monkeypatch.setattr(tuning, "clock", lambda: now[0])

    return use


def tuned(result):
    (finding,) = [each for each in result.checks if each.check == "tune"]
    return finding


def test_a_pass_that_slows_the_model_is_left_out_and_the_choice_repeats(export, recipe, timed):
    timed(lambda keeps_lrn, rows: 0.01 if keeps_lrn else 0.02)
    result = export("optimize=tune", **recipe)
    optimize = read_manifest(result.path).config["optimize"]
    assert (optimize["skip"], optimize["tune"]) == ([LRN], False)
    assert re.search(rf'2\.00x.*"{LRN}"', tuned(result).message)
    again = export(*shlex.split(tuned(result).message.rpartition(" with ")[2]), **recipe)
    assert "LRN" in ops_in(result.path)
    assert (ops_in(again.path), again.config) == (ops_in(result.path), result.config)


@pytest.mark.parametrize(("batches", "skip"), [("[1]", [LRN]), ("[8]", []), ("[1,8]", []), ("[]", [LRN])])
def test_the_warmup_batches_decide(export, recipe, timed, batches, skip):
    timed(lambda keeps_lrn, rows: {1: 0.01, 8: 0.06}[rows] if keeps_lrn else 0.02)
    assert export("optimize=tune", f"serving.warmup_batches={batches}", **recipe).config["optimize"]["skip"] == skip


@pytest.mark.parametrize(("gain", "noise"), [(1.02, 0), (1, 0.5), (1.05, 1)])
def test_a_gain_within_the_noise_changes_nothing(export, recipe, timed, gain, noise):
    rng = np.random.default_rng(0)
    timed(lambda keeps_lrn, rows: 0.02 * rng.lognormal(0, noise) / (gain if keeps_lrn else 1))
    assert export("optimize=tune", **recipe).config["optimize"]["skip"] == []


def test_running_second_is_no_gain(export, recipe, timed):
    times = itertools.cycle([0.02, 0.01])
    timed(lambda *_: next(times))
    assert export("optimize=tune", **recipe).config["optimize"]["skip"] == []


def test_time_is_bounded_and_only_passes_at_work_are_tried(export, recipe, timed):
    timed(lambda *_: tuning.SECONDS)
    finding = tuned(export("optimize=tune", **recipe))
    assert finding.code == "tune.untimed"
    assert f'"{POOL}" (time ran out)' in finding.message
    assert "pair pixels" not in finding.message


def test_what_the_recipe_skips_stays_skipped(export, recipe, timed):
    timed(lambda keeps_lrn, rows: 0.01 if keeps_lrn else 0.02)
    result = export("optimize=tune", f"optimize.skip=[{POOL}]", **recipe)
    assert result.config["optimize"]["skip"] == [POOL, LRN]


@pytest.mark.parametrize("name", ["write out lrn", "edit shapes", "guard decoders"])
def test_only_exact_passes_can_be_skipped(export, recipe, name):
    with pytest.raises(InputError, match=f"optimize.skip: {name} is no exact pass. Those are: .*{LRN}"):
        export(f"optimize.skip=[{name}]", **recipe)
