"""BERT's tokeniser, once as graph ops and once in plain Python.

TensorFlow Text's own BertTokenizer folds case by NFKC, which makes "ss" of "ß". Models were trained without that, so
only the splitting of words into pieces, and the decomposition of accents, are left to its ops.
"""

import string
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

import tensorflow as tf

from tfserve_export.core.extras import needs_extra
from tfserve_export.signature.tokenisers.base import NOT_UTF8
from tfserve_export.signature.tokenisers.settings import TokeniserSettings

_LONGEST_WORD = 100  # characters; a longer one is unknown
_LONGEST_WORD_BYTES = 4 * _LONGEST_WORD
_IDEOGRAPHS = [
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)),
    *((0x2A700, 0x2B73F), (0x2B740, 0x2B81F), (0x2B820, 0x2CEAF), (0x2F800, 0x2FA1F)),
]
_SPACES = r"[\t\n\r\p{Z}]"
_DROPPED = r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]"
_PUNCTUATION = r"[:punct:]\p{P}"
_IDEOGRAPH_RANGES = "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in _IDEOGRAPHS)
# Stands for the mask token in the graph. It is white space, so none is left in a text by then, and it splits no word.
_MASK_MARK = "\N{OGHAM SPACE MARK}"


class WordPiece:
    def __init__(self, vocabulary: Sequence[str], settings: TokeniserSettings, max_tokens: int) -> None:
        self._settings = settings
        self._ids = {token: index for index, token in enumerate(vocabulary)}
        # Of two equal tokens the later one counts. No word holds a space, so the earlier one can never match.
        self._distinct = [each if self._ids[each] == index else f" {index}" for index, each in enumerate(vocabulary)]
        if settings.mask:
            self._distinct = [f" {each}" if each == _MASK_MARK else each for each in self._distinct]
            self._distinct[self._ids[settings.mask]] = _MASK_MARK
        self._frame = [self._ids[each] for each in settings.frame]
        self._room = max_tokens - len(self._frame)
        self._kept = slice(-self._room, None) if settings.keeps_the_end and self._room else slice(self._room)
        self.padding = self._ids[settings.padding]

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        with needs_extra("text"):
            import tensorflow_text

        is_valid = tf.reduce_all(tf.equal(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", "ignore"), texts))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=is_valid, data=[NOT_UTF8])]):
            texts = tf.strings.regex_replace(texts, _SPACES, " ")
        settings = self._settings
        if settings.mask:
            texts = tf.strings.regex_replace(texts, rf"\Q{settings.mask}\E", f" {_MASK_MARK} ")
        texts = tf.strings.regex_replace(texts, _DROPPED, "")
        if settings.strip_accents:
            texts = tf.strings.regex_replace(tensorflow_text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        if settings.lowercase:
            texts = tf.strings.lower(tf.strings.regex_replace(texts, "Σ", "\N{GREEK SMALL LETTER SIGMA}"), "utf-8")
        by_themselves = f"[{_PUNCTUATION}{_IDEOGRAPH_RANGES if settings.splits_ideographs else ''}]"
        words = tf.strings.split(tf.strings.regex_replace(texts, by_themselves, r" \0 "))[:, self._kept]
        is_too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > _LONGEST_WORD
        splitter = tensorflow_text.FastWordpieceTokenizer(
            self._distinct,
            max_bytes_per_word=_LONGEST_WORD_BYTES,
            token_out_type=tf.int64,
            unknown_token=settings.unknown,
            no_pretokenization=True,
        )
        pieces = splitter.tokenize(tf.where(is_too_long, "?" * (_LONGEST_WORD_BYTES + 1), words.values))
        ids = words.with_values(pieces).merge_dims(1, 2)[:, self._kept]
        if not self._frame:
            return ids
        first, last = (tf.fill([tf.size(texts), 1], tf.constant(each, tf.int64)) for each in self._frame)
        return tf.concat([first, ids, last], 1)

    def expected_ids(self, data: bytes) -> list[int]:
        try:
            text = data.decode()
        except UnicodeDecodeError as cause:
            raise ValueError(NOT_UTF8) from cause
        most = None if self._settings.keeps_the_end else self._room
        ids = list(islice(self._unframed_ids(text), most))
        ids = ids[max(len(ids) - self._room, 0) :]
        return self._frame[:1] + ids + self._frame[1:]

    def _unframed_ids(self, text: str) -> Iterator[int]:
        mask = self._settings.mask
        for place, part in enumerate(text.split(mask) if mask else [text]):
            if mask and place:
                yield self._ids[mask]
            for word in self._words(part):
                yield from self._pieces(word)

    def _words(self, text: str) -> Iterator[str]:
        word = ""
        for character in self._characters(text + " "):
            kind = unicodedata.category(character)
            is_space = character in "\t\n\r" or kind.startswith("Z")
            is_ideograph = self._settings.splits_ideographs and any(
                low <= ord(character) <= high for low, high in _IDEOGRAPHS
            )
            if is_space or is_ideograph or kind.startswith("P") or character in string.punctuation:
                yield from filter(None, [word, "" if is_space else character])
                word = ""
            elif len(word) <= _LONGEST_WORD:
                word += character

    def _characters(self, text: str) -> Iterator[str]:
        strips, lowers = self._settings.strip_accents, self._settings.lowercase
        for character in unicodedata.normalize("NFD", text) if strips else text:
            kind = unicodedata.category(character)
            is_control = kind in ("Cc", "Cf", "Co") and character not in "\t\n\r"
            if not (is_control or character == "\N{REPLACEMENT CHARACTER}" or (strips and kind == "Mn")):
                yield from character.lower() if lowers else character

    def _pieces(self, word: str) -> list[int]:
        """The longest known start, again and again. If that gets stuck, the whole word is unknown."""
        ids: list[int] = []
        while word:
            mark = "##" if ids else ""
            end = next((end for end in range(len(word), 0, -1) if mark + word[:end] in self._ids), None)
            if end is None or len(word) > _LONGEST_WORD:
                return [self._ids[self._settings.unknown]]
            ids.append(self._ids[mark + word[:end]])
            word = word[end:]
        return ids
