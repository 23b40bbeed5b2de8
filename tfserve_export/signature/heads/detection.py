"""`output=detection`: the best boxes of each row, after non-maximum suppression within each class."""

import math
import zlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import DetectionSettings
from tfserve_export.core.boxes import overlaps
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.findings import Finding
from tfserve_export.core.questions import Question, still_open
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.heads.detector import BOX_COLUMNS, read_detector
from tfserve_export.signature.heads.in_image import boxes_in_image, expected_box
from tfserve_export.signature.placement import PLACEMENT

DEFAULT_K = 100
_MOST_GROWTH = 20.0  # the logarithm of a box's size over its anchor's, beyond which areas would overflow
_ROUNDING = 2e-7  # of a probability in float32
_CORNERS = {
    "xy": "each is left, top, right, bottom",
    "yx": "each is top, left, bottom, right",
    None: "each is two corners, in the model's order of x and y",
}
# For the proof: the matrix that takes a box in each format to its two corners, along one axis.
_TO_CORNERS = {"corners": [[1, 0], [0, 1]], "center_size": [[1, 1], [-0.5, 0.5]], "corner_size": [[1, 1], [0, 1]]}


class Detection(Head[DetectionSettings]):
    selects = True

    def __init__(self, settings: HeadSettings[DetectionSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        self._detector = detector = read_detector(settings, outputs)
        self.consumed = [alias for alias in (detector.boxes, detector.scores, detector.objectness) if alias]
        self._k = self.output.k or DEFAULT_K
        self.is_in_image = self.output.coordinates == "image"
        self._units = {"x_first": self.output.box_order == "xy", "in_fractions": detector.box_reading.in_fractions}
        with still_open(detector.questions):
            self._require_labels_for(detector.classes)
        # Logits still differ where their sigmoids have all become 1, so boxes are ranked by them where they can be.
        self._ranks_logits = detector.meaning.activation == "sigmoid" and not detector.objectness

    def describe(self) -> dict[str, OutputDescription]:
        corners = _CORNERS[self.output.box_order]
        in_image = OutputDescription("boxes in the image's pixels", note=corners)
        as_given = OutputDescription(note=f"boxes in the model's units; {corners}")
        return {
            "boxes": replace(in_image if self.is_in_image else as_given, box_order=self.output.box_order),
            "classes": OutputDescription("the classes of boxes", self.labels, self._detector.classes),
            "scores": OutputDescription("the scores of boxes"),
            "count": OutputDescription(note="how many boxes were found; the places after them are empty"),
        }

    def answer(self) -> Answer:
        beside = {name: name for name in ("classes", "scores", "count")}
        return Answer("boxes", "boxes", self.labels, self._detector.classes, beside)

    def findings(self) -> list[Finding]:
        return [*super().findings(), self._detector.meaning.finding(self._detector.scores)]

    def questions(self) -> list[Question]:
        return self._detector.questions

    @property
    def _least_value(self) -> float:
        """The threshold, in the terms that boxes are ranked by."""
        threshold = self.output.threshold
        if not self._ranks_logits:
            return threshold
        return math.log(threshold / (1 - threshold)) if 0 < threshold < 1 else math.copysign(math.inf, threshold - 0.5)

    # Graph code

    def predict(self, outputs: Tensors) -> Tensors:
        values, background = self._values(outputs), self._detector.background
        if background is not None:
            values = values[..., 1:] if background == 0 else values[..., :-1]
        boxes, values, ids, count = tf.image.combined_non_max_suppression(
            self._corners(outputs)[:, :, tf.newaxis],
            values,
            max_output_size_per_class=self._k,
            max_total_size=self._k,
            iou_threshold=self.output.iou,
            score_threshold=self._least_value,
            clip_boxes=False,
        )
        is_used = tf.sequence_mask(count, self._k)
        ids = tf.where(is_used, tf.cast(ids, tf.int32) + (1 if background == 0 else 0), -1)
        if self.is_in_image:
            boxes = tf.where(is_used[..., tf.newaxis], boxes_in_image(boxes, outputs[PLACEMENT], **self._units), 0)
        return {
            "boxes": boxes,
            "classes": tf.gather(["", *self.labels], ids + 1) if self.labels else ids,
            "scores": tf.where(is_used, tf.sigmoid(values) if self._ranks_logits else values, 0),
            "count": count,
        }

    def _by_box(self, outputs: Tensors, alias: str) -> tf.Tensor:
        x = tf.cast(outputs[alias], tf.float32)
        if x.shape.rank == 2:
            return x[..., tf.newaxis]
        return tf.transpose(x, [0, 2, 1]) if self._detector.is_transposed else x

    def _values(self, outputs: Tensors) -> tf.Tensor:
        """[rows, boxes, classes]"""
        detector = self._detector
        x = self._by_box(outputs, detector.scores)
        values = x[..., -detector.classes :]
        if self._ranks_logits:
            return values
        values = detector.meaning.probabilities(values)
        if not (detector.objectness and detector.objectness_meaning):
            return values
        is_a_column = detector.objectness == detector.scores
        objectness = (
            x[..., -detector.classes - 1, tf.newaxis] if is_a_column else self._by_box(outputs, detector.objectness)
        )
        return values * detector.objectness_meaning.probabilities(objectness)

    def _corners(self, outputs: Tensors) -> tf.Tensor:
        boxes = self._by_box(outputs, self._detector.boxes)
        one, other = boxes[..., :2], boxes[..., 2:BOX_COLUMNS]
        anchors = self._detector.box_reading.anchors
        if anchors is not None:
            shift, growth = tf.split(boxes[..., :BOX_COLUMNS] * self.output.variances, 2, -1)
            centre = shift * anchors[:, 2:] + anchors[:, :2]
            size = tf.exp(tf.minimum(growth, _MOST_GROWTH)) * anchors[:, 2:]
            return tf.concat([centre - size / 2, centre + size / 2], -1)
        match self.output.box_format:
            case "center_size":
                return tf.concat([one - other / 2, one + other / 2], -1)
            case "corner_size":
                return tf.concat([one, one + other], -1)
        return tf.concat([one, other], -1)

    # The same in NumPy, with no code in common

    def expected_prediction(self, outputs: Batch) -> Batch:
        values, corners = self._expected_values(outputs), self._expected_corners(outputs)
        probabilities = self.expected_unranked(outputs)["scores"]
        ids = np.full((len(values), self._k), -1, np.int32)
        boxes, scores = np.zeros((*ids.shape, BOX_COLUMNS), np.float32), np.zeros(ids.shape, np.float32)
        for row in range(len(values)):
            seed = zlib.crc32(outputs[self._detector.scores][row].tobytes())
            for place, (box, index) in enumerate(self._kept(corners[row], values[row], seed)):
                boxes[row, place], ids[row, place] = corners[row, box], index
                if self.is_in_image:
                    boxes[row, place] = expected_box(corners[row, box], outputs[PLACEMENT][row], **self._units)
                scores[row, place] = probabilities[row, box, index]
        names = np.array([*(name.encode() for name in self.labels), b""], object)
        classes = names[ids] if self.labels else ids
        return {"boxes": boxes, "classes": classes, "scores": scores, "count": (ids >= 0).sum(1, dtype=np.int32)}

    def expected_unranked(self, outputs: Batch) -> Batch:
        values = self._expected_values(outputs)
        return {"scores": self._detector.meaning.expected_probabilities(values) if self._ranks_logits else values}

    def _expected_by_box(self, outputs: Batch, alias: str) -> np.ndarray:
        values = outputs[alias].astype(np.float32)
        return values.swapaxes(1, 2) if self._detector.is_transposed and values.ndim == 3 else np.atleast_3d(values)

    def _expected_values(self, outputs: Batch) -> np.ndarray:
        detector = self._detector
        values = self._expected_by_box(outputs, detector.scores)
        if detector.scores == detector.boxes:
            values = values[..., BOX_COLUMNS:]
        objectness = self._expected_by_box(outputs, detector.objectness) if detector.objectness else None
        if detector.objectness == detector.scores:
            objectness, values = values[..., :1], values[..., 1:]
        if not self._ranks_logits:
            values = detector.meaning.expected_probabilities(values)
        if objectness is not None and detector.objectness_meaning:
            values = values * detector.objectness_meaning.expected_probabilities(objectness)
        values = values.astype(np.float32)
        if detector.background is not None:
            values[..., detector.background] = -np.inf if self._ranks_logits else 0
        return values

    def _expected_corners(self, outputs: Batch) -> np.ndarray:
        boxes = self._expected_by_box(outputs, self._detector.boxes)[..., :BOX_COLUMNS]
        anchors, box_format = self._detector.box_reading.anchors, self.output.box_format or "corners"
        if anchors is not None:
            offsets, box_format = boxes * np.array(self.output.variances, np.float32), "center_size"
            boxes = np.tile(anchors, (len(offsets), 1, 1))
            boxes[..., :2] += offsets[..., :2] * anchors[:, 2:]
            boxes[..., 2:] *= np.exp(offsets[..., 2:].clip(max=_MOST_GROWTH))
        along_one_axis = np.array(_TO_CORNERS[box_format], np.float32)
        return boxes @ np.kron(along_one_axis, np.eye(2, dtype=np.float32))

    def _kept(self, boxes: np.ndarray, values: np.ndarray, seed: int) -> list[tuple[int, int]]:
        """Boxes with their classes: the best that is left, again and again, without those that overlap it."""
        threshold = self.output.threshold
        with np.errstate(divide="ignore"):
            least = np.log(threshold) - np.log1p(-threshold) if self._ranks_logits else threshold
        left = np.where(values > np.float32(least), values, -np.inf)
        if not self._ranks_logits:
            # Probabilities that all round to 1 may come in any order. Each `seed` tries another one.
            left = left * np.random.default_rng(seed).uniform(1 - _ROUNDING, 1, left.shape)
        kept: list[tuple[int, int]] = []
        while len(kept) < self._k and left.max(initial=-np.inf) > -np.inf:
            box, index = divmod(int(left.argmax()), left.shape[1])
            kept.append((box, index))
            left[box, index] = left[overlaps(boxes[box], boxes) > self.output.iou, index] = -np.inf
        return kept
