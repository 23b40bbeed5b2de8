"""Decode one image file, after its header has shown that it is not too large."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import tensorflow as tf

from tfserve_export.graph.build import out_of_line
from tfserve_export.images import bmp, formats, gif, webp
from tfserve_export.images.formats import JPEG_MAGIC
from tfserve_export.images.reading import number, pixel_check, starts_with, within_limit

DCT_METHODS = {"default": "", "fast": "INTEGER_FAST", "accurate": "INTEGER_ACCURATE"}
_LONGEST_PNG_SIDE = 2**31 - 1  # by the standard; the product of two longer ones could overflow
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Decoder:
    channels: int  # 0 for those that the file has
    max_pixels: int
    jpeg_options: Mapping[str, Any] = field(default_factory=dict)
    # Lossy: where set, a JPEG is decoded at the smallest scale that leaves both sides at least this long.
    min_side: int | None = None
    takes_webp: bool = True

    def __call__(self, data: tf.Tensor) -> tf.Tensor:
        """uint8 [height, width, channels]."""
        others = _OtherFormats(self.channels, self.max_pixels, self.takes_webp)
        # DecodeImage alone would not do: it cannot choose the DCT method.
        image = tf.cond(
            starts_with(data, JPEG_MAGIC),
            lambda: self.jpeg(data),
            lambda: out_of_line("decode_other_than_jpeg", others, data, optimize=False),
        )
        image.set_shape([None, None, self.channels or None])
        return image

    def sides(self, data: tf.Tensor) -> tf.Tensor:
        """The height and width as stored, from a JPEG's header or by decoding any other file."""
        return tf.cond(
            starts_with(data, JPEG_MAGIC), lambda: tf.io.extract_jpeg_shape(data)[:2], lambda: tf.shape(self(data))[:2]
        )

    def jpeg(self, data: tf.Tensor) -> tf.Tensor:
        """For a file that is known to start as a JPEG does."""
        height, width, depth = tf.unstack(tf.io.extract_jpeg_shape(data, tf.int64), 3)

        def decode(channels: int) -> tf.Tensor:
            if self.min_side:
                return decode_jpeg_reduced(data, self.min_side, channels=channels, **self.jpeg_options)
            return tf.raw_ops.DecodeJpeg(contents=data, channels=channels, **self.jpeg_options)

        with tf.control_dependencies([pixel_check(height * width, self.max_pixels)]):
            if self.channels == 1:  # libjpeg cannot make CMYK grey
                image = tf.cond(depth < 4, lambda: decode(1), lambda: _grey(decode(3)))
            else:
                image = decode(self.channels)
        image.set_shape([None, None, self.channels or None])
        return image


@dataclass(frozen=True)
class _OtherFormats:
    channels: int
    max_pixels: int
    takes_webp: bool

    def __call__(self, data: tf.Tensor) -> tf.Tensor:
        # Out of line once more, so that a PNG does not pay for the ops of the rest.
        return tf.cond(
            formats.is_png(data),
            lambda: self._png(data),
            lambda: out_of_line("decode_rare_format", self._rare, data, optimize=False),
        )

    def _png(self, data: tf.Tensor) -> tf.Tensor:
        width, height = (tf.minimum(number(data, at, 4, little_endian=False), _LONGEST_PNG_SIDE) for at in (16, 20))
        data = within_limit(data, width * height, self.max_pixels)
        return tf.raw_ops.DecodeImage(contents=data, channels=self.channels, expand_animations=False)

    def _rare(self, data: tf.Tensor) -> tf.Tensor:
        decoders = [(formats.is_gif, gif.decode), (formats.is_bmp, bmp.decode)]
        if self.takes_webp:
            decoders.append((formats.is_webp, webp.decode))
        branches = [(is_it(data), partial(decode, data, self.max_pixels)) for is_it, decode in decoders]
        return self._with_channels(tf.case(branches, partial(formats.refused, data, self.takes_webp)))

    def _with_channels(self, image: tf.Tensor) -> tf.Tensor:
        """From RGB or RGBA."""
        match self.channels:
            case 1:
                return _grey(image[:, :, :3])
            case 3:
                return image[:, :, :3]
            case 4:
                return tf.pad(image, [[0, 0], [0, 0], [0, 4 - tf.shape(image)[2]]], constant_values=255)
        return image


def decode_jpeg_reduced(data: tf.Tensor, min_side: int, **options: Any) -> tf.Tensor:
    """At the smallest scale that leaves both sides at least `min_side` long."""
    side = tf.reduce_min(tf.io.extract_jpeg_shape(data)[:2])
    decode = partial(tf.raw_ops.DecodeJpeg, contents=data, **options)
    return tf.case([(side >= ratio * min_side, partial(decode, ratio=ratio)) for ratio in (8, 4, 2)], decode)


def _grey(image: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.round(tf.reduce_sum(tf.cast(image, tf.float32) * _LUMA, -1, keepdims=True)), tf.uint8)
