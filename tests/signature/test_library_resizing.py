"""Resizing as Pillow and OpenCV do it, and cropping by a box, against those libraries."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from support import encoded, fails, picture, save_frozen, served, v1
from tfserve_export import InputError
from tfserve_export.config.steps import Crop, Resize
from tfserve_export.signature.steps import apply_steps, opencv, opencv_reference, pillow

METHODS = ["nearest", "bilinear", "bicubic", "lanczos"]


def cases():
    rng = np.random.default_rng(0)
    chosen = [(8, 12, 4, 6), (9, 12, 3, 4), (7, 5, 7, 5), (1, 1, 4, 3), (700, 3, 9, 9), (3, 700, 9, 9), (300, 20, 9, 9)]
    chosen += [(40, 30, 20, 20), (41, 30, 20, 20)]  # on each side of where Pillow 13 starts with the height
    for index, (height, width, *size) in enumerate([*chosen, *rng.integers(1, 90, (30, 4)).tolist()]):
        yield rng.integers(0, 256, (height, width, (3, 1, 4)[index % 3]), np.uint8), tuple(size)


def resized(image, size, convention, method):
    return apply_steps([Resize(convention=convention, method=method, size=size)], tf.constant(image[None]))[0].numpy()


def echo(export, *steps):
    source = save_frozen(lambda: tf.identity(v1.placeholder(tf.float32, [None, 12, 10, 3], "x"), "y"))
    return export(source=source, input="jpeg", preprocess=list(steps)).path


@pytest.mark.parametrize("method", METHODS)
def test_pillows_pixels_are_exact(method):
    for image, size in cases():
        np.testing.assert_array_equal(resized(image, size, "pillow", method), pillow.expected(image, size, method))


@pytest.mark.slow_except("bilinear")
@pytest.mark.parametrize("method", [*METHODS, "area"])
def test_opencvs_pixels_are_within_a_level(method):
    pytest.importorskip("cv2")
    for image, size in cases():
        wanted, levels = opencv_reference.by_opencv(image, size, method).astype(int), int(method != "nearest")
        assert np.abs(resized(image, size, "opencv", method) - wanted).max() <= levels
        assert np.abs(opencv_reference.by_formula(image, size, method) - wanted).max() <= levels


@pytest.mark.slow
def test_a_served_jpeg_is_decoded_cropped_and_resized_as_in_pillow(export):
    files = [encoded(picture(*size)) for size in ((60, 50), (45, 90))]
    path = echo(
        export, {"type": "crop", "box": [3, 5, 40, 44]}, {"type": "resize", "convention": "pillow", "method": "bicubic"}
    )
    wanted = [np.array(Image.open(io.BytesIO(file)).crop((3, 5, 40, 44)).resize((10, 12))) for file in files]
    np.testing.assert_array_equal(served(path, image_bytes=files)["y"], wanted)


@pytest.mark.slow
def test_opencvs_area_is_proved_without_opencv(export, monkeypatch):
    monkeypatch.setattr(opencv_reference, "find_spec", lambda _: None)
    step = {"type": "resize", "convention": "opencv", "method": "area", "keep_aspect": "cover"}
    image = picture(36, 30)
    reply = served(echo(export, step, {"type": "crop"}), image_bytes=[encoded(image, "PNG")])["y"][0]
    np.testing.assert_array_equal(reply, np.reshape(image, (12, 3, 10, 3, 3)).mean((1, 3)).round())


@pytest.mark.slow_except("tfserve_export.signature.steps.pillow-pillow-1")
@pytest.mark.parametrize(("module", "convention", "levels"), [(pillow, "pillow", 1), (opencv, "opencv", 2)])
def test_wrong_pixels_are_caught(export, monkeypatch, module, convention, levels):
    resize = module.resize
    monkeypatch.setattr(module, "resize", lambda *given: tf.maximum(resize(*given), levels) - levels)
    with fails("parity.differs", "serving_default"):
        echo(export, {"type": "resize", "convention": convention})


def test_a_wrong_box_is_caught(export, monkeypatch):
    cut = tf.slice
    monkeypatch.setattr(tf, "slice", lambda images, _, size: cut(images, [0, 0, 0, 0], size))
    with fails("parity.differs", "serving_default"):
        echo(export, {"type": "crop", "box": [3, 5, 13, 17]})


def test_scaled_pixels_are_not_rounded_to_levels(export):
    with pytest.raises(InputError, match="put it before the step scale"):
        echo(export, {"type": "scale", "range": [0, 1]}, {"type": "resize", "convention": "pillow"})


@pytest.mark.parametrize(
    ("step", "sides", "message"),
    [
        (Resize(convention="pillow", size=(8, 8)), (5000, 1), "too long and thin"),
        (Resize(convention="opencv", size=(8, 8), keep_aspect="cover"), (1, 5000), "too long and thin"),
        (Resize(convention="pillow", size=(8, 8)), (1, 1_000_001), "too long: resize takes"),
        (Crop(box=(0, 0, 9, 4)), (9, 8), "too small"),
    ],
)
def test_an_image_beyond_a_limit_is_refused(step, sides, message):
    spec = tf.TensorSpec([1, None, None, 1], tf.uint8)
    run = tf.function(lambda images: apply_steps([step], images), [spec], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(np.zeros((1, *sides, 1), np.uint8))


@pytest.mark.slow
def test_auto_finds_the_library_that_training_used(export):
    rng, weights = np.random.default_rng(0), np.float32(np.random.default_rng(1).normal(size=(48, 1)))
    with Path("samples.jsonl").open("w") as samples:
        for _ in range(12):
            image = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8))
            label = np.array(image.resize((4, 4), Image.Resampling.LANCZOS)).ravel() @ weights
            file = {"b64": base64.b64encode(encoded(image, "PNG")).decode()}
            print(json.dumps({"image_bytes": file, "label": label.item()}), file=samples)
    source = save_frozen(lambda: tf.matmul(tf.reshape(v1.placeholder(tf.float32, [None, 4, 4, 3]), [-1, 48]), weights))
    result = export("preprocess=auto", "output=regression", "verify.samples=samples.jsonl", source=source, input="jpeg")
    assert result.metrics["mae"] < 0.01
