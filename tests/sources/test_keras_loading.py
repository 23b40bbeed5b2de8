"""What a Keras file holds reaches the export whole, even where Keras's own reload loses or misplaces it."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import FIXTURES, asked, fails, random, said, served
from tfserve_export import InputError
from tfserve_export.sources.formats.keras.old import keras_3_layers

pytestmark = pytest.mark.slow

LIBRARIES = pytest.mark.parametrize("library", [keras, tf_keras], ids=["3", "2"])
X = 2 * random(5, 4)
BUILDER = """
import {library} as keras

def build(blocks=3, name="block"):
    layers = [keras.layers.Dense(4, "tanh", name=f"{{name}}_{{n}}") for n in range(blocks)]
    base = keras.Sequential([keras.Input([4]), *layers], name="base")
    return keras.Sequential([keras.Input([4], name="x"), base, keras.layers.Dense(2, name="y")])

def scaled():
    return keras.Sequential([keras.Input([4], name="x"), keras.layers.Normalization(), keras.layers.Dense(2)])

def words():
    layers = [keras.layers.StringLookup(), keras.layers.Embedding(9, 2)]
    return keras.Sequential([keras.Input([1], dtype="string", name="x"), *layers])
"""


def chain(library, shape, *layers, dtype=None):
    x = y = library.Input(shape, dtype=dtype, name="x")
    for layer in layers:
        y = layer(y)
    return library.Model(x, y)


def assert_answers_as(result, model, x=X):
    expected = model(tf.constant(x))
    np.testing.assert_allclose(*served(result.path, x=x).values(), expected, atol=1e-5)


def edit_archive(file, name, change):
    with zipfile.ZipFile(file) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    Path("member").write_bytes(members[name])
    change(Path("member"))
    with zipfile.ZipFile(file, "w") as archive:
        for each, content in (members | {name: Path("member").read_bytes()}).items():
            archive.writestr(each, content)


def relabel(file, version):
    edit_archive(file, "metadata.json", lambda member: member.write_text(json.dumps({"keras_version": version})))


@pytest.fixture
def builder(monkeypatch):
    def write(library):
        Path("nets.py").write_text(BUILDER.format(library=library.__name__))
        monkeypatch.syspath_prepend(Path.cwd())
        exec(Path("nets.py").read_text(), names := {})
        return names

    yield write
    sys.modules.pop("nets", None)


@pytest.mark.parametrize(
    ("library", "file"), [(tf_keras, "m.keras"), (tf_keras, "m.h5"), (keras, "m.keras")], ids=["2", "2-h5", "3"]
)
def test_adapted_boundaries(export, library, file):
    bins = library.layers.Discretization(num_bins=4)
    bins.adapt(random(50, 4))
    model = chain(library, [4], bins, library.layers.Embedding(4, 2))
    model.save(file)
    assert_answers_as(export(source=file), model)


def with_vocabulary(library, words, **settings):
    lookup = library.layers.StringLookup(name="words", **settings)
    lookup.adapt(words)
    model = chain(library, [1], lookup, library.layers.Embedding(9, 2), dtype="string")
    model.save("m.keras")
    return model


@LIBRARIES
@pytest.mark.parametrize("odd", ["Zug\r", "a\rb", "a\u2028b", "a\x0cb", ""])
def test_a_token_with_another_line_end(export, library, odd):
    words = ["Bern", "Zug", odd, "Aarau", "Bern", odd, odd]
    model = with_vocabulary(library, words)
    assert_answers_as(export(source="m.keras"), model, np.array([*words, "?"], object)[:, None])


@LIBRARIES
def test_a_token_that_was_saved_as_two_is_refused(export, library):
    with_vocabulary(library, ["Bern", "Bern", "New\nYork", "Aarau"])
    with pytest.raises(InputError, match="words has 4 tokens, but its file has 5 lines"):
        export(source="m.keras")


@LIBRARIES
def test_a_vocabulary_that_is_padded_or_goes_into_a_builder_is_counted_too(export, builder, library):
    padded = {"output_mode": "multi_hot", "max_tokens": 8, "pad_to_max_tokens": True}
    model = with_vocabulary(library, ["Bern", "Bern", "Zug"], **padded)
    assert_answers_as(export(source="m.keras"), model, np.array([["Zug"], ["?"]], object))
    builder(library)
    for settings, architecture in ((padded, {}), ({}, {"_target_": "nets.words"})):
        with_vocabulary(library, ["Bern", "Bern", "New\nYork", "Aarau"], **settings)
        with pytest.raises(InputError, match="has 4 tokens, but its file has 5 lines"):
            export(source="m.keras", model=architecture)


@LIBRARIES
def test_a_line_feed_among_characters(export, library):
    characters = library.layers.TextVectorization(standardize=None, split="character", output_sequence_length=4)
    characters.adapt(["ab\n\nc", "a\r a"])
    model = chain(library, [1], characters, library.layers.Embedding(9, 2), dtype="string")
    model.save("m.keras")
    assert_answers_as(export(source="m.keras"), model, np.array([["a\nb"], ["c\r ?"]], object))


@LIBRARIES
def test_weights_without_their_vocabulary_are_refused(export, builder, library):
    model = builder(library)["words"]()
    model.layers[0].adapt(["Bern", "Zug"])
    model.save_weights("m.weights.h5")
    with pytest.raises(InputError, match="vocabulary"):
        export(source="m.weights.h5", model={"_target_": "nets.words"})
    model.save("m.keras")
    result = export(source="m.keras", model={"_target_": "nets.words"})
    assert_answers_as(result, model, np.array([["Zug"], ["Bern"], ["?"]], object))


@pytest.mark.parametrize(("library", "file"), [(keras, "m.weights.h5"), (tf_keras, "w.h5")], ids=["3", "2"])
def test_a_builder_gets_what_normalization_learnt(export, builder, library, file):
    model = builder(library)["scaled"]()
    model.layers[0].adapt(3 + 2 * random(50, 4))
    model.save_weights(file)
    assert_answers_as(export(source=file, model={"_target_": "nets.scaled"}), model)


@pytest.mark.parametrize(("library", "save"), [(keras, "save"), (tf_keras, "save_weights")], ids=["3", "2"])
def test_a_partly_frozen_base_keeps_its_order(export, builder, library, save):
    model = builder(library)["build"]()
    model.get_layer("base").get_layer("block_0").trainable = False
    getattr(model, save)("m.h5")
    assert_answers_as(export(source="m.h5", model={"_target_": "nets.build"}), model)
    with pytest.raises(InputError, match="base seem to have been frozen"):
        export(source="m.h5", model={"_target_": "nets.build", "name": "renamed"})


@LIBRARIES
@pytest.mark.parametrize("blocks", [2, 4])
def test_a_builder_with_other_layers_than_the_file_is_refused(export, builder, library, blocks):
    builder(library)["build"]().save_weights("m.weights.h5")
    with pytest.raises(InputError, match=r"no layer for what the file holds|do not fit the layer block_3"):
        export(source="m.weights.h5", model={"_target_": "nets.build", "blocks": blocks})


def test_a_list_of_layers_tells_the_blocks_of_a_nested_model_apart(export, builder):
    model = builder(tf_keras)["build"](2)
    model.save_weights("w.h5")
    layers = [{"type": "dense", "units": 4, "activation": "tanh", "name": f"block_{n}"} for n in range(2)]
    layers.append({"type": "dense", "units": 2, "name": "y"})
    assert_answers_as(export(source="w.h5", input={"shape": [4]}, model=layers), model)


@LIBRARIES
@pytest.mark.parametrize("output_mode", ["concat", "dict"])
def test_a_feature_space(export, library, output_mode):
    columns = {"age": np.float32([20, 35, 50, 65]), "plan": np.array(["a", "b", "a", "c"], object)}
    space = library.utils.FeatureSpace(
        {"age": library.utils.FeatureSpace.float_discretized(3), "plan": "string_categorical"}, output_mode=output_mode
    )
    space.adapt(tf.data.Dataset.from_tensor_slices(columns))
    expected = space({name: tf.constant(each) for name, each in columns.items()})
    space.save("space.keras")
    reply = served(export(source="space.keras").path, **{name: each[:, None] for name, each in columns.items()})
    for ours, theirs in zip(tf.nest.flatten(reply), tf.nest.flatten(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("side", [6, None])
def test_the_random_crop_of_keras_2(export, side):
    model = chain(tf_keras, [side, side, 3], tf_keras.layers.RandomCrop(4, 4), tf_keras.layers.Flatten())
    model.save("m.h5")
    assert_answers_as(export(source="m.h5"), lambda x: model(x, training=False), random(2, 6, 6, 3))


def test_a_random_crop_that_is_kept_on_is_still_refused(export):
    crop = tf_keras.layers.RandomCrop(4, 4)
    chain(tf_keras, [None, None, 3], lambda x: crop(x, training=True)).save("m.h5")
    with fails("random.answers-change"):
        export(source="m.h5")


def test_a_file_from_windows(export):
    def with_backslashes(member):
        with h5py.File(member, "r+") as file:
            for name in list(file["layers"]):
                file.move(f"layers/{name}", f"layers\\{name}")

    model = chain(tf_keras, [4], tf_keras.layers.Dense(4), tf_keras.layers.Dense(4))
    model.save("m.keras")
    edit_archive("m.keras", "model.weights.h5", with_backslashes)
    assert_answers_as(export(source="m.keras"), model)


def test_a_failed_load_ends_cleanly_and_asks_for_no_code():
    def without_a_bias(member):
        with h5py.File(member, "r+") as file:
            del file["layers/dense/vars/1"]

    chain(tf_keras, [4], tf_keras.layers.Dense(2, name="y")).save("m.keras")
    edit_archive("m.keras", "model.weights.h5", without_a_bias)
    done = subprocess.run([sys.executable, "-m", "tfserve_export", "source=m.keras"], capture_output=True, text=True)
    assert (done.returncode, "do not fit the layer y" in done.stderr, "model.code" in done.stderr) == (2, True, False)


@LIBRARIES
def test_a_setting_that_keras_lacks_is_named_and_asks_for_no_code(export, library):
    chain(library, [4], library.layers.Dense(2)).save("m.keras")
    edit_archive("m.keras", "config.json", lambda c: c.write_text(c.read_text().replace('"use_bias"', '"use_bios"')))
    with pytest.raises(InputError, match="use_bios") as failure:
        export(source="m.keras")
    assert "model.code" not in str(failure.value)


def test_a_wrong_stand_in_is_caught_where_keras_needs_none(export, monkeypatch):
    chain(keras, [4], keras.layers.Softmax()).save("m.keras")
    relabel("m.keras", "3.8.0")
    assert "softmax" not in said(export(source="m.keras").checks, "reference")
    monkeypatch.setattr(keras_3_layers._AdditiveSoftmax, "call", lambda _, inputs, mask=None: tf.sigmoid(inputs))
    with fails("parity.network-differs"):
        export(source="m.keras")


def test_the_report_names_a_stand_in_that_the_reference_shares(export):
    result = export(source=FIXTURES / "keras/3.3.3_random_crop.keras")
    assert "random_crop" in said(result.checks, "reference")


def test_an_interpolation_that_was_not_saved_is_asked_for(export):
    chain(tf_keras, [2, 2, 1], tf_keras.layers.UpSampling2D(name="up")).save("m.h5")
    with h5py.File("m.h5", "r+") as file:  # as TensorFlow 1.14 wrote it
        config = json.loads(file.attrs["model_config"])
        del config["config"]["layers"][1]["config"]["interpolation"]
        file.attrs.update(model_config=json.dumps(config), keras_version="2.2.4-tf")
    assert list(asked(export, "source=m.h5")["model.unsaved.up"].readings) == ["nearest", "bilinear"]
    for answer, resize in (("nearest", "resize_nearest_neighbor"), ("bilinear", "resize_bilinear")):
        result, x = export("source=m.h5", f"model.unsaved.up={answer}"), random(2, 2, 2, 1)
        np.testing.assert_allclose(*served(result.path, x=x).values(), getattr(tf.compat.v1.image, resize)(x, [4, 4]))
