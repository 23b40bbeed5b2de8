"""What the proof is made on, and what it holds the same."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import codes, fails, random, rows, said, save_frozen, served, signature_of, v1
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.signature.inputs.tensor import OwnTensor
from tfserve_export.sources.graph_reference import GraphReference
from tfserve_export.study import evidence

Y = {"outputs": {"y": "y"}}


def frozen(build, x=rows):
    return {"source": save_frozen(lambda: tf.identity(build(x()), "y")), "model": Y}


def spoil(monkeypatch, change):
    convert = OwnTensor.convert
    monkeypatch.setattr(OwnTensor, "convert", lambda *both: {alias: change(x) for alias, x in convert(*both).items()})


def test_a_large_value_does_not_excuse_a_small_one():
    assert Tolerance().compare(actual={"y": np.float32([[1e6, 50]])}, expected={"y": np.float32([[1e6, 0.5]])}).faults


@pytest.mark.parametrize(
    "change",
    [
        tf.abs,
        lambda x: tf.minimum(x, 5000),
        lambda x: tf.where(tf.equal(x, 0), 1.0, x),
        lambda x: tf.where(abs(x) < 0.01, 0.0, x),
    ],
    ids=["negative", "large", "zero", "small"],
)
def test_a_fault_that_only_some_numbers_show(export, monkeypatch, change):
    spoil(monkeypatch, change)
    with fails("parity.differs"):
        export(**frozen(lambda x: x * 2))


@pytest.mark.parametrize(
    "change",
    [lambda x: tf.minimum(x, 900), lambda x: tf.maximum(x, 1), lambda x: x[:, :32]],
    ids=["high ids", "padding", "length"],
)
def test_a_fault_that_only_some_tokens_show(export, monkeypatch, change):
    layers = [keras.layers.Embedding(1000, 4, mask_zero=True), keras.layers.GlobalAveragePooling1D()]
    keras.Sequential([keras.Input([None], dtype="int32"), *layers]).save("m.keras")
    spoil(monkeypatch, change)
    with fails("parity.differs"):
        export("source=m.keras")


def test_a_fault_that_only_the_range_of_the_first_layer_shows(export, monkeypatch):
    normalise = keras.layers.Normalization(mean=[7e5, 0], variance=[1e4, 1])
    keras.Sequential([keras.Input([2]), normalise, keras.layers.Activation("tanh")]).save("m.keras")
    spoil(monkeypatch, lambda x: x + [50, 0])  # noqa: RUF005 - a tensor
    with fails("parity.differs"):
        export("source=m.keras")


def test_the_lossy_effect_is_measured_on_the_pixels_that_the_model_takes(export):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [
        layers.Rescaling(1 / 255),
        layers.Conv2D(64, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(4, name="y"),
    ]
    model = keras.Sequential([keras.Input([8, 8, 3], name="x"), *stack])
    model.save("m.keras")
    result, x = export("source=m.keras", "optimize=int8"), np.random.default_rng(0).uniform(0, 255, (8, 8, 8, 3))
    reported = float(re.search(r"by up to ([\d.e-]+\d)", said(result.checks, "lossy.no-limit"))[1])
    assert 1 / 4 < reported / np.abs(served(result.path, x=x)["y"] - model(x)).max() < 4


def write_samples(values):
    Path("rows.jsonl").write_text("".join(json.dumps({"x": row}) + "\n" for row in values))
    return "verify.samples=rows.jsonl"


def test_every_sample_counts(export, monkeypatch):
    samples = write_samples([*random(299, 3).tolist(), [0.125, 0, 0]])
    assert " 300 samples" in said(export(samples, **frozen(tf.square)).checks, "parity")
    spoil(monkeypatch, lambda x: tf.where(tf.equal(x, 0.125), 1.0, x))
    with fails("parity.differs", " 1 example"):
        export(samples, **frozen(tf.square))


def test_samples_stop_when_their_time_is_up(export, monkeypatch):
    monkeypatch.setattr(evidence, "SECONDS", 0)
    assert " 13 samples" in said(export(write_samples(random(99, 3).tolist()), **frozen(tf.square)).checks, "parity")


def test_inputs_that_the_model_was_not_built_for_are_left_out(export):
    result = export(**frozen(lambda x: tf.math.log(x + 1e-3) * tf.sqrt(x)))
    assert "parity" in codes(result.checks, "ok")


def export_terms_that_cancel(export):
    kernel = random(512, 64)
    mean = np.full(512, 1000, "float32") @ kernel
    samples = write_samples((1000 + random(20, 512, seed=1)).tolist())
    return export(samples, **frozen(lambda x: (x @ kernel - mean) * 0.37, lambda: rows(512)))


def test_a_good_model_whose_terms_cancel_is_not_refused(export, cli):
    result = export_terms_that_cancel(export)
    assert result.optimizations
    assert "rounding moves the source's own answers" in " ".join(map(str, result.checks))
    assert cli("check", result.path)[0] == 0


def test_the_written_model_has_left_memory_when_the_source_is_loaded_again(export, monkeypatch):
    events, close, running = [], LoadedModel.__exit__, GraphReference.running

    def noted_running(self, nudge=None):
        if nudge:
            events.append("nudged")
        return running(self, nudge)

    monkeypatch.setattr(LoadedModel, "__exit__", lambda *each: events.append("closed") or close(*each))
    monkeypatch.setattr(GraphReference, "running", noted_running)
    export_terms_that_cancel(export)
    assert events[:2] == ["closed", "nudged"]


def test_a_tolerance_of_zero_admits_no_rounding(export):
    recipe = frozen(lambda x: x @ random(1, 8) * 0.37 + 0.1, lambda: rows(1))  # no sum, whose order could vary
    result = export("verify.atol=0", "verify.rtol=0", **recipe)
    assert '"fold scales and shifts"' in said(result.checks, "passes.left-out")


def test_a_loop_keeps_static_shapes(export):
    recipe = frozen(
        lambda x: tf.reshape(tf.tile(x, [1, 2]), [1, 2, 3]) / tf.reduce_max(x),
        lambda: v1.placeholder(tf.float32, [1, 3]),
    )
    assert signature_of(export(**recipe))[1] == {"y": ("float32", [None, 2, 3])}


def test_an_op_that_is_not_known_to_keep_rows_apart_runs_row_by_row_unless_the_user_knows(export):
    recipe = frozen(lambda x: tf.linalg.cross(x, tf.square(x)))
    assert "(Cross)" in said(export(**recipe).checks, "batch.looped")
    trusted = export("model.batch=free", **recipe)
    assert not trusted.repairs
    assert "batch.unproved" in codes(trusted.checks, "warning")
    with fails("rows.mixed"):
        export("model.batch=free", **frozen(lambda x: x - tf.reduce_mean(x, 0)))


def test_a_source_that_cannot_run_by_itself_says_what_the_proof_leaves_out(export):
    def build(x):
        queue = v1.FIFOQueue(1, tf.float32, [[1, 3]])
        return tf.cond(tf.constant(False), queue.dequeue, lambda: x * 2)

    result = export(**frozen(build) | {"model": Y | {"inputs": {"x": "x"}}})
    assert '"resolve branches"' in said(result.checks, "reference.shared")


@pytest.mark.slow
def test_channels_first_has_its_own_reference_on_any_cpu():
    def build(x):
        return tf.nn.max_pool2d(tf.nn.conv2d(x, random(3, 3, 4, 2), 1, "SAME", "NCHW"), 2, 2, "VALID", "NCHW")

    source = frozen(build, lambda: v1.placeholder(tf.float32, [None, 4, 6, 6]))["source"]
    command = [sys.executable, "-m", "tfserve_export", f"source={source}", "-v"]
    done = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True, text=True)
    assert "the source answered as its own graph does" in done.stdout, done.stdout + done.stderr
    assert "put channels last" in done.stderr
