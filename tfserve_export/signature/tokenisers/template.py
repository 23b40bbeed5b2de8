"""Cut a text or a pair to length, and put the special tokens around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.signature.tokenisers.base import Encoded
from tfserve_export.signature.tokenisers.characters import owners, splits_of

CANNOT_BE_CUT = "The text that the tokeniser never cuts leaves no room for the other"


@dataclass(frozen=True)
class Part:
    """A special token, or else the tokens of the text with that number."""

    token: int | None = None
    text: int = 0
    segment: int = 0


@dataclass(frozen=True)
class Template:
    parts: Sequence[Part]
    keeps_the_end: bool = False
    only_cut: int | None = None  # the number of the one text that may be cut; otherwise the longer is cut first

    def room(self, max_tokens: int) -> int:
        special = sum(part.token is not None for part in self.parts)
        if max_tokens <= special:
            raise InputError(f"input.max_tokens is {max_tokens}, but the tokeniser adds {special} tokens of its own.")
        return max_tokens - special

    def apply(self, texts: Sequence[tuple[tf.Tensor, tf.Tensor]], max_tokens: int) -> Encoded:
        """Each text is its tokens, and where each row's start. A token is its id, and then perhaps its span."""
        lengths = [splits[1:] - splits[:-1] for _, splits in texts]
        kept = self._kept(lengths, self.room(max_tokens))
        width, one_each = texts[0][0].shape[1], tf.ones_like(lengths[0])
        # Each part of each row is a run in one pool of tokens.
        pool, run_starts, run_sizes, pooled = [], [], [], 0
        for part in self.parts:
            if part.token is None:
                tokens, splits = texts[part.text]
                size = kept[part.text]
                start = splits[1:] - size if self.keeps_the_end else splits[:-1]
            else:
                tokens, size, start = tf.constant([[part.token] + [0] * (width - 1)]), one_each, 0 * one_each
            pool.append(tokens)
            run_starts.append(pooled + start)
            run_sizes.append(size)
            pooled += tf.shape(tokens)[0]
        starts, sizes = (tf.reshape(tf.stack(each, 1), [-1]) for each in (run_starts, run_sizes))
        splits = splits_of(sizes)
        run = owners(splits)
        tokens = tf.gather(tf.concat(pool, 0), tf.range(splits[-1]) + tf.gather(starts - splits[:-1], run))
        segments = tf.gather([part.segment for part in self.parts], run % len(self.parts))
        return Encoded(tf.add_n(run_sizes), tokens[:, 0], segments, tokens[:, 1:] if width > 1 else None)

    def _kept(self, lengths: Sequence[tf.Tensor], room: int) -> list[tf.Tensor]:
        if len(lengths) == 1:
            return [tf.minimum(lengths[0], room)]
        first, second = lengths
        if self.only_cut is not None:
            whole = lengths[1 - self.only_cut]
            fits = tf.reduce_all((whole < room) | (first + second <= room))
            with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[CANNOT_BE_CUT])]):
                cut = tf.minimum(lengths[self.only_cut], room - whole)
            return [whole, cut] if self.only_cut else [cut, whole]
        shorter = tf.minimum(tf.minimum(first, second), room // 2)
        longer = tf.minimum(tf.maximum(first, second), room - shorter)
        return [tf.where(first > second, longer, shorter), tf.where(first > second, shorter, longer)]
