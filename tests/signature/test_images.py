"""Decoding and preprocessing, as served, against Pillow and TensorFlow's own image functions."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps
from pydantic import TypeAdapter

from support import encoded, picture, save_frozen, served, v1
from tfserve_export import InputError
from tfserve_export.config.steps import AnyStep
from tfserve_export.signature.steps import expected_of_steps
from tfserve_export.signature.steps.sizes import with_sizes

IMAGE = picture(12, 10)
FILES = {
    "JPEG": encoded(IMAGE),
    "grey JPEG": encoded(IMAGE.convert("L")),
    "CMYK JPEG": encoded(IMAGE.convert("CMYK")),
    "progressive JPEG": encoded(IMAGE, progressive=True),
    "PNG with alpha": encoded(IMAGE.convert("RGBA"), "PNG"),
    "palette PNG": encoded(IMAGE.quantize(), "PNG"),
    "animated GIF": encoded(IMAGE, "GIF", save_all=True, append_images=[picture(12, 10, 1)]),
    "BMP": encoded(IMAGE, "BMP"),
    "palette BMP": encoded(IMAGE.quantize(), "BMP"),
    "BMP with alpha": encoded(IMAGE.convert("RGBA"), "BMP"),
}


def pixels(data, mode="RGB"):
    return np.float32(Image.open(io.BytesIO(data)).convert(mode))


@pytest.fixture
def echo(export):
    """Export a model that returns what preprocessing gives it."""

    def run(steps, shape=(12, 10, 3), optimize="exact", **given):
        source = save_frozen(lambda: tf.identity(v1.placeholder(tf.float32, [None, *shape], "x"), "y"))
        return export(f"optimize={optimize}", source=source, input={"kind": "jpeg"} | given, preprocess=steps).path

    return run


@pytest.mark.slow_except("shape0-RGB-1")
@pytest.mark.parametrize(("shape", "mode", "atol"), [((12, 10, 3), "RGB", 1), ((12, 10), "L", 3)])
def test_every_format_in_one_batch(echo, shape, mode, atol):
    reply = served(echo([{"type": "decode", "dct": "accurate"}], shape), image_bytes=list(FILES.values()))["y"]
    for (name, data), found in zip(FILES.items(), reply, strict=True):
        np.testing.assert_allclose(found, pixels(data, mode), atol=atol, err_msg=name)


@pytest.mark.slow_except("12")
@pytest.mark.parametrize("side", [12, 70])  # with a loop of their own for upright JPEGs, and without
def test_upright_jpegs_and_other_files_keep_their_places_in_a_batch(echo, side):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    kinds = [("JPEG", {}), ("PNG", {}), ("JPEG", {"exif": exif}), ("JPEG", {}), ("BMP", {}), ("JPEG", {})]
    files = [encoded(picture(side, side, seed), kind, **options) for seed, (kind, options) in enumerate(kinds)]
    model = echo([{"type": "decode", "dct": "accurate"}], (side, side, 3))
    for rows in ([0, 1, 2, 3, 4, 5], [5, 0, 3], [4, 2, 1]):
        wanted = [np.float32(ImageOps.exif_transpose(Image.open(io.BytesIO(files[row])))) for row in rows]
        np.testing.assert_allclose(served(model, image_bytes=[files[row] for row in rows])["y"], wanted, atol=1)


@pytest.mark.slow_except("accurate-INTEGER_ACCURATE")
@pytest.mark.parametrize(
    ("dct", "method"), [("accurate", "INTEGER_ACCURATE"), ("fast", "INTEGER_FAST"), ("default", "")]
)
def test_jpegs_decode_exactly_as_configured(echo, dct, method):
    reply = served(echo([{"type": "decode", "dct": dct}]), image_bytes=[FILES["JPEG"]])["y"][0]
    np.testing.assert_array_equal(reply, tf.io.decode_jpeg(FILES["JPEG"], dct_method=method))


@pytest.mark.slow_except("exact")
@pytest.mark.parametrize("optimize", ["exact", "fast_decode"])
def test_photos_are_turned_upright_unless_the_recipe_says_not(echo, optimize):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    files = [encoded(picture(100, 120), kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP")]
    for orient in (True, False):
        steps = [{"type": "decode"} | ({} if orient else {"orient": False}), resize("half_pixel", antialias=True)]
        reply = served(echo(steps, optimize=optimize), image_bytes=files)["y"]
        for data, found in zip(files, reply, strict=True):
            image = Image.open(io.BytesIO(data))
            wanted = np.float32(ImageOps.exif_transpose(image) if orient else image)
            assert np.abs(found - tf.image.resize(wanted, SIZE, antialias=True)).mean() < 6


def resize(convention, **options):
    return {"type": "resize", "convention": convention, **options}


SIZE = [12, 10]
PIPELINES = {
    "tf1": ([resize("tf1")], lambda x: v1.image.resize_images(x, SIZE)),
    "corners": ([resize("align_corners")], lambda x: v1.image.resize_images(x, SIZE, align_corners=True)),
    "half pixel": ([resize("half_pixel")], lambda x: tf.image.resize(x, SIZE)),
    "nearest": ([resize("half_pixel", method="nearest")], lambda x: tf.image.resize(x, SIZE, "nearest")),
    "antialias": (
        [resize("half_pixel", method="bicubic", antialias=True)],
        lambda x: tf.image.resize(x, SIZE, "bicubic", antialias=True),
    ),
    "crop or pad": (["crop", "pad"], lambda x: tf.image.resize_with_crop_or_pad(x, *SIZE)),
    "fraction": (
        [{"type": "crop", "fraction": 0.7}, resize("half_pixel")],
        lambda x: tf.image.resize(tf.image.central_crop(x, 0.7), SIZE),
    ),
    "letterbox": (
        [resize("half_pixel", keep_aspect="fit"), "pad"],
        lambda x: tf.image.resize_with_crop_or_pad(tf.image.resize(x, SIZE, preserve_aspect_ratio=True), *SIZE),
    ),
    "standardize": (["standardize"], lambda x: tf.image.per_image_standardization(tf.image.resize(x, SIZE))),
    "colours": (
        [{"type": "scale", "range": [-1, 1]}, "reverse_channels", {"type": "normalize", "mean": [1, 2, 3], "std": 2}],
        lambda x: ((tf.image.resize(x, SIZE) / 127.5 - 1)[..., ::-1] - [1, 2, 3]) / 2,
    ),
}


@pytest.mark.slow_except("letterbox")
@pytest.mark.parametrize("name", PIPELINES)
def test_steps_on_mixed_sizes(echo, name):
    steps, reference = PIPELINES[name]
    images = [picture(*size, seed) for seed, size in enumerate([(31, 17), (7, 40), (12, 10), (1, 1)])]
    reply = served(echo(steps), image_bytes=[encoded(image, "PNG") for image in images])["y"]
    np.testing.assert_allclose(reply, [reference(tf.constant(np.float32(image))) for image in images], atol=1e-4)


@pytest.mark.slow_except("steps1")
@pytest.mark.parametrize(
    "steps",
    [[resize("half_pixel", keep_aspect="cover"), "crop"], ["pad", "crop"], [resize("half_pixel", antialias=True)]],
)
def test_a_strip_is_refused_before_it_is_blown_up(echo, steps):
    path, strip = echo(steps), picture(1, 3000)
    panoramas = [encoded(picture(*size), "PNG") for size in [(1, 50), (50, 1), (9, 450), (100, 3000)]]
    assert len(served(path, image_bytes=panoramas)["y"]) == len(panoramas)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"too long and thin: .* more than 7200 pixels"):
        served(path, image_bytes=[encoded(strip, "PNG")])
    with pytest.raises(ValueError, match=r"too long and thin: .* more than 7200 pixels"):
        expected_of_steps(with_sizes(TypeAdapter(list[AnyStep]).validate_python(steps), (12, 10)), np.array(strip))


def test_plain_pixels_are_preprocessed_too(echo):
    x = np.float32([picture(20, 30)])
    np.testing.assert_allclose(
        served(echo([resize("half_pixel")], kind="tensor"), x=x)["y"], tf.image.resize(x, SIZE), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "arrange"), [((3, 12, 10), lambda x: x.transpose(2, 0, 1)), ((360,), np.ravel)])
def test_channels_first_and_flattened_inputs(echo, shape, arrange):
    layout = {"layout": "channels_last"} if len(shape) == 1 else {}
    reply = served(echo([], shape, image_size=SIZE, **layout), image_bytes=[FILES["BMP"]])["y"][0]
    np.testing.assert_array_equal(reply, arrange(np.float32(IMAGE)))


def test_a_pipeline_that_ends_in_another_size_is_refused(echo):
    with pytest.raises(InputError, match=r"preprocess gives images of \[8,8,3\], but the model takes \[12,10,3\]"):
        echo([resize("tf1", size=8)])


def claiming(kind, side):
    """A tiny file whose header claims a huge image."""
    data = bytearray(encoded(IMAGE, kind))
    at, layout = {
        "JPEG": (data.find(b"\xff\xc0") + 5, ">HH"),
        "PNG": (16, ">II"),
        "GIF": (6, "<HH"),
        "BMP": (18, "<ii"),
    }[kind]
    struct.pack_into(layout, data, at, side, -side if kind == "BMP" else side)
    if kind == "PNG":
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.slow_except("cifar10_jpeg")
@pytest.mark.parametrize("recipe", ["cifar10_jpeg", "inception_retrained"])
def test_huge_images_and_other_files_are_refused_before_decoding(shipped, recipe):
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(shipped[recipe].path)).signature_def["serving_default"]

        def ask(*files):
            return session.run(signature.outputs["scores"].name, {signature.inputs["image_bytes"].name: files})

        assert len(ask(*FILES.values())) == len(FILES)
        for kind in ("JPEG", "PNG", "GIF", "BMP"):
            with pytest.raises(tf.errors.InvalidArgumentError, match="more than 64000000 pixels"):
                ask(claiming(kind, 9000))
        for other in (b"", b"BM", b"/9j/4AAQSkZJRgABAQAAAQABAAD/2wBD"):
            with pytest.raises(tf.errors.InvalidArgumentError, match="not a JPEG, PNG, GIF or BMP"):
                ask(other)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"WebP, which servers before 2\.20 cannot decode"):
            ask(encoded(IMAGE, "WEBP"))
