"""The `added_tokens` of a tokenizer.json, which are found in a text before it is split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.signature.tokenisers.characters import WHITE_SPACE, Characters, count_up_to, literal, places_of

_SPACES = f"[{literal(WHITE_SPACE)}]*"
_BUCKETS = 2**62


def without_added(text: Characters, added: Sequence[Mapping[str, Any]], *, trims: bool) -> tuple[Characters, tf.Tensor]:
    """The rest of the text, and a row for each token that was found: its id, and the origins of its start and end.

    With `trims`, the white space that a token takes with it is left out of those.
    """
    if not added:
        return text, tf.zeros([0, 3], tf.int32)
    longest_first = sorted(added, key=lambda token: -len(token["content"]))
    expression = "|".join(map(_expression, longest_first))
    parts, strings = text.split_around(expression)
    is_token = tf.strings.regex_full_match(strings, expression)
    found = places_of(is_token)
    as_sent = tf.gather(strings, found)
    without_start = tf.strings.regex_replace(as_sent, f"^{_SPACES}", "")
    bare = tf.strings.regex_replace(without_start, f"{_SPACES}$", "")
    ids = ids_of(as_sent, {token["content"]: token["id"] for token in added})
    ids = tf.where(ids < 0, ids_of(bare, {token["content"].strip(WHITE_SPACE): token["id"] for token in added}), ids)
    starts = tf.gather(tf.math.segment_min(parts.origins, parts.pieces), found)
    ends = tf.gather(tf.math.segment_max(parts.origins, parts.pieces), found) + 1
    if trims:
        whole, rest, core = (tf.strings.length(each, unit="UTF8_CHAR") for each in (as_sent, without_start, bare))
        starts = tf.minimum(starts + whole - rest, ends)
        ends = tf.maximum(ends - rest + core, starts)
    return parts.only(~tf.gather(is_token, parts.pieces)), tf.stack([ids, starts, ends], 1)


def _expression(token: Mapping[str, Any]) -> str:
    return (_SPACES if token["lstrip"] else "") + literal(token["content"]) + (_SPACES if token["rstrip"] else "")


def ids_of(strings: tf.Tensor, ids: Mapping[str, int]) -> tf.Tensor:
    """-1 for a string that has none. It searches sorted hashes, since a table would have to be filled on loading."""
    known = tf.constant(list(ids))
    hashes = tf.strings.to_hash_bucket_fast(known, _BUCKETS)
    order = tf.math.top_k(-hashes, len(ids)).indices
    places = count_up_to(tf.gather(hashes, order), tf.strings.to_hash_bucket_fast(strings, _BUCKETS))
    nearest = tf.gather(order, tf.maximum(places - 1, 0))
    is_known = tf.equal(tf.gather(known, nearest), strings)
    return tf.where(is_known, tf.gather(np.array(list(ids.values()), np.int32), nearest), -1)
