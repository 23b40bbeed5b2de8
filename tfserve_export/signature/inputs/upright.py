"""`input=jpeg` for a graph that decodes by itself: a photo on its side reaches it as an upright file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import JpegSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.tensors import Batch, Port, Spec
from tfserve_export.graph.build import Tensors, out_of_line
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.strings import made_up_pixels
from tfserve_export.graph.variety import Varied
from tfserve_export.images import orientation, plain
from tfserve_export.images.decode import Decoder
from tfserve_export.images.made_up import oriented_file
from tfserve_export.images.reading import for_each_row
from tfserve_export.signature.inputs.base import InputSettings, SingleInput

IMAGE_FILES = "image files"
_TAKE_PNG = ("DecodeJpeg", "DecodePng", "DecodeImage")
_NEED_JPEG = ("DecodeAndCropJpeg", "ExtractJpegShape")
_BEST_JPEG = {"quality": 100, "chroma_downsampling": False}
_EXAMPLE_SIZE = 48, 64


@dataclass(frozen=True)
class _Rewriting:
    """Decodes as the graph would, and writes a PNG, which loses nothing, unless the graph takes only JPEG."""

    channels: int
    max_pixels: int
    dct_method: str
    webp: bool
    as_jpeg: bool

    def __call__(self, files: tf.Tensor) -> tf.Tensor:
        orientations = orientation.of_each(files)
        decoder = Decoder(self.channels, self.max_pixels, {"dct_method": self.dct_method}, takes_webp=self.webp)

        def upright(row: tf.Tensor) -> tf.Tensor:
            data, turn = tf.gather(files, row), tf.gather(orientations, row)
            return tf.cond(turn > 1, lambda: self.encoded(orientation.upright(decoder(data), turn)), lambda: data)

        return for_each_row(upright, tf.size(files), tf.string, name="each_file")

    def encoded(self, pixels: tf.Tensor | np.ndarray) -> tf.Tensor:
        return tf.io.encode_jpeg(pixels, **_BEST_JPEG) if self.as_jpeg else tf.io.encode_png(pixels, compression=0)


class UprightFiles(SingleInput):
    def __init__(self, into: str, port: Port, rewriting: _Rewriting) -> None:
        super().__init__(into, port)
        self.specs = {into: Spec("string", port.shape)}
        self._rewriting = rewriting

    @classmethod
    def before_own_decoder(
        cls, settings: InputSettings[JpegSettings], into: str, network: Network
    ) -> "UprightFiles | None":
        """None where files go to the graph as they are."""
        port = network.batched_inputs()[into]
        reached = list(network.with_bodies(network.descendants([port.tensor])))
        decoders = [node for node in reached if node.op in (*_TAKE_PNG, "DecodeAndCropJpeg")]
        is_wrapped = any(node.op == "DecodeBase64" or node.op.startswith("Parse") for node in reached)
        if not settings.given.orient or not decoders or is_wrapped:
            return None
        decoder = next((node for node in decoders if "Jpeg" in node.op), decoders[0])
        as_jpeg = any(node.op in _NEED_JPEG or attr(node, "ratio").i > 1 for node in reached)
        rewriting = _Rewriting(
            channels=attr(decoder, "channels").i or 3,
            max_pixels=settings.given.max_pixels,
            dct_method=attr(decoder, "dct_method").s.decode(),
            webp=settings.webp,
            as_jpeg=as_jpeg,
        )
        return cls(into, port, rewriting)

    def convert(self, request: Tensors) -> Tensors:
        files = request[self.into]
        upright = tf.cond(
            orientation.may_be_stated(files),
            lambda: tf.reshape(out_of_line("turn_upright", self._rewriting, tf.reshape(files, [-1])), tf.shape(files)),
            lambda: files,
        )
        upright.set_shape(files.shape)
        return {self.into: upright}

    def expected(self, row: Batch) -> Batch:
        files = row[self.into]
        return {self.into: self.port.array([self._expected_file(each) for each in files.flat]).reshape(files.shape)}

    def examples(self) -> Batch:
        return {}

    def as_sent(self, model_inputs: Batch) -> Batch:
        return {self.into: model_inputs[self.into]}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        own = for_the_model[self.into]
        shape = own[0].values[self.into].shape
        pixels = made_up_pixels(np.random.default_rng(1), *_EXAMPLE_SIZE)
        turned = (np.array(oriented_file(pixels, "JPEG", each), object) for each in orientation.TURNS if each > 1)
        return [*own, *(Varied({self.into: np.full(shape, file)}, is_usual=True) for file in turned)]

    def describe(self) -> RequestDescription:
        return RequestDescription(IMAGE_FILES, max_pixels=self._rewriting.max_pixels, is_turned_upright=True)

    def departs_from_training(self, row: Batch) -> bool:
        return any(plain.orientation(each) > 1 for each in row[self.into].flat)

    def _expected_file(self, data: bytes) -> bytes:
        if plain.orientation(data) == 1:
            return data
        own = self._rewriting
        pixels = plain.decode(data, own.channels, own.max_pixels, own.dct_method, orient=True, webp=own.webp)
        return own.encoded(pixels).numpy()
