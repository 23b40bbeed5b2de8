"""The release and the batching parameters that an export names, against the server's own rules."""

import json
import re
from pathlib import Path

import pytest
import tensorflow as tf

from tfserve_export.artefacts.savedmodel.platforms import platform_rules
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.config.schema import ServingSection, TargetSection
from tfserve_export.core.tensors import PREDICT, Port, Signature
from tfserve_export.serving.batching import batching_finding
from tfserve_export.serving.server_files import image_tag, write_server_files


def signature(given=(None, 3), answered=(None,)):
    return Signature(PREDICT, {"x": Port("float32", given, "x:0")}, {"y": Port("float32", answered, "y:0")})


def flags(folder):
    return json.loads((folder / "Dockerfile").read_text().partition("ENTRYPOINT ")[2])


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        (None, "2.21.0"),
        ("2.15", "2.15.1"),
        ("2.16", "2.16.1"),
        ("2.17.0", "2.17.0"),
        ("2.19", "2.19.1"),
        ("2.20", "2.20.0"),
        ("2.15.0", "2.15.1"),
        ("2.22", "2.21.0"),
    ],
)
def test_the_tag_is_a_real_release(version, tag):
    assert image_tag(TargetSection(version=version).version) == tag


@pytest.mark.parametrize("version", ["9.99", "2.23", "2.14", "2.2", "latest"])
def test_a_release_that_does_not_exist_is_refused(cli, version):
    for arguments in (
        ["+recipe=dense_binary", f"target.version={version}"],
        ["check", ".", "--server-version", version],
    ):
        code, _, errors = cli(*arguments)
        assert (code, "up to 2.21.0" in errors) == (2, True)


@pytest.mark.parametrize(("version", "tag"), [("2.15.0", "2.15.1"), ("2.22", "2.21.0")])
def test_a_near_miss_exports_with_a_warning(cli, version, tag):
    code, out, _ = cli("+recipe=dense_binary", f"target.version={version}")
    assert (code, f"has no release {version}, so {tag}" in out) == (0, True)
    assert re.search(rf"x86-64 processors with AVX.*\n *docker run .* tensorflow/serving:{tag} ", out)


def test_an_image_does_not_batch_unless_asked(tmp_path):
    write_server_files(tmp_path, "m", 1, {"serving_default": signature()}, ServingSection(), TargetSection())
    assert not [flag for flag in flags(tmp_path) if "batching" in flag]
    assert "--num_load_threads=4" in flags(tmp_path)


@pytest.mark.parametrize(("size", "warmup"), [(4, (1, 8)), (32, (1, 64)), (1, (1024,)), (50_000, ())])
def test_the_batcher_takes_every_warmup_record(tmp_path, size, warmup):
    serving = ServingSection(batching=True, max_batch_size=size, warmup_batches=warmup)
    write_server_files(tmp_path, "m", 1, {"serving_default": signature()}, serving, TargetSection())
    stated = re.findall(r"(\w+) \{ value: (\w+) \}\n", (tmp_path / "batching_params.pbtxt").read_text())
    values = {name: json.loads(value) for name, value in stated}
    assert "--enable_batching=true" in flags(tmp_path)
    assert (values["enable_large_batch_splitting"], values["max_execution_batch_size"]) == (True, size)
    # As in AddQueue and ValidateBatchTaskQueueCapacity of TensorFlow's shared_batch_scheduler.h.
    assert max(size, 10_000, *warmup) <= values["max_batch_size"] <= values["max_enqueued_batches"] * size


@pytest.mark.parametrize(
    "shapes",
    [{"given": (None, None, 3)}, {"answered": (None, None)}, {"given": None}, {"given": (1, 3)}, {"answered": ()}],
)
def test_one_signature_whose_rows_may_not_join_turns_batching_off(tmp_path, shapes):
    signatures = {"serving_default": signature(), "other": signature(**shapes)}
    write_server_files(tmp_path, "m", 1, signatures, ServingSection(batching=True), TargetSection())
    assert not [flag for flag in flags(tmp_path) if "batching" in flag]
    assert not (tmp_path / "batching_params.pbtxt").exists()
    assert batching_finding(signatures, ServingSection(batching=True)).level == "warning"


def test_an_export_says_that_batching_is_off(export):
    module = tf.Module()
    module.mean = tf.function(lambda x: tf.reduce_mean(x, 1), input_signature=[tf.TensorSpec([None, None, 3])])
    tf.saved_model.save(module, "source", signatures=module.mean)
    result = export("source=source", "serving.files=true", "serving.batching=true")
    (finding,) = (each for each in result.checks if each.check == "batching")
    assert finding.code == "batching.left-off"
    assert "--enable_batching=true" not in flags(result.path)


@pytest.mark.slow_except("2.15-True", "2.20-False")
@pytest.mark.parametrize(("version", "is_refused"), [("2.15", True), ("2.19", True), ("2.20", False), (None, False)])
def test_text_ops_are_held_to_the_release(version, is_refused):
    text = pytest.importorskip("tensorflow_text")

    def first_words(lines):
        (words,) = text.RoundRobinTrimmer(2).trim([tf.strings.length(text.WhitespaceTokenizer().tokenize(lines))])
        return words.to_tensor()

    module = tf.Module()
    module.run = tf.function(first_words, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, "source", signatures=module.run)
    findings = platform_rules(read_saved_model(Path("source")), TargetSection(version=version))
    refusals = " ".join(each.message for each in findings if each.code == "target.missing-op")
    assert ("RoundRobinTrim" in refusals, "WhitespaceTokenizeWithOffsetsV2)" in refusals) == (is_refused, False)
