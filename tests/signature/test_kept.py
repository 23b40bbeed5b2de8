"""A SavedModel's other signatures."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import fails, random, said, served, tf1_graph, v1, variable
from tfserve_export import InputError
from tfserve_export.core.layout import folder_size
from tfserve_export.stages import write

X, W = random(3, 256), random(256, 256, seed=1)


@pytest.fixture
def towers():
    Path("words.txt").write_text("red\ngreen\n")
    module, matrix = tf.Module(), tf.TensorSpec([None, 256], name="x")
    module.w = tf.Variable(W)
    module.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), 9)
    signatures = {
        "serving_default": (lambda x: {"y": tf.nn.relu(x @ module.w)}, matrix),
        "embed": (
            lambda word: {"vector": tf.gather(module.w, module.table.lookup(word))},
            tf.TensorSpec([None], tf.string, "word"),
        ),
        "linear": (lambda x: {"y": x @ module.w}, matrix),
        "sample": (lambda x: {"y": x + tf.random.normal(tf.shape(x))}, matrix),
        "one": (lambda x: {"y": x * 2}, tf.TensorSpec([], name="x")),
    }
    functions = {key: tf.function(function, input_signature=[spec]) for key, (function, spec) in signatures.items()}
    tf.saved_model.save(module, "theirs", functions)
    return "source=theirs"


@pytest.mark.parametrize(("optimize", "share", "atol"), [("exact", 1.1, 1e-4), ("float16", 0.6, 0.05)])
def test_all_are_kept_and_proved_with_one_copy_of_the_weights(export, towers, optimize, share, atol):
    result = export(towers, f"optimize={optimize}", "output=top_k", "output.given=logits")
    assert set(result.signatures) == {"serving_default", "embed", "linear"}
    np.testing.assert_allclose(served(result.path, "linear", x=X)["y"], X @ W, atol=atol)
    np.testing.assert_allclose(served(result.path, "embed", word=["green", "?"])["vector"], W[[1, 9]], atol=atol)
    assert folder_size(result.path) < share * W.nbytes
    assert all(f"parity: {key} " in said(result.checks, "parity") for key in result.signatures)
    warnings = said(result.checks, "signature.not-kept")
    assert re.search(r"signature sample [^|]*random", warnings)
    assert re.search(r"signature one [^|]*\bx\b", warnings)


def test_a_list_chooses(export, towers):
    assert set(export(towers, "signature.keep=[embed]").signatures) == {"serving_default", "embed"}
    assert set(export(towers, "signature.keep=[]").signatures) == {"serving_default"}
    with pytest.raises(InputError, match="no signature embedd"):
        export(towers, "signature.keep=[embedd]")


def test_a_kept_signature_that_goes_wrong_in_the_merge_is_caught(export, towers, monkeypatch):
    merged = write.merged

    def wrongly(main, others):
        servable = merged(main, others)
        if others:
            servable.signatures["linear"] = servable.signatures["serving_default"]
        return servable

    monkeypatch.setattr(write, "merged", wrongly)
    with fails("parity.differs", "linear"):
        export(towers, "signature.keep=[linear]")


@pytest.fixture
def estimator():
    """As an Estimator exports a classifier: Classify by default, and Predict under another key."""
    with tf1_graph() as session:
        examples = v1.placeholder(tf.string, [None])
        x = tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([2], tf.float32)})["x"]
        logits = x @ variable("w", W[:2, :3])
        scores, names = tf.nn.softmax(logits), tf.tile([["a", "b", "c"]], [tf.shape(x)[0], 1])
        classify = v1.saved_model.classification_signature_def(examples, names, scores)
        outputs = {"logits": logits, "probabilities": scores, "all_classes": names}
        predict = v1.saved_model.predict_signature_def({"examples": examples}, outputs)
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder("theirs")
        signatures = {"serving_default": classify, "classification": classify, "predict": predict}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return "source=theirs"


EXAMPLE = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [1, 2]}}}}).SerializeToString()


def assert_classifies(result, key):
    reply = served(result.path, key, inputs=[EXAMPLE])
    assert reply["classes"].tolist() == [[b"a", b"b", b"c"]]
    np.testing.assert_allclose(reply["scores"], tf.nn.softmax(np.float32([[1, 2]]) @ W[:2, :3]), atol=1e-6)


def test_an_estimators_clients_are_warned_of_and_can_be_kept(export, estimator):
    result = export(estimator)
    assert {key: each["method"].rpartition("/")[2] for key, each in result.signatures.items()} == {
        "serving_default": "predict",
        "predict": "predict",
        "classification": "classify",
    }
    assert_classifies(result, "classification")
    assert re.search(":classify.*model.signature=serving_default", said(result.checks, "signature.other-default"))
    assert_classifies(export(estimator, "model.signature=serving_default"), "serving_default")


def test_classify_takes_the_models_own_examples(export, estimator):
    assert_classifies(export(estimator, "signature.methods=[classify]", "signature.keep=[]"), "classify")
