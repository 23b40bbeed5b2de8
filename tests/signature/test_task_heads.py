"""Multi-label, segmentation, detection, and several heads at once, each with its score."""

import io
import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

from support import asked, codes, fails, random, save_model, served, signature_of, v1
from tfserve_export import InputError
from tfserve_export.releases.compatibility import _of_meanings

NAMES = {"names": ["cat", "dog", "fox"]}


def model(build, *shape):
    return save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, *shape]))}, build(x)))


def write_lines(rows):
    Path("samples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "verify.samples=samples.jsonl"


def sigmoid(x):
    return 1 / (1 + np.exp(-np.array(x, float)))


@pytest.mark.parametrize("last", [tf.identity, tf.sigmoid])
def test_multi_label(export, last):
    result = export("output=multi_label", source=model(lambda x: {"y": last(x + 0)}, 3), labels=NAMES)
    reply = served(result.path, x=[[1, -2, 3]])
    assert reply["classes"].tolist() == [[b"fox", b"cat", b"dog"]]
    assert reply["present"].tolist() == [[True, True, False]]
    np.testing.assert_allclose(reply["scores"], sigmoid([[3, 1, -2]]), atol=1e-6)


def test_a_sample_may_carry_several_labels(export):
    recipe = {"source": model(lambda x: {"y": x + 0}, 3), "labels": NAMES, "output": "multi_label"}
    xs = [[1, 1, -1], [-1, 1, -1], [-1, -1, 1], [-1, -1, -1]]  # 3 right, 1 too many and 1 missed
    Path("samples.csv").write_text('x0,x1,x2,label\n1,1,-1,cat; Dog\n-1,1,-1,"1,2"\n-1,-1,1,\n-1,-1,-1,\n')
    lines = write_lines(
        {"x": x, "label": label} for x, label in zip(xs, [["cat", "dog"], [0, 1, 1], [], []], strict=True)
    )
    for samples in ("verify.samples=samples.csv", lines):
        assert export(samples, **recipe).metrics["f1"] == 0.75
    with fails("accuracy.below-floor", r"F1 75\.0%.* 4 samples"):
        export(lines, "verify.min_accuracy=0.8", **recipe)


@pytest.mark.parametrize(
    ("build", "depth", "classes_of"),
    [
        (lambda x: x * 2, 3, lambda x: x.argmax(-1)),
        (lambda x: x * 2, 300, lambda x: x.argmax(-1)),
        (lambda x: tf.transpose(x, [0, 3, 1, 2]), 3, lambda x: x.argmax(-1)),
        (tf.sigmoid, 1, lambda x: x[..., 0] > 0),
        (lambda x: tf.argmax(x, -1), 3, lambda x: x.argmax(-1)),
    ],
    ids=["scores", "16 bits", "classes first", "one probability", "classes"],
)
def test_segmentation(export, cli, build, depth, classes_of):
    result = export("output=segmentation", source=model(lambda x: {"y": build(x)}, 8, 8, depth))
    x = random(2, 8, 8, depth)
    masks = [np.array(Image.open(io.BytesIO(each))) for each in served(result.path, x=x)["mask_bytes"]]
    np.testing.assert_array_equal(masks, classes_of(x))
    assert cli("predict", result.path, "--replay")[0] == 0


def test_masks_are_scored_by_mean_iou(export):
    x = np.eye(3)[[[0, 0], [1, 2]]]
    Image.fromarray(np.uint8([[0, 1], [1, 255]]).repeat(2, 0).repeat(2, 1)).save("mask.png")
    samples = write_lines([{"x": x.tolist(), "label": "mask.png"}])
    result = export("output=segmentation", samples, source=model(lambda x: {"y": x * 2}, 2, 2, 3))
    assert result.metrics["mean_iou"] == 0.5


# Corners, then logits for cat, dog and fox. The second box overlaps the first by 0.82.
ROW = [[0, 0, 10, 10, 3, -9, -9], [0, 1, 10, 11, 2, 1, -9], [20, 20, 30, 30, 0.5, -9, -9], [5, 5, 6, 6, -1, -9, -9]]


@pytest.mark.parametrize("form", ["corners", "center_size", "packed"])
def test_detection(export, form):
    def build(x):
        low, high = x[..., :2], x[..., 2:4]
        boxes = tf.concat([(low + high) / 2, high - low] if form == "center_size" else [low, high], -1)
        return {"y": x * 1} if form == "packed" else {"where": boxes, "what": x[..., 4:]}

    output = {"kind": "detection", "k": 4, "activation": "sigmoid", "box_format": form.replace("packed", "corners")}
    output["anchors"] = False
    truth = [{"class": "cat", "box": [20, 20, 30, 30]}, {"class": "dog", "box": [0, 0, 10, 10]}]
    samples = write_lines([{"x": ROW, "label": truth}, {"x": [ROW[3]] * 4, "label": []}])
    result = export(samples, source=model(build, 4, 7), output=output, labels=NAMES)
    reply = served(result.path, x=[ROW])
    assert (reply["count"].tolist(), reply["classes"].tolist()) == ([3], [[b"cat", b"dog", b"cat", b""]])
    np.testing.assert_allclose(reply["boxes"], [[*(row[:4] for row in ROW[:3]), [0] * 4]])
    np.testing.assert_allclose(reply["scores"], [[*sigmoid([3, 1, 0.5]), 0]], atol=1e-6)
    assert result.metrics["mean_ap"] == (0.5 + 1) / 2


def test_a_detector_whose_scores_tie_is_published(export):
    def build(x):
        cells = tf.reshape(tf.nn.conv2d(x, random(1, 1, 3, 7), 1, "SAME"), [-1, 256, 7])
        return {"where": tf.sigmoid(cells[..., :4]), "what": tf.sigmoid(cells[..., 4:])}

    arguments = [f"source={model(build, 16, 16, 3)}", "output=detection", "output.k=20", "output.background=true"]
    assert asked(export, *arguments).keys() == {"output.box_format"}
    result = export(*arguments, "output.box_format=corners")
    assert set(served(result.path, x=random(2, 16, 16, 3))["classes"].flat) <= {-1, 1, 2}


def test_logits_that_a_softmax_was_trained_on_get_one(export):
    """On large inputs many of its scores are exactly 1, and tie."""
    x = keras.Input([4, 7], name="x")
    split = {"where": layers.Identity(name="where")(x[..., :4]), "what": layers.Identity(name="what")(x[..., 4:])}
    detector = keras.Model(x, split)
    detector.compile("sgd", {"where": "huber", "what": keras.losses.CategoricalCrossentropy(from_logits=True)})
    detector.save("m.keras")
    arguments = [
        "source=m.keras",
        "output=detection",
        "output.box_format=corners",
        "output.anchors=false",
        "output.k=4",
    ]
    assert asked(export, *arguments).keys() == {"output.background"}
    reply = served(export(*arguments, "output.background=last").path, x=[ROW])
    np.testing.assert_allclose(reply["scores"][0, 0], tf.nn.softmax([3.0, -9, -9])[0], atol=1e-6)


def test_a_column_of_objectness_is_asked_about(export):
    arguments = [f"source={model(lambda x: {'y': tf.sigmoid(x)}, 9, 7)}", "output=detection", "output.k=1"]
    assert asked(export, *arguments).keys() == {"output.box_format", "output.objectness"}
    result = export(*arguments, "output.box_format=corners", "output.objectness=true")
    reply = served(result.path, x=[[[0, 0, 1, 1, 2, -9, 3]] * 9])
    assert reply["classes"].tolist() == [[1]]
    np.testing.assert_allclose(reply["scores"], [[sigmoid(2) * sigmoid(3)]], atol=1e-6)


def test_a_detectors_reply_is_explained_and_printed_without_its_empty_places(export, cli):
    output = {"kind": "detection", "activation": "sigmoid", "box_format": "corners", "anchors": False}
    samples = write_lines([{"x": [[0, 1, 2, 3, -9, 9, -9]], "truth": "dog"}])
    source = model(lambda x: {"y": x * 1}, 1, 7)
    result = export(samples, source=source, output=output | {"box_order": "yx"}, labels=NAMES)
    assert any("verify.label_column" in each.message for each in result.checks)

    card = (result.path / "assets.extra/model_card.md").read_text(encoding="utf-8")
    assert "top, left, bottom, right" in card and "how many boxes" in card and "own output" not in card
    printed = cli("predict", result.path, "samples.jsonl")[1]
    assert "[0, 1, 2, 3]" in printed and "[0, 0, 0, 0]" not in printed

    ports = result.description.outputs["serving_default"]
    without_notes = {"serving_default": {alias: each for alias, each in ports.items() if not each.note}}
    earlier = replace(result, description=replace(result.description, outputs=without_notes))
    assert not [change for alias in ports for change in _of_meanings("serving_default", alias, earlier, result)]


def test_a_detector_that_finds_nothing_is_asked_about(export):
    output = {"kind": "detection", "activation": "sigmoid", "box_format": "corners", "anchors": False}
    samples = write_lines([{"x": ROW, "label": [{"class": "fox", "box": [50, 50, 60, 60]}]}])
    recipe = {"source": model(lambda x: {"y": x * 1}, 4, 7), "output": output, "labels": NAMES}
    assert "none of 1 sample" in asked(export, samples, **recipe)["verify.accept.score"].seen
    assert "accuracy.near-chance" in codes(export(samples, "verify.accept.score=true", **recipe).checks, "warning")


def test_an_axis_that_could_hold_the_classes_is_asked_about(export):
    arguments = [f"source={model(lambda x: {'y': x * 2}, 4, 4, 4)}", "output=segmentation"]
    assert asked(export, *arguments).keys() == {"output.axis"}
    x = random(1, 4, 4, 4)
    (mask,) = served(export(*arguments, "output.axis=first").path, x=x)["mask_bytes"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), x[0].argmax(0))


def test_a_head_for_each_output(export):
    source = model(lambda x: {"species": x + 0, "age": x[:, :1] * 2, "other": -x}, 3)
    heads = {
        "species": {"kind": "top_k", "k": 1, "labels": NAMES},
        "years": {"kind": "regression", "of": "age", "scale": 10},
    }
    result = export(write_lines([{"x": [0, 1, 0], "label": "dog"}]), source=source, output={"heads": heads})
    assert signature_of(result)[1].keys() == {"species_classes", "species_scores", "years_prediction", "other"}
    reply = served(result.path, x=[[1, 0, 2]])
    assert (reply["species_classes"].tolist(), reply["years_prediction"].tolist()) == ([[b"fox"]], [[20]])
    assert result.metrics["accuracy"] == 1
    assert "age_score" in signature_of(export(f"source={source}", "output.heads.age=binary"))[1]
    with pytest.raises(InputError, match=r"use output\.heads"):
        export(source=source, output={"kind": {"species": "top_k"}})
    with pytest.raises(InputError, match=r"use output\.heads"):
        export(f"source={source}", "output.kind={species:top_k}")
