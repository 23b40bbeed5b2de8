"""Hugging Face's tokenizer.json as graph ops. The proof holds them to the `tokenizers` library itself."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tokenizers

from tfserve_export.signature.tokenisers.added import without_added
from tfserve_export.signature.tokenisers.base import (
    Encoded,
    EncodedRow,
    Tokeniser,
    cannot_reproduce,
    checked,
    expected_checked,
)
from tfserve_export.signature.tokenisers.characters import WHITE_SPACE, Characters, count_up_to, shifted
from tfserve_export.signature.tokenisers.normalisers import normaliser_stages
from tfserve_export.signature.tokenisers.splitters import splitter_stages
from tfserve_export.signature.tokenisers.subwords import subwords_of
from tfserve_export.signature.tokenisers.template import Part, Template
from tfserve_export.signature.tokens import CONTINUES_A_WORD, STARTS_A_WORD

_SPACE_BYTE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"  # in a vocabulary of bytes
_STRATEGIES = {"longest_first": None, "only_first": 0, "only_second": 1}


class HuggingFace(Tokeniser):
    gives_spans = True

    def __init__(self, library: tokenizers.Tokenizer, *, is_pair: bool = False, keeps_the_end: bool = False) -> None:
        self._library, given = library, json.loads(library.to_str())
        self._strategy = (library.truncation or {}).get("strategy", "longest_first") if is_pair else "longest_first"
        library.no_padding()
        self._template = Template(_parts(library, is_pair), keeps_the_end, _STRATEGIES[self._strategy])
        self._kind, self._splitter = given["model"]["type"], given["pre_tokenizer"]
        self._marks_subwords = bool(given["model"].get("continuing_subword_prefix"))
        self._trimmer = _trimmer(given["post_processor"])
        self._normalisers = normaliser_stages(given["normalizer"])
        splitter_stages(self._splitter, text_starts=None)  # to refuse what it cannot do before the model is studied
        self._subwords = subwords_of(given["model"], library.model)
        added = [token for token in given["added_tokens"] if not (token["special"] and library.encode_special_tokens)]
        if whole_words := [token["content"] for token in added if token["single_word"]]:
            raise cannot_reproduce(f"single_word set on the added token {whole_words[0]}")
        normalised = library.normalizer.normalize_str if library.normalizer else str
        self._added_as_sent = [token for token in added if not token["normalized"]]
        self._added_when_normalised = [
            token | {"content": normalised(token["content"])} for token in added if token["normalized"]
        ]
        self._added_ids = {token["id"] for token in added}
        by_id = {index: token for token, index in library.get_vocab().items()}
        self.vocabulary = [by_id.get(index, "") for index in range(max(by_id) + 1)]
        ordinary = sorted(by_id.keys() - self._added_ids) or sorted(by_id)
        some = np.random.default_rng(0).choice(ordinary, 500).tolist()
        self.words = [library.decode([index]).strip() or "a" for index in some]
        self.unknown, self.padding = self._subwords.unknown or 0, None
        self.odd_texts = [f"a {token['content']} b{token['content']}c" for token in (*added[:1], *added[-2:])]

    def __str__(self) -> str:
        return f"{self._kind} of {len(self.vocabulary):,} tokens, held to tokenizers {tokenizers.__version__}"

    def encode(self, texts: Sequence[tf.Tensor], max_tokens: int) -> Encoded:
        # Both texts of a pair go through the same ops, so that the graph holds the vocabulary once.
        tokens, splits = self._tokens(checked(tf.concat(list(texts), 0)))
        rows = tf.size(texts[0])
        by_text = [(tokens, splits[index * rows : (index + 1) * rows + 1]) for index in range(len(texts))]
        return self._template.apply(by_text, max_tokens)

    def expected(self, texts: Sequence[bytes], max_tokens: int) -> EncodedRow:
        sent = [expected_checked(each) for each in texts]
        self._template.room(max_tokens)
        side = "left" if self._template.keeps_the_end else "right"
        self._library.enable_truncation(max_tokens, strategy=self._strategy, direction=side)
        try:
            found = self._library.encode(sent[0], sent[1] if len(sent) > 1 else None)
        except Exception as cause:  # the library raises nothing narrower
            raise ValueError(str(cause)) from cause
        spans = np.zeros((len(found.ids), 3), np.int32)
        for place, (index, (start, end), text) in enumerate(
            zip(found.ids, found.offsets, found.sequence_ids, strict=True)
        ):
            if text is not None:
                spans[place] = start, end, self._expected_role(index, sent[text], start, end)
        return EncodedRow(found.ids, found.type_ids, spans)

    def _tokens(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The id and span of every token, and the place at which each text's tokens start."""
        sent, text_starts = Characters.of(texts)
        trims = self._trimmer is not None
        text, added_first = without_added(sent, self._added_as_sent, trims=trims)
        for stage in self._normalisers:
            text = stage(text)
        text, added_later = without_added(text, self._added_when_normalised, trims=trims)
        for stage in splitter_stages(self._splitter, text_starts):
            text = stage(text)
        tokens = tf.concat([self._subwords.tokens(text), added_first, added_later], 0)
        # An added token that is trimmed to nothing starts at its end, which may be where the next text starts.
        order = tf.minimum(tokens[:, 1], tokens[:, 2] - 1)
        places = tf.math.top_k(-order, tf.size(order)).indices  # which keeps equal values in their order
        order = tf.gather(order, places)
        ids, starts, ends = tf.unstack(tf.gather(tokens, places), 3, axis=1)
        own_start = tf.gather(text_starts, count_up_to(text_starts, order) - 1)
        if self._trimmer:
            starts, ends = self._trimmed(
                ids, starts, ends, own_start, spares_the_first=self._trimmer["add_prefix_space"]
            )
        roles = self._roles(ids, sent, starts, ends, own_start)
        return tf.stack([ids, starts - own_start, ends - own_start, roles], 1), count_up_to(order, text_starts - 1)

    def _trimmed(
        self, ids: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, own_start: tf.Tensor, *, spares_the_first: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Spans without the spaces at either end of their tokens."""
        spaces = WHITE_SPACE + _SPACE_BYTE
        tokens = ["" if index in self._added_ids else token for index, token in enumerate(self.vocabulary)]
        leading = tf.gather(np.array([len(each) - len(each.lstrip(spaces)) for each in tokens], np.int32), ids)
        trailing = tf.gather(np.array([len(each) - len(each.rstrip(spaces)) for each in tokens], np.int32), ids)
        if spares_the_first:
            is_first = tf.equal(starts, own_start) | tf.not_equal(own_start, shifted(own_start, 1, -1))
            leading = tf.where(is_first & tf.equal(leading, 1), 0, leading)
        starts = tf.minimum(starts + leading, ends)
        return starts, tf.where(ends - own_start >= trailing, tf.maximum(ends - trailing, starts), ends)

    def _roles(
        self, ids: tf.Tensor, sent: Characters, starts: tf.Tensor, ends: tf.Tensor, own_start: tf.Tensor
    ) -> tf.Tensor:
        if self._marks_subwords:
            sizes = tf.gather(np.array([len(token) for token in self.vocabulary], np.int32), ids)
            continues = tf.not_equal(sizes, ends - starts)
        else:
            is_space = tf.equal(sent.codes, ord(" "))
            at_or_after_a_space = tf.concat([[False], is_space | sent.after(is_space, False)], 0)
            continues = (starts > own_start) & ~tf.gather(at_or_after_a_space, starts)
        if self._subwords.unknown is not None:
            continues &= tf.not_equal(ids, self._subwords.unknown)
        return tf.where(continues, CONTINUES_A_WORD, STARTS_A_WORD)

    def _expected_role(self, index: int, text: str, start: int, end: int) -> int:
        """As the token classification pipeline of `transformers` tells the start of a word from the rest."""
        if index == self._subwords.unknown:
            return STARTS_A_WORD
        if self._marks_subwords:
            continues = len(self.vocabulary[index]) != end - start
        else:
            continues = start > 0 and " " not in text[start - 1 : start + 1]
        return CONTINUES_A_WORD if continues else STARTS_A_WORD


def _parts(library: tokenizers.Tokenizer, is_pair: bool) -> list[Part]:
    """What its post-processor makes of texts of one token each."""
    trial = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    if library.post_processor:
        trial.post_processor = library.post_processor
    found = trial.encode("a", "b" if is_pair else None)
    return [
        Part(token=index, segment=segment) if is_special else Part(text=index, segment=segment)
        for index, segment, is_special in zip(found.ids, found.type_ids, found.special_tokens_mask, strict=True)
    ]


def _trimmer(processor: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The post-processor that takes the spaces off spans, if there is one."""
    processors = processor.get("processors", [processor]) if processor else []
    return next((each for each in processors if each.get("trim_offsets")), None)
