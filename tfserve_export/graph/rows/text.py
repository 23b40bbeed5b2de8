"""How marks pass through TensorFlow Text's ops, each of which works on one string at a time.

They are not run, since marks do not depend on the tokens: each string is given a few made-up ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.nodes import attr, op_def, output_arguments
from tfserve_export.graph.rows.marks import WHOLE_BATCH, Marked

# By op: which of its inputs holds the strings.
TOKENISERS = {
    "RegexSplitWithOffsets": 0,
    "WordpieceTokenizeWithOffsets": 0,
    "FastWordpieceTokenizeWithOffsets": 0,
    "TFText>FastWordpieceTokenizeWithOffsets": 0,
    "TFText>WhitespaceTokenizeWithOffsetsV2": 0,
    "SentencepieceTokenizeOp": 1,
    "TFText>FastSentencepieceTokenize": 1,
}
NORMALISERS = ("CaseFoldUTF8", "NormalizeUTF8", "FastBertNormalize", "TFText>FastBertNormalize")
HANDLES = ("SentencepieceOp",)
_PLACES = np.full(1, WHOLE_BATCH, np.int32)  # where a row's tokens start depends on the rows before it


def normalised(node: NodeDef, inputs: Sequence[Marked]) -> list[Marked]:
    """Any further results are offsets, which no rule follows."""
    offsets = Marked(np.zeros(inputs[0].value.size + 1, np.int64), _PLACES | inputs[0].all_marks)
    return [inputs[0], *(offsets for _ in _results(node)[1:])]


def tokenised(node: NodeDef, inputs: Sequence[Marked]) -> list[Marked]:
    strings = inputs[TOKENISERS[node.op]]
    settings = np.bitwise_or.reduce([0, *(each.all_marks for each in inputs if each is not strings)])
    lengths = np.array([1 + (len(each) + place) % 3 for place, each in enumerate(strings.value.flat)], np.int64)
    marks = np.repeat(strings.full_marks.ravel(), lengths) | np.int32(settings)
    tokens = replace(strings, marks=marks, selected_by=strings.selected_by | strings.all_marks)
    gives_splits = attr(node, "output_row_partition_type").s != b"row_lengths"
    results = []
    for name, dtype in _results(node):
        if name.endswith(("splits", "row_lengths")):
            partition = np.cumsum([0, *lengths]) if gives_splits else lengths
            results.append(Marked(partition.astype(dtype.as_numpy_dtype), _PLACES, mixed_by=strings.mixed_by))
        else:
            filler = b"a" if dtype == tf.string else 1
            results.append(replace(tokens, value=np.full(len(marks), filler).astype(dtype.as_numpy_dtype)))
    return results


def _results(node: NodeDef) -> list[tuple[str, tf.DType]]:
    definition = op_def(node.op)
    assert definition
    return [(name, tf.as_dtype(dtype)) for name, dtype in output_arguments(node, definition)]
