"""The `model` of a tokenizer.json, which splits words into tokens, on the kernels of TensorFlow Text."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from tfserve_export.signature.tokenisers.added import ids_of
from tfserve_export.signature.tokenisers.base import cannot_reproduce
from tfserve_export.signature.tokenisers.characters import Characters, count_up_to, is_among, owners, splits_of

_PIECE = ModelProto.SentencePiece
_UNKNOWN_MARK = "\U0010fffd"  # a private character, which stands for any that the vocabulary lacks
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# The kernel adds scores in float32. Multiples of this add up exactly, so equal sums tie as they do in the library.
_SCORE_STEP = 2.0**-16
Found = tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]  # for each word: ids, and their first and end bytes


class Subwords(ABC):
    unknown: int | None

    def tokens(self, text: Characters) -> tf.Tensor:
        """A row for each token: its id, and the origins of its start and end."""
        text = self._prepared(text)
        words, _ = text.strings()
        ids, starts, ends = self._split(words)
        word = owners(tf.cast(ids.row_splits, tf.int32))
        word_bytes = splits_of(tf.strings.length(words))
        splits, _, in_word = tf.raw_ops.UnicodeDecodeWithOffsets(input=words, input_encoding="UTF-8")
        character_bytes = tf.cast(in_word, tf.int32) + tf.gather(word_bytes, owners(tf.cast(splits, tf.int32)))

        def origin_of(byte_in_word: tf.Tensor) -> tf.Tensor:
            byte = tf.minimum(tf.gather(word_bytes, word) + byte_in_word, tf.gather(word_bytes[1:], word) - 1)
            return tf.gather(text.origins, count_up_to(character_bytes, byte) - 1)

        first, end = tf.cast(starts.values, tf.int32), tf.cast(ends.values, tf.int32)
        return tf.stack([tf.cast(ids.values, tf.int32), origin_of(first), origin_of(tf.maximum(end - 1, first)) + 1], 1)

    def _prepared(self, text: Characters) -> Characters:
        return text

    @abstractmethod
    def _split(self, words: tf.Tensor) -> Found: ...


class WordPieces(Subwords):
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given, self.unknown = given, _unknown_id(given)
        self._tokens = [token for token in given["vocab"] if token]
        self._ids = np.array([given["vocab"][token] for token in self._tokens], np.int32)

    def _split(self, words: tf.Tensor) -> Found:
        longest = self._given["max_input_chars_per_word"]
        kernel = tensorflow_text.FastWordpieceTokenizer(
            self._tokens,
            suffix_indicator=self._given["continuing_subword_prefix"],
            max_bytes_per_word=4 * longest,
            unknown_token=self._given["unk_token"],
            no_pretokenization=True,
        )
        # The kernel counts bytes and the library characters, so a word that is too long is made so for both.
        is_too_long = tf.strings.length(words, unit="UTF8_CHAR") > longest
        places, starts, ends = kernel.tokenize_with_offsets(tf.where(is_too_long, words + "?" * 4 * longest, words))
        return places.with_values(tf.gather(self._ids, places.values)), starts, ends


class WholeWords(Subwords):
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._ids, self.unknown = given["vocab"], _unknown_id(given)

    def _split(self, words: tf.Tensor) -> Found:
        ids = ids_of(words, self._ids)
        columns = tf.where(ids < 0, self.unknown, ids), tf.zeros_like(ids), tf.strings.length(words)
        splits = tf.range(tf.size(words) + 1)
        ids, starts, ends = (tf.RaggedTensor.from_row_splits(each, splits, validate=False) for each in columns)
        return ids, starts, ends


class _OnSentencePiece(Subwords):
    """Restates a model as one of SentencePiece that leaves the text as it is."""

    def __init__(self, kind: int, scores: Mapping[str, float], ids: Mapping[str, int], *, has_bytes: bool) -> None:
        model = ModelProto(trainer_spec={"model_type": kind, "byte_fallback": has_bytes})
        spec = model.normalizer_spec
        spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False
        model.pieces.add(piece=2 * _UNKNOWN_MARK, type=_PIECE.UNKNOWN)
        as_bytes = _BYTE_TOKENS if has_bytes else []
        if missing := [token for token in as_bytes if token not in ids]:
            raise cannot_reproduce(f"byte_fallback without the token {missing[0]}")
        for token in as_bytes:
            model.pieces.add(piece=token, type=_PIECE.BYTE)
        for token, score in scores.items():
            if token and "\0" not in token and not (has_bytes and token in as_bytes):
                model.pieces.add(piece=token, score=score)
        self._model = model.SerializeToString()
        self._ids = np.array([self.unknown or 0, *(ids[each.piece] for each in model.pieces[1:])], np.int32)

    def _split(self, words: tf.Tensor) -> Found:
        places, starts, ends = tensorflow_text.SentencepieceTokenizer(self._model).tokenize_with_offsets(words)
        return places.with_values(tf.gather(self._ids, places.values)), starts, ends


class Unigram(_OnSentencePiece):
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.unknown = given["unk_id"]
        if self.unknown is None:
            raise cannot_reproduce("a Unigram model without an unk_id")
        scores = {token: round(score / _SCORE_STEP) * _SCORE_STEP for token, score in given["vocab"]}
        ids = {token: index for index, (token, _) in enumerate(given["vocab"])}
        super().__init__(TrainerSpec.UNIGRAM, scores, ids, has_bytes=given["byte_fallback"])


class BytePairs(_OnSentencePiece):
    """The library ranks pairs, and the kernel ranks what they merge into.

    Those agree if each token has the rank of the last merge of its own text. Wherever two tokens that spell it lie side
    by side, they were merged as that text alone is, so they are that very pair.
    """

    def __init__(self, given: Mapping[str, Any], library: tokenizers.models.Model) -> None:
        for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
            if given.get(key):
                raise cannot_reproduce(f"a BPE model with {key}={given[key]}")
        ids = dict(given["vocab"])
        self.unknown = None if given["unk_token"] is None else _unknown_id(given)
        self._alphabet = [token for token in ids if len(token) == 1]
        self._is_left_to_the_kernel = given["byte_fallback"] or (given["fuse_unk"] and self.unknown is not None)
        ranks = {(left, right): rank for rank, (left, right) in enumerate(given["merges"])}
        merges = defaultdict(list)
        for (left, right), rank in ranks.items():
            merges[left + right].append(rank)
        scores = dict.fromkeys(self._alphabet, 0.0)
        for token, own in merges.items():
            if [each.value for each in library.tokenize(token)] == [token]:
                scores[token] = -(own[0] if len(own) == 1 else _last_rank(token, ranks))
        if self.unknown is not None:
            scores[_UNKNOWN_MARK], ids[_UNKNOWN_MARK] = 0, self.unknown
        super().__init__(TrainerSpec.BPE, scores, ids, has_bytes=given["byte_fallback"])

    def _prepared(self, text: Characters) -> Characters:
        if self._is_left_to_the_kernel:
            return text
        is_known = is_among(text.codes, self._alphabet)
        if self.unknown is None:
            return text.only(is_known)
        return replace(text, codes=tf.where(is_known, text.codes, ord(_UNKNOWN_MARK)))


def subwords_of(given: Mapping[str, Any], library: tokenizers.models.Model) -> Subwords:
    match given["type"]:
        case "WordPiece":
            return WordPieces(given)
        case "WordLevel":
            return WholeWords(given)
        case "BPE":
            return BytePairs(given, library)
        case "Unigram":
            return Unigram(given)
    raise cannot_reproduce(f"the model {given['type']}")


def _unknown_id(given: Mapping[str, Any]) -> int:
    if given["unk_token"] not in given["vocab"]:
        raise cannot_reproduce(f"the unk_token {given['unk_token']} outside its vocabulary")
    return given["vocab"][given["unk_token"]]


def _last_rank(token: str, ranks: Mapping[tuple[str, str], int]) -> int:
    parts: Sequence[str] = token
    rank = 0
    while len(parts) > 1:
        rank, at = min((ranks[pair], at) for at, pair in enumerate(pairwise(parts)) if pair in ranks)
        parts = [*parts[:at], parts[at] + parts[at + 1], *parts[at + 2 :]]
    return rank
