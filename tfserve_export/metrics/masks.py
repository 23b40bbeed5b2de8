"""Mean intersection over union. A sample's label is the path of a PNG of class indices."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from tfserve_export.core.masks import read_mask
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.records import Record
from tfserve_export.metrics.base import Scorer

_WHITE = 255  # not judged, as in PASCAL VOC; but in a black and white mask it is the second of two classes


class MaskScorer(Scorer):
    def __init__(self, answer: Answer, samples: Path) -> None:
        super().__init__(answer, samples)
        self._shared: Counter[int] = Counter()
        self._in_either: Counter[int] = Counter()

    def add(self, record: Record, reply: Batch) -> None:
        found = read_mask(reply[self.answer.output].item())
        wanted = np.array(Image.fromarray(self._labelled(record)).resize(found.shape[::-1], Image.Resampling.NEAREST))
        found, wanted = found[wanted >= 0], wanted[wanted >= 0]
        self._shared.update(_counts(wanted[found == wanted]))
        self._in_either.update(_counts(np.concatenate([wanted, found[found != wanted]])))
        self._merits.append(float((found == wanted).sum() / max(found.size, 1)))

    def metrics(self) -> dict[str, float]:
        return {
            "mean_iou": float(np.mean([self._shared[each] / count for each, count in self._in_either.items()] or 0))
        }

    def _labelled(self, record: Record) -> np.ndarray:
        """The sample's mask of classes, with -1 for the pixels that are not judged."""
        try:
            mask = read_mask((self.samples.parent / (record.label or "").replace("\\", "/")).read_bytes())
        except (OSError, ValueError) as cause:
            why = cause.strerror if isinstance(cause, OSError) else cause
            raise self.bad_label(record, f"It must be the path of a PNG of class indices: {why}.") from cause
        classes = self.answer.classes or _WHITE
        if classes <= _WHITE:
            mask[mask == _WHITE] = 1 if classes == 2 and not (mask == 1).any() else -1
        if self.answer.classes and mask.max() >= classes:
            raise self.bad_label(record, f"It holds the class {mask.max()}, but the model's are 0 to {classes - 1}.")
        return mask


def _counts(classes: np.ndarray) -> dict[int, int]:
    return {index: count for index, count in enumerate(np.bincount(classes).tolist()) if count}
