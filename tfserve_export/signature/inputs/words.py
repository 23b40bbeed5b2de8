"""`input=text` with Keras's `Tokenizer`, followed by `pad_sequences`."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import TextSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.graph.analysis.expectations import id_limit
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import InputSettings, SingleInput, chosen_input, require_numbers
from tfserve_export.signature.steps import apply_steps, expected_of_steps
from tfserve_export.signature.tokenisers.keras_words import KerasWords

ALIAS = "text"
_PROVISIONAL_LENGTH = 32
_OF_OTHER_TOKENISERS = {"lowercase", "strip_accents", "framing", "pair"}
_ODD_TEXTS = "", "Crème brûlée, STRAßE and İstanbul: ΟΔΟΣ Σ", "東京は晴れ", " It's  $3.50\t(or\\so)...\n"
_SIDES = {
    "padding": {"pre": "zeros come before the text, which is the default", "post": "zeros come after it"},
    "truncating": {"pre": "a long text loses its start, which is the default", "post": "it loses its end"},
}


class Words(SingleInput):
    def __init__(self, settings: InputSettings[TextSettings], network: Network) -> None:
        given, ports = settings.given, network.batched_inputs()
        into = chosen_input(given, ports, least_rank=2)
        super().__init__(into, ports[into])
        require_numbers(into, self.port)
        if idle := [f"input.{key}" for key in given.model_dump(include=_OF_OTHER_TOKENISERS, exclude_defaults=True)]:
            raise InputError(f"{listing(idle)} cannot be set for Keras's Tokenizer, whose file holds its settings.")
        assert given.tokenizer
        self._given, self._steps, self._tokeniser = given, settings.steps, KerasWords(given.tokenizer)
        self.specs = {ALIAS: Spec("string", (None,))}
        self._length = self._length_of_rows()
        self._require_embeddings(id_limit(network, self.port.tensor))
        for key, readings in _SIDES.items():
            if getattr(given, key) is None:
                seen = f"Keras's Tokenizer does not record the {key} of pad_sequences."
                self.questions.append(Question(f"input.{key}", seen, readings))

    def convert(self, request: Tensors) -> Tensors:
        ids = self._tokeniser.tokenize(apply_steps(self._steps, request[ALIAS]))
        ids = ids[:, : self._length] if self._given.truncating == "post" else ids[:, -self._length :]
        shape = [None, self._length]
        if self._given.padding == "post":
            return self._in_model_type(ids.to_tensor(shape=shape))
        return self._in_model_type(tf.reverse(tf.reverse(ids, [1]).to_tensor(shape=shape), [1]))

    def expected(self, row: Batch) -> Batch:
        from tf_keras.utils import pad_sequences

        ids = self._tokeniser.expected_ids(expected_of_steps(self._steps, row[ALIAS][0, ...]).item())
        sides = {key: getattr(self._given, key) or "pre" for key in _SIDES}
        return self._expected_in_model_type(pad_sequences([ids], self._length, **sides))

    def describe(self) -> RequestDescription:
        return RequestDescription("text")

    def examples(self) -> Batch:
        return {ALIAS: np.array([self._sentence(count).encode() for count in (6, 2, 11, 4, 8)], object)}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        long = self._sentence(self._length + 5)
        texts = [*_ODD_TEXTS, long, long.upper(), f"{self._sentence(3)}, unheard-of {self._sentence(1)}!"]
        return [Varied({ALIAS: np.array([text.encode()], object)}, is_usual=True) for text in texts]

    def _sentence(self, count: int) -> str:
        known = list(self._tokeniser.ids)
        chosen = np.random.default_rng(count).integers(len(known), size=count)
        return self._tokeniser.separator.join(known[index] for index in chosen)

    def _length_of_rows(self) -> int:
        shape, stated = self.port.shape or (None, None), self._given.max_tokens
        if len(shape) != 2:
            raise InputError(f"The model's input {self.into} is {self.port}, but token ids are [rows, tokens].")
        if shape[1] and stated not in (None, shape[1]):
            raise InputError(f"input.max_tokens is {stated}, but {self.into} takes {shape[1]} tokens.")
        if not (shape[1] or stated):
            seen = "The model takes any length, and Keras's Tokenizer does not record the maxlen of pad_sequences."
            self.questions.append(Question("input.max_tokens", seen, {"100": "or the maxlen that training used"}))
        return shape[1] or stated or _PROVISIONAL_LENGTH

    def _require_embeddings(self, rows: int | None) -> None:
        highest = max(self._tokeniser.ids.values())
        if rows is None:
            raise InputError(
                f"The model does not look up {self.into} in an embedding, so it does not seem to take token ids. "
                "texts_to_matrix is not supported."
            )
        if highest >= rows:
            raise InputError(
                f"input.tokenizer gives ids up to {highest:,}, but the model's embedding has {rows:,} rows. "
                "Give the tokeniser that the model was trained with."
            )
