"""Turn an image upright, as the EXIF of its JPEG, PNG or WebP file says. Bad EXIF leaves it as it is."""

import tensorflow as tf

from tfserve_export.graph.build import out_of_line
from tfserve_export.images import formats, webp
from tfserve_export.images.reading import (
    for_each_row,
    has,
    int64,
    is_among,
    length,
    number,
    octets,
    part,
    starts_with,
    walk,
)

MAX_SEGMENTS = 4096
# By orientation: whether to swap rows and columns, then whether to reverse the rows, and the columns.
TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
_EXIF_MARK = b"Exif\0\0"
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_SIZE_BY_TYPE = 0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0  # the last stands for every unknown type


def may_be_stated(files: tf.Tensor) -> tf.Tensor:
    """Whether any file of a batch may hold EXIF. Most small images hold none, and then pay only for this search."""
    return tf.reduce_any(tf.strings.regex_full_match(files, r"\C*(Exif|eXIf|EXIF)\C*"))


def of_each(files: tf.Tensor) -> tf.Tensor:
    return tf.cond(
        may_be_stated(files),
        lambda: out_of_line("read_orientations", _read_each, files),
        lambda: tf.ones_like(files, tf.int64),
    )


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turned() -> tf.Tensor:
        turn = tf.gather([TURNS[each] for each in sorted(TURNS)], orientation - 1)
        axes = tf.where(turn[0], [1, 0, 2], [0, 1, 2])
        return tf.reverse(tf.transpose(image, axes), tf.where(turn[1:])[:, 0])

    result = tf.cond(orientation > 1, turned, lambda: image)
    result.set_shape([None, None, image.shape[2]])
    return result


def _read_each(files: tf.Tensor) -> tf.Tensor:
    return for_each_row(lambda row: read(tf.gather(files, row)), tf.size(files), tf.int64, name="each_file")


def read(data: tf.Tensor) -> tf.Tensor:
    """int64, from 1 to 8."""
    places = [
        (formats.is_jpeg(data), lambda: _jpeg_exif(data)),
        (formats.is_png(data), lambda: _png_exif(data)),
        (formats.is_webp(data) & webp.has_flag(data, webp.EXIF_FLAG), lambda: _webp_exif(data)),
    ]
    exif = tf.case(places, lambda: tf.constant(b""))
    # JPEG needs the mark, and some writers put it into the other formats too.
    tiff = part(exif, tf.where(starts_with(exif, _EXIF_MARK), int64(len(_EXIF_MARK)), 0), length(exif))
    is_tiff = is_among(part(tiff, 0, 4), b"II*\0", b"MM\0*")
    return tf.cond(is_tiff, lambda: _stated_in(tiff), lambda: int64(1))


def _jpeg_exif(data: tf.Tensor) -> tf.Tensor:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return has(data, at, bytes([0xFF, _APP1])) & has(data, at + 4, _EXIF_MARK)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (at < length(data)) & ~has(data, at, bytes([0xFF, _START_OF_SCAN])) & ~is_exif(at)

    def step(at: tf.Tensor) -> list[tf.Tensor]:
        first, marker, high, low = tf.unstack(octets(data, at, 4), 4)
        # Like libjpeg, pass over fill bytes, stray bytes and the markers that have no length.
        has_length = tf.equal(first, 0xFF) & (marker >= 0xC0) & (marker < 0xFF) & ((marker < 0xD0) | (marker > 0xD9))
        return [at + tf.where(has_length, 2 + 256 * high + low, 1)]

    (at,) = walk(goes_on, step, [int64(2)], MAX_SEGMENTS)
    size = tf.maximum(number(data, at + 2, 2, little_endian=False) - 2, 0)
    return tf.where(is_exif(at), part(data, at + 4, size), b"")


def _png_exif(data: tf.Tensor) -> tf.Tensor:
    def size(at: tf.Tensor) -> tf.Tensor:
        return number(data, at, 4, little_endian=False)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (at < length(data)) & ~is_among(part(data, at + 4, 4), b"eXIf", b"IEND")

    (at,) = walk(goes_on, lambda at: [at + 12 + size(at)], [int64(8)], MAX_SEGMENTS)
    return tf.where(has(data, at + 4, b"eXIf"), part(data, at + 8, size(at)), b"")


def _webp_exif(data: tf.Tensor) -> tf.Tensor:
    def size(at: tf.Tensor) -> tf.Tensor:
        return number(data, at + 4, 4)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (at < length(data)) & ~has(data, at, b"EXIF")

    (at,) = walk(goes_on, lambda at: [at + 8 + (size(at) + 1) // 2 * 2], [int64(12)], MAX_SEGMENTS)
    return tf.where(has(data, at, b"EXIF"), part(data, at + 8, size(at)), b"")


def _stated_in(tiff: tf.Tensor) -> tf.Tensor:
    """Only the first directory counts: the next one describes the thumbnail."""
    is_little_endian = starts_with(tiff, b"II")

    def numbers(digits: tf.Tensor, size: int) -> tf.Tensor:
        weights = [256**place for place in range(size)]
        return tf.reduce_sum(digits * tf.where(is_little_endian, int64(weights), int64(weights[::-1])), -1)

    directory = numbers(octets(tiff, 4, 4), 4)
    listed = part(tiff, directory + 2, 12 * numbers(octets(tiff, directory, 2), 2))
    whole = part(listed, 0, length(listed) // 12 * 12)
    entries = tf.reshape(tf.cast(tf.io.decode_raw(whole, tf.uint8), tf.int64), [-1, 12])
    tags, types, counts, shorts, longs = (
        numbers(entries[:, at : at + size], size) for at, size in ((0, 2), (2, 2), (4, 4), (8, 2), (8, 4))
    )
    # A long value lies elsewhere. Once an entry points outside the EXIF, those after it are not trusted.
    sizes = counts * tf.gather(int64(_SIZE_BY_TYPE), tf.minimum(types, len(_SIZE_BY_TYPE) - 1))
    is_trusted = tf.equal(tf.cumsum(tf.cast((sizes > 4) & (longs + sizes > length(tiff)), tf.int64)), 0)
    is_it = is_trusted & tf.equal(tags, _ORIENTATION_TAG) & is_among(types, _SHORT, _LONG) & tf.equal(counts, 1)
    stated = tf.gather(tf.where(tf.equal(types, _SHORT), shorts, longs), tf.where(is_it)[:, 0])
    last = tf.concat([int64([1]), stated], 0)[-1]
    return tf.where(is_among(last, *TURNS), last, 1)
