"""A batch of texts as one flat list of characters, each of which remembers where it came from.

Every stage of a tokeniser is then a few ops on vectors, whose time is linear in the length of the texts.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import tensorflow as tf
import tensorflow_text

WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_PRIVATE = 0x10FFFC
_ITSELF = -1  # in a replacement, the character that is replaced


@dataclass(frozen=True)
class Characters:
    codes: tf.Tensor
    origins: tf.Tensor  # the place of each among all the characters that were sent
    pieces: tf.Tensor  # a number that rises from one piece of text to the next; no token spans two

    @classmethod
    def of(cls, texts: tf.Tensor) -> tuple["Characters", tf.Tensor]:
        """Each text is one piece. Also gives the origin at which each starts, and that at which the last ends."""
        splits, codes = decoded(texts)
        return cls(codes, tf.range(tf.size(codes)), owners(splits)), splits

    @property
    def is_first(self) -> tf.Tensor:
        """In its piece."""
        return tf.not_equal(self.pieces, shifted(self.pieces, 1, -1))

    def before(self, values: tf.Tensor, otherwise: int | bool) -> tf.Tensor:
        """For each character, the value of the one before it in its piece."""
        return tf.where(self.is_first, tf.constant(otherwise, values.dtype), shifted(values, 1, otherwise))

    def after(self, values: tf.Tensor, otherwise: int | bool) -> tf.Tensor:
        is_last = shifted(self.is_first, -1, True)
        return tf.where(is_last, tf.constant(otherwise, values.dtype), shifted(values, -1, otherwise))

    def at(self, places: tf.Tensor) -> "Characters":
        return Characters(*(tf.gather(each, places) for each in (self.codes, self.origins, self.pieces)))

    def only(self, is_kept: tf.Tensor) -> "Characters":
        return self.at(places_of(is_kept))

    def split_before(self, starts_a_piece: tf.Tensor) -> "Characters":
        """The pieces of the result are numbered from 0, without gaps."""
        return replace(self, pieces=tf.cumsum(tf.cast(starts_a_piece | self.is_first, tf.int32)) - 1)

    def replaced(self, entries: tf.Tensor, replacements: Sequence[Sequence[int]]) -> "Characters":
        """Each character gives way to the replacement that its entry numbers."""
        sizes = np.array([len(each) for each in replacements], np.int32)
        splits = splits_of(tf.gather(sizes, entries))
        sources = owners(splits)
        to_table = tf.gather(sizes.cumsum(dtype=np.int32) - sizes, entries) - splits[:-1]
        table = np.array([code for each in replacements for code in each], np.int32)
        codes = tf.gather(table, tf.range(splits[-1]) + tf.gather(to_table, sources))
        old = self.at(sources)
        return replace(old, codes=tf.where(tf.equal(codes, _ITSELF), old.codes, codes))

    def with_prefix(self, prefix: str, is_wanted: tf.Tensor) -> "Characters":
        return self.replaced(tf.cast(is_wanted, tf.int32), [[_ITSELF], [*map(ord, prefix), _ITSELF]])

    def with_content(self, content: str, is_wanted: tf.Tensor) -> "Characters":
        return self.replaced(tf.cast(is_wanted, tf.int32), [[_ITSELF], [*map(ord, content)]])

    def strings(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The text of each piece, and the places at which the pieces start and the last ends."""
        splits = tf.concat([places_of(self.is_first), [tf.size(self.codes)]], 0)
        return tf.raw_ops.UnicodeEncode(input_values=self.codes, input_splits=splits, output_encoding="UTF-8"), splits

    def split_around(self, pattern: str) -> tuple["Characters", tf.Tensor]:
        """With each match of that regular expression as a piece. Also gives the text of each piece."""
        # The kernel takes a NUL for the end of the text.
        texts, _ = replace(self, codes=tf.where(tf.equal(self.codes, 0), _PRIVATE, self.codes)).strings()
        parts = tensorflow_text.regex_split(texts, pattern, keep_delim_regex_pattern=pattern).values
        return replace(self, pieces=owners(splits_of(tf.strings.length(parts, unit="UTF8_CHAR")))), parts


class CharacterMap:
    """Replaces each character by some others. A key stands for all those up to the next key."""

    UNCHANGED = (_ITSELF,)

    def __init__(self, by_key: Mapping[int, tuple[int, ...]]) -> None:
        """Every key that is not a character's code must be followed by one whose replacement is UNCHANGED."""
        self._starts: list[int] = []
        self._replacements: list[tuple[int, ...]] = []
        for key in sorted(by_key):
            if not self._replacements or by_key[key] != self._replacements[-1]:
                self._starts.append(key)
                self._replacements.append(by_key[key])

    @classmethod
    def probing(cls, change: Callable[[str], str], others: Mapping[int, tuple[int, ...]] = {}) -> "CharacterMap":
        """Does to each character what `change` does to it alone, and so follows its library's release of Unicode."""
        by_key = dict(others)
        for character in every_character():
            changed = change(character)
            if changed == character:
                by_key[ord(character)] = cls.UNCHANGED
            else:
                by_key[ord(character)] = tuple(_ITSELF if each == character else ord(each) for each in changed)
        return cls(by_key)

    def changes(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.gather(np.array([each != self.UNCHANGED for each in self._replacements]), self._entries(keys))

    def __call__(self, text: Characters, keys: tf.Tensor | None = None) -> Characters:
        return text.replaced(self._entries(text.codes if keys is None else keys), self._replacements)

    def _entries(self, keys: tf.Tensor) -> tf.Tensor:
        return count_up_to(tf.constant(np.array(self._starts, np.int64)), tf.cast(keys, tf.int64)) - 1


@cache
def every_character() -> str:
    """Of the planes that are empty or private, and so alike throughout, only those where that begins and ends."""
    in_use = *range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)
    return "".join(map(chr, (*in_use, 0xF0000, 0xFFFFE, 0x100000, 0x10FFFE)))


def is_among(codes: tf.Tensor, characters: Iterable[str]) -> tf.Tensor:
    members = np.array(sorted(set(map(ord, characters))), np.int32)
    edges = np.setxor1d(members, members + 1)  # at which a run of members starts or is over
    return tf.equal(count_up_to(tf.constant(edges), codes) % 2, 1)


def utf8_sizes(codes: tf.Tensor) -> tf.Tensor:
    return count_up_to(tf.constant([0, 0x80, 0x800, 0x10000]), codes)


def literal(text: str) -> str:
    """A regular expression that matches only that text."""
    return "".join(rf"\x{{{ord(each):X}}}" for each in text)


def decoded(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)


def count_up_to(ascending: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """For each value, how many of `ascending` are no greater. Unlike tf.searchsorted, it takes empty vectors."""
    return tf.raw_ops.UpperBound(sorted_inputs=ascending[tf.newaxis], values=values[tf.newaxis])[0]


def splits_of(sizes: tf.Tensor) -> tf.Tensor:
    return tf.concat([[0], tf.cumsum(sizes)], 0)


def owners(splits: tf.Tensor) -> tf.Tensor:
    """The number of the run that each place is in. tf.repeat would need memory for the longest run times all runs."""
    return count_up_to(splits, tf.range(splits[-1])) - 1


def places_of(is_chosen: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(is_chosen), [-1]), tf.int32)


def shifted(values: tf.Tensor, by: int, fill: int | bool) -> tf.Tensor:
    """Moved towards the end, or with a negative `by` towards the start."""
    filling = tf.constant([fill] * abs(by), values.dtype)
    return tf.concat([filling, values], 0)[:-by] if by > 0 else tf.concat([values, filling], 0)[-by:]
