"""`input.vocab`: BERT's tokeniser, from its list of tokens alone."""

from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from tfserve_export.config.inputs import TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.data.vocabulary import read_vocabulary
from tfserve_export.signature.tokenisers.base import Encoded, EncodedRow, Tokeniser
from tfserve_export.signature.tokenisers.settings import tokeniser_settings
from tfserve_export.signature.tokenisers.wordpiece import WordPiece


class PlainVocabulary(Tokeniser):
    def __init__(self, given: TextSettings) -> None:
        assert given.vocab
        if given.pair:
            raise InputError("input.pair needs input.tokenizer. Name the vocab.txt there, in place of input.vocab.")
        self.vocabulary = read_vocabulary(given.vocab)
        settings, self.questions = tokeniser_settings(given, self.vocabulary)
        if given.truncating:
            settings = replace(settings, keeps_the_end=given.truncating == "pre")
        self._settings, self._by_length = settings, dict[int, WordPiece]()
        ids = {token: index for index, token in enumerate(self.vocabulary)}
        self.padding, self.unknown = ids[settings.padding], ids[settings.unknown]
        self.words = [token for token in self.vocabulary if not token.startswith(("[", "<"))] or ["word"]
        self.stated_lengths = {settings.max_tokens: "its files"} if settings.max_tokens else {}
        self.stay_text = (*settings.frame, settings.padding, settings.unknown)
        self.odd_texts = [f"a{settings.mask}, {settings.mask.lower()}"] if settings.mask else []

    def __str__(self) -> str:
        return str(self._settings)

    def encode(self, texts: Sequence[tf.Tensor], max_tokens: int) -> Encoded:
        ids = self._cutting_at(max_tokens).tokenize(texts[0])
        return Encoded(tf.cast(ids.row_lengths(), tf.int32), ids.values, tf.zeros_like(ids.values))

    def expected(self, texts: Sequence[bytes], max_tokens: int) -> EncodedRow:
        ids = self._cutting_at(max_tokens).expected_ids(texts[0])
        return EncodedRow(ids, [0] * len(ids))

    def _cutting_at(self, max_tokens: int) -> WordPiece:
        if max_tokens not in self._by_length:
            self._by_length[max_tokens] = WordPiece(self.vocabulary, self._settings, max_tokens)
        return self._by_length[max_tokens]
