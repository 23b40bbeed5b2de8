"""Keras's `Tokenizer`, by word or by character. The proof holds it to tf_keras's own class."""

import json
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing
from tfserve_export.data.pickles import read_pickle, starts_a_pickle
from tfserve_export.sources.keras_internals import TOKENIZER_HOMES

_KEYS = ("num_words", "filters", "lower", "split", "char_level", "oov_token")


def is_keras_tokeniser(file: Path) -> bool:
    """Its JSON starts with its class's name, and no other tokeniser comes as a pickle."""
    if not file.is_file():
        return False
    start = _start_of(file)
    return starts_a_pickle(start) or (b"class_name" in start and b"Tokenizer" in start)


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(200)


class KerasWords:
    def __init__(self, file: Path) -> None:
        from tf_keras.preprocessing.text import Tokenizer

        stated = _stated_in(file)
        if stated.get("analyzer"):
            raise InputError(f"input.tokenizer: {file} has an analyzer, which is Python and cannot run in a graph.")
        if missing := [key for key in ("word_index", "lower", "split", "filters") if stated.get(key) is None]:
            raise InputError(f"input.tokenizer: {file} is no fitted Tokenizer of Keras: it has no {listing(missing)}.")
        self._own = Tokenizer(**{key: stated[key] for key in _KEYS if key in stated})
        self._own.word_index = index = {str(word): int(number) for word, number in stated["word_index"].items()}
        limit = self._own.num_words or sys.maxsize
        self.ids = {word: number for word, number in index.items() if number < limit}  # of the words that it keeps
        self._unknown = index.get(self._own.oov_token, -1)
        if not self.ids or not self._own.split:
            raise InputError(f"input.tokenizer: {file} knows no words. Save it after fit_on_texts.")

    @property
    def separator(self) -> str:
        return "" if self._own.char_level else self._own.split

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        tokens = self._split(_lowered(texts) if self._own.lower else _valid(texts))
        table = tf.lookup.KeyValueTensorInitializer(list(self.ids), list(self.ids.values()), tf.string, tf.int64)
        ids = tokens.with_flat_values(tf.lookup.StaticHashTable(table, self._unknown).lookup(tokens.flat_values))
        return tf.ragged.boolean_mask(ids, ids >= 0)

    def expected_ids(self, text: bytes) -> list[int]:
        return self._own.texts_to_sequences([text.decode()])[0]

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self._own.char_level:
            return tf.strings.unicode_split(texts, "UTF-8")
        if self._own.filters:
            filtered = "".join(f"\\x{{{ord(each):x}}}" for each in self._own.filters)
            texts = tf.strings.regex_replace(texts, f"[{filtered}]", self._own.split.replace("\\", "\\\\"))
        words = tf.strings.split(texts, self._own.split)
        return tf.ragged.boolean_mask(words, tf.not_equal(words, ""))


def _valid(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="strict")


def _lowered(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(_valid(texts), "utf-8")


class _Unpickled:
    """Takes a pickled Tokenizer's attributes, in place of Keras's class."""


def _stated_in(file: Path) -> dict[str, Any]:
    if starts_a_pickle(_start_of(file)):
        found = read_pickle(file, {f"{home}.text.Tokenizer": _Unpickled for home in TOKENIZER_HOMES})
        if not isinstance(found, _Unpickled):
            raise InputError(f"input.tokenizer: {file} holds a {type(found).__name__}, and no Tokenizer of Keras.")
        return vars(found)
    try:
        document = json.loads(read_text(file))
        # json.dump(tokenizer.to_json(), file), as many tutorials have it, stores the JSON as one string.
        config = (json.loads(document) if isinstance(document, str) else document)["config"]
        return config | {"word_index": json.loads(config["word_index"])}
    except (ValueError, KeyError, TypeError) as cause:
        raise InputError(f"input.tokenizer: {file} is not what Tokenizer.to_json() writes ({cause!r}).") from cause
