"""What a model's output means, and how it is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Activation = Literal["softmax", "sigmoid", "exp"]
Reading = Literal["argmax", "first", "value", "label set", "neighbour", "mask", "boxes", "entities"]
# The metrics that models are ranked by, with their names for people. All but the last run from 0 to the best, 1.
MEASURES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "neighbour_accuracy": "nearest-neighbour accuracy",
    "mean_iou": "mean IoU",
    "mean_ap": "mean average precision",
    "mae": "mean absolute error",
}


@dataclass(frozen=True)
class Loss:
    """What an output was trained with."""

    name: str
    activation: Activation | None  # that makes probabilities of logits; None for a loss that is no cross-entropy
    from_logits: bool


@dataclass(frozen=True)
class Answer:
    """Where in a reply the model's answer is, so that it can be scored on labelled samples."""

    output: str
    reading: Reading
    labels: list[str]
    classes: int | None = None  # how many there are
    beside: dict[str, str] = field(default_factory=dict)  # by role, the other outputs that the reading needs

    @property
    def is_a_class(self) -> bool:
        return self.reading in ("argmax", "first")

    def renamed(self, rename: Callable[[str], str]) -> "Answer":
        return replace(
            self, output=rename(self.output), beside={role: rename(each) for role, each in self.beside.items()}
        )


def measure_of(metrics: Mapping[str, float]) -> str | None:
    return next((name for name in MEASURES if name in metrics), None)


def merit(measure: str, value: float) -> float:
    """The higher, the better."""
    return -value if measure == "mae" else value


def score_text(measure: str, value: float) -> str:
    return f"{value:.4g}" if measure == "mae" else f"{value:.1%}"
