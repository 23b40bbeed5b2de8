"""Pixels from 0 to 255, taken through the steps of `preprocess` and laid out as the model wants them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.config.inputs import ImageSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.questions import Question, doubt
from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.graph.analysis.expectations import unflattened_shape
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.strings import made_up_pixels
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import SingleInput, require_numbers
from tfserve_export.signature.placement import expected_placement, placements
from tfserve_export.signature.steps import apply_steps, expected_of_steps
from tfserve_export.signature.steps.sizes import settles_size, with_sizes

_SIZE_WHERE_ANY_WILL_DO = 64, 64


class Pixels(SingleInput):
    def __init__(
        self, given: ImageSettings, pipeline: Sequence[steps.StepSection], into: str, network: Network
    ) -> None:
        port = network.batched_inputs()[into]
        super().__init__(into, port)
        require_numbers(into, port)
        shape = port.shape or (None,) * 4
        looks_channels_first = len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3)
        self._is_channels_first = given.layout == "channels_first" if given.layout else looks_channels_first
        self.size, self.channels = self._geometry(given)
        if len(shape) == 2 and self.channels > 1 and not given.layout:
            self._is_channels_first = self._is_flattened_by_channel(network)
        self._steps = with_sizes([step for step in pipeline if not isinstance(step, steps.Decode)], self.size)
        takes_any_size = any(isinstance(step, steps.Geometric) for step in pipeline) or not self.size
        sides = (None, None) if takes_any_size else self.size or ()
        self.specs = {into: Spec("float32", (None, *sides, self.channels))}
        self._check_steps()

    def with_known_size(self, network: Network) -> Network:
        """A model that takes any size gets only one from here, and passes can do more when they know it."""
        shape = network.inputs[self.into].shape or ()
        if not self.size or len(shape) != 4 or None not in shape[1:]:
            return network
        network = network.copy()
        image = (self.channels, *self.size) if self._is_channels_first else (*self.size, self.channels)
        network.reshape_input(self.into, (shape[0], *image))
        return network

    def convert(self, request: Tensors) -> Tensors:
        return self._for_model(apply_steps(self._steps, request[self.into]))

    def expected(self, row: Batch) -> Batch:
        return self._expected_for(row[self.into][0])

    @property
    def has_own_steps(self) -> bool:
        return any(isinstance(step, steps.Own) for step in self._steps)

    def placements(self, request: Tensors) -> tf.Tensor:
        """Where the model's pixels lie in each image that was sent."""
        shape = tf.shape(request[self.into])
        return placements(self._steps, tf.tile(shape[tf.newaxis, 1:3], [shape[0], 1]), tf.ones(shape[:1], tf.int32))

    def expected_placement(self, row: Batch) -> np.ndarray:
        return expected_placement(self._steps, row[self.into].shape[1:3], orientation=1)

    def describe(self) -> RequestDescription:
        return RequestDescription(is_scaled=not all(isinstance(step, steps.Geometric) for step in self._steps))

    def examples(self) -> Batch:
        shape = (ROWS, *self._example_size(0), self.channels)
        return {self.into: np.random.default_rng(0).integers(0, 256, shape).astype("float32")}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        is_fixed = None not in (self.specs[self.into].shape or ())[1:]
        pictures = (each for each in self._pictures() if not is_fixed or each.shape[:2] == self.size)
        channels = [0, 1, 2, 0][: self.channels]
        return [Varied({self.into: each[np.newaxis, :, :, channels].astype("float32")}, True) for each in pictures]

    def _pictures(self) -> list[np.ndarray]:
        """Dark, bright and noisy ones at the usual size, then others that are small, large, tall and wide."""
        rng, (height, width) = np.random.default_rng(1), self.size or _SIZE_WHERE_ANY_WILL_DO
        usual = [made_up_pixels(rng, *self._example_size(1)) for _ in range(4)]
        noise = rng.integers(0, 256, usual[0].shape, np.uint8)
        others = [
            (height, width),
            (height // 2 + 1, width // 3 + 1),
            (3 * height + 1, width + 2),
            (height + 3, 2 * width),
        ]
        sized = [made_up_pixels(rng, *size) for size in others]
        return [*usual[:2], usual[2] // 8, 255 - usual[3] // 4, noise, 255 * (noise > 127).astype(np.uint8), *sized]

    def _example_size(self, row: int) -> tuple[int, int]:
        """Mixed sizes, where the pipeline takes them."""
        height, width = self.size or _SIZE_WHERE_ANY_WILL_DO
        first = next((step for step in self._steps if isinstance(step, steps.Geometric)), None)
        if isinstance(first, steps.Crop) and first.box:
            return first.box[3] + 7 * row, first.box[2] + 12 * (row % 3)
        if any(map(settles_size, self._steps)):
            return height + 8 + 7 * row, width + 8 + 12 * (row % 3)
        return height, width

    def _geometry(self, given: ImageSettings) -> tuple[tuple[int, int] | None, int]:
        """The size and the channels of the images that the model takes."""
        size, shape = given.image_size, self.port.shape or (None,) * 4
        if len(shape) == 2 and size and shape[1] in (size[0] * size[1], 3 * size[0] * size[1]):
            return size, (shape[1] or 0) // (size[0] * size[1])
        if len(shape) not in (3, 4):
            raise InputError(
                f"The model's input {self.into} {self.port} is no image. "
                "If it is a flattened one, set input.image_size to fit it."
            )
        if self._is_channels_first and len(shape) == 4:
            _, depth, height, width = shape
        else:
            _, height, width, depth = shape if len(shape) == 4 else (*shape, 1)
        own_size = (height, width) if height and width else None
        sizes_differ = own_size and size and own_size != size
        depths_differ = depth and given.channels and depth != given.channels
        if sizes_differ or depths_differ or depth not in (None, 1, 3, 4):
            raise InputError(
                f"The model's input {self.into} is {self.port}. "
                "Leave out input.image_size and input.channels, or make them fit."
            )
        return own_size or size, depth or given.channels or 3

    def _is_flattened_by_channel(self, network: Network) -> bool:
        """Only a graph that gives a flat image its axes back shows their order."""
        assert self.size
        shape = unflattened_shape(network, self.port.tensor)
        layouts = {(self.channels, *self.size): True, (*self.size, self.channels): False}
        if shape in layouts:
            return layouts[shape]
        readings = {
            "channels_last": "pixel after pixel, as reshaping an image gives",
            "channels_first": "all the red, then green, then blue, as in the files of CIFAR-10",
        }
        self.questions.append(Question("input.layout", f"{self.into} takes colour images flattened.", readings))
        return False

    def _check_steps(self) -> None:
        for step in self._steps:
            if isinstance(step, steps.Normalize) and not {len(step.mean), len(step.std)} <= {1, self.channels}:
                each = f", or {self.channels}: one for each channel" if self.channels > 1 else ", as images are grey"
                raise InputError(f"preprocess: the mean and the std of normalize need one value{each}.")
        for earlier, step in combinations(self._steps, 2):
            if isinstance(step, steps.Resize) and step.is_in_8_bits and (earlier.scales or earlier.type == "own"):
                raise InputError(
                    f"preprocess: resize with convention: {step.convention} works on whole levels from 0 to 255, "
                    f"so put it before the step {earlier.type}. To resize floats, use convention: half_pixel."
                )
        scaling = [step.type for step in self._steps if step.scales]
        if scaling and tf.as_dtype(self.port.dtype).is_integer:
            message = f"What {listing(scaling)} gives is rounded, since {self.into} takes {self.port.dtype}."
            as_they_are = {"preprocess=none": "it takes pixels as they are, as such a model usually does"}
            self.questions.append(doubt("preprocess", message, "training rounded its scaled pixels too", as_they_are))

    def _require_size(self, shape: tf.TensorShape) -> tuple[int | None, ...]:
        wanted = (*(self.size or (None, None)), self.channels)
        if not shape.is_compatible_with(wanted):
            raise InputError(
                f"preprocess gives images of {shape_text(shape)}, but the model takes {shape_text(wanted)}. "
                "End it with a crop, pad or resize to that size."
            )
        return wanted

    def _sized(self, images: tf.Tensor) -> tf.Tensor:
        wanted = self._require_size(images.shape[1:])
        return images if images.shape[1:].is_fully_defined() else tf.ensure_shape(images, (None, *wanted))

    def _for_model(self, images: tf.Tensor) -> Tensors:
        images = self._sized(images)
        if self._is_channels_first and len(self.port.shape or ()) != 3:
            images = tf.transpose(images, [0, 3, 1, 2])
        if len(self.port.shape or ()) == 2:
            images = tf.reshape(images, [-1, images.shape[1:].num_elements()])
        elif len(self.port.shape or ()) == 3:
            images = tf.squeeze(images, 3)
        return self._in_model_type(images)

    def _expected_for(self, pixels: np.ndarray) -> Batch:
        image = expected_of_steps(self._steps, pixels.astype(np.float32))
        self._require_size(tf.TensorShape(image.shape))
        laid_out = np.moveaxis(image, 2, 0) if self._is_channels_first else image
        laid_out = {2: laid_out.ravel(), 3: image[:, :, 0]}.get(len(self.port.shape or ()), laid_out)
        return self._expected_in_model_type(laid_out[np.newaxis])
