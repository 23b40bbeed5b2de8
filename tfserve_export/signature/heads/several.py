"""`output.heads`: a head for each of several outputs. What one replies goes under its name, as in `species_scores`."""

from collections.abc import Mapping
from dataclasses import replace

from tfserve_export.config.heads import RawSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.data.labels import read_labels
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads import make_head
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs


def make(settings: HeadSettings[RawSettings], outputs: ModelOutputs) -> Head:
    named = settings.output.heads
    main, heads = settings.output.of or next(iter(named)), {}
    for name, own in named.items():
        if (of := own.of or name) not in outputs.answers[0]:
            raise InputError(
                f"output.heads.{name}: the model has no output {of}. It has: {listing(outputs.answers[0])}. "
                "Call the head by one of those, or name it in the head's own key 'of'."
            )
        labels = settings.labels_from if name == main and not own.labels.is_stated else own.labels
        methods = settings.methods if name == main else ["predict"]
        try:
            stated = own.model_copy(update={"of": of})
            own_settings = HeadSettings(stated, read_labels(labels), labels, methods, f"output.heads.{name}")
            heads[name] = make_head(own_settings, outputs)
        except InputError as cause:
            raise InputError(f"output.heads.{name}: {cause}") from cause
    return SeveralHeads(settings, heads, main)


class SeveralHeads(Head):
    """The `main` one is scored on labelled samples, and answers Classify and Regress."""

    def __init__(self, settings: HeadSettings, heads: Mapping[str, Head], main: str) -> None:
        super().__init__(settings)
        self._heads, self._main_name, self._main = heads, main, heads[main]
        self.consumed = [alias for head in heads.values() for alias in head.consumed]
        self.masks = [f"{name}_{alias}" for name, head in heads.items() for alias in head.masks]
        self.is_in_image = any(head.is_in_image for head in heads.values())
        self.selects = any(head.selects for head in heads.values())
        self.needs_spans = any(head.needs_spans for head in heads.values())
        self.tokens = next((head.tokens for head in heads.values() if head.tokens), None)

    def predict(self, outputs: Tensors) -> Tensors:
        replies = {name: head.in_reply(outputs) for name, head in self._heads.items()}
        return {f"{name}_{alias}": each for name, reply in replies.items() for alias, each in reply.items()}

    def expected_prediction(self, outputs: Batch) -> Batch:
        reply: Batch = {}
        for name, head in self._heads.items():
            reply |= {f"{name}_{alias}": each for alias, each in head.expected_prediction(outputs).items()}
        return reply

    def expected_unranked(self, outputs: Batch) -> Batch:
        scores: Batch = {}
        for name, head in self._heads.items():
            scores |= {f"{name}_{alias}": each for alias, each in head.expected_unranked(outputs).items()}
        return scores

    def classify(self, outputs: Tensors) -> Tensors:
        return self._main.classify(outputs)

    def expected_classification(self, outputs: Batch) -> Batch:
        return self._main.expected_classification(outputs)

    def regress(self, outputs: Tensors) -> Tensors:
        return self._main.regress(outputs)

    def expected_regression(self, outputs: Batch) -> Batch:
        return self._main.expected_regression(outputs)

    def describe(self) -> dict[str, OutputDescription]:
        described: dict[str, OutputDescription] = {}
        for name, head in self._heads.items():
            described |= {alias if each.is_own else f"{name}_{alias}": each for alias, each in head.describe().items()}
        return described

    def describe_method(self, method: str) -> dict[str, OutputDescription]:
        return self._main.describe_method(method)

    def answer(self) -> Answer | None:
        answer = self._main.answer()
        is_built_in = self._main.output.target is None
        if answer is None or (is_built_in and answer.reading == "argmax"):  # that reads an output of the model's own
            return answer
        return answer.renamed(lambda alias: f"{self._main_name}_{alias}")

    def findings(self) -> list[Finding]:
        named = ((name, finding) for name, head in self._heads.items() for finding in head.findings())
        return super().findings() + [replace(each, message=f"{name}: {each.message}") for name, each in named]

    def questions(self) -> list[Question]:
        return [question for head in self._heads.values() for question in head.questions()]
