"""Boxes and masks in the pixels of the image as it was sent, and boxes decoded against anchors."""

import io
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from support import asked, encoded, fails, save_model, served, v1
from tfserve_export import InputError
from tfserve_export.data.anchors import read_anchors
from tfserve_export.signature import placement
from tfserve_export.signature.heads.detection import Detection

NEAREST = {"type": "resize", "convention": "half_pixel", "method": "nearest"}
LETTERBOX = [NEAREST | {"keep_aspect": "fit"}, {"type": "pad"}]
COVER = [NEAREST | {"keep_aspect": "cover"}, {"type": "crop"}]
CROPS = [{"type": "crop", "fraction": 0.75}, NEAREST | {"size": 24}, {"type": "crop", "box": [4, 4, 20, 20]}]
BOXES = {"kind": "detection", "k": 2, "box_format": "corners", "activation": "sigmoid", "given": "logits"}
IN_IMAGE = BOXES | {"coordinates": "image", "box_order": "xy", "box_units": "pixels"}
MASKS = {"kind": "segmentation", "coordinates": "image", "given": "logits"}
SSD = BOXES | {"box_format": "center_size", "anchors": "anchors.csv", "variances": [0.1, 0.1, 0.2, 0.2]}


def model(build, shape=(16, 16, 3)):
    return save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, *shape]))}, build(x)))


def finder(order="xy", unit=1):
    """Gives the box around what is bright."""

    def build(x):
        spans = [
            tf.cast(tf.reduce_max(x, [axis, 3]) > 127, tf.float32) for axis in ((1, 2) if order == "xy" else (2, 1))
        ]
        starts = [16 - tf.reduce_max(span * np.arange(16.0, 0, -1), 1) for span in spans]
        ends = [tf.reduce_max(span * np.arange(1.0, 17), 1) for span in spans]
        return {"where": tf.stack(starts + ends, 1)[:, None] / unit, "what": tf.reduce_max(x, [1, 2])[:, None, :1] - 9}

    return model(build)


def marker():
    return model(lambda x: {"y": x[..., :1] - 127.5})


def photos():
    """The same stored pixels, 64 x 32 with a bright box, under each orientation."""
    image, files = Image.new("RGB", (64, 32)), []
    image.paste("white", (24, 8, 36, 16))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        files.append(encoded(image, "PNG" if orientation % 2 else "JPEG", exif=exif))
    return np.array(image)[..., 0] > 0, files


@pytest.mark.slow_except("steps1-yx-fractions")
@pytest.mark.parametrize(
    ("steps", "order", "units"),
    [(LETTERBOX, "xy", "pixels"), (COVER, "yx", "fractions"), (CROPS, "xy", "fractions")],
)
def test_boxes_are_where_the_file_has_them(export, steps, order, units):
    source, output = finder(order, 1 if units == "pixels" else 16), IN_IMAGE | {"box_order": order, "box_units": units}
    result = export(source=source, input="jpeg", preprocess=steps, output=output)
    box = [24, 8, 36, 16] if order == "xy" else [8, 24, 16, 36]
    np.testing.assert_allclose(served(result.path, image_bytes=photos()[1])["boxes"], [[box, [0] * 4]] * 8, atol=1e-4)


@pytest.mark.slow_except("steps0")
@pytest.mark.parametrize("steps", [LETTERBOX, COVER])
def test_masks_lie_over_the_files_pixels(export, steps):
    bright, files = photos()
    result = export(source=marker(), input="jpeg", preprocess=steps, output=MASKS)
    *masks, small = served(result.path, image_bytes=[*files, encoded(Image.new("RGB", (5, 7)))])["mask_bytes"]
    np.testing.assert_array_equal([np.array(Image.open(io.BytesIO(each))) for each in masks], [bright] * 8)
    assert Image.open(io.BytesIO(small)).size == (5, 7)


def test_the_order_and_the_units_are_asked_for(export):
    questions = asked(export, source=finder(), input="jpeg", preprocess=COVER, output=BOXES | {"coordinates": "image"})
    assert questions.keys() == {"output.box_order", "output.box_units"}


def test_coordinates_need_steps_to_undo(export):
    with pytest.raises(InputError, match="Use input=jpeg"):
        export(source=marker(), output=MASKS)


def test_a_mask_of_the_centre_only_is_refused(export):
    with pytest.raises(InputError, match="may cover only part"):
        export(source=model(lambda x: {"y": x[:, 2:-2, 2:-2, :1] - 9}), input="jpeg", preprocess=COVER, output=MASKS)


@pytest.mark.slow_except("finder-output0")
@pytest.mark.parametrize(("source", "output"), [(finder, IN_IMAGE), (marker, MASKS)])
def test_a_wrong_placement_is_caught(export, monkeypatch, source, output):
    framed = placement._framed
    monkeypatch.setattr(placement, "_framed", lambda *given: (framed(*given)[0] + 1, framed(*given)[1]))
    with fails("parity.differs", "serving_default"):
        export(source=source(), input="jpeg", preprocess=LETTERBOX, output=output)


def offsets():
    Path("anchors.csv").write_text("0.25,0.5,0.2,0.4\n0.75,0.5,0.1,0.1\n")
    return model(lambda x: {"where": x[..., :4], "what": x[..., 4:]}, (2, 5))


def test_offsets_are_asked_about_and_decoded(export):
    source = offsets()
    assert asked(export, source=source, output=BOXES).keys() == {"output.anchors"}
    assert asked(export, source=source, output=SSD | {"variances": None}).keys() == {"output.variances"}
    reply = served(export(source=source, output=SSD).path, x=[[[5, -5, 5 * np.log(2), 0, 3], [0, 0, 0, 0, 2]]])
    np.testing.assert_allclose(reply["boxes"], [[[0.15, 0.1, 0.55, 0.5], [0.7, 0.45, 0.8, 0.55]]], atol=1e-6)


def test_wrong_decoding_is_caught(export, monkeypatch):
    corners = Detection._corners
    monkeypatch.setattr(Detection, "_corners", lambda self, given: corners(self, given | {"where": given["where"] * 2}))
    with fails("parity.differs", "boxes"):
        export(source=offsets(), output=SSD)


@pytest.mark.parametrize("text", ["0.5 1 2 3\n4 5 6 7", "\ufeffx;y;w;h\r\n0,5;1;2;3\r\n\r\n4;5;6;7\r\n"])
def test_anchors_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    np.save(tmp_path / "a.npy", [[[0.5, 1, 2, 3], [4, 5, 6, 7]]])
    for name in ("a.csv", "a.npy"):
        assert read_anchors(tmp_path / name).tolist() == [[0.5, 1, 2, 3], [4, 5, 6, 7]]


def test_one_of_several_heads_answers_in_the_pixels_of_a_tensor(export):
    bright, _ = photos()
    result = export(source=marker(), preprocess=LETTERBOX, output={"heads": {"y": MASKS}})
    (mask,) = served(result.path, x=np.float32(255 * bright[None, ..., None].repeat(3, 3)))["y_mask_bytes"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), bright)


def test_another_order_of_x_and_y_breaks_clients(export):
    recipe = {"source": finder()}
    export(**recipe, output=BOXES | {"box_order": "xy"})
    with fails("compatible.breaks", "xy.*yx"):
        export("verify.compatible=true", **recipe, output=BOXES | {"box_order": "yx"})
