"""Which tokens of a padded row are real, and what follows from that for outputs with a value for each token."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors

# As KerasHub, Hugging Face and the TensorFlow Model Garden call a text model's inputs.
ID_NAMES = ("token_ids", "input_ids", "input_word_ids")
MASK_NAMES = ("padding_mask", "attention_mask", "input_mask")
SEGMENT_NAMES = ("segment_ids", "token_type_ids", "input_type_ids")
REAL = "/real tokens"  # the key under which a head finds them, beside the model's outputs
# The same for [rows, tokens, 3]: the character of the text at which each token starts, that before which it ends, and
# its role. Padding and the tokens that a template adds are all zeros.
SPANS = "/token spans"
STARTS_A_WORD, CONTINUES_A_WORD = 1, 2


@dataclass(frozen=True)
class Tokens:
    alias: str  # the model's input that tells
    padding: int = 0  # its value where a token is not real
    axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of each output that grows with our padding
    most_with_spans: int | None = None  # where the input gives SPANS: the most tokens that a row can have
    pads_only_the_end: bool = False  # whether a real token may have the value of padding, if another follows it

    def real(self, inputs: Tensors) -> tf.Tensor:
        differs = tf.not_equal(inputs[self.alias], tf.cast(self.padding, inputs[self.alias].dtype))
        return tf.cumsum(tf.cast(differs, tf.int32), 1, reverse=True) > 0 if self.pads_only_the_end else differs

    def expected_real(self, inputs: Batch) -> np.ndarray:
        differs = inputs[self.alias] != self.padding
        return np.logical_or.accumulate(differs[:, ::-1], 1)[:, ::-1] if self.pads_only_the_end else differs

    def blanked(self, outputs: Tensors, real: tf.Tensor) -> Tensors:
        """Set the outputs to zero at the padding, so that what a row gets does not depend on the other rows."""
        outputs = dict(outputs)
        for alias, axes in self.axes.items():
            for axis in axes:
                along = real[_spread(axis, outputs[alias].shape.rank)]
                outputs[alias] = tf.where(along, outputs[alias], tf.zeros([], outputs[alias].dtype))
        return outputs

    def expected_blanked(self, outputs: Batch, real: np.ndarray) -> Batch:
        outputs = {alias: values.copy() for alias, values in outputs.items()}
        for alias, axes in self.axes.items():
            for axis in axes:
                np.moveaxis(outputs[alias], axis, 1)[~real] = b"" if outputs[alias].dtype == object else 0
        return outputs


def _spread(axis: int, rank: int) -> tuple[slice | None, ...]:
    """The index that lays [rows, tokens] out with the tokens along `axis`."""
    return tuple(slice(None) if each in (0, axis) else None for each in range(rank))
