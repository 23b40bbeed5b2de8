"""What every tokeniser has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import Question

NOT_UTF8 = "The text is not valid UTF-8"
MOST_BYTES = 2**21
TOO_LARGE = f"The text has more than {MOST_BYTES:,} bytes"


@dataclass(frozen=True)
class Encoded:
    """A batch of texts as tokens. Each but `lengths` holds the tokens of all rows, one row after another."""

    lengths: tf.Tensor
    ids: tf.Tensor
    segments: tf.Tensor
    spans: tf.Tensor | None = None  # as signature/tokens.py describes them


@dataclass(frozen=True)
class EncodedRow:
    ids: Sequence[int]
    segments: Sequence[int]
    spans: np.ndarray | None = None


class Tokeniser(ABC):
    """Both `encode` and `expected` take one text or a pair, and cut it to `max_tokens` with the tokens around it."""

    vocabulary: Sequence[str]  # by id
    words: Sequence[str]  # of which examples are made, since any others might all be unknown to it
    padding: int | None  # None where its files name no token for that
    unknown: int = 0
    stated_lengths: dict[int, str] = {}  # where its files cut a text, and which file says so
    padded_length: int | None = None  # to which its files pad every text
    pads_the_start = False
    gives_spans = False
    odd_texts: Sequence[str] = ()  # that try what is particular to it
    stay_text: Sequence[str] = ()  # special tokens that it reads as plain text, unlike the original library
    questions: Sequence[Question] = ()

    @abstractmethod
    def encode(self, texts: Sequence[tf.Tensor], max_tokens: int) -> Encoded: ...

    @abstractmethod
    def expected(self, texts: Sequence[bytes], max_tokens: int) -> EncodedRow:
        """Raises ValueError for a text that `encode` refuses."""


def cannot_reproduce(setting: str) -> InputError:
    return InputError(
        f"input.tokenizer has {setting}, which cannot be reproduced in the graph. "
        "Leave out input=text and send token ids, or make the tokeniser a part of the model."
    )


def checked(texts: tf.Tensor) -> tf.Tensor:
    is_small = tf.reduce_all(tf.strings.length(texts) <= MOST_BYTES)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_small, data=[TOO_LARGE])]):
        valid_part = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", "ignore")
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(tf.equal(valid_part, texts)), data=[NOT_UTF8])]
    ):
        return tf.identity(texts)


def expected_checked(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise ValueError(TOO_LARGE)
    try:
        return data.decode()
    except UnicodeDecodeError as cause:
        raise ValueError(NOT_UTF8) from cause
