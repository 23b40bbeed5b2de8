"""Faults that ordinary examples would pass by are caught too."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import fails, random, said, save_model, served, v1
from tfserve_export.artefacts.savedmodel import artefact, write
from tfserve_export.passes.exact import recurrent
from tfserve_export.passes.exact.recurrent.steps import STEPS_IN_A_TURN, Stepper

THE_PASS = '"rewrite recurrent loops"'


def writing_wrongly(monkeypatch, spoil):
    def wrongly(servable, *arguments, **options):
        network = servable.network.copy()
        spoil(network)
        write.write_saved_model(replace(servable, network=network), *arguments, **options)

    monkeypatch.setattr(artefact, "write_saved_model", wrongly)


@pytest.mark.parametrize(("width", "optimize"), [(16, "exact"), (2, "exact"), (16, "int8"), (16, "none")])
def test_one_wrong_row_of_an_embedding_is_caught(export, monkeypatch, width, optimize):
    """The narrow one is small enough to be written as a constant."""

    def zero_one_row(network):
        name = max(network.weights, key=lambda name: network.weights[name].size)
        network.weights[name] = network.weights[name].copy()
        network.weights[name][12_345] = 0

    keras.Sequential([keras.Input([3], dtype="int32"), keras.layers.Embedding(30_000, width)]).save("m.keras")
    writing_wrongly(monkeypatch, zero_one_row)
    with fails("stored.differs"):
        export("source=m.keras", f"optimize={optimize}")
    assert not list(Path().glob("exports/*/[0-9]*"))


@pytest.mark.parametrize("is_in_a_file", [False, True])
def test_one_wrong_word_of_a_vocabulary_is_caught(export, monkeypatch, is_in_a_file):
    words = [f"word{number}" for number in range(30_000)]
    Path("words.txt").write_text("\n".join(words))

    def build():
        from_file = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1) if is_in_a_file else None
        filler = from_file or tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)))
        return {"x": (x := v1.placeholder(tf.string, [None]))}, {"y": tf.lookup.StaticHashTable(filler, -1).lookup(x)}

    def misspell(network):
        Path("other.txt").write_text("\n".join(words).replace("word12345", "wrod12345"))
        network.assets = dict.fromkeys(network.assets, Path("other.txt"))
        for node in network.setup.of_type("Const"):
            if len(node.attr["value"].tensor.string_val) == len(words):
                network.setup.edit(node.name).attr["value"].tensor.string_val[12_345] = b"wrod12345"

    assets = lambda: v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)  # noqa: E731
    source = save_model(build, main_op=v1.tables_initializer, assets_collection=assets)
    writing_wrongly(monkeypatch, misspell)
    with fails("stored.differs"):
        export(source=source)


def saved(length, *stack):
    model = keras.Sequential([keras.Input([length, 3], name="x"), *stack, keras.layers.GRU(4, name="y")])
    model.save("m.keras")
    return model


@pytest.mark.slow_except("4")
@pytest.mark.parametrize("stride", [1, 4])
def test_a_recurrent_rewrite_that_is_wrong_in_its_remaining_steps_is_caught(export, monkeypatch, stride):
    in_a_loop = Stepper._in_a_loop

    def wrongly(self, sequence, states, weights):
        """Only from the third remaining step on."""
        steps = tf.shape(sequence)[0]
        is_right = tf.range(steps) < steps - steps % STEPS_IN_A_TURN + 2
        return in_a_loop(self, sequence * tf.cast(is_right, tf.float32)[:, None, None], states, weights)

    model, x = saved(None, keras.layers.AveragePooling1D(stride)), random(2, 13 * stride, 3)
    monkeypatch.setattr(Stepper, "_in_a_loop", wrongly)
    result = export("source=m.keras")
    assert THE_PASS in said(result.checks, "passes.left-out")
    np.testing.assert_allclose(served(result.path, x=x)["y"], model(x), atol=1e-5)


@pytest.mark.slow_except("9-0.0")
@pytest.mark.parametrize(("length", "value"), [(9, 0.0), (None, -9.9)])
def test_a_recurrent_rewrite_that_is_wrong_for_holes_in_a_mask_is_caught(export, monkeypatch, length, value):
    results_of = recurrent.results_of

    def wrongly(recurrence, stepper, operands, weights):
        """Takes every step between the first and the last real one for real."""
        real = tf.cast(operands[recurrence.mask], tf.int32)
        filled = (tf.cumsum(real) > 0) & (tf.cumsum(real, reverse=True) > 0)
        return results_of(recurrence, stepper, {**operands, recurrence.mask: filled}, weights)

    model, x = saved(length, keras.layers.Masking(value)), random(2, 9, 3)
    x[:, 4] = value
    assert "recurrent" in " ".join(export("source=m.keras").optimizations)
    monkeypatch.setattr(recurrent, "results_of", wrongly)
    result = export("source=m.keras")
    assert THE_PASS in said(result.checks, "passes.left-out")
    np.testing.assert_allclose(served(result.path, x=x)["y"], model(x), atol=1e-5)
