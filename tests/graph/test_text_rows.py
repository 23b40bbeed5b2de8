"""A tokeniser that is written with TensorFlow Text's ops takes whole batches, unless it mixes their rows."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text

from support import codes, ops_in, random, served
from tfserve_export import CheckFailed

WORDS = ["[PAD]", "[UNK]", "the", "cat", "un", "##able", "!"]
TABLE = random(len(WORDS), 2)
TEXTS = ["The cat!", "", "unable the unable cat the cat", "dog"]


def table():
    ids = tf.range(len(WORDS), dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, ids), 1)


def by_whitespace(module):
    module.table, module.words = table(), text.WhitespaceTokenizer()
    return lambda x: tf.ragged.map_flat_values(module.table.lookup, module.words.tokenize(text.case_fold_utf8(x)))


def by_bert(module):
    module.bert = text.BertTokenizer(table(), lower_case=True)
    return lambda x: module.bert.tokenize(x).merge_dims(1, 2)[:, :4]


def by_fast_bert(module):
    module.bert = text.FastBertTokenizer(WORDS, lower_case_nfd_strip_accents=True)
    return module.bert.tokenize


def saved(tokeniser, after):
    module = tf.Module()
    tokenize = tokeniser(module)
    specs = [tf.TensorSpec([None], tf.string, "x")]
    module.serve = tf.function(lambda x: {"y": after(tokenize(x))}, input_signature=specs)
    tf.saved_model.save(module, "model", signatures=module.serve)
    return module.serve


@pytest.mark.slow_except("by_fast_bert")
@pytest.mark.parametrize("tokeniser", [by_whitespace, by_bert, by_fast_bert])
def test_no_loop_is_needed(export, tokeniser):
    serve = saved(tokeniser, lambda ids: tf.gather(TABLE, ids.to_tensor(shape=[None, 5])))
    result = export("source=model")
    assert "LoopCond" not in ops_in(result.path), [str(each) for each in result.checks if each.check == "batch"]
    np.testing.assert_array_equal(served(result.path, x=TEXTS)["y"], serve(tf.constant(TEXTS))["y"])


@pytest.mark.slow_except("all tokens counted")
@pytest.mark.parametrize(
    "after",
    [
        lambda ids: tf.reduce_sum(tf.gather(TABLE, ids.to_tensor()), 1),
        lambda ids: tf.where(tf.size(ids) > 10_000, 0.0, tf.gather(TABLE, ids.to_tensor(shape=[None, 5]))),
        lambda ids: tf.maximum(ids.row_starts(), 10_000),
    ],
    ids=["padded to the longest", "all tokens counted", "places in the batch"],
)
def test_rows_that_may_mix_do_not_share_a_run(export, after):
    saved(by_whitespace, after)
    try:
        assert "LoopCond" in ops_in(export("source=model").path)
    except CheckFailed as failure:
        assert codes(failure.findings, "error") == ["rows.mixed"]
