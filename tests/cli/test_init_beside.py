"""`init` writes the keys of the files beside a model, and only the advice that fits it."""

import json
import pickle
from pathlib import Path

import joblib
import keras
import numpy as np
import pytest
import tf_keras
import yaml
from sklearn import preprocessing as pre
from sklearn.pipeline import make_pipeline

from support import random, served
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
