"""The end of a first recipe: the keys for the files beside a model, and the options that suit its ports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfserve_export.core.phrases import yaml_text
from tfserve_export.core.tensors import Port

_FEWEST_AUDIO_SAMPLES = 4000
_OWN_REPLIES = """
# Give what your own program answers, and the export is held to that from the raw request to the reply:
# verify.expected: expected.npz # requests as in_<alias>, and replies as out_<alias>
# verify.reference: app.predict # or your function from one request to its reply
"""
_IMAGE = [
    "input: jpeg # take image files",
    "preprocess: auto # or a preset, or a list of steps: treat images as training did",
]
_TABLE = [
    "input: {kind: dense, transform: scaler.pkl} # take raw columns, through scikit-learn's fitted transformer",
    "input: {kind: dense, features: [age, spend], categories: {city: [Bern, Zug]}} # or as get_dummies made them",
]
_COLUMNS = ["input: dense # take a plain value for each column"]
_TEXT = ["input: {kind: text, tokenizer: tokenizer.json} # take text"]
_SOUND = ["input: {kind: wav, sample_rate: 16000} # take WAV files"]
_LABELS = "labels: {file: labels.txt}"
_REGRESSION = "output: {kind: regression, transform: target_scaler.pkl} # or values, in the target's own units"


@dataclass(frozen=True)
class Noticed:
    """A file beside the model, in one role that it could have."""

    file: Path
    template: str  # the recipe's line, with FILE in the place of the path
    meaning: str  # what is true if that line is right
    problem: str = ""  # why the file cannot be used as it is
    is_chosen: bool = False

    @property
    def section(self) -> str:
        return self.template.partition(":")[0]

    @property
    def line(self) -> str:
        return self.template.replace("FILE", yaml_text(str(self.file)))

    def chosen(self) -> "Noticed":
        return replace(self, is_chosen=True)


def advice(inputs: Sequence[Port], outputs: Sequence[Port], noticed: Sequence[Noticed] = ()) -> str:
    lines = []
    chosen = [each.line for each in noticed if each.is_chosen]
    if chosen:
        lines += ["", "# From the files beside the model:", *chosen]
    undecided = [each for each in noticed if not each.is_chosen]
    if undecided:
        lines += ["", "# These files lie beside the model. Uncomment each line that is true:"]
        lines += [f"# {each.line} {comment(each.problem or each.meaning)}" for each in undecided]
    taken = {each.section for each in noticed}
    if "output" in taken:
        taken.add("labels")
    options = [*_for_inputs(inputs), *_for_outputs(inputs, outputs)]
    samples = "test_images/" if takes_images(inputs) else "test.csv"
    return "\n".join(
        [
            *lines,
            _OWN_REPLIES,
            "# Optional; docs/reference/configuration.md has every key.",
            *(f"# {option}" for option in options if option.partition(":")[0] not in taken),
            f"# verify.samples: {samples} # real examples, which are scored if they have labels",
            "",
        ]
    )


def comment(text: str) -> str:
    return f"# {yaml_text(text)[1:-1]}"  # a line break in a model's own text must not end the comment


def takes_images(inputs: Sequence[Port]) -> bool:
    shapes = [port.shape or () for port in inputs]
    return any(len(shape) == 4 and not {shape[1], shape[3]}.isdisjoint((1, 3, 4)) for shape in shapes)


def _for_inputs(inputs: Sequence[Port]) -> list[str]:
    if not inputs:
        return ["input: jpeg # take image files; or dense, text, wav"]
    if takes_images(inputs):
        return _IMAGE
    shape = inputs[0].shape or ()
    if len(inputs) > 1 and all(port.shape == (None, 1) for port in inputs):
        return _COLUMNS
    if all(port.dtype.startswith("int") and len(port.shape or ()) == 2 for port in inputs):
        return _TEXT
    if len(inputs) > 1 or inputs[0].dtype == "string" or len(shape) not in (2, 3):
        return []
    return _SOUND if (shape[1] or 0) >= _FEWEST_AUDIO_SAMPLES else _TABLE


def _for_outputs(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[str]:
    ranks = {len(port.shape or ()) for port in outputs}
    in_pixels = "coordinates: image} # in the pixels of the image as it is sent"
    if takes_images(inputs) and 3 in ranks:
        return [f"output: {{kind: detection, {in_pixels}", _LABELS]
    if takes_images(inputs) and 4 in ranks:
        return [f"output: {{kind: segmentation, {in_pixels}", _LABELS]
    if _for_inputs(inputs) == _TEXT and 3 in ranks:
        return ["output: embedding # one vector for each text; or tagging, for its entities"]
    if outputs and not ranks & {0, 1, 2}:
        return []
    is_one_value = bool(outputs) and all((port.shape or (None, None))[1:] in ((), (1,)) for port in outputs)
    classes = "output: binary # yes or no" if is_one_value else "output: {kind: top_k, k: 3} # the best classes"
    return [classes, *([_REGRESSION] if _for_inputs(inputs) in (_TABLE, _COLUMNS) else []), _LABELS]
