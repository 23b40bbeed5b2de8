"""`output=multi_label`: a score for each class, best first, and whether it is above a threshold."""

import numpy as np

from tfserve_export.config.heads import MultiLabelSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.phrases import counted
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import HeadSettings, ModelOutputs
from tfserve_export.signature.heads.top_k import TopK
from tfserve_export.signature.meaning import sums_to_one


class MultiLabel(TopK[MultiLabelSettings]):
    activation = "sigmoid"

    def __init__(self, settings: HeadSettings[MultiLabelSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings, outputs)
        self._k = self.output.k or self.width
        if self._k > self.width:
            raise InputError(f"output.k is {self._k}, but the model has {counted(self.width, 'class')}.")
        self._is_softmax = sums_to_one(
            np.concatenate([self.expected_unranked(each)["scores"] for each in outputs.answers])
        )

    @property
    def reports_probabilities(self) -> bool:
        return True

    def findings(self) -> list[Finding]:
        findings = super().findings()
        if self._is_softmax:
            findings.append(ok("output", f"the scores of {self.of} sum to 1, so its classes exclude each other"))
        return findings

    def predict(self, outputs: Tensors) -> Tensors:
        best = super().predict(outputs)
        return best | {"present": best["scores"] > self.output.threshold}

    def expected_prediction(self, outputs: Batch) -> Batch:
        best = super().expected_prediction(outputs)
        return best | {"present": best["scores"] > self.output.threshold}

    def describe(self) -> dict[str, OutputDescription]:
        return super().describe() | {"present": OutputDescription("decisions", threshold=self.output.threshold)}

    @property
    def what_scores_are(self) -> str:
        return "independent probabilities"

    def answer(self) -> Answer:
        return Answer("classes", "label set", self.labels, self.width, {"present": "present"})
