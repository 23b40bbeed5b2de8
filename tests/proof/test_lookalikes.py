"""Models that look like a common kind, and mean something else."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tokenizers import BertWordPieceTokenizer

from support import asked, codes, random, said, save_model, served, v1
from tfserve_export import InputError
from tfserve_export.config.inputs import TextSettings
from tfserve_export.signature.tokenisers.settings import tokeniser_settings
from tfserve_export.signature.tokenisers.wordpiece import WordPiece

X, W = random(4, 3), random(3, 5, seed=1)
MEAN = ["output=embedding", "output.pool=mean"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "The", "Cat", "cat", "##s", "é", "e"]


def model(function, **inputs):
    """Each input is its type and the shape of a row."""

    def build():
        ports = {alias: v1.placeholder(dtype, [None, *shape]) for alias, (dtype, shape) in inputs.items()}
        outputs = function(**ports)
        return ports, outputs if isinstance(outputs, dict) else {"y": outputs}

    return f"source={save_model(build)}"


def of_floats(function, *shape):
    return model(function, x=(tf.float32, shape))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def convolved(x):
    return tf.nn.conv2d(x, W[None, None], 1, "SAME")


@pytest.mark.parametrize(
    "start",
    [lambda x: x * 255 - 120, lambda x: tf.clip_by_value(x, 0, 1), lambda x: x - tf.reduce_mean(x, [1, 2, 3], True)],
)
def test_a_first_step_that_is_no_scaling_of_bytes(export, start):
    source = of_floats(lambda x: tf.reduce_mean(convolved(start(x)), [1, 2]), 8, 8, 3)
    assert "preprocess" in asked(export, source, "input=jpeg")


@pytest.mark.parametrize(
    "start", [tf.image.per_image_standardization, lambda x: x / (tf.reduce_max(x, [1, 2, 3], True) + 1e-6)]
)
def test_a_model_that_ignores_the_scale_of_pixels(export, start):
    source = of_floats(lambda x: tf.reduce_mean(convolved(start(x)), [1, 2]), 8, 8, 3)
    assert "preprocess" in codes(export(source, "input=jpeg").checks, "ok")


@pytest.mark.parametrize("then", [lambda x: tf.image.resize(x, [8, 8], "nearest"), lambda x: x + 1])
def test_a_mask_of_classes_as_floats(export, then):
    def classes(x):
        return then(tf.cast(tf.argmax(convolved(x), -1), tf.float32)[..., None])

    x = random(1, 4, 4, 3)
    (mask,) = served(export(of_floats(classes, 4, 4, 3), "output=segmentation").path, x=x)["mask_bytes"]
    np.testing.assert_array_equal(tf.io.decode_png(mask, dtype=tf.uint16), classes(x)[0])


def test_a_cosine_is_not_taken_for_a_logit(export):
    source = of_floats(lambda x: tf.math.l2_normalize(x, 1) @ unit(W.T)[:1].T, 3)
    assert "cosine" in asked(export, source, "output=binary")["output.given"].seen


def test_logarithms_that_are_written_out(export):
    source = of_floats(lambda x: x @ W - tf.reduce_logsumexp(x @ W, 1, True), 3)
    scores = served(export(source, "output=multi_label").path, x=X)["scores"]
    np.testing.assert_allclose(scores, -np.sort(-tf.nn.softmax(X @ W).numpy()), atol=1e-6)


def test_a_sigmoids_logarithm_that_is_written_out(export):
    source = of_floats(lambda x: -tf.math.log1p(tf.exp(x @ W / 9)), 3)
    assert "output.given" in asked(export, source, "output=multi_label")


def test_steps_that_come_after_the_channels(export):
    source, x = of_floats(lambda x: tf.transpose(tf.nn.conv1d(x, W[None], 1, "SAME"), [0, 2, 1]), 7, 3), random(2, 7, 3)
    np.testing.assert_allclose(served(export(source, *MEAN).path, x=x)["embedding"], unit((x @ W).mean(1)), atol=1e-5)


def test_a_transpose_that_leaves_the_channels_open(export):
    assert "output.axis" in asked(export, of_floats(lambda x: tf.transpose(x @ W, [0, 2, 1]), 7, 3), *MEAN)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bool])
@pytest.mark.parametrize("padding", [0, 1])
def test_a_mean_follows_the_direction_of_the_mask(export, dtype, padding):
    def encoded(x, padding_mask):
        real = tf.abs(tf.cast(padding_mask, tf.float32) - padding)
        return x + tf.reduce_sum(x * real[..., None], 1, True)

    source = model(encoded, x=(tf.float32, [5, 3]), padding_mask=(dtype, [5]))
    x, mask = random(1, 5, 3), (np.array([[1, 1, 0, 0, 0]]) ^ padding).astype(dtype.as_numpy_dtype)
    reply = served(export(source, *MEAN).path, x=x, padding_mask=mask)
    np.testing.assert_allclose(reply["embedding"], unit(encoded(x, mask).numpy()[:, :2].mean(1)), atol=1e-5)


def test_padding_that_only_the_model_knows_of(export):
    def by_length(x, lengths):
        return x + tf.reduce_sum(x * tf.sequence_mask(lengths, 5, tf.float32)[..., None], 1, True)

    assert "output.mask" in asked(export, model(by_length, x=(tf.float32, [5, 3]), lengths=(tf.int32, [])), *MEAN)


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_detector_that_picks_its_classes(export, is_joined):
    def picked(x):
        boxes, scores = x[..., :4], tf.sigmoid(x[..., 4:])
        best, ids = tf.reduce_max(scores, -1), tf.argmax(scores, -1)
        if is_joined:
            return tf.concat([boxes, best[..., None], tf.cast(ids, tf.float32)[..., None]], -1)
        return {"boxes": boxes, "best": best, "ids": ids}

    with pytest.raises(InputError, match="picks each box's class by itself"):
        export(of_floats(picked, 10, 6), "output=detection", "output.box_format=corners")


def ids_of(text, files):
    for name, content in files.items():
        Path(name).write_text(json.dumps(content))
    settings, questions = tokeniser_settings(TextSettings(kind="text", vocab="vocab.txt"), VOCABULARY)
    ours = WordPiece(VOCABULARY, settings, 5)
    assert not questions
    assert ours.tokenize(tf.constant([text])).to_list() == [ours.expected_ids(text.encode())]
    return ours.expected_ids(text.encode())


def theirs(lowercase):
    return BertWordPieceTokenizer({token: index for index, token in enumerate(VOCABULARY)}, lowercase=lowercase)


def test_settings_that_only_tokenizer_json_has(in_empty_folder):
    theirs(True).save("tokenizer.json")
    assert ids_of("The é", {}) == theirs(True).encode("The é").ids


def test_lower_case_before_a_cased_tokeniser(in_empty_folder):
    files = {"tokenizer_config.json": {"do_lower_case": False}, "sentence_bert_config.json": {"do_lower_case": True}}
    assert ids_of("The É", files) == theirs(False).encode("The É".lower()).ids


@pytest.mark.parametrize("text", ["", "cat", "The Cat cats the e"])
def test_a_text_that_is_cut_at_its_start(in_empty_folder, text):
    tokeniser = theirs(False)
    tokeniser._tokenizer.enable_truncation(5, direction="left")
    assert ids_of(text, {"tokenizer_config.json": {"truncation_side": "left"}}) == tokeniser.encode(text).ids


@pytest.mark.parametrize(
    "files",
    [
        {"added_tokens.json": {"covid": 12}},
        {"tokenizer_config.json": {"added_tokens_decoder": {"12": {"content": "covid"}}}},
        {"tokenizer.json": {"added_tokens": [{"id": 0, "content": "[PAD]"}, {"id": 12, "content": "covid"}]}},
    ],
)
def test_added_tokens_are_not_dropped(in_empty_folder, files):
    with pytest.raises(InputError, match=r"added to its vocabulary: covid\."):
        ids_of("covid", files)


def test_recorded_sound_that_ends_in_silence(export):
    sound = np.array([[0.5, 0.25, 0], [0.25, 0, 0]], "float32")
    files = [tf.audio.encode_wav(row[:, None], 8000).numpy() for row in sound]
    np.savez("expected.npz", in_audio_bytes=files, out_y=sound @ W)
    result = export(
        of_floats(lambda x: x @ W, 3), "input=wav", "input.sample_rate=8000", "verify.expected=expected.npz"
    )
    assert re.search(r"expected\.npz.* 2 requests", said(result.checks, "expected"))


def test_a_recorded_null_gets_its_default(export):
    row = {"inputs": {"a": 1, "b": None, "c": 3}, "outputs": {"y": ([1, 2, 3] @ W).tolist()}}
    Path("expected.jsonl").write_text(json.dumps(row))
    given = {"kind": "dense", "features": ["a", "b", "c"], "defaults": {"b": 2}}
    result = export(of_floats(lambda x: x @ W, 3), "verify.expected=expected.jsonl", input=given)
    assert re.search(r"expected\.jsonl.* 1 request", said(result.checks, "expected"))
