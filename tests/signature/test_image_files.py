"""Orientations and formats, file by file: the graph's decoder and its plain statement, against Pillow."""

import io
import struct
import zlib
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from support import encoded, picture, v1
from tfserve_export.config.server_ops import decodes_webp
from tfserve_export.graph.build import flat_graph
from tfserve_export.graph.execute import new_session
from tfserve_export.images import gif, orientation, plain
from tfserve_export.images.decode import Decoder

IMAGE, MAX_PIXELS = picture(12, 10), 1_000_000
KINDS = ["JPEG", "PNG", "WEBP"]


def runner(build):
    with flat_graph() as graph:
        result = build(data := v1.placeholder(tf.string, []))
    session = new_session(graph)
    return lambda file: session.run(result, {data: file})


@cache
def in_graph(channels=3):
    decoder = Decoder(channels, MAX_PIXELS, {"dct_method": "INTEGER_ACCURATE"})
    return runner(lambda data: orientation.upright(decoder(data), orientation.of_each(data[tf.newaxis])[0]))


def stated(data, channels=3):
    return plain.decode(data, channels, MAX_PIXELS, "INTEGER_ACCURATE", orient=True)


def assert_decodes(data, wanted=None):
    if wanted is None:
        wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    np.testing.assert_array_equal(in_graph()(data), stated(data))
    np.testing.assert_allclose(np.float32(stated(data)), np.float32(wanted), atol=data.startswith(b"\xff\xd8"))


def assert_refused(data, reason):
    with pytest.raises(tf.errors.InvalidArgumentError, match=reason) as refusal:
        in_graph()(data)
    assert "base64" not in refusal.value.message
    with pytest.raises(ValueError, match=reason):
        stated(data)


# Orientation


def exif(value, order="<", thumbnail=3):
    """A camera's make and an orientation (none for None), then the directory of a thumbnail with its own."""

    def turned(value):
        return struct.pack(f"{order}HHIH2x", ExifTags.Base.Orientation, 3, 1, value)

    entries = [struct.pack(f"{order}HHII", ExifTags.Base.Make, 2, 8, 8), *([] if value is None else [turned(value)])]
    head = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 16) + b"A phone\0"
    first = struct.pack(f"{order}H", len(entries)) + b"".join(entries)
    second = struct.pack(f"{order}H", 1) + turned(thumbnail) + bytes(4)
    return b"Exif\0\0" + head + first + struct.pack(f"{order}I", len(head + first) + 4) + second


def segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def jpeg_with(*segments):
    return b"\xff\xd8" + b"".join(segments) + encoded(IMAGE)[2:]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", KINDS)
def test_every_orientation(kind, order):
    for value in (None, *range(10)):
        data = encoded(IMAGE, kind, exif=exif(value, order))
        assert plain.orientation(data) == (value if value in range(1, 9) else 1)
        assert_decodes(data)


def test_exif_is_found_after_other_segments_and_not_inside_them():
    thumbnail = segment(0xED, encoded(IMAGE, exif=exif(8)))
    others = [segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), segment(0xE2, bytes(65000)), thumbnail, b"\xff\xff"]
    assert_decodes(data := jpeg_with(*others, segment(0xE1, exif(6))))
    assert (plain.orientation(data), in_graph()(jpeg_with(*others)).shape) == (6, (12, 10, 3))


def test_exif_is_found_after_the_pixels_of_a_png():
    data, chunk = encoded(IMAGE, "PNG"), b"eXIf" + exif(6)[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    assert_decodes(data[:-12] + chunk + data[-12:], np.rot90(IMAGE, -1))


def test_the_search_for_exif_ends():
    comments = [segment(0xFE, b"")] * (orientation.MAX_SEGMENTS + 1)
    assert in_graph()(jpeg_with(*comments, segment(0xE1, exif(6)))).shape == (12, 10, 3)


def mutated(data, rng):
    data = np.frombuffer(data, np.uint8).copy()
    places = rng.integers(len(data), size=rng.integers(1, 5))
    data[places] = rng.choice([0, 1, 255, rng.integers(256)], len(places))
    return data.tobytes()[: rng.integers(1, len(data)) if rng.random() < 0.2 else None]


@pytest.mark.slow_except("JPEG")
@pytest.mark.parametrize("kind", KINDS)
def test_damaged_exif_never_fails_an_image(kind):
    rng, read = np.random.default_rng(0), runner(orientation.read)
    for turn in range(200):
        data = encoded(IMAGE, kind, exif=b"Exif\0\0" + mutated(exif(6, "<>"[turn % 2])[6:], rng))
        assert in_graph()(data).size == stated(data).size == 360
        broken = mutated(data[:200], rng) + data[200:]  # the segments around it too
        assert {read(broken), plain.orientation(broken)} <= set(range(1, 9))


def test_other_bytes_have_no_orientation():
    assert {plain.orientation(data) for data in (b"", b"words", b"\xff\xd8\xff", encoded(IMAGE, "GIF"))} == {1}


# Formats


def translucent():
    image = IMAGE.copy()
    image.putalpha(200)
    return image


WEBPS = {
    b"VP8 ": lambda image: encoded(image, "WEBP"),
    b"VP8L": lambda image: encoded(image, "WEBP", lossless=True),
    b"VP8X": lambda image: encoded(image, "WEBP", exif=exif(1)),
}


@pytest.mark.parametrize("kind", WEBPS)
def test_webp_is_taken_up_to_the_limit(kind):
    assert WEBPS[kind](IMAGE)[12:16] == kind
    for image in (IMAGE, translucent(), Image.new("RGB", (2000, 500))):
        assert_decodes(WEBPS[kind](image))
    assert_refused(WEBPS[kind](Image.new("RGB", (2001, 500))), "more than 1000000 pixels")


def test_webp_needs_a_recent_server():
    assert [decodes_webp(version) for version in ("2.15", "2.19.1", "2.20", None)] == [False, False, True, True]
    with pytest.raises(ValueError, match=r"WebP, which servers before 2\.20"):
        plain.decode(encoded(IMAGE, "WEBP"), 3, MAX_PIXELS, webp=False)


@pytest.mark.slow_except("4")
@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_alpha_from_every_format(channels):
    for image in (IMAGE, translucent(), IMAGE.quantize()):
        for data in (encoded(image, kind) for kind in ("PNG", "GIF", "BMP", "WEBP")):
            assert stated(data, channels).shape == (12, 10, channels)
            np.testing.assert_array_equal(in_graph(channels)(data), stated(data, channels))


def bmp(rows, width, bits, palette=b"", compression=0, header_size=40, top_down=False):
    body = b"".join(row.ljust((len(row) + 3) // 4 * 4, b"\0") for row in (rows if top_down else rows[::-1]))
    height, colours = -len(rows) if top_down else len(rows), len(palette) // 4 if bits <= 8 else 0
    header = struct.pack("<IiiHHI12xI", header_size, width, height, 1, bits, compression, colours)
    head = header.ljust(header_size, b"\0") + palette
    return b"BM" + struct.pack("<I4xI", 14 + len(head + body), 14 + len(head)) + head + body


@pytest.mark.parametrize(("bits", "colours"), [(1, 2), (4, 16), (4, 5), (8, 256), (8, 2)])
@pytest.mark.parametrize("options", [{}, {"top_down": True, "header_size": 124}])
def test_a_palette_bmp_has_its_colours(bits, colours, options):
    rng = np.random.default_rng(0)
    indices, palette = rng.integers(0, colours, (5, 11), np.uint8), rng.integers(0, 256, (colours, 4), np.uint8)
    rows = [np.packbits(np.unpackbits(row[:, None], 1)[:, -bits:]).tobytes() for row in indices]
    assert_decodes(data := bmp(rows, 11, bits, palette.tobytes(), **options))
    assert_decodes(data, palette[indices][..., 2::-1])


def test_bmps_with_the_usual_masks_or_with_padding_are_taken():
    assert_decodes(bmp([bytes(range(8))], 2, 32, struct.pack("<3I", 0xFF0000, 0xFF00, 0xFF), compression=3))
    assert_decodes(encoded(IMAGE, "BMP") + bytes(2))


REFUSED = {
    "RLE": bmp([b"\2\0\0\1"], 2, 8, bytes(8), compression=1),
    "16 bits": bmp([bytes(4)], 2, 16),
    "unusual bit masks": bmp([bytes(8)], 2, 32, struct.pack("<3I", 0xFF, 0xFF00, 0xFF0000), compression=3),
    "OS/2": bmp([bytes(6)], 2, 24, header_size=64),
    "BMP is damaged or cut short": encoded(IMAGE.quantize(), "BMP")[:-20],
    "animated WebP": encoded(IMAGE, "WEBP", save_all=True, append_images=[picture(12, 10, 1)]),
    "TIFF": encoded(IMAGE, "TIFF"),
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "AVIF": b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf",
    "JPEG XL": b"\xff\x0a" + bytes(30),
    "JPEG 2000": encoded(IMAGE, "JPEG2000"),
    "ICO": encoded(picture(), "ICO"),
    "Netpbm": encoded(IMAGE, "PPM"),
    "PDF": b"%PDF-1.4",
    "SVG": b"<svg/>",
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_decoded_is_refused_by_name(name):
    assert_refused(REFUSED[name], name)


def gif_with(*fields):
    """The screen's size and its frame's place and size, around the pixels of IMAGE."""
    data = bytearray(encoded(IMAGE, "GIF", interlace=False))
    struct.pack_into("<2H", data, 6, *fields[:2])
    struct.pack_into("<4H", data, data.index(b",\0\0\0\0\x0a\0\x0c\0") + 1, *fields[2:])
    return bytes(data)


def test_a_gif_gives_its_first_frame():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (500, 600), np.uint8))
    assert_decodes(encoded(noise, "GIF", save_all=True, append_images=[noise.rotate(180)], comment="a" * 600, loop=0))
    data = encoded(IMAGE, "GIF")
    assert_decodes(data[:-1] + b"," + struct.pack("<4HB", 0, 0, 9000, 9000, 0) + b"\x08\1\0\0;", stated(data))
    assert_decodes(gif_with(15, 20, 2, 3, 10, 12), np.pad(stated(data), [(3, 5), (2, 3), (0, 0)]))
    see_through = encoded(IMAGE.quantize(4), "GIF", transparency=1)
    np.testing.assert_array_equal(in_graph()(see_through), tf.io.decode_gif(see_through)[0])
    assert_decodes(see_through, in_graph()(see_through))


def test_a_gif_cannot_hide_a_large_frame_behind_a_small_screen():
    assert_refused(gif_with(10, 12, 0, 0, 2000, 2000), "more than 1000000 pixels")


def test_the_search_for_a_gif_frame_ends():
    data = encoded(IMAGE, "GIF")
    at = data.index(b",\0\0\0\0\x0a\0\x0c\0")
    for broken in (data[:at], data[:-20], data[:at] + b"!\xfe\0" * gif.MAX_STEPS + data[at:]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="The GIF is damaged, or"):
            in_graph()(broken)
