"""Keras's Tokenizer, against tf_keras's own."""

import json
import pickle
import shlex
from pathlib import Path

import joblib
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tf_keras.preprocessing.text import Tokenizer
from tf_keras.utils import pad_sequences

from support import asked, fails, random, save_model, served, v1
from tfserve_export import InputError
from tfserve_export.signature.tokenisers.keras_words import KerasWords, is_keras_tokeniser

CORPUS = ["The film was fine, really: a well-made story.", "It wasn't dull; ΟΔΟΣ İyi café\\bar", "a|b the the"]
TEXTS = ["A fine film, wasn't it?", "", "CAFÉ  unheard-of οδος", " ".join(CORPUS)]
TABLE = random(64, 2)
TEXT = "input=text", "input.tokenizer=tokenizer.json"


def fitted(**options):
    tokeniser = Tokenizer(**options)
    tokeniser.fit_on_texts(CORPUS)
    Path("tokenizer.json").write_text(tokeniser.to_json())
    return tokeniser


def embedding(length=6, table=TABLE):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.int32, [None, length]))}, {"y": tf.gather(table, x)}))
    return f"source={source}"


@pytest.mark.slow_except("options2")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 6},
        {"num_words": 6, "oov_token": "<OOV>", "lower": False},
        {"char_level": True, "oov_token": "?"},
        {"filters": "", "split": "|"},
    ],
)
def test_the_ids_are_keras_own(options):
    theirs, ours = fitted(**options), KerasWords(Path("tokenizer.json"))
    pieces = st.sampled_from([*" ".join(CORPUS).split(), *" \t\n|\\,-Σİß\u00a0", "ΟΔΟΣ", "THE", "İYI"])

    @settings(max_examples=30)
    @given(st.lists(st.lists(pieces, max_size=8).map("".join), min_size=1, max_size=3))
    def agree(texts):
        assert ours.tokenize(tf.constant(texts)).to_list() == theirs.texts_to_sequences(texts)

    agree()


@pytest.mark.parametrize(("padding", "truncating"), [("pre", "post"), ("post", "pre")])
def test_the_sides_are_asked_for(export, padding, truncating):
    theirs, source = fitted(), embedding()
    Path("tokenizer.json").write_text(json.dumps(theirs.to_json()))
    assert asked(export, source, *TEXT).keys() == {"input.padding", "input.truncating"}
    path = export(source, *TEXT, f"input.padding={padding}", f"input.truncating={truncating}").path
    ids = pad_sequences(theirs.texts_to_sequences(TEXTS), 6, padding=padding, truncating=truncating)
    np.testing.assert_array_equal(served(path, text=TEXTS)["y"], TABLE[ids])
    model = tf.saved_model.load(str(path))
    np.testing.assert_array_equal(model.signatures["serving_default"](text=tf.constant(TEXTS))["y"], TABLE[ids])


def test_a_wrong_tokeniser_is_caught(export, monkeypatch):
    fitted()
    right = KerasWords.tokenize
    monkeypatch.setattr(KerasWords, "tokenize", lambda self, texts: right(self, texts)[:, 1:])
    with fails("parity.differs"):
        export(embedding(), *TEXT, "input.padding=pre", "input.truncating=pre")


def test_another_models_tokeniser_is_refused(export):
    fitted()
    with pytest.raises(InputError, match="the model's embedding has 5 rows"):
        export(embedding(table=TABLE[:5]), *TEXT)


@pytest.mark.parametrize(
    "save",
    [
        lambda tokeniser, file: file.write_bytes(pickle.dumps(tokeniser)),
        lambda tokeniser, file: file.write_bytes(pickle.dumps(tokeniser, 0)),
        lambda tokeniser, file: joblib.dump(tokeniser, file, compress=3),
    ],
)
def test_a_pickled_one(save):
    theirs = fitted(num_words=9, oov_token="?")
    save(theirs, file := Path("tokenizer.pickle"))
    assert is_keras_tokeniser(file)
    assert KerasWords(file).tokenize(tf.constant(TEXTS)).to_list() == theirs.texts_to_sequences(TEXTS)


def test_an_analyzer_is_refused_by_name():
    Path("tokenizer.pickle").write_bytes(pickle.dumps(Tokenizer(analyzer=shlex.split)))
    with pytest.raises(InputError, match=r"shlex\.split"):
        KerasWords(Path("tokenizer.pickle"))


@pytest.mark.parametrize("compress", ["gzip", "bz2", "xz", "lzma", 1, 6, 9])
def test_each_of_joblibs_compressions(compress):
    theirs, file = fitted(), Path("tokenizer.joblib")
    joblib.dump(theirs, file, compress=compress)
    assert is_keras_tokeniser(file)
    assert KerasWords(file).ids == theirs.word_index


@pytest.mark.parametrize("first_word", ["cctv", "xylophone"])
def test_a_vocabulary_is_not_taken_for_a_pickle(first_word):
    Path("vocab.txt").write_text(f"{first_word}\n[UNK]")
    assert not is_keras_tokeniser(Path("vocab.txt"))
