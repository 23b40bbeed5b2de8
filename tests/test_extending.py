"""A step, an input and a head from the user's own folder, as docs/guides/extending.md has them."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

from support import ROOT, codes, encoded, fails, picture, random, rows, save_model, served, v1
from tfserve_export import InputError
from tfserve_export.config.compose import compose

PAGE = (ROOT / "docs/guides/extending.md").read_text(encoding="utf-8")
STEPS, INPUT, HEAD = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
MORE_STEPS = """
def centred(x):
    return x - tf.reduce_mean(x, 0)
def with_squares(x):
    return tf.concat([x, x * x], 1)
def mirrored(x):
    return x[:, :, ::-1]
def damped(x):
    return tf.where(tf.reduce_max(x) > 1e6, x / 1e6, x)
def with_new_variable(x):
    return x * tf.Variable(2.0)
def patched(x):
    return tf.where(x == -999, 0.0, x)
def flagged(x, by_operator=False):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), 0.0)
    return tf.where(tf.reduce_any(x == "all" if by_operator else tf.equal(x, "all")), 2.0, table.lookup(x))
def middle(x):
    return x[:, 2:6, 3:9]
WEIGHTS, SHIFT = tf.Variable([1.0, 2, 3]), tf.constant(1.0)
TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), 0.0)
def weighted(x):
    return x * WEIGHTS + SHIFT
def looked_up(x):
    return TABLE.lookup(x)
def shouted(x):
    return tf.strings.upper(x)
"""
X, W = random(4, 3), random(3, 3, seed=1)


@pytest.fixture(autouse=True)
def their_folder(monkeypatch):
    for name, code in re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.DOTALL):
        Path(f"{name}.py").write_text(code + (MORE_STEPS if name == "steps" else ""))
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("steps", "inputs", "heads"):
        sys.modules.pop(name, None)


def linear(weights=W):
    return save_model(lambda: ({"x": (x := rows(len(weights)))}, {"y": x @ weights}))


def step(name):
    return [{"_target_": f"steps.{name}"}]


@pytest.mark.parametrize("kind", ["tensor", "dense"])
def test_steps_before_and_after_the_model(export, kind):
    result = export(f"input={kind}", source=linear(), **STEPS)
    np.testing.assert_allclose(served(result.path, x=X)["y"], np.log10(1 + abs(X)) @ W / 2, atol=1e-6)


@pytest.mark.parametrize("given", [{"shape": [3]}, {"kind": "dense", "features": 3}])
def test_a_step_that_changes_the_shape(export, given):
    result = export(source=linear(random(6, 2)), input=given, preprocess=step("with_squares"))
    np.testing.assert_allclose(served(result.path, x=X)["y"], np.hstack([X, X * X]) @ random(6, 2), atol=1e-5)


@pytest.mark.slow
def test_steps_on_pixels_and_on_text(export):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 4, 6, 3]))}, {"y": x + 0}), "pixels")
    result = export("input=jpeg", source=source, preprocess=step("mirrored"))
    reply = served(result.path, image_bytes=[encoded(picture(4, 6), "PNG")])
    np.testing.assert_array_equal(reply["y"][0], np.array(picture(4, 6))[:, ::-1])
    Path("vocab.txt").write_text("[PAD]\n[UNK]\nCAT\ncat\nDOG")
    source = save_model(lambda: ({"ids": (x := v1.placeholder(tf.int32, [None, 3]))}, {"y": x * 1}), "ids")
    text = "input=text", "input.vocab=vocab.txt", "input.framing=none"
    result = export(*text, "name=text", source=source, preprocess=step("shouted"))
    assert served(result.path, text=["dog cat"])["y"].tolist() == [[4, 2, 0]]


@pytest.mark.parametrize("key", ["preprocess", "postprocess"])
def test_a_step_that_mixes_rows_is_caught(export, key):
    with fails("parity.differs"):
        export(source=linear(), **{key: step("centred")})


def test_an_input_and_a_head_are_exported_proved_and_compared(export):
    recipe = {"source": linear(np.eye(3, dtype="float32")), **INPUT, **HEAD, "postprocess": STEPS["preprocess"]}
    result = export("output.least=0.7", **recipe)
    assert served(result.path, line=["0|999|0", "1|1|2"])["answer"].tolist() == [b"dog", b"unsure"]
    assert "compatible" in codes(export(**recipe).checks, "ok")
    with fails("compatible.breaks", "answer.*cat.*dog"):
        export("labels.names=[dog,cat,fox]", "verify.compatible=true", **recipe)
    assert export(**result.config).signatures == result.signatures
    assert (
        "scores"
        in export("output=top_k", "output.given=logits", "name=switched", **recipe).signatures["serving_default"][
            "outputs"
        ]
    )


@pytest.mark.parametrize("key", ["preprocess", "postprocess"])
def test_a_step_that_mixes_only_unusual_rows_runs_row_by_row(export, key):
    result = export(source=linear(np.eye(3, dtype="float32")), **{key: step("damped")})
    np.testing.assert_allclose(served(result.path, x=[[1, 2, 3], [0, 0, 4e6]])["y"], [[1, 2, 3], [0, 0, 4]])


def test_a_step_with_a_table_runs_row_by_row(export):
    result = export(source=linear(np.eye(2, dtype="float32")), input={"dtype": "string"}, preprocess=step("flagged"))
    assert served(result.path, x=[["a", "b"], ["all", "b"]])["y"].tolist() == [[1, 0], [2, 2]]
    with pytest.raises(InputError, match="must write == as"):
        export(**result.config | {"preprocess": [{"_target_": "steps.flagged", "by_operator": True}]})


def test_the_equality_operator_compares_values(export):
    result = export(source=linear(np.eye(2, dtype="float32")), preprocess=step("patched"))
    assert served(result.path, x=[[-999, 5]])["y"].tolist() == [[0, 5]]


def test_a_step_may_use_values_from_its_module(export):
    result = export(source=linear(), preprocess=step("weighted"))
    np.testing.assert_allclose(served(result.path, x=X)["y"], (X * [1, 2, 3] + 1) @ W, atol=1e-5)
    with pytest.raises(InputError, match="singleton"):
        export(source=result.config["source"], preprocess=step("with_new_variable"))
    with pytest.raises(InputError, match="Make the table inside it"):
        export(source=result.config["source"], input={"dtype": "string"}, preprocess=step("looked_up"))


@pytest.mark.slow
def test_a_step_that_crops_gets_the_image_as_it_was_sent(export):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 4, 6, 3]))}, {"y": x + 0}))
    result = export("input=jpeg", source=source, preprocess=step("middle") + step("weighted"))
    reply = served(result.path, image_bytes=[encoded(picture(20, 30), "PNG")])
    np.testing.assert_array_equal(reply["y"][0], np.array(picture(20, 30))[2:6, 3:9] * [1, 2, 3] + 1)
    with pytest.raises(InputError, match="no step of your own"):
        export("input=jpeg", "optimize.fast_decode=true", source=source, preprocess=step("middle"))


def test_a_window_is_normalised_by_channel(export):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 4, 3]))}, {"y": x + 0}))
    result = export(source=source, preprocess=[{"type": "normalize", "mean": [1, 2, 3]}])
    np.testing.assert_allclose(served(result.path, x=[X])["y"][0], X - [1, 2, 3], atol=1e-6)


def test_a_stored_configuration_keeps_the_type_of_a_request(export):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float64, [None, 3]))}, {"y": x + 0}))
    result = export(source=source, preprocess=[{"_target_": "tensorflow.abs"}])
    assert export(**result.config).signatures == result.signatures


def test_an_input_stands_beside_keys_and_other_inputs(export):
    source = save_model(lambda: ({"x": (x := rows(3)), "z": (z := rows(3))}, {"y": x + z}))
    result = export("signature.keys={key:string}", source=source, **INPUT)
    assert served(result.path, line=["1|2|3"], z=[[1, 1, 1]], key=["a"])["y"].tolist() == [[2, 3, 4]]


@pytest.mark.parametrize(
    ("file", "good", "bad", "words"),
    [
        ("inputs.py", "def examples", "def exmaples", "abstract method"),
        ("inputs.py", "to_number(cells)", "to_number(cells, tf.float64)", "gives x as float64"),
        ("inputs.py", "to_number(cells)", "to_number(cells.numpy())", r"AttributeError at .*inputs.py:\d+"),
        ("heads.py", "def predict", "def perdict", "abstract method"),
        ("heads.py", "softmax(outputs[self.of])", "softmax(outputs[self.of].numpy())", r"at .*heads.py:\d+"),
        ("heads.py", "return {", "return best, {", "must return a dict of tensors"),
    ],
)
def test_a_slip_in_their_class_is_named(export, file, good, bad, words):
    Path(file).write_text(Path(file).read_text().replace(good, bad))
    with pytest.raises(InputError, match=words):
        export(source=linear(), **INPUT, **HEAD)


def test_a_head_from_their_own_config_folder(cli):
    Path("conf/output").mkdir(parents=True)
    Path("conf/output/unsure.yaml").write_text(yaml.safe_dump(HEAD["output"]))
    code, out, err = cli(f"source={linear()}", "output=unsure", "labels.names=[a,b,c]", "--config-dir", "conf")
    assert (code, "answer" in out) == (0, True), err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("input=jpeg input.sample_rate=8000", "input.sample_rate is for input=wav, not for input=jpeg"),
        ("+recipe=cifar10_jpeg output=binary output.k=3", r"output.k is for output=.*, not for output=binary"),
        ("input.mean=2", "input.mean is for input=dense, not for input=tensor"),
        ("output=binary output={k:2}", "output.k is for"),
        ("output=top_k output.threshold=0.5", "output.threshold is for"),
        ("output.heads.y=binary output.heads.y.k=2", "output.heads.y.k is for"),
        ("output=top_k output.kk=2", "Did you mean output.k"),
        ("output._target_=steps.log_scale", "should name a subclass of tfserve_export.extend.Head"),
        ("output._target_=heads.Unsure output.least=much", "output.least: should be a valid number"),
    ],
)
def test_a_key_of_another_kind_is_an_error(arguments, words):
    with pytest.raises(InputError, match=words):
        compose(arguments.split(), needs_source=False)


def test_a_recipes_head_and_input_can_be_switched():
    Path("recipes").mkdir()
    Path("recipes/derived.yaml").write_text("defaults: [cifar10_jpeg]\noutput: binary\n")
    assert compose(["+recipe=derived"]).output.kind == "binary"
    assert compose(["+recipe=cifar10_jpeg", "output=multi_label"]).output.k == 2
    switched = compose(["+recipe=cifar10_jpeg", "output=regression", "input=dense", "preprocess=none"])
    assert (switched.input.kind, switched.output.kind) == ("dense", "regression")
    assert compose(["+recipe=cifar10_jpeg", "output={kind:binary}"]).output.kind == "binary"


def test_a_named_head_can_be_switched():
    Path("recipes").mkdir()
    Path("recipes/base.yaml").write_text("output: {heads: {y: {kind: top_k, k: 2}}}")
    Path("recipes/derived.yaml").write_text("defaults: [base]\noutput: {heads: {y: binary}}")
    for arguments in (["+recipe=derived"], ["+recipe=base", "output.heads.y=binary"]):
        assert compose(arguments, needs_source=False).output.heads["y"].kind == "binary"


def test_an_interpolation_gets_the_default_of_a_kinds_key():
    assert compose(["output=binary", "name='at_${output.threshold}'"], needs_source=False).name == "at_0.5"


def test_a_key_that_one_recipe_left_out_does_not_return_in_the_next():
    Path("recipes").mkdir()
    Path("recipes/ranked.yaml").write_text("output: {kind: top_k, k: 2, given: logits}")
    Path("recipes/decided.yaml").write_text("defaults: [ranked]\noutput: binary")
    Path("recipes/tagged.yaml").write_text("defaults: [decided]\noutput: multi_label")
    for arguments in (["+recipe=tagged"], ["+recipe=decided", "output=multi_label"]):
        head = compose(arguments, needs_source=False).output
        assert (head.kind, head.k, head.given) == ("multi_label", None, "logits")


DESCRIBED_HEADS = """
from tfserve_export.extend import OutputDescription
class Named(Unsure):
    def describe(self):
        return {"answer": OutputDescription("classes, best first", self.labels)}
class Numbered(Named):
    def predict(self, outputs):
        y = outputs[self.of]
        return {"answer": tf.where(tf.reduce_max(y, 1) > 1, tf.argmax(y, 1), -1)}
class Scores(Head):
    def predict(self, outputs):
        return {"answer": tf.nn.softmax(outputs[self.of])}
    def describe(self):
        return {"answer": OutputDescription("probabilities", self.labels)}
class Total(Head):
    def predict(self, outputs):
        return {"answer": tf.reduce_sum(outputs[self.of], 1)}
    def describe(self):
        return {"answer": OutputDescription("values")}
class TwoTotals(Total):
    def predict(self, outputs):
        return super().predict(outputs) | {"other": outputs[self.of][:, 0]}
    def describe(self):
        return dict.fromkeys(["answer", "other"], OutputDescription("values"))
"""


@pytest.fixture
def scored(export):
    """Two clear samples are right and one is wrong. The last is right, but by too little to be sure."""
    Path("heads.py").write_text(Path("heads.py").read_text() + DESCRIBED_HEADS)
    Path("samples.csv").write_text("a,b,c,label\n9,0,0,0\n0,9,0,1\n9,0,0,1\n0,0,0.5,2\n")
    source = linear(np.eye(3, dtype="float32"))
    return lambda output: export("verify.samples=samples.csv", source=source, output=output, labels=HEAD["labels"])


@pytest.mark.parametrize(
    ("output", "metric", "value"),
    [
        ({"_target_": "heads.Named"}, "accuracy", 2 / 4),
        ({"_target_": "heads.Numbered"}, "accuracy", 2 / 4),
        ({"heads": {"y": {"_target_": "heads.Scores"}}}, "accuracy", 3 / 4),
        ({"_target_": "heads.Total"}, "mae", (9 + 8 + 8 + 1.5) / 4),
    ],
)
def test_their_head_is_scored_by_what_it_describes(scored, output, metric, value):
    assert scored(output).metrics[metric] == pytest.approx(value)


@pytest.mark.parametrize("head", ["Unsure", "TwoTotals"])
def test_their_head_is_not_scored_by_a_guess(scored, head):
    with pytest.raises(InputError, match="must say in `describe` that exactly one output"):
        scored({"_target_": f"heads.{head}"})
