"""`input=jpeg`, and `preprocess` on plain pixels."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfserve_export.assemble.adapter import Adapter
from tfserve_export.config import steps
from tfserve_export.config.schema import Config
from tfserve_export.errors import InputError
from tfserve_export.findings import warning
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS, made_up_jpeg
from tfserve_export.images import preprocess
from tfserve_export.images.decode import DCT_METHODS, Decoder
from tfserve_export.phrases import shape_text
from tfserve_export.tensors import Batch, Spec


class Pixels(Adapter):
    """Requests carry pixels from 0 to 255."""

    def __init__(self, config: Config, into: str, port: Spec) -> None:
        super().__init__(into, port)
        self._size, self._channels = self._geometry(config)
        pipeline = [step for step in config.preprocess if not isinstance(step, steps.Decode)]
        if config.input.kind == "jpeg" and not any(map(preprocess.is_geometric, pipeline)):
            pipeline.insert(0, steps.Resize(convention="half_pixel"))
        self._steps = preprocess.with_sizes(pipeline, self._size)
        is_free = any(map(preprocess.is_geometric, pipeline)) or not self._size
        self.specs = {into: Spec("float32", (None, *((None, None) if is_free else self._size or ()), self._channels))}

    def convert(self, request: Tensors) -> tf.Tensor:
        return self._for_model(preprocess.apply(self._steps, request[self.into]))

    def examples(self) -> Batch:
        shape = (ROWS, *self._example_size(0), self._channels)
        return {self.into: np.random.default_rng(0).integers(0, 256, shape).astype("float32")}

    def _geometry(self, config: Config) -> tuple[preprocess.Size | None, int]:
        size, channels, shape = config.input.image_size, config.input.channels, self.port.shape or (None,) * 4
        self._channels_first = len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3)
        if len(shape) == 2 and size and shape[1] in (size[0] * size[1], 3 * size[0] * size[1]):
            return size, (shape[1] or 0) // (size[0] * size[1])
        if len(shape) not in (3, 4):
            raise InputError(
                f"The model's input {self.into} {self.port} is no image. "
                "If it is a flattened one, set input.image_size to fit it."
            )
        height, width, depth = (*shape[2:], shape[1]) if self._channels_first else (*shape[1:], 1)[:3]
        own = (height, width) if height and width else None
        if (own and size and own != size) or (depth and channels and depth != channels) or depth not in (None, 1, 3, 4):
            raise InputError(
                f"The model's input {self.into} is {self.port}. "
                "Leave out input.image_size and input.channels, or make them fit."
            )
        return own or size, depth or channels or 3

    def _example_size(self, row: int) -> preprocess.Size:
        """Mixed sizes, where the pipeline takes them."""
        height, width = self._size or (64, 64)
        if any(map(_settles_size, self._steps)):
            return height + 8 + 7 * row, width + 8 + 12 * (row % 3)
        return height, width

    def _sized(self, images: tf.Tensor) -> tf.Tensor:
        wanted = (None, *(self._size or (None, None)), self._channels)
        if not images.shape.is_compatible_with(wanted):
            raise InputError(
                f"preprocess gives images of {shape_text(images.shape[1:])}, "
                f"but the model takes {shape_text(wanted[1:])}. "
                "End it with a crop, pad or resize to that size."
            )
        return images if images.shape[1:].is_fully_defined() else tf.ensure_shape(images, wanted)

    def _for_model(self, images: tf.Tensor) -> tf.Tensor:
        images = self._as_model_type(self._sized(images))
        if self._channels_first:
            return tf.transpose(images, [0, 3, 1, 2])
        match self.port.shape:
            case (_, values):
                return tf.reshape(images, [-1, values])
            case (_, _, _):
                return tf.squeeze(images, 3)
        return images


class EncodedImages(Pixels):
    def __init__(self, config: Config, into: str, port: Spec) -> None:
        super().__init__(config, into, port)
        self._alias = into if into.endswith("_bytes") else "image_bytes"
        self.specs = {self._alias: Spec("string", (None,))}
        decode = next((step for step in config.preprocess if isinstance(step, steps.Decode)), steps.Decode())
        options = {"dct_method": DCT_METHODS[decode.dct]}
        self._exact = Decoder(self._channels, config.input.max_pixels, options)
        self._served = replace(self._exact, min_side=self._min_side()) if config.optimize.fast_decode else self._exact
        if not config.preprocess:
            message = "No preprocess is set, so images are resized (bilinear, half-pixel) and passed on as 0..255."
            self.findings.append(warning("preprocess", message, "Set it to what training did."))

    def convert(self, request: Tensors) -> tf.Tensor:
        # Only the steps that make every image the same size need to run image by image.
        geometric = [index + 1 for index, step in enumerate(self._steps) if preprocess.is_geometric(step)]
        settling = [index + 1 for index, step in enumerate(self._steps) if _settles_size(step)]
        split = settling[0] if settling else geometric[-1]
        is_float = any(not isinstance(step, steps.Crop | steps.ReverseChannels) for step in self._steps[:split])
        dtype = tf.float32 if is_float else tf.uint8

        def one(data: tf.Tensor) -> tf.Tensor:
            image = preprocess.apply(self._steps[:split], tf.expand_dims(self._served.decode(data), 0))
            return tf.cast(image if settling else self._sized(image), dtype)

        images = _each(one, self._served.screened(request[self._alias]), dtype)
        return self._for_model(preprocess.apply(self._steps[split:], tf.squeeze(images, 1)))

    def convert_plainly(self, request: Tensors) -> tf.Tensor:
        return self._for_model(preprocess.apply(self._steps, self._exact(request[self._alias][0])[tf.newaxis]))

    def examples(self) -> Batch:
        rng = np.random.default_rng(0)
        return {self._alias: np.array([made_up_jpeg(rng, *self._example_size(row)) for row in range(ROWS)], object)}

    def _min_side(self) -> int:
        """How small an image may be decoded: no step may count pixels before the resize."""
        fraction = 1.0
        for step in filter(preprocess.is_geometric, self._steps):
            if isinstance(step, steps.Resize) and step.size:
                return math.ceil(max(step.size) / fraction)
            if not isinstance(step, steps.Crop) or not step.fraction:
                break
            fraction *= step.fraction
        raise InputError("optimize.fast_decode needs a resize in preprocess, with no crop or pad to a size before it.")


def _each(convert: Callable[[tf.Tensor], tf.Tensor], files: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """tf.map_fn with fewer ops in each turn, which small images feel."""
    count = tf.size(files)
    _, images = tf.while_loop(
        lambda row, _: row < count,
        lambda row, images: (row + 1, images.write(row, convert(tf.gather(files, row)))),
        (0, tf.TensorArray(dtype, count)),
        parallel_iterations=32,
        name="each_image",
    )
    return images.stack()


def _settles_size(step: steps.Step) -> bool:
    """Whether every image comes out of the step at one size."""
    return isinstance(step, steps.Resize) and not step.keep_aspect
