"""`input=jpeg`: image files, decoded in the graph."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.config.inputs import JpegSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.strings import made_up_jpeg
from tfserve_export.graph.variety import Varied
from tfserve_export.images import orientation, plain
from tfserve_export.images.decode import DCT_METHODS, Decoder
from tfserve_export.images.formats import JPEG_MAGIC
from tfserve_export.images.made_up import image_file, oriented_file
from tfserve_export.images.reading import for_each_row, for_each_row_of_two_kinds, starts_with
from tfserve_export.signature.inputs.base import Input, InputSettings, chosen_input
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.inputs.upright import IMAGE_FILES, UprightFiles
from tfserve_export.signature.placement import expected_placement, placements
from tfserve_export.signature.steps import apply_steps
from tfserve_export.signature.steps.sizes import settles_size

_ODD_SIZE = 1031, 1049
_FEW_PIXELS = 64 * 64
_FORMATS = [("JPEG", "RGB"), ("PNG", "RGB"), ("JPEG", "RGB"), ("JPEG", "L"), ("BMP", "RGB"), ("GIF", "P")]


def make(settings: InputSettings[JpegSettings], network: Network) -> Input | None:
    ports = network.batched_inputs()
    into = chosen_input(settings.given, ports, least_rank=3)
    if ports[into].dtype == "string" and not settings.steps:
        return UprightFiles.before_own_decoder(settings, into, network)
    return ImageFiles(settings, into, network)


def _after_own_sizing(pipeline: Sequence[steps.StepSection]) -> int:
    """Where the resize goes that a recipe leaves out. A step of the user's that crops or resizes comes first."""
    return max((index + 1 for index, step in enumerate(pipeline) if _changes_size(step)), default=0)


def _changes_size(step: steps.StepSection) -> bool:
    if not isinstance(step, steps.Own):
        return False
    for channels in (3, 1, 4):
        with suppress(InputError):  # it may take only images with other channels, or of the model's size
            return apply_steps([step], tf.ones([1, *_ODD_SIZE, channels])).shape[1:3] != _ODD_SIZE
    return False


class ImageFiles(Pixels):
    def __init__(self, settings: InputSettings[JpegSettings], into: str, network: Network) -> None:
        pipeline = list(settings.steps)
        if not any(isinstance(step, steps.Geometric) for step in pipeline):
            pipeline.insert(_after_own_sizing(pipeline), steps.Resize(convention="half_pixel"))
        super().__init__(settings.given, pipeline, into, network)
        self._alias = into if into.endswith("_bytes") else "image_bytes"
        self.specs = {self._alias: Spec("string", (None,))}
        decode = next((step for step in pipeline if isinstance(step, steps.Decode)), steps.Decode())
        # Whoever resizes with Pillow or OpenCV decodes with it too, and both use the accurate DCT.
        follows_a_library = any(isinstance(step, steps.Resize) and step.is_in_8_bits for step in pipeline)
        dct = "accurate" if follows_a_library and decode.dct == "default" else decode.dct
        self._dct_method, self._max_pixels = DCT_METHODS[dct], settings.given.max_pixels
        self._orient, self._webp = decode.orient or settings.given.orient, settings.webp
        self._min_side = self._least_decoded_side() if settings.fast_decode else None

    def convert(self, request: Tensors) -> Tensors:
        options = {"dct_method": self._dct_method}
        decoder = Decoder(self.channels, self._max_pixels, options, self._min_side, takes_webp=self._webp)
        # Only the steps that make every image the same size need to run image by image.
        geometric = [index + 1 for index, step in enumerate(self._steps) if isinstance(step, steps.Geometric)]
        settling = [index + 1 for index, step in enumerate(self._steps) if settles_size(step)]
        split = settling[0] if settling else geometric[-1]
        is_float = any(not isinstance(step, steps.Crop | steps.ReverseChannels) for step in self._steps[:split])
        dtype = tf.float32 if is_float else tf.uint8

        files = request[self._alias]
        orientations = orientation.of_each(files) if self._orient else None

        def fitted(image: tf.Tensor) -> tf.Tensor:
            image = apply_steps(self._steps[:split], tf.expand_dims(image, 0))
            return tf.cast(image if settling else self._sized(image), dtype)

        def any_file(row: tf.Tensor) -> tf.Tensor:
            image = decoder(tf.gather(files, row))
            if orientations is not None:
                image = orientation.upright(image, tf.gather(orientations, row))
            return fitted(image)

        def upright_jpeg(row: tf.Tensor) -> tf.Tensor:
            return fitted(decoder.jpeg(tf.gather(files, row)))

        if orientations is not None and self._feels_every_op():
            is_usual = starts_with(files, JPEG_MAGIC) & tf.equal(orientations, 1)
            images = for_each_row_of_two_kinds(
                is_usual, usual=upright_jpeg, other=any_file, dtype=dtype, name="each_image"
            )
        else:
            images = for_each_row(any_file, tf.size(files), dtype, name="each_image")
        return self._for_model(apply_steps(self._steps[split:], tf.squeeze(images, 1)))

    def expected(self, row: Batch) -> Batch:
        (data,) = row[self._alias]
        return self._expected_for(
            plain.decode(
                data,
                self.channels,
                self._max_pixels,
                self._dct_method,
                self._min_side,
                orient=self._orient,
                webp=self._webp,
            )
        )

    def placements(self, request: Tensors) -> tf.Tensor:
        files, decoder = request[self._alias], Decoder(self.channels, self._max_pixels, takes_webp=self._webp)
        sides = for_each_row(lambda row: decoder.sides(tf.gather(files, row)), tf.size(files), tf.int32, "each_size")
        orientations = orientation.of_each(files) if self._orient else tf.ones_like(files, tf.int64)
        return placements(self._steps, tf.reshape(sides, [-1, 2]), tf.reshape(orientations, [-1]))

    def expected_placement(self, row: Batch) -> np.ndarray:
        (data,) = row[self._alias]
        return expected_placement(self._steps, plain.size(data), plain.orientation(data) if self._orient else 1)

    def examples(self) -> Batch:
        rng = np.random.default_rng(0)
        return {self._alias: np.array([made_up_jpeg(rng, *self._example_size(row)) for row in range(ROWS)], object)}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        pictures, webp = self._pictures(), ["WEBP"] if self._webp else []
        files = [image_file(pixels, kind, mode) for pixels, (kind, mode) in zip(pictures, cycle(_FORMATS))]
        files += [image_file(pictures[0], "BMP", "P"), *(image_file(pictures[1], kind) for kind in webp)]
        if self._orient:
            kinds = cycle(["JPEG", "PNG", *webp])
            files += [oriented_file(pictures[0], next(kinds), each) for each in orientation.TURNS]
        return [Varied({self._alias: np.array([file], object)}, is_usual=True) for file in files]

    def describe(self) -> RequestDescription:
        return replace(
            super().describe(), holds=IMAGE_FILES, max_pixels=self._max_pixels, is_turned_upright=self._orient
        )

    def departs_from_training(self, row: Batch) -> bool:
        return plain.orientation(row[self._alias][0]) > 1

    def _feels_every_op(self) -> bool:
        """Whether the model is small enough for a second loop to pay. A user's own step is traced only once."""
        return self.size is not None and math.prod(self.size) <= _FEW_PIXELS and not self.has_own_steps

    def _least_decoded_side(self) -> int:
        """How small an image may be decoded: no step may count pixels before the resize."""
        fraction = 1.0
        for step in (step for step in self._steps if isinstance(step, steps.Geometric | steps.Own)):
            if isinstance(step, steps.Resize) and step.size:
                return math.ceil(max(step.size) / fraction)
            if not isinstance(step, steps.Crop) or not step.fraction:
                break
            fraction *= step.fraction
        raise InputError(
            "optimize.fast_decode needs a resize in preprocess, with no crop or pad to a size before it, "
            "and no step of your own."
        )
