"""Labelled samples, the gates that they feed, and the effect of lossy choices."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from support import TEST_IMAGES, codes, encoded, fails, golden, needs_public, picture, save_weights, served
from tfserve_export import InputError

DENSE = golden("dense")
ACCURACY = float(np.mean(DENSE["prediction"] == DENSE["label"]))


@pytest.fixture
def wine():
    header = ",".join([*(f"x{index}" for index in range(13)), "label"])
    np.savetxt("wine.csv", np.hstack([DENSE["x"], DENSE["label"]]), "%.9g", ",", header=header, comments="")
    return "+recipe=dense_binary", "verify.samples=wine.csv"


def test_accuracy_from_a_csv_file(export, wine):
    assert export(*wine).metrics["accuracy"] == ACCURACY


@pytest.mark.slow
@needs_public
@pytest.mark.parametrize("arguments", [[], ["output=raw"]])
def test_accuracy_from_a_folder_for_each_class(export, arguments):
    assert export("+recipe=cifar10_jpeg", f"verify.samples={TEST_IMAGES}", *arguments).metrics["accuracy"] == 0.685


def test_the_floor_blocks_a_wrong_recipe(export, wine):
    export(*wine, f"verify.min_accuracy={ACCURACY}")
    with fails("accuracy.below-floor"):
        export(*wine, f"verify.min_accuracy={ACCURACY}", "input.mean=3")


def test_the_live_version_blocks_a_worse_one(export, wine):
    assert "live" in codes(export(*wine, "verify.against_live=true").checks, "ok")
    with fails("live.worse", "version 1"):
        export(*wine, "verify.against_live=true", "input.mean=3")
    assert export(*wine, "verify.against_live=true", "input.mean=3", "verify.max_drop=1").version == 2


def test_regression_error_with_named_scaled_features(export):
    Path("houses.csv").write_text("Rooms;Area;label\n3;100,5;1065\n5;20;279\n")
    recipe = {
        "source": save_weights({"dense/kernel": np.float32([[10], [2]])}),
        "input": {"kind": "dense", "features": ["area", "rooms"], "mean": [0, 1], "scale": [10, 1]},
        "model": [{"type": "dense", "units": 1, "bias": False}],
        "output": {"kind": "regression", "scale": 10, "offset": 2},
        "verify": {"samples": "houses.csv"},
    }
    result = export(**recipe)
    assert served(result.path, area=[100.5], rooms=[3])["prediction"].tolist() == [[1047]]
    assert (result.metrics["mae"], result.metrics["rmse"]) == pytest.approx((10.5, np.sqrt((18**2 + 3**2) / 2)))
    with fails("error.above-limit"):
        export("verify.max_error=10", **recipe)


def sample(name, data):
    Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
    Path("photos", name).write_bytes(data)
    return "+recipe=cifar10_jpeg", "verify.samples=photos"


def test_rotated_samples_draw_a_warning_where_photos_are_not_turned(export):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    arguments = sample("Cat/a.jpg", encoded(picture(), exif=exif))
    assert "samples.not-rotated" in codes(export(*arguments, "input.orient=false").checks, "warning")


def test_a_class_that_is_no_label_is_named(export):
    with pytest.raises(InputError, match="has the label 'kitten'"):
        export(*sample("kitten/a.jpg", encoded(picture())))


@pytest.mark.parametrize("place", [0, 7])
def test_a_sample_that_does_not_decode_is_named(export, place):
    for index in range(8):
        arguments = sample(f"cat/{index}.jpg", encoded(picture())[: 700 if index == place else None])
    with pytest.raises(InputError, match=rf"cat/{place}\.jpg"):
        export(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(("choice", "most"), [("float16", 0.51), ("int8", 0.26)])
def test_smaller_weights_report_their_effect(export, shipped, choice, most):
    result = export("+recipe=cifar10_jpeg", f"optimize={choice}")
    assert shipped["cifar10_jpeg"].metrics["bytes"] - result.metrics["bytes"] > (1 - most) * 4_272_000
    assert "lossy.no-limit" in codes(result.checks, "warning")
    images = [encoded(picture())]
    change = np.abs(
        served(result.path, image_bytes=images)["scores"]
        - served(shipped["cifar10_jpeg"].path, image_bytes=images)["scores"]
    )
    assert 0 < change.max() < 0.05
    with fails("lossy.above-limit"):
        export("+recipe=cifar10_jpeg", f"optimize={choice}", "verify.max_lossy_change=1e-7")


@pytest.mark.parametrize("recipe", ["cifar10_jpeg", "inception_retrained"])
@pytest.mark.slow
def test_fast_decoding_changes_only_large_photos(export, shipped, recipe):
    result = export(f"+recipe={recipe}", f"source={shipped[recipe].config['source']}", "optimize=fast_decode")
    assert "lossy.no-limit" in codes(result.checks, "warning")
    images = [encoded(picture(60, 60)), encoded(picture(1200, 1600))]
    alias = "scores" if recipe == "cifar10_jpeg" else "prediction"
    small, large = np.abs(
        served(result.path, image_bytes=images)[alias] - served(shipped[recipe].path, image_bytes=images)[alias]
    ).max(1)
    assert small < 1e-6 < large < 0.1
