"""What a detector's outputs hold: which are its boxes and its scores, and what their columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfserve_export.config.heads import DetectionSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Activation
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.analysis.provenance import (
    axis_that_starts_with,
    follows_from_indices,
    has_ancestor,
    holds_indices,
)
from tfserve_export.signature.heads.base import HeadSettings, ModelOutputs
from tfserve_export.signature.heads.box_reading import BoxReading, read_boxes
from tfserve_export.signature.meaning import Meaning, activation_for, meaning_of, sums_to_one

BOX_COLUMNS = 4
_SQUASHING = ("Sigmoid", "Softmax")


@dataclass(frozen=True)
class Detector:
    boxes: str
    scores: str  # the same output as `boxes`, where one holds both
    box_reading: BoxReading
    is_transposed: bool  # whether they are [rows, columns, boxes]
    objectness: str | None  # the output that holds it; in `scores`, it is the column before the classes
    classes: int  # with the background
    background: int | None  # the class that stands for no object
    meaning: Meaning  # of the classes' values
    objectness_meaning: Meaning | None
    questions: list[Question]


def read_detector(settings: HeadSettings[DetectionSettings], outputs: ModelOutputs) -> Detector:
    return _DetectorReading(settings, outputs).detector()


class _DetectorReading:
    """Settles one fact after another. An open one gets a question, and its likeliest reading for the time being."""

    def __init__(self, settings: HeadSettings[DetectionSettings], outputs: ModelOutputs) -> None:
        self._settings, self._stated, self._outputs = settings, settings.output, outputs
        self._questions: list[Question] = []
        self._shapes = {alias: outputs.answers[0][alias].shape for alias in outputs.floats}
        self._is_transposed = self._has_columns_first()
        if self._is_transposed:
            self._shapes = {alias: (shape[0], *shape[:0:-1]) for alias, shape in self._shapes.items()}
        self._boxes, self._scores = self._sources()

    def detector(self) -> Detector:
        self._require_candidates()
        boxes = read_boxes(self._settings, self._outputs, self._boxes, self._rows_of(self._boxes)[:, :BOX_COLUMNS])
        self._questions += boxes.questions
        values = self._rows_of(self._scores)[:, BOX_COLUMNS if self._boxes == self._scores else 0 :]
        self._require_a_score_for_each_class(values)
        objectness = self._objectness(values)
        own_values = values[:, :1] if objectness == self._scores else None
        values = values[:, 1:] if objectness == self._scores else values
        if not values.shape[1]:
            raise InputError(f"{self._scores} has no scores of classes.")
        meaning = self._class_meaning(values)
        objectness_meaning = None
        if objectness:
            own_values = self._rows_of(objectness) if own_values is None else own_values
            objectness_meaning = self._meaning(objectness, own_values, "sigmoid")
        excludes = meaning.activation == "softmax" or (meaning.activation is None and sums_to_one(values))
        background = self._background(values.shape[1], is_needed=excludes and not objectness)
        return Detector(
            boxes=self._boxes,
            scores=self._scores,
            box_reading=boxes,
            is_transposed=self._is_transposed,
            objectness=objectness,
            classes=values.shape[1],
            background=background,
            meaning=meaning,
            objectness_meaning=objectness_meaning,
            questions=self._questions,
        )

    def _has_columns_first(self) -> bool:
        """Whether the output is laid out as YOLOv8's is, in [rows, 4 + classes, boxes]."""
        if self._stated.axis:
            return self._stated.axis == "first"
        shapes = {alias: shape for alias, shape in self._shapes.items() if len(shape) == 3}
        if self._stated.boxes in shapes:
            shapes = {self._stated.boxes: shapes[self._stated.boxes]}
        if any(shape[2] == BOX_COLUMNS for shape in shapes.values()):
            return False
        if len(shapes) != 1:
            return any(shape[1] == BOX_COLUMNS for shape in shapes.values())
        ((alias, (_, first, last)),) = shapes.items()
        if first <= BOX_COLUMNS or last <= first:
            return False
        network = self._outputs.network
        if axis := axis_that_starts_with(network, network.outputs[alias], BOX_COLUMNS):
            return axis == 1
        readings = {"last": "it is [rows, boxes, 4 + scores]", "first": "it is [rows, 4 + scores, boxes]"}
        seen = f"Either axis of {alias} {self._outputs.shown(alias)} could list the boxes."
        self._ask("axis", seen, readings)
        return False

    def _sources(self) -> tuple[str, str]:
        """The outputs that hold the boxes and the scores. They may be the same one."""
        shapes, stated = self._shapes, self._stated
        fitting = [alias for alias, shape in shapes.items() if len(shape) == 3 and shape[2] >= BOX_COLUMNS]
        exact = [alias for alias in fitting if shapes[alias][2] == BOX_COLUMNS and alias != stated.of]
        boxes = [stated.boxes] if stated.boxes else exact or fitting
        if len(boxes) == 1 and boxes[0] in fitting:
            has_scores_too = shapes[boxes[0]][2] > BOX_COLUMNS
            others = [alias for alias in self._in_step(boxes[0]) if alias != stated.objectness]
            scores = [alias for alias in (boxes if has_scores_too else others) if stated.of in (alias, None)]
            if len(scores) == 1:
                return boxes[0], scores[0]
        found = listing(f"{alias} {self._outputs.shown(alias)}" for alias in shapes)
        raise InputError(
            "output.boxes must name the output [rows, boxes, 4], and output.of the output [rows, boxes, classes], "
            f"unless one holds both. The model has: {found}."
        )

    def _in_step(self, boxes: str) -> list[str]:
        """The other outputs with values for each box."""
        alike = [alias for alias, shape in self._shapes.items() if shape[:2] == self._shapes[boxes][:2]]
        return [alias for alias in alike if alias != boxes and len(self._shapes[alias]) < 4]

    def _require_candidates(self) -> None:
        network = self._outputs.network
        if has_ancestor(network, network.outputs[self._scores], "NonMaxSuppression", "CombinedNonMaxSuppression"):
            has_classes = len(self._shapes[self._scores]) == 3 and self._boxes != self._scores
            if not has_classes:
                raise InputError(
                    f"The model picks its boxes by itself, so {self._scores} has no score for each class. "
                    "Use output=raw, or name the tensors before its non-maximum suppression in model.outputs."
                )

    def _require_a_score_for_each_class(self, values: np.ndarray) -> None:
        """Some models give a box's best score and the index of its class, in a column or an output of its own."""
        network, first = self._outputs.network, self._outputs.answers[0]
        indices = []
        if values.shape[1] == 1:
            alike = [alias for alias in network.outputs if first[alias].size == first[self._scores].size]
            indices = [alias for alias in alike if holds_indices(network, network.outputs[alias])]
        if values.shape[1] == 2:
            tensor = network.outputs[self._scores]
            indices = [self._scores for column in values.T if follows_from_indices(network, tensor, column)]
        if indices:
            raise InputError(
                f"The model picks each box's class by itself, and gives its index in {indices[0]}. "
                "Use output=raw, or name the tensor with a score for each class in model.outputs."
            )

    def _objectness(self, values: np.ndarray) -> str | None:
        stated, labels = self._stated.objectness, self._settings.labels
        lone = [alias for alias in self._in_step(self._boxes) if self._shapes[alias][2:] in ((), (1,))]
        lone = [alias for alias in lone if alias != self._scores]
        if isinstance(stated, str) and stated not in lone:
            raise InputError(f"output.objectness must name an output with one value for each box: {listing(lone)}.")
        if stated is not None:
            return self._scores if stated is True else stated or None
        if lone:
            readings = dict.fromkeys(lone, "it is the objectness, which multiplies each class's score")
            seen = f"Beside {self._scores}, the model has one value for each box in {listing(lone)}."
            self._ask("objectness", seen, {"false": f"{self._scores} is the whole score", **readings})
            return None
        are_all_classes = values.shape[1] in (1, len(labels)) or sums_to_one(values) or self._stated.background
        if self._boxes != self._scores or are_all_classes:
            return None
        if sums_to_one(values[:, 1:]):
            return self._scores
        readings = {
            "true": "it is the objectness, which multiplies each class's score, as in YOLOv3 to YOLOv7",
            "false": "it is the score of class 0",
        }
        self._ask("objectness", f"Nothing says what the column after the box in {self._scores} is.", readings)
        return self._scores if len(labels) == values.shape[1] - 1 else None

    def _class_meaning(self, values: np.ndarray) -> Meaning:
        loss = self._outputs.losses.get(self._scores)
        activation = activation_for(self._stated, loss, values.shape[1])
        meaning = self._meaning(self._scores, values, activation or "sigmoid")
        if meaning.activation == "sigmoid" and not activation and not meaning.is_open:
            readings = {
                "sigmoid": "each class is scored by itself, as in RetinaNet and YOLO",
                "softmax": "a box has one class or the background, as in SSD and DETR",
            }
            self._ask("activation", f"{self._scores} holds logits, and the file names no loss for them.", readings)
        return meaning

    def _meaning(self, alias: str, rows: np.ndarray, activation: Activation) -> Meaning:
        network, loss = self._outputs.network, self._outputs.losses.get(alias)
        if alias == self._boxes and self._stated.given == "auto":
            loss = None  # it is one of boxes and scores together
            if rows.min() >= 0 and rows.max() <= 1 and has_ancestor(network, network.outputs[alias], *_SQUASHING):
                return Meaning(None, "the graph squashes values, and its scores stayed within 0..1")
        meaning = meaning_of(network, alias, rows, loss=loss, given=self._stated.given, activation=activation)
        self._questions += meaning.questions(alias, self._settings.section)
        return meaning

    def _background(self, classes: int, *, is_needed: bool) -> int | None:
        """Scores that sum to 1 find an object in every box, unless a class stands for none."""
        stated = self._stated.background
        if stated is None and is_needed:
            readings = {
                "true": "class 0 is no object, as in SSD",
                "last": "the last class is no object, as in DETR",
                "false": "every class is an object",
            }
            self._ask("background", f"The scores of a box in {self._scores} sum to 1.", readings)
        if stated and classes == 1:
            raise InputError(f"{self._scores} has no scores of classes, other than for a background.")
        if not stated:
            return None
        return classes - 1 if stated == "last" else 0

    def _rows_of(self, alias: str) -> np.ndarray:
        """One for each box of each example."""

        def rows(answers: Batch) -> np.ndarray:
            values = answers[alias][0]
            if values.ndim == 1:
                return values[:, np.newaxis]
            return values.T if self._is_transposed else values

        return np.concatenate([rows(each) for each in self._outputs.answers])

    def _ask(self, key: str, seen: str, readings: Mapping[str, str]) -> None:
        self._questions.append(Question(f"{self._settings.section}.{key}", seen, readings))
