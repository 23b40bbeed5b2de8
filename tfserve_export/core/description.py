"""What each port of a version means. Its input and head write this once, and the manifest stores it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfserve_export.core.scores import Answer


@dataclass(frozen=True)
class OutputDescription:
    """One output. A client breaks if `holds` changes, or if `labels` lose, gain or move a name."""

    holds: str = ""  # in words, such as "probabilities"; for the model's own output, empty where nothing shows it
    labels: list[str] | None = None  # None for an output that does not carry its head's classes
    classes: int | None = None
    threshold: float | None = None
    units: list[list[float]] | None = None  # the scale and the offset
    is_mask: bool = False  # whether it is a PNG of classes
    belongs_to_its_weights: bool = False  # as a vector does, which means nothing beside another model's
    is_own: bool = False  # whether it is the model's own output, which no head has touched
    tensor: str | None = None  # where `model.outputs` names one
    box_order: str | None = None  # xy or yx, where the recipe states it
    note: str = ""  # for the model card alone: a later version is not held to it


@dataclass(frozen=True)
class RequestDescription:
    """What a request must hold, where the names, types and shapes of its inputs do not say."""

    holds: str | None = None  # such as "image files"; None for the model's own tensors or a table's values
    sample_rate: int | None = None
    max_pixels: int | None = None
    is_scaled: bool = False  # whether the export scales numbers before the model gets them
    is_turned_upright: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)  # by public alias


@dataclass(frozen=True)
class Description:
    """Without arguments, it is what is known of a SavedModel that another tool wrote."""

    request: RequestDescription = RequestDescription()
    outputs: dict[str, dict[str, OutputDescription]] = field(default_factory=dict)  # by signature and public alias
    answer: Answer | None = None
    in_bfloat16: bool = False  # whether the export brought that in; each CPU and batch size rounds it in its own way
    varies_with_the_batch: bool = False  # whether rounding may rightly change a row's reply between batch sizes

    def output(self, signature: str, alias: str) -> OutputDescription:
        return self.outputs.get(signature, {}).get(alias) or OutputDescription(is_own=True)


def what_vectors_hold(answers: Iterable[np.ndarray]) -> str:
    """Logits or probabilities, to judge by some batches. Values within 0..1 that do not sum to 1 show nothing."""
    floats = (each for each in answers if each.dtype.kind == "f" and each.size)
    vectors = [each for each in floats if each.ndim > 1 and each.shape[-1] > 1]
    if any(each.min() < -0.01 or each.max() > 1.01 for each in vectors):
        return "logits"
    sum_to_one = vectors and all(np.allclose(each.sum(-1), 1, atol=1e-4) for each in vectors)
    return "probabilities" if sum_to_one else ""
