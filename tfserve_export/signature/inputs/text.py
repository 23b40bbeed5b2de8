"""`input=text`: raw strings, tokenised in the graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import TextSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question, doubt
from tfserve_export.core.tensors import Batch, Port, Spec
from tfserve_export.data.vocabulary import read_vocabulary
from tfserve_export.graph.analysis.expectations import id_limit
from tfserve_export.graph.analysis.masks import marks_padding
from tfserve_export.graph.analysis.positions import longest_accepted, takes_long_rows
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings
from tfserve_export.signature.inputs.words import Words
from tfserve_export.signature.steps import apply_steps, expected_of_steps
from tfserve_export.signature.tokenisers.keras_words import is_keras_tokeniser
from tfserve_export.signature.tokenisers.settings import TokeniserSettings, tokeniser_settings
from tfserve_export.signature.tokenisers.wordpiece import WordPiece
from tfserve_export.signature.tokens import ID_NAMES, MASK_NAMES, SEGMENT_NAMES, Tokens

ALIAS = "text"
_LIKELY_MAX_TOKENS, _PROVISIONAL_MAX_TOKENS = 512, 32
_WHOLE_TEXT, _TRIED_OF_WHOLE = 8192, 600  # tokens of a text that is not cut: the most, and the most in the proof
_TOO_LONG = f"The text has more than {_WHOLE_TEXT} tokens. Send less, or export with input.max_tokens to cut texts"
_SHORT_TEXT = 11
_SPARE_ROWS = 128  # that an embedding may have, since its size is often rounded up
_ODD_TEXTS = (
    "",
    "Crème brûlée, Straße and ÉCOLE: ΟΔΟΣ",
    "東京は晴れ, 今天天气很好",
    "It's $3.50 (or so)... \N{THUMBS UP SIGN}\N{ZERO WIDTH JOINER}!",
    " tabs\tand\nlines\N{NO-BREAK SPACE}\x07[SEP] " + "x" * 101,
)


def make(settings: InputSettings[TextSettings], network: Network) -> Input:
    file = settings.given.tokenizer
    return Words(settings, network) if file and is_keras_tokeniser(file) else Text(settings, network)


class Text(Input):
    def __init__(self, chosen: InputSettings[TextSettings], network: Network) -> None:
        given, self._steps = chosen.given, chosen.steps  # which get the text, before it is tokenised
        ports = network.batched_inputs()
        self._ids = _ids_input(given, ports)
        self._mask, self._segments = (
            next((name for name in names if name in ports and name != self._ids), None)
            for names in (MASK_NAMES, SEGMENT_NAMES)
        )
        super().__init__({alias: ports[alias] for alias in (self._ids, self._mask, self._segments) if alias})
        self.specs = {ALIAS: Spec("string", (None,))}
        assert given.vocab
        self._vocabulary = read_vocabulary(given.vocab)
        self._check_size(given, id_limit(network, ports[self._ids].tensor))
        settings, questions = tokeniser_settings(given, self._vocabulary)
        self.questions += questions
        own_length = (ports[self._ids].shape or (None, None))[1]
        limit = given.max_tokens or self._own_limit(network, own_length, settings, may_be_none=given.pad == "longest")
        self._cuts, self._max_tokens = limit is not None, limit or _WHOLE_TEXT + 1
        self._tried_length = limit or _TRIED_OF_WHOLE
        if own_length and self._max_tokens > own_length:
            raise InputError(f"input.max_tokens is {self._max_tokens}, but {self._ids} takes {own_length} tokens.")
        self._length = own_length or (self._max_tokens if given.pad == "max_tokens" else None)
        self._tokeniser = WordPiece(self._vocabulary, settings, self._max_tokens)
        self.tokens = Tokens(self._ids, self._tokeniser.padding)
        self.longest = None if self._length else self._tried_length
        self._marks_padding = False
        if self._mask and self.ports.keys() == network.inputs.keys():
            self._marks_padding = marks_padding(network, self._mask, *self._rows_that_differ_in_padding())
        if self._marks_padding:
            self.findings.append(ok("text", f"{self._mask} is 1 for padding, since the model ignores those tokens"))
        self._stay_text = [token.encode() for token in (*settings.frame, settings.padding, settings.unknown)]
        self._odd_texts = [*_ODD_TEXTS, *([f"a{settings.mask}, {settings.mask.lower()}"] if settings.mask else [])]
        cut = f"cut to {limit} tokens" if limit else f"never cut, and refused above {_WHOLE_TEXT} tokens"
        self.findings.append(ok("text", f"fills {listing(self.ports)}: {settings}, {cut}"))

    def convert(self, request: Tensors) -> Tensors:
        ragged = self._tokeniser.tokenize(apply_steps(self._steps, request[ALIAS]))
        length = self._length or tf.maximum(tf.reduce_max(ragged.row_lengths()), 1)
        if not self._cuts:
            with tf.control_dependencies([tf.raw_ops.Assert(condition=length <= _WHOLE_TEXT, data=[_TOO_LONG])]):
                length = tf.identity(length)
        ids = ragged.to_tensor(self._tokeniser.padding, shape=tf.stack([ragged.nrows(), length]))
        is_real = tf.sequence_mask(ragged.row_lengths(), length)
        by_role = {self._mask: ~is_real if self._marks_padding else is_real, self._segments: tf.zeros_like(ids)}
        return {alias: tf.cast(by_role.get(alias, ids), port.dtype) for alias, port in self.ports.items()}

    def expected(self, row: Batch) -> Batch:
        ids = self._tokeniser.expected_ids(expected_of_steps(self._steps, row[ALIAS][0, ...]).item())
        if not self._cuts and len(ids) > _WHOLE_TEXT:
            raise ValueError(_TOO_LONG)
        by_role = {self._mask: [not self._marks_padding] * len(ids), self._segments: [0] * len(ids)}
        inputs = {alias: port.array([by_role.get(alias, ids)]) for alias, port in self.ports.items()}
        return self.padded(inputs, self._length or max(len(ids), 1))

    def padded(self, model_inputs: Batch, length: int) -> Batch:
        by_role = {self._ids: self._tokeniser.padding, self._mask: self._marks_padding}

        def pad(alias: str) -> np.ndarray:
            values, value = model_inputs[alias], by_role.get(alias, 0)
            return np.pad(values, [(0, 0), (0, length - values.shape[1])], constant_values=value)

        return model_inputs | {alias: pad(alias) for alias in self.ports}

    def examples(self) -> Batch:
        return self._as_sent([self._sentence(words, seed=0) for words in (6, 2, 11, 4, 8)[:ROWS]])

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        sentences = [self._sentence(words, seed=1) for words in (1, 3, 9, 17, 30, self._tried_length + 5)]
        return [Varied(self._as_sent([text]), is_usual=True) for text in (*self._odd_texts, *sentences)]

    def describe(self) -> RequestDescription:
        return RequestDescription("text")

    def departs_from_training(self, row: Batch) -> bool:
        return any(token in row[ALIAS][0] for token in self._stay_text)

    def _rows_that_differ_in_padding(self) -> tuple[Batch, Batch]:
        length = self._length or min(self._max_tokens, _SHORT_TEXT)
        is_real = np.arange(length) < length // 2
        one, other = np.random.default_rng(0).integers(len(self._vocabulary), size=(2, length))
        by_role = {self._mask: is_real, self._segments: np.zeros(length)}
        row = {alias: port.array([by_role.get(alias, one)]) for alias, port in self.ports.items()}
        return row, row | {self._ids: self.ports[self._ids].array([np.where(is_real, one, other)])}

    def _as_sent(self, texts: Sequence[str]) -> Batch:
        return {ALIAS: np.array([text.encode() for text in texts], object)}

    def _sentence(self, words: int, seed: int) -> str:
        """Of the vocabulary's own words and pieces, since any others might all be unknown to it."""
        known = [token for token in self._vocabulary if not token.startswith(("[", "<"))] or ["word"]
        chosen = np.random.default_rng([seed, words]).integers(len(known), size=words)
        return " ".join(known[index] for index in chosen).replace(" ##", "")

    def _own_limit(
        self, network: Network, own_length: int | None, settings: TokeniserSettings, *, may_be_none: bool
    ) -> int | None:
        """Where to cut a text, if the recipe does not say. None for a model that reads a text of any length."""
        if own_length:
            return min(own_length, settings.max_tokens or own_length)
        if settings.max_tokens:
            return settings.max_tokens
        unknown = self._vocabulary.index(settings.unknown)

        def row_of_length(length: int) -> Batch:
            values = {self._mask: 1, self._segments: 0}
            return {alias: port.array([[values.get(alias, unknown)] * length]) for alias, port in self.ports.items()}

        if self.ports.keys() == network.inputs.keys():
            if longest := longest_accepted(network, row_of_length):
                return longest
            if may_be_none and takes_long_rows(network, row_of_length(_WHOLE_TEXT)):
                return None
        seen = "Neither the model nor a tokenizer_config.json beside the vocabulary says where a long text is cut."
        readings = {str(_LIKELY_MAX_TOKENS): "or the length at which training cut texts; the rest of a text is unread"}
        self.questions.append(Question("input.max_tokens", seen, readings))
        return _PROVISIONAL_MAX_TOKENS

    def _check_size(self, given: TextSettings, known: int | None) -> None:
        count = len(self._vocabulary)
        message = f"{given.vocab} has {count:,} tokens, but the model's embedding has {known or 0:,}."
        if known and count > known:
            raise InputError(f"input.vocab: {message} Give the vocabulary that the model was trained with.")
        if known and count < known - _SPARE_ROWS:
            self.questions.append(
                doubt("vocabulary", message, "the model was trained with this vocabulary all the same")
            )


def _ids_input(given: TextSettings, ports: Mapping[str, Port]) -> str:
    others = [alias for alias in ports if alias not in (*MASK_NAMES, *SEGMENT_NAMES)]
    named = [given.into] if given.into else [alias for alias in ID_NAMES if alias in ports] or others
    if len(named) != 1 or named[0] not in ports:
        raise InputError(f"input.into must name the model input that takes the token ids: one of {listing(ports)}.")
    (ids,) = named
    if ports[ids].dtype == "string":
        raise InputError(f"The model's input {ids} takes text, which it tokenises by itself. Leave out input=text.")
    if len(ports[ids].shape or (None, None)) != 2:
        raise InputError(f"The model's input {ids} is {ports[ids]}, but token ids are [rows, tokens].")
    # A client cannot know how many tokens there will be, so it cannot send anything that has a value for each.
    if unfilled := [alias for alias in others if alias != ids and ports[alias].shape == ports[ids].shape]:
        raise InputError(
            f"input=text does not know what to put into {listing(unfilled)}. In model.inputs, give a mask the alias "
            f"{MASK_NAMES[0]}, and segments the alias {SEGMENT_NAMES[0]}."
        )
    return ids
