"""The `normalizer` of a tokenizer.json, as graph ops."""

import base64
import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text
import tokenizers

from tfserve_export.signature.tokenisers.base import cannot_reproduce
from tfserve_export.signature.tokenisers.characters import (
    WHITE_SPACE,
    CharacterMap,
    Characters,
    decoded,
    every_character,
    is_among,
    literal,
    owners,
    utf8_sizes,
)

Stage = Callable[[Characters], Characters]
_CODE_BITS = 21
_WHOLE_CLUSTER_BYTES = 5  # `tokenizers` looks a cluster up as a whole only if it is no longer
_JOINERS = "\u200c\u200d\u0e33\u0eb3\uff9e\uff9f" + "".join(
    map(chr, [*range(0x1F3FB, 0x1F400), *range(0xE0020, 0xE0080)])
)
# One character or class, perhaps repeated. Such an expression means the same to RE2 as to the library's Oniguruma.
_PLAIN_EXPRESSION = re.compile(r"(\\s|\\[nrt]|[^\\^$.|?*+()\[\]{}]|\[[^\\\[\]&]+\])(\+|\{[1-9]\d?,\d*\})?")


def normaliser_stages(given: Mapping[str, Any] | None) -> list[Stage]:
    if given is None:
        return []
    match given["type"]:
        case "Sequence":
            return [stage for each in given["normalizers"] for stage in normaliser_stages(each)]
        case "BertNormalizer" | "Lowercase" | "StripAccents" | "Nmt":
            return [_one_by_one(json.dumps(given))]
        case "NFD" | "NFKD":
            return [_one_by_one(json.dumps(given)), partial(_in_normal_form, "NFD")]
        case "NFC" | "NFKC":
            return [_one_by_one(json.dumps(given)), partial(_in_normal_form, "NFC")]
        case "Precompiled":
            return [partial(_by_clusters, _precompiled(given["precompiled_charsmap"]))]
        case "Replace":
            return [partial(_replaced, expression_of(given["pattern"]), given["content"])]
        case "Prepend":
            return [lambda text: text.with_prefix(given["prepend"], text.is_first)]
        case "Strip":
            return [partial(_stripped, left=given["strip_left"], right=given["strip_right"])]
    raise cannot_reproduce(f"the normalizer {given['type']}")


def expression_of(pattern: Mapping[str, str]) -> str:
    """For RE2."""
    if pattern.get("String"):
        return literal(pattern["String"])
    if not _PLAIN_EXPRESSION.fullmatch(pattern.get("Regex", "")):
        raise cannot_reproduce(f"the pattern {json.dumps(pattern)}")
    return pattern["Regex"].replace(r"\s", f"[{literal(WHITE_SPACE)}]")


def _in_the_library(given: Mapping[str, Any]) -> Callable[[str], str]:
    whole = {"normalizer": given, "model": {"type": "WordLevel", "vocab": {}, "unk_token": ""}}
    return tokenizers.Tokenizer.from_str(json.dumps(whole)).normalizer.normalize_str


@cache
def _one_by_one(given: str) -> CharacterMap:
    return CharacterMap.probing(_in_the_library(json.loads(given)))


@cache
def _of_category(*categories: str) -> str:
    return "".join(each for each in every_character() if unicodedata.category(each) in categories)


def _in_normal_form(form: str, text: Characters) -> Characters:
    """Orders and composes each letter with the marks after it, or with the rest of its Hangul syllable."""
    joining = _of_category("Mn", "Mc", "Me") + "".join(map(chr, range(0x1160, 0x1200)))
    clusters, old_splits = text.split_before(~is_among(text.codes, joining)).strings()
    is_alone = tf.equal(old_splits[1:] - old_splits[:-1], 1)
    splits, codes = decoded(tf.where(is_alone, clusters, tensorflow_text.normalize_utf8(clusters, form)))
    cluster = owners(splits)
    places = tf.range(splits[-1]) + tf.gather(old_splits - splits, cluster)
    return replace(text.at(tf.minimum(places, tf.gather(old_splits[1:] - 1, cluster))), codes=codes)


@cache
def _precompiled(charsmap: str) -> CharacterMap:
    """SentencePiece's rules. That for several characters is under a key that joins their codes."""
    change = _in_the_library({"type": "Precompiled", "precompiled_charsmap": charsmap})
    by_key = {}
    for cluster in _short_keys(base64.b64decode(charsmap)):
        if len(cluster) > 1:
            key = sum(ord(each) << (_CODE_BITS * place) for place, each in enumerate(reversed(cluster)))
            by_key[key] = tuple(map(ord, change(cluster)))
    return CharacterMap.probing(change, {key + 1: CharacterMap.UNCHANGED for key in by_key} | by_key)


def _short_keys(charsmap: bytes) -> list[str]:
    """The rules are a double-array trie over bytes, after its size. This walks it one level at a time."""
    units = np.frombuffer(charsmap, "<u4", int.from_bytes(charsmap[:4], "little") // 4, offset=4).astype(np.int64)
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    labels, is_key = units & 0x800000FF, units & 0x100 > 0
    every_byte = np.arange(1, 256)
    level, keys = [(b"", 0)], []
    for _ in range(_WHOLE_CLUSTER_BYTES):
        children = np.array([node ^ offsets[node] for _, node in level], np.int64)[:, None] ^ every_byte
        found = np.argwhere(labels[children] == every_byte)
        level = [(level[parent][0] + bytes([every_byte[byte]]), children[parent, byte]) for parent, byte in found]
        keys += [key.decode() for key, node in level if is_key[node]]
    return keys


def _by_clusters(rules: CharacterMap, text: Characters) -> Characters:
    """As `tokenizers` does, a short grapheme cluster gives way as a whole to the rule for its shortest start."""
    controls = set(_of_category("Cc", "Cf", "Zl", "Zp")) - set(_JOINERS)
    extends = is_among(text.codes, _of_category("Mn", "Mc", "Me") + _JOINERS)
    joins = extends & ~text.before(is_among(text.codes, controls), True)
    joins |= tf.equal(text.codes, ord("\n")) & tf.equal(text.before(text.codes, 0), ord("\r"))
    clusters = text.split_before(~joins)
    is_short = tf.math.segment_sum(utf8_sizes(text.codes), clusters.pieces) <= _WHOLE_CLUSTER_BYTES
    heads_a_short_one = clusters.is_first & tf.gather(is_short, clusters.pieces)
    keys = following = tf.cast(text.codes, tf.int64)
    longer = keys
    for _ in range(2):  # a short cluster has at most three characters
        following = clusters.after(following, 0)
        longer = longer * 2**_CODE_BITS + following
        keys = tf.where(heads_a_short_one & ~rules.changes(keys) & rules.changes(longer), longer, keys)
    is_replaced = tf.math.segment_max(tf.cast(heads_a_short_one & rules.changes(keys), tf.int32), clusters.pieces)
    is_kept = clusters.is_first | tf.equal(tf.gather(is_replaced, clusters.pieces), 0)
    return rules(text.only(is_kept), tf.boolean_mask(keys, is_kept))


def _replaced(expression: str, content: str, text: Characters) -> Characters:
    """The content takes the place of a match's last character."""
    parts, strings = text.split_around(expression)
    is_matched = tf.gather(tf.strings.regex_full_match(strings, expression), parts.pieces)
    is_kept = ~parts.after(is_matched, False)
    return text.only(is_kept).with_content(content, tf.boolean_mask(is_matched, is_kept))


def _stripped(text: Characters, *, left: bool, right: bool) -> Characters:
    is_solid = tf.cast(~is_among(text.codes, WHITE_SPACE), tf.int32)
    so_far = tf.cumsum(is_solid)
    before_the_piece = tf.gather(tf.math.segment_min(so_far - is_solid, text.pieces), text.pieces)
    with_the_piece = tf.gather(tf.math.segment_max(so_far, text.pieces), text.pieces)
    is_leading, is_trailing = tf.equal(so_far, before_the_piece), tf.equal(so_far - is_solid, with_the_piece)
    return text.only(~((is_leading & left) | (is_trailing & right)))
