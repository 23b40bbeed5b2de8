"""The `pre_tokenizer` of a tokenizer.json, which splits a text into words, as graph ops."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
import tokenizers

from tfserve_export.signature.tokenisers.base import cannot_reproduce
from tfserve_export.signature.tokenisers.characters import (
    WHITE_SPACE,
    Characters,
    every_character,
    is_among,
    owners,
    shifted,
    splits_of,
    utf8_sizes,
)
from tfserve_export.signature.tokenisers.normalisers import Stage, expression_of

_CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
_PRINTABLE_BYTES = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))


def splitter_stages(given: Mapping[str, Any] | None, text_starts: tf.Tensor) -> list[Stage]:
    """`text_starts` are the origins at which the texts start."""
    if given is None:
        return []
    match given["type"], given.get("behavior"):
        case "Sequence", _:
            return [stage for each in given["pretokenizers"] for stage in splitter_stages(each, text_starts)]
        case "WhitespaceSplit", _:
            return [_at_spaces]
        case "BertPreTokenizer", _:
            return [_at_spaces, partial(_each_alone, _set_apart_by("Punctuation"))]
        case "Whitespace", _:
            return [_at_spaces, partial(_in_runs, _set_apart_by("Whitespace"))]
        case "Punctuation", "Isolated":
            return [partial(_each_alone, _set_apart_by("Punctuation"))]
        case "Digits", _:
            return [partial(_each_alone if given["individual_digits"] else _in_runs, _set_apart_by("Digits"))]
        case "Split", "Isolated" | "Removed" if not given["invert"]:
            return [partial(_around, expression_of(given["pattern"]), keeps=given["behavior"] == "Isolated")]
        case "Metaspace", _:
            return [partial(_with_marked_spaces, given, text_starts)]
        case "ByteLevel", _:
            first = [_after_a_space] if given["add_prefix_space"] else []
            return [*first, *([_as_gpt2_splits] if given["use_regex"] else []), _as_bytes]
    raise cannot_reproduce(f"the pre_tokenizer {given}")


@cache
def _set_apart_by(name: str) -> str:
    """The characters that the library splits from a letter, by its own release of Unicode."""
    pieces = getattr(tokenizers.pre_tokenizers, name)().pre_tokenize_str("a".join(every_character()))
    return "".join(piece for piece, _ in pieces if "a" not in piece)


@cache
def _of_property(name: str) -> str:
    without_others = tokenizers.normalizers.Replace(tokenizers.Regex(rf"\P{{{name}}}+"), "")
    return without_others.normalize_str(every_character())


def _at_spaces(text: Characters) -> Characters:
    is_space = is_among(text.codes, WHITE_SPACE)
    return text.split_before(is_space).only(~is_space)


def _each_alone(characters: str, text: Characters) -> Characters:
    is_one = is_among(text.codes, characters)
    return text.split_before(is_one | shifted(is_one, 1, False))


def _in_runs(characters: str, text: Characters) -> Characters:
    is_one = is_among(text.codes, characters)
    return text.split_before(tf.not_equal(is_one, shifted(is_one, 1, False)))


def _around(expression: str, text: Characters, *, keeps: bool) -> Characters:
    parts, strings = text.split_around(expression)
    return parts if keeps else parts.only(~tf.gather(tf.strings.regex_full_match(strings, expression), parts.pieces))


def _with_marked_spaces(given: Mapping[str, Any], text_starts: tf.Tensor, text: Characters) -> Characters:
    mark = ord(given["replacement"])
    text = replace(text, codes=tf.where(tf.equal(text.codes, ord(" ")), mark, text.codes))
    lacks_the_mark = text.is_first & tf.not_equal(text.codes, mark)
    if given["prepend_scheme"] == "first":
        lacks_the_mark &= tf.equal(text.origins, tf.gather(tf.gather(text_starts, owners(text_starts)), text.origins))
    if given["prepend_scheme"] != "never":
        text = text.with_prefix(given["replacement"], lacks_the_mark)
    return text.split_before(tf.equal(text.codes, mark)) if given["split"] else text


def _after_a_space(text: Characters) -> Characters:
    return text.with_prefix(" ", text.is_first & tf.not_equal(text.codes, ord(" ")))


def _as_gpt2_splits(text: Characters) -> Characters:
    """Into English contractions, and runs of letters, digits, white space or others. A run takes one space before it.

    GPT-2's regular expression looks ahead, which RE2 cannot.
    """
    is_space = is_among(text.codes, WHITE_SPACE)
    other, letter, number, space = range(4)
    kinds = tf.where(is_among(text.codes, _of_property("N")), number, tf.where(is_space, space, other))
    kinds = tf.where(is_among(text.codes, _of_property("L")), letter, kinds)
    takes_a_space = ~is_space & tf.equal(text.before(text.codes, 0), ord(" "))
    is_last_space = is_space & ~text.after(is_space, True)
    starts = (tf.not_equal(kinds, text.before(kinds, -1)) | is_last_space) & ~takes_a_space
    second = text.after(text.codes, 0)
    following = second, text.after(second, 0)
    is_apostrophe = starts & tf.equal(text.codes, ord("'"))
    for ending in _CONTRACTIONS:
        is_found = is_apostrophe
        for codes, wanted in zip(following, ending, strict=False):
            is_found &= tf.equal(codes, ord(wanted))
        starts = (starts & ~shifted(is_found, 1, False)) | shifted(is_found, len(ending) + 1, False)
    return text.split_before(starts)


def _as_bytes(text: Characters) -> Characters:
    """Each byte of UTF-8 becomes the printable character that stands for it in the vocabulary."""
    sizes = utf8_sizes(text.codes)
    splits = splits_of(sizes)
    source = owners(splits)
    text, size, place = text.at(source), tf.gather(sizes, source), tf.range(splits[-1]) - tf.gather(splits, source)
    bits = tf.bitwise.right_shift(text.codes, 6 * (size - 1 - place))
    values = tf.where(tf.equal(place, 0), tf.gather([0, 0, 0xC0, 0xE0, 0xF0], size) + bits, 0x80 + bits % 0x40)
    stand_ins = np.arange(256, dtype=np.int32)
    unprintable = np.setdiff1d(stand_ins, _PRINTABLE_BYTES)
    stand_ins[unprintable] = 256 + np.arange(len(unprintable))
    return replace(text, codes=tf.gather(stand_ins, values))
