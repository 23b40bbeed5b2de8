"""Decode one WAV file in the graph. TensorFlow's own op takes only 16 bits, behind a header of one layout."""

from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from tfserve_export.images.reading import checked, has, int64, is_among, length, number, part, walk
from tfserve_export.sound import limits

_FIRST_CHUNK, _CHUNK_HEADER = 12, 8


@dataclass(frozen=True)
class WavHeader:
    encoding: tf.Tensor
    bits: tf.Tensor
    channels: tf.Tensor
    rate: tf.Tensor
    start: tf.Tensor  # of the samples
    frames: tf.Tensor


def read_header(data: tf.Tensor) -> WavHeader:
    data = checked(data, has(data, 0, b"RIFF") & has(data, 8, b"WAVE"), limits.NOT_WAV)
    data = checked(data, length(data) <= limits.MAX_BYTES, limits.TOO_LARGE)
    fmt, start = _find_chunks(data)
    data = checked(data, (fmt > 0) & (start > 0), limits.NO_CHUNKS)
    tag, channels, bits = (number(data, fmt + at, 2) for at in (0, 2, 14))
    encoding = tf.where(tf.equal(tag, limits.EXTENSIBLE), number(data, fmt + 24, 2), tag)
    is_known = is_among(encoding * 256 + bits, *(each * 256 + depth for each, depth in limits.ENCODINGS))
    channels = checked(channels, is_known & (bits < 256) & (channels > 0), limits.OTHER_ENCODING)
    rate = number(data, fmt + 4, 4)
    rate = checked(rate, (rate >= limits.LEAST_RATE) & (rate <= limits.MOST_RATE), limits.OTHER_RATE)
    frames = _size_of_samples(data, start) // (channels * bits // 8)
    frames = checked(frames, frames > 0, limits.NO_SAMPLES)
    return WavHeader(encoding=encoding, bits=bits, channels=channels, rate=rate, start=start, frames=frames)


def read_samples(data: tf.Tensor, header: WavHeader, most_frames: tf.Tensor) -> tf.Tensor:
    """The mean of the channels, as float32 in -1..1."""
    frames = tf.minimum(header.frames, most_frames)
    raw = part(data, header.start, frames * header.channels * header.bits // 8)
    cases = [
        (tf.equal(header.encoding, encoding) & tf.equal(header.bits, bits), partial(_values, raw, encoding, bits))
        for encoding, bits in limits.ENCODINGS
    ]
    values = tf.case(cases[1:], default=cases[0][1])
    return tf.reduce_mean(tf.reshape(values, tf.stack([frames, header.channels])), 1)


def _find_chunks(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the format and the samples start, in whichever order they come. 0 for one that is missing."""

    def goes_on(at: tf.Tensor, fmt: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        return tf.equal(fmt * start, 0) & (at + _CHUNK_HEADER <= length(data))

    def step(at: tf.Tensor, fmt: tf.Tensor, start: tf.Tensor) -> list[tf.Tensor]:
        body, size = at + _CHUNK_HEADER, number(data, at + 4, 4)
        found = [tf.where(has(data, at, name), body, old) for name, old in ((b"fmt ", fmt), (b"data", start))]
        return [body + size + size % 2, *found]

    _, fmt, start = walk(goes_on, step, [int64(_FIRST_CHUNK), int64(0), int64(0)], limits.MAX_CHUNKS)
    return tf.reshape(fmt, []), tf.reshape(start, [])


def _size_of_samples(data: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    stated, whole, rest = number(data, start - 4, 4), number(data, 4, 4), length(data) - start
    is_last = (whole + _CHUNK_HEADER <= start) | (whole >= limits.OPEN_SIZE)
    is_open = (stated >= limits.OPEN_SIZE) | (tf.equal(stated, 0) & is_last)
    size = tf.where(is_open, rest, stated)
    return checked(size, size <= rest, limits.CUT_SHORT)


def _values(raw: tf.Tensor, encoding: int, bits: int) -> tf.Tensor:
    if encoding == limits.FLOAT:
        return tf.cast(tf.io.decode_raw(raw, f"float{bits}"), tf.float32)
    if bits == 8:
        return (tf.cast(tf.io.decode_raw(raw, tf.uint8), tf.float32) - 128) / 128
    if bits == 24:
        octets = tf.reshape(tf.io.decode_raw(raw, tf.uint8), [-1, 3])
        return tf.cast(tf.bitcast(tf.pad(octets, [[0, 0], [1, 0]]), tf.int32), tf.float32) / 2**31
    return tf.cast(tf.io.decode_raw(raw, f"int{bits}"), tf.float32) / 2 ** (bits - 1)
