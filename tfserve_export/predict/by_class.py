"""Give each class's score a column of its own, for `predict --by-class`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tfserve_export.core.description import Description
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Spec
from tfserve_export.predict.chunks import Chunk

MAX_CLASSES = 16_000  # about the columns of a spreadsheet
_NEEDS = "--by-class needs a version that was exported with output=top_k or multi_label, or with raw class scores."


@dataclass(frozen=True)
class ByClass:
    scores: str  # the alias
    ranking: str | None  # the output that says whose each score is; None where they are in the classes' own order
    ranks: list[bytes | int]  # what stands for each class in that output
    columns: dict[str, Spec]

    @classmethod
    def of(cls, description: Description | None, outputs: Mapping[str, Spec]) -> Self:
        answer = description.answer if description else None
        if not description or not answer or not answer.classes or answer.output not in outputs:
            raise InputError(_NEEDS)
        if outputs[answer.output].dtype == "bool":
            raise InputError("--by-class has nothing to add to output=binary, whose score is that of the second class.")
        scores, ranking = answer.output, None
        if answer.reading in ("first", "label set"):
            scores, ranking = _scores_beside(answer.output, description, outputs), answer.output
        elif answer.reading != "argmax":
            raise InputError(_NEEDS)
        shape = outputs[scores].shape or ()
        if shape[1:] != (answer.classes,) and not (ranking is None and shape[1:] == (None,)):
            raise InputError(
                f"--by-class needs the scores of all {counted(answer.classes, 'class')}, but {scores} is "
                f"{outputs[scores]}. Export with output=top_k output.k={answer.classes}."
            )
        names = answer.labels or [str(index) for index in range(answer.classes)]
        columns = {f"{scores}_{name}": Spec(outputs[scores].dtype, (None,)) for name in names}
        if len(columns) < len(names) or len(names) > MAX_CLASSES or columns.keys() & outputs.keys():
            raise InputError(f"--by-class needs at most {MAX_CLASSES:,} classes, each with a name of its own.")
        is_named = ranking is not None and outputs[ranking].dtype == "string"
        return cls(scores, ranking, [*map(str.encode, names)] if is_named else [*range(len(names))], columns)

    def added_to(self, chunk: Chunk) -> Chunk:
        stacks = [replace(each, values=each.values | self._columns(each.values)) for each in chunk.stacks]
        return replace(chunk, stacks=stacks)

    def _columns(self, reply: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        scores = reply[self.scores]
        if self.ranking:
            place = {rank: index for index, rank in enumerate(self.ranks)}
            indices = np.array([[place[each] for each in row] for row in reply[self.ranking].tolist()])
            scores = np.take_along_axis(scores, indices.argsort(1), 1)
        return dict(zip(self.columns, scores.T, strict=True))


def _scores_beside(ranking: str, description: Description, outputs: Mapping[str, Spec]) -> str:
    """The head's floats of the ranking's shape. Among several heads, each has a prefix of its own."""
    alike = [
        alias
        for alias, spec in outputs.items()
        if spec.dtype.startswith("float")
        and spec.shape == outputs[ranking].shape
        and not description.output(DEFAULT_SIGNATURE, alias).is_own
    ]
    nearest = [alias for alias in alike if len(alike) == 1 or alias == ranking.replace("classes", "scores")]
    if len(nearest) != 1:
        raise InputError(_NEEDS)
    return nearest[0]
