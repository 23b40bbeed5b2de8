"""A first axis that is no batch is settled or asked about, and outputs with frames keep them all."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import asked, codes, random, repaired, save_model, served, v1
from tfserve_export.graph.analysis.too_small import SizeCheck

KERNEL, TABLE, W = random(33, 4, seed=1) / 10, random(6, 4, seed=2), random(3, 3, seed=3) / 2
SOUNDS, TAPS = random(3, 384) / 3, random(3, 3, 2)
IDS = np.int32([[1, 3, 4], [0, 5, 5], [2, 2, 1]])


def source_of(function, shape, dtype=tf.float32):
    return save_model(lambda: ({"x": (x := v1.placeholder(dtype, shape))}, {"y": function(x)}))


def one_by_one(function, batch):
    return np.stack([function(tf.constant(row)) for row in batch])


def frames(waveform):
    return tf.sigmoid(tf.abs(tf.signal.stft(waveform, 64, 32)) @ KERNEL)


def at_least_one_frame(waveform):
    return frames(tf.pad(waveform, [[0, tf.maximum(0, 64 - tf.shape(waveform)[0])]]))


ONE_EXAMPLE = {
    "padded waveform": (at_least_one_frame, [None], SOUNDS),
    "waveform": (frames, [None], SOUNDS),
    "filter": (tf.cumsum, [None], SOUNDS),
    "filter of one length": (tf.cumsum, [384], SOUNDS),
    "limiter": (lambda x: x / tf.maximum(tf.reduce_max(x), 2), [None], SOUNDS * 9),
    "history": (lambda x: tf.reduce_mean(tf.gather(TABLE, x), 0), [None], IDS),
    "point cloud": (lambda x: tf.reduce_max(x @ W, 0), [None, 3], random(3, 7, 3)),
    "made a batch of one": (lambda x: tf.cumsum(x[None] @ W, 1), [None, 3], random(3, 7, 3)),
    "upsampled": (lambda x: tf.cumsum(tf.repeat(x, 2)), [None], SOUNDS / 9),
    "every eighth step": (lambda x: x[::8] @ W, [None, 3], random(3, 20, 3)),
    "downsampled": (lambda x: x[::160], [None], SOUNDS),
    "windows": (lambda x: tf.reduce_mean(tf.signal.frame(x, 10, 1, axis=0), 1), [None, 3], random(3, 20, 3)),
    "dilated": (
        lambda x: tf.nn.conv1d(x[None], TAPS, 1, "SAME", dilations=8)[0],
        [None, 3],
        random(3, 20, 3),
    ),
    "duration": (lambda x: tf.cast(tf.shape(x)[:1], tf.float32), [None], SOUNDS),
    "last step": (lambda x: x[-1] * 2, [None, 3], random(3, 7, 3)),
}


@pytest.mark.slow_except("last step", "point cloud")
@pytest.mark.parametrize("name", ONE_EXAMPLE)
def test_an_input_that_may_be_one_example_is_asked_about(export, name):
    function, shape, batch = ONE_EXAMPLE[name]
    source = source_of(function, shape, batch.dtype)
    assert list(asked(export, source=source)["model.batch"].readings) == ["add", "loop"]
    reply, expected = served(export("model.batch=add", source=source).path, x=batch), one_by_one(function, batch)
    is_batch_of_one = expected.shape[1] == 1
    np.testing.assert_allclose(reply["y"], expected[:, 0] if is_batch_of_one else expected, atol=1e-5)


@pytest.mark.slow_except("shape0-arguments0")
@pytest.mark.parametrize(("shape", "arguments"), [([384], []), ([None], ["input.shape=[384]"])])
def test_a_list_that_is_fed_sound_files_is_one_waveform(export, shape, arguments):
    result = export("input=wav", "input.sample_rate=8000", *arguments, source=source_of(at_least_one_frame, shape))
    files = [tf.audio.encode_wav(each[:, None], 8000).numpy() for each in SOUNDS]
    sounds = [tf.audio.decode_wav(each).audio[:, 0] for each in files]
    np.testing.assert_allclose(served(result.path, audio_bytes=files)["y"], one_by_one(frames, sounds), atol=1e-5)


def test_the_other_reading_answers_each_entry_alone(export):
    source = source_of(ONE_EXAMPLE["history"][0], [None], tf.int32)
    np.testing.assert_allclose(served(export("model.batch=loop", source=source).path, x=IDS[0])["y"], TABLE[IDS[0]])


def test_a_waveform_beside_a_scalar_is_asked_about(export):
    def build():
        x, gain = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.float32, [])
        return {"x": x, "gain": gain}, {"y": tf.cumsum(x) * gain}

    source = save_model(build)
    assert "model.batch" in asked(export, source=source)
    reply = served(export("model.batch=add", source=source).path, x=SOUNDS, gain=[1, 2, 3])
    np.testing.assert_allclose(reply["y"], SOUNDS.cumsum(1) * [[1], [2], [3]], atol=1e-4)


def test_samples_that_fit_only_the_other_reading_get_the_question(export):
    Path("sounds.jsonl").write_text("".join(json.dumps({"x": each.tolist()}) + "\n" for each in SOUNDS))
    source = source_of(at_least_one_frame, [None])
    assert "model.batch" in asked(export, "verify.samples=sounds.jsonl", source=source)


@pytest.mark.parametrize("function", [lambda x: tf.gather(TABLE, x), lambda x: tf.squeeze(tf.gather(TABLE, x))])
def test_a_batch_of_ids_meets_no_question(export, function):
    reply = served(export(source=source_of(function, [None], tf.int32)).path, x=IDS[0])
    np.testing.assert_allclose(reply["y"], TABLE[IDS[0]])


FRAMED = {
    "one row": (lambda x: at_least_one_frame(x[0]), [1, None]),
    "first row": (lambda x: at_least_one_frame(x[0]), [None, None]),
    "no frame at first": (lambda x: frames(x[0]), [1, None]),
    "cut into frames": (lambda x: tf.reshape(x, [-1, 96])[:, :33] @ KERNEL, [1, None]),
    "flattened": (lambda x: tf.reshape(tf.signal.frame(x, 33, 200, pad_end=True), [-1, 33]) @ KERNEL, [None, None]),
}


@pytest.mark.slow_except("cut into frames")
@pytest.mark.parametrize("name", FRAMED)
def test_each_row_gets_all_of_its_frames(export, name):
    function, shape = FRAMED[name]
    reply = served(export(source=source_of(function, shape)).path, x=SOUNDS)
    np.testing.assert_allclose(reply["y"], one_by_one(function, SOUNDS[:, None]), atol=1e-5)


def test_short_samples_do_not_hide_the_frames(export):
    function, shape = FRAMED["one row"]
    Path("short.jsonl").write_text(json.dumps({"x": [0.5, 0.1, 0.2]}) + "\n")
    reply = served(export("verify.samples=short.jsonl", source=source_of(function, shape)).path, x=SOUNDS)
    np.testing.assert_allclose(reply["y"], one_by_one(function, SOUNDS[:, None]), atol=1e-5)


def test_a_row_that_gives_several_only_for_unseen_values_fails_the_request(export):
    source = source_of(lambda x: tf.tile(x, [1 + tf.cast(tf.equal(x[0, 0], 77), tf.int32), 1]), [1, 3])
    path = export(source=source).path
    with pytest.raises(tf.errors.InvalidArgumentError):
        served(path, x=[[77, 1, 2], [77, 3, 4]])


def test_a_list_of_what_each_row_holds_meets_no_question(export):
    source = source_of(lambda x: tf.boolean_mask(x, x > 0.4), [None, 3])
    reply = served(export(source=source).path, x=[[9, 0, 7], [0, 5, 0]])
    assert (reply["y"].tolist(), reply["y_lengths"].tolist()) == ([[9, 7], [5, 0]], [2, 1])


def test_an_output_that_only_unusual_rows_lengthen_says_how_much_is_real(export):
    source = source_of(lambda x: tf.where(x[0] > 5)[None, :, 0], [1, 3])
    reply = served(export(source=source).path, x=[[9, 0, 9], [9, 0, 0], [0, 0, 0]])
    assert (reply["y"].tolist(), reply["y_lengths"].tolist()) == ([[0, 2], [0, 0], [0, 0]], [2, 1, 0])


@pytest.mark.slow
def test_a_recurrence_behind_a_transpose_is_time_major(export):
    steps, x = keras.Input((None, 3), name="x"), random(6, 7, 3)
    model = keras.Model(steps, keras.layers.GRU(4, name="y")(keras.ops.transpose(steps, (1, 0, 2))))
    model.save("m.keras")
    result = export("source=m.keras")
    np.testing.assert_allclose(served(result.path, x=x)["y"], model(x.swapaxes(0, 1)), atol=1e-5)
    assert not codes(result.checks, "warning")


@pytest.mark.parametrize(
    ("function", "axis"), [(lambda x: tf.reduce_mean(tf.tanh(x @ W), 0), 0), (lambda x: tf.cumsum(x @ W), 1)]
)
def test_steps_that_are_not_walked_through_are_asked_about(export, function, axis):
    source, x = source_of(function, [None, None, 3]), random(6, 7, 3)
    assert "time_major" in asked(export, source=source)["model.batch"].readings
    reply = served(export("model.batch=time_major", source=source).path, x=x)
    np.testing.assert_allclose(reply["y"], np.moveaxis(function(tf.constant(x.swapaxes(0, 1))), axis, 0), atol=1e-5)


def shrunk_if_large(x):
    return tf.cond(tf.shape(x)[1] > 512, lambda: tf.image.resize(x[0], [512, 4])[None], lambda: x)


def halved_while_large(x):
    any_size = [tf.TensorShape([None, None, None, 3])]
    halved = tf.while_loop(lambda x: tf.shape(x)[1] > 512, lambda x: [x[:1, ::2]], [x], any_size)
    return tf.nest.flatten(halved)[0]


@pytest.mark.parametrize("fit", [shrunk_if_large, halved_while_large])
@pytest.mark.parametrize("rows", [1, None])
def test_rows_stay_apart_in_a_branch_that_only_large_inputs_take(export, fit, rows):
    def function(x):
        return tf.reduce_mean(fit(x), [1, 2])

    images = random(3, 600, 4, 3) + random(3, 1, 1, 3)
    reply = served(export(source=source_of(function, [rows, None, None, 3])).path, x=images)
    np.testing.assert_allclose(reply["y"], one_by_one(function, images[:, None])[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.reduce_max(tf.nn.conv1d(x, random(3000, 1, 2) / 50, 500, "VALID"), 1),
        lambda x: tf.reduce_mean(x[:, 3000:], 1),  # NaN for a shorter one
    ],
)
def test_made_up_inputs_grow_until_the_model_runs(export, function):
    x = random(2, 8000, 1)
    reply = served(export(source=source_of(function, [None, None, 1])).path, x=x)
    np.testing.assert_allclose(reply["y"], function(tf.constant(x)), atol=1e-4)


def test_an_input_smaller_than_a_kernel_is_no_example():
    source = source_of(lambda x: tf.nn.conv1d(x, random(300, 1, 1), 50, "VALID"), [None, None, 1])
    sizes = SizeCheck(repaired(f"source={source}"))
    assert [sizes.is_too_small({"x": random(1, length, 1)}) for length in (100, 299, 300)] == [True, True, False]
