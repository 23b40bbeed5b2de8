"""A pooled embedding leaves out the padding that the model itself masks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import asked, fails, served, signature_of
from tfserve_export.sources import extract

TEXTS = ["a b", "c d e", "g"]
MEAN = {"kind": "embedding", "pool": "mean"}


def encoder(library, *after, length=6, mask_zero=True):
    layers = library.layers
    x = y = library.Input([], dtype="string", name="x")
    tokeniser = layers.TextVectorization(vocabulary=list("abcdefg"), output_sequence_length=length)
    for layer in (tokeniser, layers.Embedding(9, 4, mask_zero=mask_zero, name="steps"), *after):
        y = layer(y)
    return library.Model(x, y)


def assert_pooled_as_keras_does(result, library, model):
    means = library.layers.GlobalAveragePooling1D()(model(tf.constant(TEXTS)))
    assert list(signature_of(result)[1]) == ["embedding"]
    np.testing.assert_allclose(served(result.path, x=TEXTS)["embedding"], tf.math.l2_normalize(means, 1), atol=1e-5)


@pytest.mark.slow_except("keras-m.keras-6")
@pytest.mark.parametrize(
    ("library", "file", "length"),
    [(keras, "m.keras", 6), (keras, "m.keras", None), (keras, "theirs", 6), (tf_keras, "theirs", 6)],
)
def test_the_mean_is_over_the_real_tokens(export, library, file, length):
    model = encoder(library, library.layers.Dense(3, bias_initializer="ones"), length=length)
    model.export(file) if (library, file) == (keras, "theirs") else model.save(file)
    assert_pooled_as_keras_does(export(source=file, output=MEAN), library, model)


def test_an_inner_layer_has_its_mask_too(export):
    (model := encoder(keras, keras.layers.GlobalAveragePooling1D())).save("m.keras")
    result = export(source="m.keras", model={"outputs": {"y": "steps"}}, output=MEAN)
    assert_pooled_as_keras_does(result, keras, keras.Model(model.input, model.get_layer("steps").output))


def test_no_other_head_shows_the_mask(export):
    encoder(keras).save("m.keras")
    assert list(signature_of(export("source=m.keras"))[1]) == ["steps"]


@pytest.mark.parametrize("mask_zero", [False, True])
def test_a_saved_model_without_a_mask_for_its_output_is_a_question(export, mask_zero):
    encoder(tf_keras, tf_keras.layers.Conv1D(2, 3, padding="same"), mask_zero=mask_zero).save("theirs")
    assert list(asked(export, source="theirs", output=MEAN)) == ["output.mask"]


def test_the_wrong_mask_fails_the_proof(export, monkeypatch):
    def inverted(source, *others):
        masks = masks_for_heads(source, *others)
        return {alias: source.graph.add("inverted", "LogicalNot", tensor) for alias, tensor in masks.items()}

    masks_for_heads = extract.masks_for_heads
    monkeypatch.setattr(extract, "masks_for_heads", inverted)
    encoder(keras).save("m.keras")
    with fails("parity.network-differs"):
        export(source="m.keras", output=MEAN)
