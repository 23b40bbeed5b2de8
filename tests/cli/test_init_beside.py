"""`init` writes the keys of the files beside a model, and only the advice that fits it."""

import json
import pickle
from pathlib import Path

import joblib
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import tokenizers
import yaml
from sklearn import preprocessing as pre
from sklearn.pipeline import make_pipeline

from support import random, save_model, served, v1
from tfserve_export.core.tensors import Port
from tfserve_export.sources.inspect.advice import advice


def save(shape, outputs, **files):
    model = keras.Sequential([keras.Input(shape, name="x"), keras.layers.Flatten(), keras.layers.Dense(outputs)])
    model.save("m.keras")
    for name, value in files.items():
        joblib.dump(value, f"{name}.pkl")
    return model


def initialised(cli):
    """Whether the recipe is complete, its keys, and its text."""
    code, out, _ = cli("init", "m.keras", "--json")
    assert code == 0, out
    text = Path("recipes/m.yaml").read_text()
    return json.loads(out)["complete"], yaml.safe_load(text), text


def scaler(columns):
    return pre.StandardScaler().fit(random(9, columns) * 5 + 3)


def test_the_scalers_of_features_and_target(cli):
    model = save((4, 3), 1, first=scaler(1), second=scaler(3), history={"loss": [1.0]})
    complete, _, text = initialised(cli)
    assert complete and "image" not in text
    assert cli("+recipe=m")[0] == 0
    x = random(2, 4, 3)
    expected = scaler(1).inverse_transform(model(scaler(3).transform(x.reshape(-1, 3)).reshape(x.shape)).numpy())
    np.testing.assert_allclose(served("exports/m/1", x=x)["prediction"], expected, atol=1e-4)


def test_a_scaler_that_fits_both_sides_is_not_chosen(cli):
    save((3,), 3, scaler=scaler(3))
    complete, keys, text = initialised(cli)
    assert not complete and keys.keys() == {"source", "model"}
    assert text.count('transform: "scaler.pkl"') == 2


def test_a_transformer_that_cannot_be_served_is_not_passed_over(cli):
    save((3,), 1, steps=make_pipeline(pre.PowerTransformer()))
    complete, _, text = initialised(cli)
    assert not complete and "PowerTransformer" in text


def test_a_pickled_tokeniser_and_the_labels_that_fit(cli):
    save((5,), 3, le=pre.LabelEncoder().fit(["a", "b", "c"]), other_labels=["x", "y"])
    tokeniser = tf_keras.preprocessing.text.Tokenizer()
    tokeniser.fit_on_texts(["a few words"])
    Path("words.pickle").write_bytes(pickle.dumps(tokeniser))
    _, keys, _ = initialised(cli)
    assert (keys["input"], keys["labels"]) == ({"kind": "text", "tokenizer": "words.pickle"}, {"file": "le.pkl"})


@pytest.mark.parametrize(
    ("dtype", "takes", "gives", "wanted", "unwanted"),
    [
        ("float32", (13,), (1,), "kind: dense", "image"),
        ("int32", (None,), (3,), "kind: text", "regression"),
        ("float32", (16000,), (3,), "kind: wav", "dense"),
        ("float32", (8, 8, 3), (10,), "top_k", "coordinates"),
        ("float32", (8, 8, 3), (20, 4), "detection, coordinates: image", "top_k"),
        ("float32", (8, 8, 3), (8, 8, 2), "segmentation, coordinates: image", "dense"),
    ],
)
def test_advice_fits_the_model(dtype, takes, gives, wanted, unwanted):
    text = advice([Port(dtype, (None, *takes), "x:0")], [Port("float32", (None, *gives), "y:0")])
    assert wanted in text and unwanted not in text


@pytest.mark.parametrize("tokeniser", ["tokenizer.json", "vocab.txt"])
def test_a_folder_from_save_pretrained(cli, tokeniser):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    table = np.array([[0, 0]] * 5 + [[-3, 3], [3, -3]], "float32")

    def build():
        ids, mask = (v1.placeholder(tf.int32, [None, None]) for _ in range(2))
        real = tf.gather(table, ids) * tf.cast(mask, tf.float32)[..., None]
        return {"input_ids": ids, "attention_mask": mask}, {"logits": tf.reduce_sum(real, 1)}

    Path("sentiment/saved_model").mkdir(parents=True)
    Path(save_model(build)).rename("sentiment/saved_model/1")
    Path("sentiment/tf_model.h5").write_bytes(b"")
    Path("sentiment/config.json").write_text(json.dumps({"id2label": {0: "negative", 1: "positive"}}))
    Path("sentiment/tokenizer_config.json").write_text(json.dumps({"do_lower_case": True, "model_max_length": 16}))
    Path("sentiment/vocab.txt").write_text("\n".join(words))
    if tokeniser == "tokenizer.json":
        tokenizers.BertWordPieceTokenizer("sentiment/vocab.txt").save("sentiment/tokenizer.json")

    code, out, err = cli("init", "sentiment", "--json")
    assert (code, json.loads(out)["name"]) == (0, "sentiment"), err
    recipe = yaml.safe_load(Path("recipes/sentiment.yaml").read_text())
    assert recipe["input"] == {"kind": "text", "tokenizer": f"sentiment/{tokeniser}"}
    code, out, err = cli("+recipe=sentiment", "output.given=logits")
    assert code == 0, out + err
    assert served("exports/sentiment/1", text=["Good", "bad bad"])["classes"][:, 0].tolist() == [
        b"positive",
        b"negative",
    ]
