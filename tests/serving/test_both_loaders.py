"""Every export answers alike after `tf.saved_model.load` and in the graph-mode loader, which is like the server's."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import ROOT, random, rows, save_model, served, v1
from tfserve_export.artefacts.savedmodel.api import to_examples
from tfserve_export.artefacts.savedmodel.warmup import recorded_requests
from tfserve_export.core import layout

WORDS = np.array([b"teal", b"unknown", b"ochre"], object)


def in_both(result, key="serving_default", **feeds):
    """The reply, which both loaders must give. The request is the export's own, unless one is given."""
    feeds = feeds or recorded_requests(result.path)[key]
    model = tf.saved_model.load(str(result.path))
    reply = model.signatures[key](**{alias: tf.constant(values) for alias, values in feeds.items()})
    expected = served(result.path, key, **feeds)
    assert reply.keys() == expected.keys()
    for alias, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(reply[alias], values, atol=1e-5, rtol=1e-5)
        else:
            assert reply[alias].numpy().tolist() == values.tolist()
    return expected


def dense(shape, gives=(1,), dtype=tf.float32):
    def build():
        x, size = v1.placeholder(dtype, shape), np.prod(shape[1:])
        kernel = tf.Variable(random(size, np.prod(gives)) / int(size))
        return {"x": x}, {"y": tf.reshape(tf.reshape(tf.cast(x, tf.float32), [-1, size]) @ kernel, [-1, *gives])}

    return save_model(build)


SCALED = {"preprocess": [{"type": "scale", "factor": 0.01}]}
INPUTS = {
    "tensor": ((None, 1), {}),
    "dense": ((None, 3), {"input": {"features": ["a", "b", "c"], "mean": 2}}),
    "jpeg": ((None, 4, 4, 3), SCALED),
    "text": ((None, 6), {"input": {"vocab": "vocab.txt", "lowercase": True}}),
    "wav": ((None, 64), {"input": {"sample_rate": 8000}}),
}
DETECTOR = "k=3", "axis=last", "box_format=corners", "anchors=false", "objectness=false", "activation=sigmoid"
HEADS = {
    "raw": ((3,), ["labels.names=[a,b,c]"]),
    "top_k": ((3,), ["labels.names=[a,b,c]", "output.k=2"]),
    "binary": ((1,), []),
    "regression": ((1,), []),
    "multi_label": ((3,), []),
    "embedding": ((3,), []),
    "detection": ((20, 7), [f"output.{each}" for each in DETECTOR]),
    "segmentation": ((4, 4, 3), ["labels.names=[a,b,c]"]),
}


def options(group):
    return sorted(file.stem for file in (ROOT / "conf" / group).glob("*.yaml"))


@pytest.mark.slow_except("tensor-[predict]", "dense-[predict,regress]")
@pytest.mark.parametrize("methods", ["[predict]", "[predict,regress]"])
@pytest.mark.parametrize("kind", options("input"))
def test_every_input(export, kind, methods):
    Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *map(str, range(50))]))
    shape, settings = INPUTS[kind]
    result = export(f"input={kind}", f"signature.methods={methods}", source=dense(shape), **settings)
    reply = in_both(result)
    first = json.loads((result.path / layout.SAMPLE_REPLY).read_text())["predictions"][0]
    np.testing.assert_allclose(reply["y"][0], first, atol=1e-4)
    if "regress" in methods:
        examples = [each.SerializeToString() for each in to_examples(recorded_requests(result.path)["serving_default"])]
        np.testing.assert_allclose(in_both(result, "regress", inputs=examples)["outputs"].ravel(), reply["y"].ravel())


@pytest.mark.slow
def test_a_tagger(export):
    Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *map(str, range(50))]))

    def build():
        ids = v1.placeholder(tf.int32, [None, 6])
        return {"ids": ids}, {"y": tf.nn.softmax(tf.gather(random(54, 3), ids))}

    arguments = "input=text", "input.tokenizer=vocab.txt", "output=tagging", "labels.names=[O,B-PER,I-PER]"
    assert in_both(export(*arguments, source=save_model(build)))


@pytest.mark.slow_except("top_k", "detection")
@pytest.mark.parametrize("kind", [each for each in options("output") if each != "tagging"])
def test_every_head(export, kind):
    shape, arguments = HEADS[kind]
    assert in_both(export(f"output={kind}", "+signature.keys.key=int64", *arguments, source=dense((None, 3), shape)))


@pytest.mark.parametrize("batch", ["auto", "loop"])
def test_a_table_from_an_asset(export, batch):
    Path("words.txt").write_text("crimson\nteal\nochre\n")

    def build():
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), -1)
        return {"word": (word := v1.placeholder(tf.string, [None]))}, {"id": table.lookup(word)}

    assets = lambda: v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)  # noqa: E731
    source = save_model(build, main_op=v1.tables_initializer, assets_collection=assets)
    assert in_both(export(f"model.batch={batch}", source=source), word=WORDS)["id"].tolist() == [1, -1, 2]


@pytest.mark.slow
def test_the_tables_of_keras_layers(export):
    text = keras.Input([], dtype="string", name="x")
    tokens = keras.layers.TextVectorization(vocabulary=["ochre", "teal"], output_sequence_length=2)(text)
    model = keras.Model(text, keras.layers.LSTM(2, name="y")(keras.layers.Embedding(4, 3, mask_zero=True)(tokens)))
    model.save("m.keras")
    np.testing.assert_allclose(in_both(export("source=m.keras"), x=WORDS)["y"], model(tf.constant(WORDS)), atol=1e-6)


def filled(table):
    table.insert(["teal", "ochre"], tf.constant([1, 2], tf.int64))
    return table


def static():
    return tf.lookup.KeyValueTensorInitializer(["crimson", "teal", "ochre"], tf.range(3, dtype=tf.int64))


TABLES = {
    "mutable": lambda: filled(tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 3)),
    "dense": lambda: filled(tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, 3, "", "$")),
    "with a bucket": lambda: tf.lookup.StaticVocabularyTable(static(), 1),
}


@pytest.mark.slow_except("mutable-True")
@pytest.mark.parametrize("is_in_a_loop", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(export, kind, is_in_a_loop):
    module = tf.Module()
    module.table = TABLES[kind]()

    def ids(x):
        lookup = module.table.lookup
        return {"y": tf.map_fn(lookup, x, fn_output_signature=tf.int64) if is_in_a_loop else lookup(x)}

    signature = tf.function(ids, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string, "x"))
    tf.saved_model.save(module, "theirs", signature)
    assert in_both(export("source=theirs"), x=WORDS)["y"].tolist() == [1, 3, 2]


def test_a_table_of_tensorflow_0(export):
    """Its ops take a reference to the table, where later ones take a resource."""

    def build():
        table = tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.int64)
        fill = tf.raw_ops.InitializeTable(table_handle=table, keys=["teal", "ochre"], values=np.int64([1, 2]))
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        x = v1.placeholder(tf.string, [None])
        return {"x": x}, {"y": tf.raw_ops.LookupTableFind(table_handle=table, keys=x, default_value=np.int64(3))}

    source = save_model(build, main_op=v1.tables_initializer)
    assert in_both(export(source=source), x=WORDS)["y"].tolist() == [1, 3, 2]


def test_merged_signatures_with_tables_and_shared_weights(export):
    module, spec = tf.Module(), tf.TensorSpec([None], tf.string, "x")
    module.tables = [
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["teal", "ochre"], ids), 0)
        for ids in ([1, 2], [2, 1])
    ]
    module.vectors = tf.Variable(random(100_000, 3))

    def looking_up(table):
        function = tf.function(lambda x: {"y": tf.gather(module.vectors, table.lookup(x))}, autograph=False)
        return function.get_concrete_function(spec)

    tf.saved_model.save(
        module, "theirs", dict(zip(["serving_default", "other"], map(looking_up, module.tables), strict=True))
    )
    result, vectors = export("source=theirs"), module.vectors.numpy()
    np.testing.assert_array_equal(in_both(result, x=WORDS)["y"], vectors[[1, 0, 2]])
    np.testing.assert_array_equal(in_both(result, "other", x=WORDS)["y"], vectors[[2, 0, 1]])


@pytest.mark.parametrize("optimize", ["exact", "none", "int8"])
def test_variables_in_a_loop_over_rows(export, optimize):
    def build():
        return {"x": (x := rows(300))}, {"y": x @ tf.Variable(random(300, 1000))}

    assert in_both(export("model.batch=loop", f"optimize={optimize}", source=save_model(build)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cifar10_jpeg", "dense_binary", "inception_retrained"])
def test_the_shipped_recipes(shipped, name):
    assert in_both(shipped[name])
