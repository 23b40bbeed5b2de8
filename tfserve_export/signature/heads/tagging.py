"""`output=tagging`: the entities in a text, as the `first` aggregation of Hugging Face's pipeline finds them."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import TaggingSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import LENGTHS, Batch
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.meaning import activation_for, meaning_of
from tfserve_export.signature.tokens import SPANS, STARTS_A_WORD

_OUTSIDE = "O"
_BEGINS, _INSIDE = "B-", "I-"
_OF_OTHER_SCHEMES = ("E-", "S-", "L-", "U-")


@dataclass
class _Entity:
    name: str
    start: int
    end: int
    scores: list[float]  # of its words


class Tagging(Head[TaggingSettings]):
    selects = True
    needs_spans = True

    def __init__(self, settings: HeadSettings[TaggingSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        self.of, self.tokens = outputs.chosen(self.output.of), outputs.tokens
        self.consumed = [self.of, self.of + LENGTHS]
        if not (self.tokens and self.tokens.most_with_spans):
            raise InputError(
                "output=tagging needs the place of each token in the text as it was sent. That takes input=text with "
                "Hugging Face's files or a vocab.txt in input.tokenizer, and neither input.pair nor preprocess."
            )
        for answer, shapes in zip(outputs.answers, outputs.input_shapes, strict=True):
            if answer[self.of].shape[:-1] != shapes[self.tokens.alias]:
                shown = outputs.shown(self.of)
                raise InputError(f"output=tagging needs a score for each token and tag, but {self.of} is {shown}.")
        width = outputs.answers[0][self.of].shape[-1]
        self._check_labels(width)
        self._k = self.output.k or self.tokens.most_with_spans
        self._names = [label[2:] if label.startswith((_BEGINS, _INSIDE)) else label for label in self.labels]
        self._classes = [name for name in dict.fromkeys(self._names) if name != _OUTSIDE]
        rows = np.concatenate([each[self.of].reshape(-1, width) for each in outputs.answers])
        loss = outputs.losses.get(self.of)
        activation = activation_for(self.output, loss, width) or "softmax"
        self._meaning = meaning_of(
            outputs.network, self.of, rows, loss=loss, given=self.output.given, activation=activation
        )

    def predict(self, outputs: Tensors) -> Tensors:
        probabilities = self._meaning.probabilities(tf.cast(outputs[self.of], tf.float32))
        starts, ends, roles = tf.unstack(outputs[SPANS], 3, axis=2)
        rows, is_text = tf.shape(roles)[0], roles > 0
        is_first = is_text & tf.equal(tf.cumsum(tf.cast(is_text, tf.int32), 1), 1)
        starts_a_word = is_first | tf.equal(roles, STARTS_A_WORD)

        def of_words(values: tf.Tensor) -> tf.Tensor:
            """Those of the first token of each word, for the words of all rows in one vector."""
            return tf.gather_nd(values, tf.where(starts_a_word))

        tags, scores = of_words(tf.argmax(probabilities, 2)), of_words(tf.reduce_max(probabilities, 2))
        names = tf.gather(self._names, tags)
        begins = tf.gather([label.startswith(_BEGINS) for label in self.labels], tags)
        starts_a_run = of_words(is_first) | begins | tf.not_equal(names, tf.concat([[""], names], 0)[:-1])
        run_of_word = tf.cumsum(tf.cast(starts_a_run, tf.int32)) - 1
        word_of_token = tf.cumsum(tf.cast(tf.boolean_mask(starts_a_word, is_text), tf.int32)) - 1
        run_ends = tf.math.segment_max(tf.boolean_mask(ends, is_text), tf.gather(run_of_word, word_of_token))
        first_words = tf.where(starts_a_run & tf.not_equal(names, _OUTSIDE))[:, 0]
        runs = tf.gather(run_of_word, first_words)
        found = {
            "classes": tf.gather(names, first_words),
            "scores": tf.gather(tf.math.segment_mean(scores, run_of_word), runs),
            "starts": tf.gather(of_words(starts), first_words),
            "ends": tf.gather(run_ends, runs),
        }
        row_of_entity = tf.cast(tf.gather(tf.where(starts_a_word)[:, 0], first_words), tf.int32)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(row_of_entity), row_of_entity, rows)
        reply = {"count": tf.minimum(counts, self._k)}
        for alias, values in found.items():
            by_row = tf.RaggedTensor.from_row_lengths(values, counts, validate=False)
            reply[alias] = tf.ensure_shape(by_row.to_tensor(shape=[None, self._k]), [None, self._k])
        return reply

    def expected_prediction(self, outputs: Batch) -> Batch:
        probabilities = self._meaning.expected_probabilities(outputs[self.of])
        shape = len(probabilities), self._k
        reply: Batch = {"classes": np.full(shape, b"", object), "scores": np.zeros(shape, np.float32)}
        reply |= {"starts": np.zeros(shape, np.int32), "ends": np.zeros(shape, np.int32)}
        reply["count"] = np.zeros(len(probabilities), np.int32)
        for row, (own, spans) in enumerate(zip(probabilities, outputs[SPANS], strict=True)):
            entities = self._entities(own, spans)[: self._k]
            reply["count"][row] = len(entities)
            for place, entity in enumerate(entities):
                reply["classes"][row, place], reply["scores"][row, place] = entity.name.encode(), np.mean(entity.scores)
                reply["starts"][row, place], reply["ends"][row, place] = entity.start, entity.end
        return reply

    def describe(self) -> dict[str, OutputDescription]:
        return {
            "classes": OutputDescription("names of entities", labels=self._classes, classes=len(self._classes)),
            "scores": OutputDescription("probabilities"),
            "starts": OutputDescription("the first character of each entity"),
            "ends": OutputDescription("the character after each entity"),
            "count": OutputDescription("the number of entities"),
        }

    def answer(self) -> Answer:
        beside = {alias: alias for alias in ("scores", "starts", "ends", "count")}
        return Answer("classes", "entities", self._classes, len(self._classes), beside)

    def findings(self) -> list[Finding]:
        return [self._meaning.finding(self.of)]

    def questions(self) -> list[Question]:
        return self._meaning.questions(self.of, self.settings.section)

    def _entities(self, probabilities: np.ndarray, spans: np.ndarray) -> list[_Entity]:
        runs: list[_Entity] = []
        for own, (start, end, role) in zip(probabilities, spans, strict=True):
            if not role:
                continue
            if role == STARTS_A_WORD or not runs:
                tag = own.argmax()
                if not runs or self.labels[tag].startswith(_BEGINS) or self._names[tag] != runs[-1].name:
                    runs.append(_Entity(self._names[tag], start, end, []))
                runs[-1].scores.append(own[tag])
            runs[-1].end = end
        return [run for run in runs if run.name != _OUTSIDE]

    def _check_labels(self, width: int) -> None:
        if not self.labels:
            raise InputError(
                f"output=tagging needs the model's {width} tags, as in labels.names=[O,B-PER,I-PER], or "
                "labels.file=config.json."
            )
        self._require_labels_for(width)
        if others := [label for label in self.labels if label.startswith(_OF_OTHER_SCHEMES)]:
            raise InputError(
                f"output=tagging joins tags that start with B- and I-, but the labels have {listing(others, 3)}. "
                "In labels.names, write I- for E- and L-, and B- for S- and U-."
            )
