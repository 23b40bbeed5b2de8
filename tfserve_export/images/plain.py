"""What decoding should give, stated once more for one image and without a graph.

JPEG and PNG are TensorFlow's public functions, as training calls them. Other libraries differ from those by a
level or two, which is far outside the tolerance. Headers, EXIF and the other formats are Pillow's.
"""

import io
import math
import re
import struct
import warnings

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, ImageFile, ImageOps

from tfserve_export.config.server_ops import WEBP_SINCE

_OTHER_FORMATS = {
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "HEIC": rb"....ftyphe(i[cxms]|v[cx])",
    "AVIF": rb"....ftypavi[fs]",
    "HEIF": rb"....ftypm[is]f1",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "Apple's CgBI variant of PNG": rb".{12}CgBI",
    "ICO": rb"\0\0\x01\0",
    "PSD": rb"8BPS",
    "QOI": rb"qoif",
    "Netpbm": rb"P[1-7][\n\r ]",
    "PDF": rb"%PDF",
    "SVG or other XML": rb"<svg|<\?xml",
}
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error)


def decode(
    data: bytes,
    channels: int,
    max_pixels: int,
    dct_method: str = "",
    min_side: int | None = None,
    *,
    orient: bool = False,
    webp: bool = True,
) -> np.ndarray:
    """uint8 [height, width, channels]. With `min_side`, a JPEG is decoded at the scale that `reduction` gives."""
    header = _header(data, webp)
    if header.width * header.height > max_pixels:
        raise ValueError(f"it has more than {max_pixels} pixels (input.max_pixels)")
    if header.format in ("JPEG", "MPO"):
        depth = 3 if channels == 1 and header.mode == "CMYK" else channels
        ratio = reduction(data, min_side) if min_side else 1
        pixels = tf.io.decode_jpeg(data, depth, ratio, dct_method=dct_method).numpy()
    elif header.format == "PNG":
        pixels = tf.io.decode_image(data, channels, expand_animations=False).numpy()
    else:
        pixels = _rgba(data, header)
    if channels == 1 and pixels.shape[2] > 1:
        luma = (pixels[..., :3] * np.array([0.299, 0.587, 0.114], np.float32)).sum(-1, keepdims=True)
        pixels = luma.round().astype(np.uint8)
    pixels = pixels[..., :channels]
    stated = orientation(data) if orient else 1
    return pixels if stated == 1 else _upright(pixels, stated)


def orientation(data: bytes) -> int:
    """The EXIF orientation of a JPEG, PNG or WebP file, from 1 to 8. It is 1 for bad EXIF and for any other bytes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP"])
            if image.format == "PNG" and "exif" not in image.info and b"eXIf" in data:
                image.load()  # only so does Pillow reach a chunk after the pixels
            exif = Image.Exif()  # not getexif(), which also believes XMP, as browsers do not
            exif.load(image.info.get("exif", b""))
            stated = exif.get(ExifTags.Base.Orientation)
    except (*_PILLOW_ERRORS, TypeError, Image.DecompressionBombError):
        return 1
    return stated if isinstance(stated, int) and 1 <= stated <= 8 else 1


def size(data: bytes) -> tuple[int, int]:
    """Height and width."""
    return _header(data).size[::-1]


def reduction(jpeg: bytes, min_side: int) -> int:
    """The most that libjpeg can shrink it by, with both sides still `min_side` long."""
    side = min(_header(jpeg).size)
    return max((ratio for ratio in (2, 4, 8) if side // ratio >= min_side), default=1)


def _header(data: bytes, webp: bool = True) -> ImageFile.ImageFile:
    taken = "JPEG, PNG, GIF, BMP or WebP" if webp else "JPEG, PNG, GIF or BMP"
    if not webp and re.match(rb"RIFF....WEBP", data, re.DOTALL):
        raise ValueError(f"it is WebP, which servers before {WEBP_SINCE} cannot decode (target.version)")
    if data.startswith(b"BM") and len(data) >= 26:
        _require_plain_bmp(data)
    elif data.startswith(b"\x89PNG") and data[12:16] != b"IHDR":
        raise _refusal(data, taken)
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "GIF", "BMP", "WEBP"])
    except Image.DecompressionBombError as cause:
        raise ValueError("it has too many pixels (input.max_pixels)") from cause
    except OSError as cause:
        raise _refusal(data, taken) from cause


def _refusal(data: bytes, taken: str) -> ValueError:
    for name, mark in _OTHER_FORMATS.items():
        if re.match(mark, data, re.DOTALL):
            return ValueError(f"it is {name}, which the model cannot decode (it takes {taken})")
    return ValueError(f"it is not a {taken} file")


def _require_plain_bmp(data: bytes) -> None:
    """Pillow reads more kinds than the graph does, and does not tell them apart."""
    header_size, bits, compression, *masks = struct.unpack("<14xI10xHI20x3I", data[:66].ljust(66, b"\0"))
    if header_size not in (40, 52, 56, 108, 124):
        raise ValueError("the BMP has an OS/2 or unknown header")
    if bits not in (1, 4, 8, 24, 32):
        raise ValueError("the BMP has 16 bits per pixel or an odd depth")
    if compression and (compression, bits, masks) != (3, 32, [0xFF0000, 0xFF00, 0xFF]):
        raise ValueError("the BMP is compressed (RLE) or has unusual bit masks")


def _rgba(data: bytes, header: ImageFile.ImageFile) -> np.ndarray:
    if header.format == "WEBP" and data[12:16] == b"VP8X" and data[20] & 0x02:
        raise ValueError("it is an animated WebP")
    try:
        if header.format == "GIF":
            return _first_frame(header)
        return np.array((_bmp(data, header) if header.format == "BMP" else header).convert("RGBA"))
    except _PILLOW_ERRORS as cause:
        raise ValueError(f"the {header.format} is damaged or cut short") from cause


def _first_frame(gif: ImageFile.ImageFile) -> np.ndarray:
    """Black where it is transparent, as TensorFlow has it, and where it does not cover the screen."""
    box = gif.tile[0].extents
    assert box
    frame, screen = gif.convert("RGBA").crop(box), Image.new("RGB", gif.size)
    screen.paste(frame, box, mask=frame)
    return np.array(screen.convert("RGBA"))


def _bmp(data: bytes, header: ImageFile.ImageFile) -> Image.Image:
    """With the layout stated. By itself, Pillow misreads some grey palettes, and drops alpha that TensorFlow keeps."""
    start, header_size, height, bits, colours = struct.unpack_from("<10xII4xi2xH16xI", data)
    mode, layout = {1: ("P", "P;1"), 4: ("P", "P;4"), 8: ("P", "P"), 24: ("RGB", "BGR"), 32: ("RGBA", "BGRA")}[bits]
    row_size = 4 * math.ceil(header.width * bits / 32)
    image = Image.frombytes(mode, header.size, data[start:], "raw", layout, row_size, 1 if height < 0 else -1)
    if mode == "P":
        palette = data[14 + header_size :][: 4 * min(colours or 2**bits, 256)]
        image.putpalette(palette.ljust(4 * 256, b"\0"), "BGRX")
    return image


def _upright(pixels: np.ndarray, stated: int) -> np.ndarray:
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels, 2, 0)]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = stated
        ImageOps.exif_transpose(plane, in_place=True)
    return np.stack([np.array(plane) for plane in planes], -1)
