"""optimize=bfloat16: what is narrowed, that a wrong pass is caught, and that the real change is reported."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from support import codes, fails, meta_graph, random, save_frozen, served, v1
from tfserve_export import CheckFailed, InputError
from tfserve_export.artefacts.savedmodel.sample import judge_reply
from tfserve_export.core import layout
from tfserve_export.passes.lossy import bfloat16
from tfserve_export.proof import processor
from tfserve_export.signature.heads import top_k

BFLOAT16 = "optimize=bfloat16"
A, B, C = random(6, 32, seed=1) / 3, random(32, 32, seed=2) / 6, random(32, 4, seed=3) / 6


def model(build, shape=(6,)):
    file = save_frozen(lambda: tf.identity(build(v1.placeholder(tf.float32, (None, *shape), "x")), "y"))
    return {"source": file, "model": {"outputs": {"y": "y"}}}


def dense(x):
    return tf.nn.relu(tf.nn.bias_add(tf.tanh(x @ A) @ B, B[0])) @ C


def conv(x, size, seed):
    kernel = random(size, size, x.shape[-1], 8, seed=seed) / (3 * size)
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), random(8, seed=seed))


def residual(x):
    stem = tf.nn.relu(conv(x, 3, 1))
    inner = tf.nn.depthwise_conv2d(tf.nn.relu6(conv(stem, 1, 2)), random(3, 3, 8, 1) / 3, [1] * 4, "SAME")
    block = tf.nn.max_pool2d(tf.nn.relu(conv(inner, 1, 3) + stem), 2, 2, "VALID")
    pooled = tf.nn.avg_pool2d(conv(block, 3, 4), 4, 4, "VALID")
    return tf.nn.softmax(tf.reshape(pooled, [-1, 8]) @ C[:8])


def attention(x):
    tokens = tf.tanh(x @ A)
    mixed = tf.nn.softmax(tf.matmul(tokens @ B, tokens, transpose_b=True) / 6) @ tokens
    mean, variance = tf.nn.moments(tokens + mixed @ B.T, [2], keepdims=True)
    hidden = ((tokens - mean) * tf.math.rsqrt(variance + 1e-3)) @ B
    return (hidden * tf.math.erfc(-hidden)) @ C


def narrowed(result):
    nodes = meta_graph(result.path).graph_def.node
    return [node.op for node in nodes if "T" in node.attr and node.attr["T"].type == tf.bfloat16.as_datatype_enum]


def finding(result, check):
    (found,) = [each for each in result.checks if each.check == check]
    return found


def test_a_residual_block_stays_in_bfloat16_between_two_casts(export):
    result = export(BFLOAT16, "target.version=2.15", **model(residual, (8, 8, 3)))
    ops, nodes = narrowed(result), meta_graph(result.path).graph_def.node
    assert {"Conv2D", "DepthwiseConv2dNative", "BiasAdd", "Relu", "Relu6", "MaxPool"} <= set(ops)
    assert not {"AvgPool", "MatMul", "Softmax"} & set(ops)
    assert (ops.count("Conv2D"), sum(node.op == "Cast" for node in nodes)) == (3, 2)
    x = random(3, 8, 8, 3)
    assert 0 < np.abs(served(result.path, x=x)["y"] - residual(tf.constant(x))).max() < 0.02


def test_softmax_and_normalisation_stay_in_float32(export):
    result = export(BFLOAT16, **model(attention, (5, 6)))
    ops = set(narrowed(result))
    assert any("MatMul" in op for op in ops)
    assert not {"Softmax", "Mean", "SquaredDifference", "Rsqrt", "Erf", "Erfc"} & ops


def test_a_gelu_whose_constants_were_rounded_is_not_refused(export):
    def gelu_between_layers(x):
        in_the_tail = tf.nn.bias_add(tf.tanh(x @ A) @ B, B[0] - 2)  # where rounding 1 / sqrt(2) matters most
        return tf.tanh(tf.nn.gelu(in_the_tail) @ (10 * B)) @ (100 * C)

    assert "Erf" in narrowed(export(BFLOAT16, "verify.max_lossy_change=1e9", **model(gelu_between_layers)))


def test_large_weights_are_stored_in_half_the_bytes(export):
    wide = random(600, 600) / 25
    recipe = model(lambda x: tf.tanh(tf.tanh(x @ wide[:6]) @ wide) @ wide[:, :2])
    sizes = [export(choice, **recipe).metrics["bytes"] for choice in ("optimize=exact", BFLOAT16)]
    assert sizes[0] - sizes[1] == pytest.approx(wide.nbytes / 2, rel=0.02)


@pytest.mark.parametrize("fault", [-1, 1.1, 1.01, "Relu6", "Elu"])
def test_a_wrong_pass_is_named_whatever_the_limit(export, monkeypatch, fault):
    right = bfloat16.compute_in_bfloat16

    def wrong(network):
        result = right(network)
        if isinstance(fault, str):
            result.edit(result.of_type("Relu")[0].name).op = fault
            return result
        for name, value in result.weights.items():
            if value.dtype.name == "bfloat16":
                result.weights[name] = (value.astype("float32") * fault).astype(value.dtype)
        return result

    monkeypatch.setattr(bfloat16, "compute_in_bfloat16", wrong)
    with fails("parity.differs", '"compute in bfloat16"'):
        export(BFLOAT16, "verify.max_lossy_change=1e9", **model(lambda x: dense(x) if fault != "Relu6" else large(x)))


def large(x):
    return tf.nn.relu(tf.tanh(x @ A) @ (10 * B)) @ C


def test_a_head_that_is_one_percent_off_is_still_caught(export, monkeypatch):
    predict = top_k.TopK.predict
    monkeypatch.setattr(top_k.TopK, "predict", lambda self, outputs: predict(self, {"y": outputs["y"] * 1.01}))
    with fails("parity.differs", "the writer"):
        export(BFLOAT16, "output=top_k", "output.k=2", **model(dense))


def test_the_reported_change_is_that_of_the_written_model(export, tmp_path):
    x = random(4, 6)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"x": row}) + "\n" for row in x.tolist()))
    arguments, recipe = (BFLOAT16, "verify.samples=rows.jsonl"), model(dense)
    result = export(*arguments, **recipe)
    replies = [served(result.path, x=x)["y"], np.concatenate([served(result.path, x=row[None])["y"] for row in x])]
    change = np.abs(replies - dense(tf.constant(x)).numpy()).max()
    lossy = finding(result, "lossy")
    assert lossy.level == "ok"
    assert float(re.search(r"up to ([\d.e-]+)", lossy.message)[1]) == pytest.approx(change, rel=0.06)
    with fails("lossy.above-limit"):
        export(*arguments, f"verify.max_lossy_change={change / 2}", **recipe)


def test_the_default_limit_refuses_a_model_that_needs_its_digits(export):
    """The weights are exact in bfloat16, so only the rounding of the arithmetic can show it."""
    same = np.eye(6, dtype="float32")
    recipe = model(lambda x: tf.sin(tf.abs(tf.abs(tf.tanh(x @ same) + 1000) @ same) @ same))
    with fails("lossy.answers-changed"):
        export(BFLOAT16, **recipe)
    assert finding(export(BFLOAT16, "verify.max_lossy_change=2", **recipe), "lossy").level == "ok"
    assert finding(export("optimize=int8", **recipe), "lossy").code == "lossy.no-limit"


@pytest.mark.parametrize(("lead", "changed"), [(0.005, 0), (0.05, 3)])
def test_a_class_that_turns_counts_unless_it_was_nearly_a_tie(export, tmp_path, lead, changed):
    """Near 16, bfloat16 steps by 0.125, so the first two classes become equal and the first one wins."""
    same = np.eye(3, dtype="float32")
    (tmp_path / "rows.jsonl").write_text(3 * (json.dumps({"x": [16, 16 + lead, 15]}) + "\n"))
    recipe = model(lambda x: tf.clip_by_value(tf.abs(tf.abs(x @ same) @ same) @ same, 15, 16.5), (3,))
    try:
        checks = export(
            BFLOAT16, "verify.samples=rows.jsonl", "labels.names=[a,b,c]", "output.given=logits", **recipe
        ).checks
    except CheckFailed as failure:
        checks = failure.findings
    assert re.search(
        rf"3 of 3 examples; {changed} of 3 ", " ".join(str(each) for each in checks if each.check == "lossy")
    )


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("AuthenticAMD avx2", "speed.slow-cpu"),
        ("AuthenticAMD avx512_bf16", "speed"),
        ("GenuineIntel avx512_bf16 avx512_fp16 amx_bf16", "speed"),
        ("GenuineIntel avx512_bf16 avx512_fp16", "speed.amx-off"),
    ],
)
def test_the_report_says_whether_this_cpu_gains(export, monkeypatch, tmp_path, flags, code):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(processor, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(processor.platform, "system", lambda: "Linux")
    speed = finding(export(BFLOAT16, **model(dense)), "speed")
    assert (speed.code, "Zen 4" in speed.message) == (code, True)


def test_a_model_with_nothing_to_narrow_says_so(export):
    result = export(BFLOAT16, **model(lambda x: x @ A))
    assert "speed.no-bfloat16" in codes(result.checks, "warning")


def test_a_float16_source_draws_no_advice_to_use_float32(export):
    def half(x):
        hidden = tf.tanh(tf.cast(x, tf.float16) @ A.astype("float16"))
        return tf.cast(tf.tanh(hidden @ B.astype("float16")) @ C.astype("float16"), tf.float32)

    result = export(BFLOAT16, **model(half))
    assert "MatMul" in narrowed(result)
    assert "optimize=float32" not in str(finding(result, "speed"))


def test_check_and_replay_allow_for_another_rounding(export, cli):
    result = export(BFLOAT16, **model(dense))
    assert cli("check", result.path)[0] == 0
    reply = np.array(json.loads((result.path / layout.SAMPLE_REPLY).read_text())["predictions"])
    assert [judge_reply(result.path, (reply * by).tolist()).level for by in (1.02, 1.5)] == ["ok", "error"]


def test_weights_are_not_rounded_twice(export):
    with pytest.raises(InputError, match="leave out weights=int8"):
        export(BFLOAT16, "optimize.weights=int8", **model(dense))
