"""`output=segmentation`: the class of every pixel, as a grey PNG."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import SegmentationSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import shape_text
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.core.tolerance import is_float
from tfserve_export.graph.analysis.provenance import channel_axis, follows_from_indices, holds_indices
from tfserve_export.graph.build import Tensors
from tfserve_export.images.reading import for_each_row
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.heads.in_image import expected_mask, mask_in_image
from tfserve_export.signature.meaning import Meaning, meaning_of
from tfserve_export.signature.placement import PLACEMENT

MASK = "mask_bytes"
_MOST_CLASSES = 2**16
_AXES = {"first": 1, "last": 3}
_SAME_PROPORTIONS, _OTHER_PROPORTIONS = 1.05, 2


class Segmentation(Head[SegmentationSettings]):
    masks = (MASK,)

    def __init__(self, settings: HeadSettings[SegmentationSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        first = outputs.answers[0]
        maps = [alias for alias, values in first.items() if values.ndim in (3, 4) and values.dtype != object]
        is_clear = self.output.of in maps or (not self.output.of and len(maps) == 1)
        self.of = (self.output.of or maps[0]) if is_clear else outputs.chosen(self.output.of)
        self.consumed = [self.of]
        self._shape = first[self.of].shape[1:]
        self._axis = self._class_axis(outputs)
        self._depth = self._shape[self._axis - 1] if self._axis else 1
        self._holds_classes = not is_float(first[self.of]) or self._is_from_an_argmax(outputs)
        if self.of not in maps or self._depth > (1 if self._holds_classes else _MOST_CLASSES):
            raise InputError(
                "output=segmentation needs [rows, height, width, classes] scores, or [rows, height, width] classes, "
                f"but {self.of} is {first[self.of].dtype} {outputs.shown(self.of)}."
            )
        self._meaning: Meaning | None = None
        if self._holds_classes:
            self._classes = len(self.labels) or None
        else:
            self._classes = max(self._depth, 2)
            self._require_labels_for(self._classes)
        if self._depth == 1 and not self._holds_classes:
            values = np.concatenate([each[self.of].reshape(-1, 1) for each in outputs.answers])
            loss, given = outputs.losses.get(self.of), self.output.given
            self._meaning = meaning_of(outputs.network, self.of, values, loss=loss, given=given, activation="sigmoid")
        # Without labels, nothing says how large a model's own class indices can be.
        is_narrow = first[self.of].dtype in (bool, np.uint8) or (self._classes or _MOST_CLASSES) <= 256
        self._dtype = "uint8" if is_narrow else "uint16"
        self.is_in_image = self.output.coordinates == "image"
        if self.is_in_image:
            self._require_the_whole_input(outputs)

    def predict(self, outputs: Tensors) -> Tensors:
        x = outputs[self.of]
        if self._depth > 1:
            x = tf.argmax(x, self._axis)
        elif self._axis:
            x = tf.squeeze(x, self._axis)
        if self._meaning:
            x = self._meaning.probabilities(x) > self.output.threshold
        masks = tf.cast(x, self._dtype)[..., tf.newaxis]
        if self.is_in_image:

            def in_image(row: tf.Tensor) -> tf.Tensor:
                return tf.io.encode_png(mask_in_image(tf.gather(masks, row), tf.gather(outputs[PLACEMENT], row)))

            return {MASK: for_each_row(in_image, tf.shape(masks)[0], tf.string, name="each_mask")}
        encode = tf.autograph.experimental.do_not_convert(lambda mask: tf.io.encode_png(mask))
        return {MASK: tf.map_fn(encode, masks, fn_output_signature=tf.string, name="each_mask")}

    def expected_prediction(self, outputs: Batch) -> Batch:
        x = outputs[self.of] if self._axis is None else np.moveaxis(outputs[self.of], self._axis, -1)
        if self._meaning:
            x = self._meaning.expected_probabilities(x) > self.output.threshold
        classes = x.argmax(-1) if self._depth > 1 else x.reshape(x.shape[:3])
        masks = list(classes.astype(self._dtype)[..., np.newaxis])
        if self.is_in_image:
            masks = list(map(expected_mask, masks, outputs[PLACEMENT]))
        return {MASK: np.array([tf.io.encode_png(mask).numpy() for mask in masks], object)}

    def describe(self) -> dict[str, OutputDescription]:
        holds = "masks in the image's pixels" if self.is_in_image else "masks"
        return {MASK: OutputDescription(holds, self.labels, self._classes, self.output.threshold, is_mask=True)}

    def answer(self) -> Answer:
        return Answer(MASK, "mask", self.labels, self._classes)

    def findings(self) -> list[Finding]:
        return super().findings() + ([self._meaning.finding(self.of)] if self._meaning else [])

    def questions(self) -> list[Question]:
        return self._meaning.questions(self.of, self.settings.section) if self._meaning else []

    def _require_the_whole_input(self, outputs: ModelOutputs) -> None:
        """A network without padding, as the first U-Net, gives a mask of its input's centre only."""
        sides = self._shape[1:] if self._axis == 1 else self._shape[:2]
        images = [shape for shape in outputs.input_shapes[0].values() if len(shape) in (3, 4)]
        pairs = [pair for shape in images for pair in (shape[1:3], shape[-2:])]
        if images and not any(all(map(_is_a_rescaling, pair, sides)) for pair in pairs):
            raise InputError(
                f"output.coordinates=image: the masks in {self.of} are {shape_text(sides)}, which is no whole multiple "
                "or fraction of the model's input, so they may cover only part of it. Use output.coordinates=model."
            )

    def _is_from_an_argmax(self, outputs: ModelOutputs) -> bool:
        network, tensor = outputs.network, outputs.network.outputs[self.of]
        if self._depth > 1:
            return holds_indices(network, tensor)
        values = np.concatenate([each[self.of].ravel() for each in outputs.answers])
        return holds_indices(network, tensor) or follows_from_indices(network, tensor, values)

    def _class_axis(self, outputs: ModelOutputs) -> int | None:
        """From the labels, the last layer and the proportions of the image, which must not contradict each other."""
        shape = shape_text((None, *self._shape))
        if len(self._shape) == 2 and not self.output.axis and _is_unlike_the_image(self._shape, outputs):
            seen = (
                f"{self.of} {shape} does not have the proportions of the input. If it lists pixels and their classes, "
                "name the tensor before it is flattened in model.outputs."
            )
            raise OpenQuestions([self._question("axis", seen, {"none": "it is [rows, height, width]"})])
        if len(self._shape) != 3:
            return None
        if self.output.axis in _AXES:
            return _AXES[self.output.axis]
        sizes = {1: self._shape[0], 3: self._shape[2]}
        by_labels = [axis for axis, size in sizes.items() if max(size, 2) == len(self.labels)]
        by_graph = [channel_axis(outputs.network, outputs.network.outputs[self.of], rank=4)]
        sides = {1: self._shape[1:], 3: self._shape[:2]}
        by_image = [axis for axis in sizes if not _is_unlike_the_image(sides[axis], outputs, _SAME_PROPORTIONS)]
        votes = {each[0] for each in (by_labels, by_graph, by_image) if len(each) == 1 and each[0] in sizes}
        votes = votes or {axis for axis, size in sizes.items() if size == 1}
        if len(votes) == 1:
            return votes.pop()
        readings = {"last": "it is [rows, height, width, classes]", "first": "it is [rows, classes, height, width]"}
        raise OpenQuestions(
            [self._question("axis", f"Either axis of {self.of} {shape} could hold the classes.", readings)]
        )


def _is_a_rescaling(one: int, other: int) -> bool:
    """By a whole factor, with the smaller side rounded either way."""
    small, large = sorted((one, other))
    return any(abs(large / factor - small) < 1 for factor in (large // small, large // small + 1))


def _is_unlike_the_image(sides: Sequence[int], outputs: ModelOutputs, factor: float = _OTHER_PROPORTIONS) -> bool:
    """Whether the proportions differ by more than that factor from those of every image that the model takes."""
    images = [shape[1:] for shape in outputs.input_shapes[0].values() if len(shape) == 4]
    if not images or not all(sides):
        return False
    # An image's channels are its first or its last axis, and there are few of them unless it is square without them.
    own = [each[1:] if each[0] < each[2] and each[0] != each[1] else each[:2] for each in images]
    return all(abs(math.log(sides[0] * width / (sides[1] * height))) > math.log(factor) for height, width in own)
