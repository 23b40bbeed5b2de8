"""The presets, the search for preprocessing, and the doubts about a wrong one."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from keras.applications.imagenet_utils import preprocess_input
from PIL import ExifTags, Image

from support import TEST_IMAGES, asked, codes, encoded, fails, needs_public, picture, save_model, served, v1
from tfserve_export import InputError

pytestmark = pytest.mark.slow

MODES = {"caffe": "caffe", "torch": "torch", "signed_range": "tf"}
COLOURS = np.array([[40, 40, 60], [100, 80, 90], [160, 120, 130], [130, 170, 100], [220, 200, 170], [90, 130, 200]])
ON_SAMPLES = ["input=jpeg", "output=top_k", "verify.samples=samples"]


def pictures(count):
    rng, classes = np.random.default_rng(count), np.arange(count) % len(COLOURS)
    pixels = COLOURS[classes][:, None, None] + rng.normal(0, 12, (count, 1, 1, 3)) + rng.normal(0, 8, (count, 8, 8, 3))
    return pixels.clip(0, 255).astype("uint8"), classes


def trained(mode, inside=False):
    """Fitted to the class means, as a nearest-mean classifier is."""
    pixels, classes = pictures(600)
    seen = preprocess_input(pixels.astype("float32"), mode=mode).mean((1, 2))
    means = np.array([seen[classes == each].mean(0) for each in range(len(COLOURS))])
    x = keras.Input([8, 8, 3])
    pooled = keras.layers.GlobalAveragePooling2D()(preprocess_input(x, mode=mode) if inside else x)
    model = keras.Model(x, keras.layers.Dense(len(COLOURS))(pooled))
    model.set_weights([each * 20 / means.var() for each in (means.T, -(means**2).sum(1) / 2)])
    model.save("m.keras")
    for index, (each, label) in enumerate(zip(*pictures(90), strict=True)):
        Path(f"samples/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(f"samples/{label}/{index}.png")
    return "source=m.keras"


def echo():
    return save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 8, 8, 3]))}, {"y": x * 1}))


@pytest.mark.parametrize("preset", MODES)
def test_a_preset_is_what_keras_does(export, preset):
    image = picture(8, 8)
    reply = served(
        export("input=jpeg", f"preprocess={preset}", source=echo()).path, image_bytes=[encoded(image, "PNG")]
    )
    np.testing.assert_allclose(reply["y"][0], preprocess_input(np.float32(image), mode=MODES[preset]), atol=1e-5)


@pytest.mark.parametrize("preset", MODES)
def test_the_search_finds_the_preset_of_training(export, preset):
    source = trained(MODES[preset])
    found, stated = (export(source, *ON_SAMPLES, f"preprocess={each}") for each in ("auto", preset))
    assert found.config["preprocess"] == stated.config["preprocess"]
    assert not codes(stated.checks, "warning")
    (report,) = (each for each in found.checks if each.code == "preprocess.too-close")
    assert re.search(rf"\* [\d.]+%  {preset}\n", report.message)
    assert re.search("90 samples.*decode, crop and resize", report.remedy)
    pasted = yaml.safe_load(report.message.partition("into the recipe:")[2])
    assert export(source, *ON_SAMPLES, **pasted).config["preprocess"] == stated.config["preprocess"]


@needs_public
def test_the_search_repairs_the_first_founding_case(export):
    result = export("+recipe=cifar10_jpeg", "preprocess=auto", f"verify.samples={TEST_IMAGES}")
    assert result.metrics["accuracy"] == pytest.approx(0.685, abs=0.015)


def test_wrong_preprocessing_is_pointed_out(export):
    arguments = [trained("caffe"), *ON_SAMPLES, "preprocess=unit_range"]
    assert "preprocess=caffe" in asked(export, *arguments)["verify.accept.preprocess"].settings
    assert "accuracy.near-chance" in codes(export(*arguments, "verify.accept.preprocess=true").checks, "warning")
    with fails("preprocess.better-preset", "preprocess=caffe") as failure:
        export(*arguments, "verify.min_accuracy=0.9")
    assert "accuracy.below-floor" in codes(failure.value.findings, "error")


@pytest.mark.parametrize("mode", MODES.values())
def test_scaling_inside_the_model_is_noticed(export, mode):
    source = trained(mode, inside=True)
    right, twice = export(source, "input=jpeg"), asked(export, source, "input=jpeg", "preprocess=unit_range")
    assert "preprocess" in codes(right.checks, "ok")
    assert not codes(right.checks, "warning")
    assert "and preprocess scales them before that" in twice["verify.accept.preprocess"].seen


def test_the_search_needs_labels(export):
    with pytest.raises(InputError, match=r"needs labelled verify\.samples"):
        export("+recipe=cifar10_jpeg", "preprocess=auto")
    picture().save("one.jpg")
    with pytest.raises(InputError, match="has no labels"):
        export("+recipe=cifar10_jpeg", "preprocess=auto", "verify.samples=one.jpg")


def test_predict_warns_where_photos_are_not_turned(export, cli):
    image, exif, source = picture(8, 8), Image.Exif(), echo()
    exif[ExifTags.Base.Orientation] = 3
    image.save("photo.png", exif=exif)
    for orient, turned in (("null", image.rotate(180)), ("false", image)):
        result = export(f"source={source}", "input=jpeg", "preprocess=none", f"input.orient={orient}")
        _, out, err = cli("predict", result.path, "photo.png", "--json")
        np.testing.assert_array_equal(json.loads(out)["outputs"]["y"], turned)
        assert ("does not apply the EXIF rotation of photo.png" in err) == (turned is image)
