"""What the four numbers of a detector's boxes are: offsets or positions, in which units and in which order."""

from dataclasses import dataclass

import numpy as np

from tfserve_export.config.heads import DetectionSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import Question
from tfserve_export.data.anchors import read_anchors
from tfserve_export.graph.analysis.provenance import has_ancestor
from tfserve_export.signature.heads.base import HeadSettings, ModelOutputs

_OFTEN = 0.1  # of the values; a decoded box may reach over an edge, but hardly ever has a negative size
_FORMATS = {
    "corners": "two opposite corners",
    "center_size": "the centre, then the size, as in YOLO and DETR",
    "corner_size": "the first corner, then the size, as in COCO's files",
}
_VARIANCES = {
    "[0.1,0.1,0.2,0.2]": "training divided them by these, as in SSD, or multiplied them by 10, 10, 5 and 5",
    "[1,1,1,1]": "training left them as they are, as in torchvision's RetinaNet",
}
_ORDERS = {"xy": "x comes first, as in YOLO and DETR", "yx": "y comes first, as in TensorFlow's own detectors"}
_UNITS = {"fractions": "they run from 0 to 1 across the model's input", "pixels": "they count the model's input pixels"}


@dataclass(frozen=True)
class BoxReading:
    anchors: np.ndarray | None  # [boxes, 4], each a centre and a size, where the model gives offsets from them
    in_fractions: bool
    questions: list[Question]


def read_boxes(
    settings: HeadSettings[DetectionSettings], outputs: ModelOutputs, alias: str, boxes: np.ndarray
) -> BoxReading:
    """`boxes` are the four numbers that the output `alias` gave for each box of each example."""
    stated, questions = settings.output, []

    def ask(key: str, seen: str, readings: dict[str, str]) -> None:
        questions.append(Question(f"{settings.section}.{key}", seen, readings))

    anchors = _anchors(stated, len(boxes) // len(outputs.answers))
    if not stated.box_format:
        what = f"an anchor in {stated.anchors}" if stated.anchors else f"a box in {alias}"
        ask("box_format", f"Nothing says what the four numbers of {what} are.", _FORMATS)
    if stated.anchors and not stated.variances:
        ask("variances", f"Nothing says how the offsets in {alias} were scaled.", _VARIANCES)
    if stated.anchors is None and _look_like_offsets(boxes, stated.box_format):
        readings = {"FILE": "they are offsets from the anchors in that file, as in SSD", "false": "they are boxes"}
        ask("anchors", f"Read as boxes, many in {alias} have a negative position or size, as offsets do.", readings)
    if stated.coordinates == "image" and not stated.box_order:
        ask("box_order", f"Nothing says whether the boxes in {alias} start with x or with y.", _ORDERS)
    if stated.coordinates == "image" and not stated.box_units:
        if anchors is None:
            network = outputs.network
            are_fractions = 0 <= boxes.min() <= boxes.max() <= 1 and has_ancestor(
                network, network.outputs[alias], "Sigmoid"
            )
        else:
            are_fractions = anchors[:, :2].max() <= 1
        if not are_fractions:
            ask("box_units", f"Nothing says in which units the boxes in {alias} are.", _UNITS)
    return BoxReading(anchors, stated.box_units != "pixels", questions)


def _anchors(stated: DetectionSettings, count: int) -> np.ndarray | None:
    if not stated.anchors:
        return None
    anchors = read_anchors(stated.anchors)
    if len(anchors) != count:
        raise InputError(
            f"output.anchors: {stated.anchors} has {len(anchors)} anchors, but the model has {count} boxes."
        )
    first, sizes = anchors[:, :2], _sizes(anchors, stated.box_format)
    if stated.box_format and (sizes <= 0).any():
        raise InputError(
            f"output.anchors: read as {stated.box_format}, some anchors in {stated.anchors} have no area. "
            "Set output.box_format to the format of that file."
        )
    return np.hstack([first if stated.box_format == "center_size" else first + sizes / 2, sizes])


def _sizes(boxes: np.ndarray, box_format: str | None) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2] if box_format == "corners" else boxes[:, 2:]


def _look_like_offsets(boxes: np.ndarray, box_format: str | None) -> bool:
    """Offsets scatter around 0."""
    return bool((boxes[:, :2] < 0).mean() > _OFTEN and (_sizes(boxes, box_format) < 0).mean() > _OFTEN)
