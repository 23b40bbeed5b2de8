import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support import codes, encoded, fails, picture, random, served, signature_of
from tfserve_export import InputError

FORMATS = pytest.mark.parametrize(
    ("library", "file"),
    [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.hdf5"), (tf_keras, "m.keras")],
    ids=["3", "3-h5", "2-h5", "2"],
)


@pytest.fixture(autouse=True)
def seeded_weights():
    for library in (keras, tf_keras):
        library.utils.set_random_seed(0)


@pytest.mark.slow_except("3")
@FORMATS
def test_source_alone_keeps_names_and_types(export, library, file):
    layers = library.layers
    tokens, extra = library.Input([None], dtype="int32", name="tokens"), library.Input([3], name="extra")
    text = layers.Bidirectional(layers.LSTM(4, dropout=0.3))(layers.Embedding(20, 5, mask_zero=True)(tokens))
    joined = layers.BatchNormalization(name="joined")(layers.Concatenate()([text, extra]))
    model = library.Model(
        [tokens, extra], [layers.Dense(2, name="topic")(joined), layers.Dense(1, name="mood")(joined)]
    )
    model.save(file)
    result = export(f"source={file}")
    assert signature_of(result) == [
        {"tokens": ("int32", [None, None]), "extra": ("float32", [None, 3])},
        {"topic": ("float32", [None, 2]), "mood": ("float32", [None, 1])},
    ]
    feeds = {"tokens": np.int32([[3, 9, 0], [1, 2, 19]]), "extra": random(2, 3)}
    reply = served(result.path, **feeds)
    for alias, expected in zip(("topic", "mood"), model([tf.constant(each) for each in feeds.values()]), strict=True):
        np.testing.assert_allclose(reply[alias], expected, atol=1e-5)


@pytest.mark.slow_except("3")
@FORMATS
def test_optimizer_averages_follow_the_ema_policy(export, library, file):
    model = library.Sequential([library.Input([3], name="x"), library.layers.Dense(2, name="y")])
    model.compile(library.optimizers.Adam(0.3, use_ema=True, ema_momentum=0.5), "mse")
    x = random(4, 3)
    for _ in range(3):
        model.train_on_batch(x, random(4, 2))
    model.save(file)
    raw = model(x).numpy()
    model.optimizer.finalize_variable_values(model.trainable_variables)
    assert np.abs(raw - model(x)).max() > 0.01
    averaged, by_default = export(f"source={file}", "restore.ema=require"), export(f"source={file}")
    np.testing.assert_allclose(served(averaged.path, x=x)["y"], model(x), atol=1e-6)
    np.testing.assert_allclose(served(by_default.path, x=x)["y"], raw, atol=1e-6)  # as load_model would
    assert "weights.unused-averages" in codes(by_default.checks, "warning")


def test_a_gru_from_before_reset_after(export):
    model = tf_keras.Sequential([tf_keras.Input([4, 3]), tf_keras.layers.GRU(2, reset_after=False, name="y")])
    model.save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"reset_after"', '"trainable"')
    result = export(source="m.h5", model={"inputs": {"x": "input_1"}})
    np.testing.assert_allclose(served(result.path, x=random(2, 4, 3))["y"], model(random(2, 4, 3)), atol=1e-5)


@pytest.mark.slow
def test_a_float_model_gains_a_jpeg_front_end_and_is_cut_at_a_layer(export):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([8, 8, 3], batch_size=2),
            layers.RandomFlip(),
            layers.Conv2D(4, 3),
            layers.Flatten(name="flat"),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.save("m.keras")
    image = picture(8, 8)
    pixels = np.float32([image, image]) / 255
    result = export(
        "source=m.keras", "input=jpeg", "preprocess=unit_range", "output=top_k", "output.k=1", "labels.names=[a,b,c]"
    )
    reply = served(result.path, image_bytes=[encoded(image, "PNG")])
    expected = model(pixels, training=False).numpy()[0]
    np.testing.assert_allclose(reply["scores"][0], expected.max(), atol=1e-6)  # not a second softmax
    assert reply["classes"][0, 0].decode() == "abc"[expected.argmax()]
    tail = export("source=m.keras", "model.inputs={features:flat}")
    (scores,) = served(tail.path, features=random(3, 144)).values()
    np.testing.assert_allclose(scores, model.layers[-1](random(3, 144)), atol=1e-5)


def test_a_vocabulary_comes_along(export):
    vectorize = keras.layers.TextVectorization(vocabulary=["good", "bad", "film"], output_sequence_length=3)
    model = keras.Sequential(
        [
            keras.Input([], dtype="string", name="text"),
            vectorize,
            keras.layers.Embedding(5, 2),
            keras.layers.Flatten(name="y"),
        ]
    )
    model.save("m.keras")
    texts = ["Good film!", "bad bad unknown"]
    np.testing.assert_allclose(
        served(export("source=m.keras").path, text=texts)["y"], model(tf.constant(texts)), atol=1e-6
    )


def test_half_precision_outputs_are_served_as_float32(export):
    keras.Sequential([keras.Input([3], name="x"), keras.layers.Dense(2, dtype="mixed_float16", name="y")]).save(
        "m.keras"
    )
    assert signature_of(export("source=m.keras"))[1] == {"y": ("float32", [None, 2])}


@pytest.mark.slow_except("2")
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["3", "2"])
def test_a_keras_saved_model(export, library):
    model = library.Sequential([library.Input([5, 3], name="x"), library.layers.GRU(4), library.layers.Dense(2)])
    model.export("theirs") if library is keras else model.save("theirs")
    (reply,) = served(export("source=theirs").path, x=random(3, 5, 3)).values()
    np.testing.assert_allclose(reply, model(random(3, 5, 3)), atol=1e-5)


@FORMATS
def test_a_lambda_is_refused_and_never_run(export, cli, library, file):
    trace = library.layers.Lambda(lambda x: (__import__("pathlib").Path("ran").touch(), x)[1], name="custom")
    model = library.Sequential([library.Input([3]), trace])
    model.save(file)
    Path("ran").unlink(missing_ok=True)
    with fails("ops.needs-code", r"custom \(Lambda\)"):
        export(f"source={file}")
    assert cli("inspect", file)[0] == 1
    assert not Path("ran").exists()


def test_plain_tensorflow_calls_are_allowed_only_on_tensors(export):
    x = tf_keras.Input([3], name="x")
    tf_keras.Model(x, tf.math.abs(x[:, :2] * 2)).save("m.h5")
    (reply,) = served(export("source=m.h5").path, x=[[-1, 2, 3]]).values()
    assert reply.tolist() == [[2, 4]]
    with h5py.File("m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.abs"', '"io.write_file"')
    with fails("ops.unsafe-layer", r"io\.write_file"):
        export("source=m.h5")


def test_a_class_from_another_module_is_never_imported(export):
    keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]).save("good.keras")
    with zipfile.ZipFile("good.keras") as good, zipfile.ZipFile("m.keras", "w") as changed:
        for name in good.namelist():
            changed.writestr(
                name,
                good.read(name).replace(b'"keras.layers"', b'"their_layers"')
                if name == "config.json"
                else good.read(name),
            )
    with fails("ops.needs-code", "their_layers"):
        export("source=m.keras")


def test_weights_from_other_files_are_never_read(export):
    tf_keras.Sequential([tf_keras.Input([3]), tf_keras.layers.Dense(2)]).save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        file["model_weights/other"] = h5py.ExternalLink("private.h5", "/")
    with pytest.raises(InputError, match="from other files"):
        export("source=m.h5")


def test_weights_without_an_architecture(export):
    keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]).save_weights("m.weights.h5")
    with pytest.raises(InputError, match="no architecture"):
        export("source=m.weights.h5")
