"""An export is held against the live version: every kind of break, and every harmless change."""

import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from support import FIXTURES, codes, fails, rows, save_frozen, save_model
from tfserve_export.core.tensors import CLASSIFY, PREDICT, REGRESS, Port, Signature
from tfserve_export.releases.compatibility import changes
from tfserve_export.releases.contract import Contract

STRICT, ABC = "verify.compatible=true", "labels.names=[a,b,c]"
MANIFEST = Path("exports/m/1/assets.extra/manifest.json")
F = "float32"


def signature(inputs={"x": (F, (None, 3))}, outputs={"y": (F, (None, 2))}, method=PREDICT):
    return Signature(method, *({alias: Port(*each, "") for alias, each in side.items()} for side in (inputs, outputs)))


def taking(shape, dtype=F):
    return signature(inputs={"x": (dtype, shape)})


def giving(shape, dtype=F, **others):
    return signature(outputs={"y": (dtype, shape)}, **others)


def named(*aliases):
    return dict.fromkeys(aliases, (F, (None, 3)))


@pytest.mark.parametrize(
    ("old", "new", "breaks", "text"),
    [
        (signature(), signature(method=CLASSIFY), True, "method was predict and is classify"),
        (signature(), signature(named("z")), True, "input x is replaced by z"),
        (signature(), signature(named("x", "z")), True, "input z is new"),
        (signature(named("x", "z")), signature(), True, "input z is gone"),
        (signature(), taking((None, 3), "float64"), True, "is float64"),
        (signature(), taking((None, 4)), True, "[?,4]"),
        (signature(), taking((None, 3, 1)), True, "[?,3,1]"),
        (taking((None, None)), signature(), True, "was float32 [?,?]"),
        (taking(None), signature(), True, "unknown rank"),
        (signature(), taking((None, None)), False, "is float32 [?,?]"),
        (signature(), taking(None), False, "unknown rank"),
        (signature(), signature(outputs=named("z")), True, "output y is replaced by z"),
        (signature(outputs=named("y", "z")), signature(outputs=named("y")), True, "output z is gone"),
        (signature(outputs=named("y")), signature(outputs=named("y", "z")), True, "objects where they held bare"),
        (signature(outputs=named("y", "z")), signature(outputs=named("w", "y", "z")), False, "output w is new"),
        (
            signature(outputs=named("scores"), method=CLASSIFY),
            signature(outputs=named("scores", "classes"), method=CLASSIFY),
            False,
            "output classes is new",
        ),
        (signature(), giving((None, 2), "int64"), True, "is int64"),
        (signature(), giving((None, 3)), True, "[?,3]"),
        (signature(), giving((None, None)), True, "[?,?]"),
        (giving((None, None)), signature(), False, "[?,2]"),
        (giving(None), signature(), False, "unknown rank"),
        (giving((1, 2), inputs={"x": (F, (1, 3))}), signature(), False, "was float32 [1,2]"),
        (giving((1, 2)), signature(), True, "was float32 [1,2]"),
        (giving((None,), method=REGRESS), giving((None, 1), method=REGRESS), False, "[?,1]"),
    ],
)
def test_signatures(old, new, breaks, text):
    found = changes(Contract({"key": old}), Contract({"key": new}))
    assert {each.breaking for each in found} == {breaks}
    assert text in " ".join(map(str, found))


def test_tensor_names_and_an_empty_method_are_no_change():
    old = Signature("", {"x": Port(F, None, "a:0")}, {"y": Port(F, None, "b:0")})
    new = Signature(PREDICT, {"x": Port(F, None, "c:0")}, {"y": Port(F, None, "d:0")})
    assert changes(Contract({"key": old}), Contract({"key": new})) == []


@pytest.fixture
def publish(export):
    """Exports a tiny model, and gives its finding on the live version."""

    def run(*arguments, build=None, width=3, gain=9.0, last=tf.identity, alias="y", **recipe):
        source = save_frozen(build or (lambda: last(rows(width) * gain - 4, name=alias)))
        (finding,) = (
            each
            for each in export(f"source={source}", "name=m", *arguments, **recipe).checks
            if each.check == "compatible"
        )
        return finding

    return run


TOP, BINARY, BOTH = "output=top_k", "output=binary", "signature.methods=[predict,classify]"
CODES = {"ok": "compatible", "warning": "compatible.breaks"}


@pytest.mark.parametrize(
    ("old", "new", "level", "text"),
    [
        ([TOP, ABC], [TOP, ABC], "ok", "version 1"),
        ([TOP], [TOP, BOTH], "ok", "the signature classify is new"),
        ([TOP, BOTH], [TOP], "warning", "the signature classify is gone"),
        ([TOP], [TOP, "+signature.aliases.scores=p"], "warning", "the output scores is replaced by p"),
        ([], [ABC], "warning", "y is joined by classes, scores"),
        ([TOP, ABC], [TOP, "labels.names=[a,c,b]"], "warning", "another order: class 1 was b and is c"),
        ([TOP, ABC], [TOP, "labels.names=[a,b,d]"], "warning", "lost c and gained d"),
        ([ABC], ["labels.names=[b,a,c]"], "warning", "class 0 was a and is b"),
        ([TOP], [TOP, "output.scores=logits"], "warning", "scores held probabilities and holds logits"),
        ([TOP], ["output=multi_label"], "warning", "holds independent probabilities"),
        (["output=multi_label"], ["output=multi_label", "output.threshold=0.7"], "ok", "was 0.5 and is 0.7"),
        (["output=regression"], ["output=regression", "output.scale=2"], "warning", "in other units"),
        (["output=regression"], ["output=regression", ABC], "ok", "prediction now has labels"),
        (["output=regression", ABC], ["output=regression"], "warning", "lost a, b, c"),
        (["+signature.aliases.y=embedding"], ["output=embedding"], "warning", "scaled to length 1"),
        (["input=dense"], ["input=dense", "input.mean=1"], "warning", "now scales"),
    ],
)
def test_recipes(publish, old, new, level, text):
    assert publish(*old).code == "compatible"
    finding = publish(*new)
    assert (finding.level, finding.code, text in finding.message) == (level, CODES[level], True), finding


@pytest.mark.parametrize(
    ("arguments", "old", "new", "level", "text"),
    [
        ([TOP, ABC], {}, {"gain": 2.0}, "ok", "version 1"),
        ([TOP, "output.k=2"], {}, {"width": 4}, "warning", "classes had 3 classes and has 4"),
        ([], {}, {"last": tf.nn.softmax}, "warning", "y held logits and holds probabilities"),
        ([TOP], {}, {"last": tf.nn.softmax}, "ok", "version 1"),
        (["output=embedding"], {}, {"gain": 2.0}, "ok", "vectors that clients have stored"),
    ],
)
def test_models(publish, arguments, old, new, level, text):
    publish(*arguments, **old)
    finding = publish(*arguments, **new)
    assert (finding.level, finding.code, text in finding.message) == (level, CODES[level], True), finding


def test_a_retrained_model_may_have_a_scale_of_its_own(publish):
    publish("output=regression")
    assert publish("output=regression", "output.scale=2", STRICT, gain=2.0).level == "ok"


def test_labels_break_classify_but_not_a_binary_predict(publish):
    publish(BINARY, BOTH, width=1)
    message = publish(BINARY, BOTH, "labels.names=[ham,spam]", width=1).message
    assert message.endswith("1: in classify, classes held the numbers of classes and holds the names of classes.")


def test_a_stated_meaning_of_one_value(publish):
    publish("output.given=logits", width=1)
    assert "y held logits and holds prob" in publish("output.given=probabilities", width=1, last=tf.sigmoid).message


def test_another_tensor_of_the_same_model(publish):
    def build():
        tf.sigmoid(tf.identity(rows(1), "logit"), "probability")

    publish("+model.outputs.y=logit:0", build=build)
    assert "y was the tensor logit and is probability" in publish("+model.outputs.y=probability", build=build).message


def test_a_second_heads_label_file_is_remembered(publish):
    def build():
        x = rows()
        tf.identity(x + 1, "kind"), tf.identity(x * 2, "colour")

    output = {"heads": {"kind": "top_k", "colour": {"kind": "top_k", "labels": {"file": "colours.txt"}}}}
    recipe = {"output": output, "model": {"inputs": {"x": "x:0"}, "outputs": {"kind": "kind:0", "colour": "colour:0"}}}
    Path("colours.txt").write_text("red\ngreen\nblue\n")
    publish(build=build, **recipe)
    assert publish(STRICT, build=build, **recipe).level == "ok"
    Path("colours.txt").write_text("green\nred\nblue\n")
    assert "colour_classes are in another order: class 0 was red" in publish(build=build, **recipe).message


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ({"kind": "jpeg"}, {"kind": "text"}, "held image files and must hold text"),
        ({"kind": "jpeg"}, {"kind": "jpeg", "max_pixels": 9}, "can have 9"),
        ({"defaults": {"x": 0}}, {}, "in classify, an example may no longer leave out x"),
    ],
)
def test_what_a_request_must_hold(old, new, text):
    def contract(given):
        shutil.copytree(FIXTURES / "release_0_1/exports/batch_norm", MANIFEST.parents[2], dirs_exist_ok=True)
        stored = json.loads(MANIFEST.read_text())
        stored["config"]["input"] |= given
        MANIFEST.write_text(json.dumps(stored))
        return Contract.stored_in(MANIFEST.parents[1], trust_manifest=True)

    (change,) = changes(contract(old), contract(new))
    assert change.breaking
    assert text in str(change)


def test_a_break_publishes_nothing_where_that_is_asked_for(publish):
    publish(TOP, ABC, STRICT)
    with fails("compatible.breaks", "version 1"):
        publish(TOP, "labels.names=[c,b,a]", STRICT)
    assert [each.name for each in Path("exports/m").glob("[0-9]*")] == ["1"]


def test_an_export_of_the_live_version_itself(publish, export):
    publish(TOP, ABC, BOTH)
    assert export("source=exports/m/1", "name=m", STRICT).version == 2


def test_the_live_version_is_the_highest_whole_one(publish):
    Path("samples.jsonl").write_text('{"x": [0, 1, 0], "label": "b"}\n')
    scored = TOP, ABC, STRICT, "verify.samples=samples.jsonl", "verify.against_live=true"
    publish(*scored)
    Path("exports/m/5/variables").mkdir(parents=True)
    assert "version 1" in publish(*scored).message


def test_another_tools_model_without_its_weights(publish):
    def build():
        x = rows()
        return {"x": x}, {"y": x * tf.Variable([1.0, 2, 3])}

    shutil.rmtree(save_model(build, "exports/m/1") / "variables")
    assert "no manifest" in publish(STRICT).message
    shutil.rmtree("exports/m/2")
    assert "output y is replaced by z" in publish(alias="z").message


def test_a_version_of_the_first_release(export):
    shutil.copytree(FIXTURES / "release_0_1", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "batch_norm/train", "train")
    arguments = "+recipe=batch_norm", TOP, "output.k=2", BOTH, STRICT
    with fails("compatible.breaks", "scores.*probabilities.*logits"):
        export(*arguments, "output.scores=logits")
    assert export(*arguments).version == 2


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        (Path("exports/m/1/saved_model.pb"), lambda content: content[: len(content) // 2]),
        (Path("exports/m/1/saved_model.pb"), lambda content: b""),
        (MANIFEST, lambda content: content[:50]),
        (MANIFEST, lambda content: content.replace(b'"format_version": 2', b'"format_version": 9')),
        (MANIFEST, lambda content: json.dumps(json.loads(content) | {"description": []}).encode()),
    ],
)
def test_a_damaged_live_version(publish, file, damage):
    publish()
    file.write_bytes(damage(file.read_bytes()))
    code = "compatible.labels-unreadable" if file == MANIFEST else "compatible.unreadable"
    with fails(code, file.name):
        publish(STRICT)
    finding = publish()
    assert (finding.level, finding.code) == ("warning", code)


def test_a_labelled_version_is_protected_by_default(export, cli):
    renamed = "+recipe=dense_binary", "signature.aliases.score=p"
    export("+recipe=dense_binary")
    assert "compatible.breaks" in codes(export(*renamed).checks, "warning")
    assert cli("promote", "exports/dense_binary", 1, "--label", "stable")[0] == 0
    with fails("compatible.breaks", r"version 1 \(stable\)"):
        export(*renamed)
    assert export(*renamed, "verify.compatible=false").version == 3
