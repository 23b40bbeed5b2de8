"""`output=top_k`: the best classes, and their scores."""

from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import RankingSettings, TopKSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.heads.vector import VectorHead

DEFAULT_K = 5
Ranking = TypeVar("Ranking", bound=RankingSettings, covariant=True)


def make(settings: HeadSettings[TopKSettings], outputs: ModelOutputs) -> Head:
    head = TopK(settings, outputs, keeps_logits=settings.output.keeps_logits)
    if (settings.output.k or 0) > head.width:
        raise InputError(f"output.k is {settings.output.k}, but the model has {counted(head.width, 'class')}.")
    if settings.output.keeps_logits and head.meaning.activation is None:
        raise InputError(
            f"output.scores=logits, but {head.of} holds probabilities. Name the tensor before them in model.outputs."
        )
    return head


class TopK(VectorHead[Ranking]):
    def __init__(self, settings: HeadSettings[Ranking], outputs: ModelOutputs, *, keeps_logits: bool = False) -> None:
        super().__init__(settings, outputs, keeps_logits=keeps_logits)
        if self.width == 1:
            raise InputError(f"{self.of} is one value for each row, so there is nothing to rank. Use output=binary.")
        self._require_labels_for(self.width)
        self._k = min(self.output.k or DEFAULT_K, self.width)

    @property
    def reports_probabilities(self) -> bool:
        return not self._keeps_logits

    def predict(self, outputs: Tensors) -> Tensors:
        ids, scores = self._best(outputs)
        return {"classes": tf.gather(self.names(self.width), ids) if self.labels else ids, "scores": scores}

    def expected_prediction(self, outputs: Batch) -> Batch:
        ids, scores = self._expected_best(outputs)
        return {"classes": self.expected_names(self.width)[ids] if self.labels else ids, "scores": scores}

    def classify(self, outputs: Tensors) -> Tensors:
        ids, scores = self._best(outputs)
        return {"classes": tf.gather(self.names(self.width), ids), "scores": scores}

    def expected_classification(self, outputs: Batch) -> Batch:
        ids, scores = self._expected_best(outputs)
        return {"classes": self.expected_names(self.width)[ids], "scores": scores}

    def expected_unranked(self, outputs: Batch) -> Batch:
        return {"scores": self.expected_scores(self.expected_matrix(outputs))}

    def describe(self) -> dict[str, OutputDescription]:
        classes = OutputDescription("classes, best first", self.labels, self.width)
        return {"classes": classes, "scores": OutputDescription(self.what_scores_are)}

    def answer(self) -> Answer:
        return Answer("classes", "first", self.labels, self.width)

    def _best(self, outputs: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        """Ranked by the model's own values, which still differ where probabilities have all become 0 or 1."""
        x = self.matrix(outputs)
        values, ids = tf.math.top_k(x, self._k)
        scores = self.scores(x)
        return ids, values if scores is x else tf.raw_ops.GatherV2(params=scores, indices=ids, axis=1, batch_dims=1)

    def _expected_best(self, outputs: Batch) -> tuple[np.ndarray, np.ndarray]:
        x = self.expected_matrix(outputs)
        ids = np.argsort(-x, axis=1, kind="stable")[:, : self._k]
        return ids, np.take_along_axis(self.expected_scores(x), ids, axis=1)
