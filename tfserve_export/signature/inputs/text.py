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
from tfserve_export.signature.tokenisers import tokeniser_for
from tfserve_export.signature.tokenisers.base import EncodedRow
from tfserve_export.signature.tokenisers.keras_words import is_keras_tokeniser
from tfserve_export.signature.tokens import ID_NAMES, MASK_NAMES, SEGMENT_NAMES, SPANS, Tokens

ALIAS, PAIR_ALIAS = "text", "text_pair"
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
        self.specs = dict.fromkeys((ALIAS, PAIR_ALIAS) if given.pair else (ALIAS,), Spec("string", (None,)))
        self._tokeniser = tokeniser_for(given)
        self._check_size(given, id_limit(network, ports[self._ids].tensor))
        self.questions += self._tokeniser.questions
        own_length = (ports[self._ids].shape or (None, None))[1]
        limit = given.max_tokens or self._own_limit(network, own_length, may_be_none=given.pad == "longest")
        self._cuts, self._max_tokens = limit is not None, limit or _WHOLE_TEXT + 1
        self._tried_length = limit or _TRIED_OF_WHOLE
        if own_length and self._max_tokens > own_length:
            raise InputError(f"input.max_tokens is {self._max_tokens}, but {self._ids} takes {own_length} tokens.")
        self._length = own_length or self._stated_padded_length(given)
        self.longest = None if self._length else self._tried_length
        self._pads_the_start = self._settled_side(given)
        self._padding = self._settled_padding(given)
        self._marks_padding = False
        if self._mask and self.ports.keys() == network.inputs.keys():
            self._marks_padding = marks_padding(network, self._mask, *self._rows_that_differ_in_padding())
        if self._marks_padding:
            self.findings.append(ok("text", f"{self._mask} is 1 for padding, since the model ignores those tokens"))
        self._gives_spans = self._tokeniser.gives_spans and not (given.pair or self._steps or self._pads_the_start)
        # A text may spell the padding token, unless that stays text. Then only the mask tells which tokens are real.
        told_by = self._mask if self._mask and given.tokenizer else self._ids
        self.tokens = Tokens(
            told_by,
            self._filling(told_by),
            most_with_spans=self._max_tokens if self._gives_spans else None,
            pads_only_the_end=bool(given.tokenizer) and not (self._mask or self._pads_the_start),
        )
        cut = f"cut to {limit} tokens" if limit else f"never cut, and refused above {_WHOLE_TEXT} tokens"
        self.findings.append(ok("text", f"fills {listing(self.ports)}: {self._tokeniser}, {cut}"))

    def convert(self, request: Tensors) -> Tensors:
        texts = [apply_steps(self._steps, request[alias]) for alias in self.specs]
        encoded = self._tokeniser.encode(texts, self._max_tokens)
        length = self._length or tf.maximum(tf.reduce_max(encoded.lengths), 1)
        if not self._cuts:
            with tf.control_dependencies([tf.raw_ops.Assert(condition=length <= _WHOLE_TEXT, data=[_TOO_LONG])]):
                length = tf.identity(length)
        is_real = tf.sequence_mask(encoded.lengths, length)
        if self._pads_the_start:
            is_real = is_real[:, ::-1]
        counted = tf.reshape(tf.cumsum(tf.reshape(tf.cast(is_real, tf.int32), [-1])), tf.shape(is_real))
        places = tf.where(is_real, counted, 0)  # among the tokens of all rows, after one that stands for padding

        def in_rows(values: tf.Tensor, padding: object) -> tf.Tensor:
            return tf.gather(tf.concat([tf.constant([padding], values.dtype), values], 0), places)

        ids = in_rows(encoded.ids, self._padding)
        by_role = {
            self._mask: ~is_real if self._marks_padding else is_real,
            self._segments: in_rows(encoded.segments, 0),
        }
        inputs = {alias: tf.cast(by_role.get(alias, ids), port.dtype) for alias, port in self.ports.items()}
        return inputs | {SPANS: in_rows(encoded.spans, [0, 0, 0])} if self._gives_spans else inputs

    def expected(self, row: Batch) -> Batch:
        encoded = self._expected_tokens(row)
        by_role = {self._mask: [not self._marks_padding] * len(encoded.ids), self._segments: encoded.segments}
        inputs = {alias: port.array([by_role.get(alias, encoded.ids)]) for alias, port in self.ports.items()}
        return self.padded(inputs, self._length or max(len(encoded.ids), 1))

    def expected_spans(self, row: Batch) -> np.ndarray:
        spans = self._expected_tokens(row).spans
        assert spans is not None
        return spans

    def padded(self, model_inputs: Batch, length: int) -> Batch:
        def pad(alias: str) -> np.ndarray:
            lacking = length - model_inputs[alias].shape[1]
            sides = (lacking, 0) if self._pads_the_start else (0, lacking)
            return np.pad(model_inputs[alias], [(0, 0), sides], constant_values=self._filling(alias))

        return model_inputs | {alias: pad(alias) for alias in self.ports}

    def examples(self) -> Batch:
        firsts = [self._sentence(words, seed=0) for words in (6, 2, 11, 4, 8)[:ROWS]]
        return self._as_sent(firsts, [self._sentence(words, seed=2) for words in (3, 9, 1, 4, 5)[:ROWS]])

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        sentences = [self._sentence(words, seed=1) for words in (1, 3, 9, 17, 30, self._tried_length + 5)]
        texts = [*_ODD_TEXTS, *self._tokeniser.odd_texts, *sentences]
        pairs = list(zip(texts, reversed(texts), strict=True))
        if PAIR_ALIAS in self.specs:
            longest, longer = sentences[-1], f"{sentences[-2]} {sentences[-1]}"
            pairs += [(longest, longer), (longer, longest), ("", "")]
        return [Varied(self._as_sent([first], [second]), is_usual=True) for first, second in pairs]

    def describe(self) -> RequestDescription:
        return RequestDescription("text")

    def departs_from_training(self, row: Batch) -> bool:
        return any(token.encode() in row[ALIAS][0] for token in self._tokeniser.stay_text)

    def _expected_tokens(self, row: Batch) -> EncodedRow:
        texts = [expected_of_steps(self._steps, row[alias][0, ...]).item() for alias in self.specs]
        encoded = self._tokeniser.expected(texts, self._max_tokens)
        if not self._cuts and len(encoded.ids) > _WHOLE_TEXT:
            raise ValueError(_TOO_LONG)
        return encoded

    def _filling(self, alias: str) -> int:
        """What that input of the model holds for padding."""
        return {self._ids: self._padding, self._mask: int(self._marks_padding)}.get(alias, 0)

    def _rows_that_differ_in_padding(self) -> tuple[Batch, Batch]:
        length = self._length or min(self._max_tokens, _SHORT_TEXT)
        is_real = np.arange(length) < length // 2
        one, other = np.random.default_rng(0).integers(len(self._tokeniser.vocabulary), size=(2, length))
        by_role = {self._mask: is_real, self._segments: np.zeros(length)}
        row = {alias: port.array([by_role.get(alias, one)]) for alias, port in self.ports.items()}
        return row, row | {self._ids: self.ports[self._ids].array([np.where(is_real, one, other)])}

    def _as_sent(self, firsts: Sequence[str], seconds: Sequence[str]) -> Batch:
        """The second texts are left out unless requests are pairs."""
        by_alias = {ALIAS: firsts, PAIR_ALIAS: seconds}
        return {alias: np.array([text.encode() for text in by_alias[alias]], object) for alias in self.specs}

    def _sentence(self, words: int, seed: int) -> str:
        known = self._tokeniser.words
        chosen = np.random.default_rng([seed, words]).integers(len(known), size=words)
        return " ".join(known[index] for index in chosen).replace(" ##", "")

    def _stated_padded_length(self, given: TextSettings) -> int | None:
        """The length of every row, where the recipe or the tokeniser's file fixes one."""
        if given.pad == "max_tokens":
            return self._max_tokens
        stated = self._tokeniser.padded_length
        return stated if stated and stated >= self._max_tokens else None

    def _settled_side(self, given: TextSettings) -> bool:
        """Whether the padding comes before the text."""
        pads_the_start = given.padding == "pre" if given.padding else self._tokeniser.pads_the_start
        if pads_the_start and not self._length:
            raise InputError(
                "Padding comes before the text, so the place of each token would depend on its batch. Set "
                "input.pad=max_tokens to pad every text to one length, or input.padding=post if the model has a mask."
            )
        return pads_the_start

    def _settled_padding(self, given: TextSettings) -> int:
        """The id that fills a row. A mask hides it, so with one any will do."""
        stated = self._tokeniser.padding if given.pad_id is None else given.pad_id
        if stated is None and not self._mask:
            seen = f"{given.tokenizer} names no token for padding, and the model takes no mask."
            self.questions.append(Question("input.pad_id", seen, {"0": "or the id with which training filled rows"}))
        return stated or 0

    def _own_limit(self, network: Network, own_length: int | None, *, may_be_none: bool) -> int | None:
        """Where to cut a text, if the recipe does not say. None for a model that reads a text of any length."""
        stated = self._tokeniser.stated_lengths
        if own_length:
            return min([own_length, *stated])
        if len(stated) > 1:
            readings = {str(length): f"the length that {where}" for length, where in stated.items()}
            seen = "The tokeniser's files differ on where a long text is cut."
            self.questions.append(Question("input.max_tokens", seen, readings))
        if stated:
            return min(stated)
        unknown = self._tokeniser.unknown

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
        key, file = ("input.vocab", given.vocab) if given.vocab else ("input.tokenizer", given.tokenizer)
        count = len(self._tokeniser.vocabulary)
        message = f"{file} has {count:,} tokens, but the model's embedding has {known or 0:,}."
        if known and count > known:
            raise InputError(f"{key}: {message} Give the vocabulary that the model was trained with.")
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
