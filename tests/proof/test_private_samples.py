"""Nothing of `verify.samples` is published, unless the recipe asks for that."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import codes, encoded, picture, random, rows, said, save_model, served, v1
from tfserve_export.core import layout

NUMBER, ID, NAME = 0.71828181, 918_273_645, "Jane-Confidential"
TRACES = [np.float32(NUMBER).tobytes(), b"0.718281", np.int64(ID).tobytes()[:4], b"%d" % ID, NAME.encode()]
TRACES.append(tf.train.Int64List(value=[ID]).SerializeToString()[2:])


def write_samples(**row):
    Path("mine.jsonl").write_text((json.dumps(row) + "\n") * 3)
    return "verify.samples=mine.jsonl"


def leaks(result, traces=TRACES):
    files = [file for file in result.path.rglob("*") if file.is_file()]
    return sorted({file.name for file in files for trace in traces if trace in file.read_bytes()})


def with_every_type():
    x, number, name = rows(), v1.placeholder(tf.int64, [None]), v1.placeholder(tf.string, [None])
    size = tf.cast(tf.strings.length(name), tf.float32) + tf.cast(number % 7, tf.float32)
    return {"x": x, "number": number, "name": name}, {"y": x @ random(3, 1) + size[:, None]}


@pytest.mark.parametrize("setting", ["signature.methods=[predict,regress]", "optimize=float16"])
def test_made_up_rows_are_published(export, cli, setting):
    samples = write_samples(x=[NUMBER] * 3, number=ID, name=NAME, key=NAME)
    result = export(samples, setting, "+signature.keys.key=string", source=save_model(with_every_type))
    assert not leaks(result)
    (row,) = json.loads((result.path / layout.SAMPLE_REQUEST).read_text())["instances"]
    (reply,) = json.loads((result.path / layout.SAMPLE_REPLY).read_text())["predictions"]
    np.testing.assert_allclose(served(result.path, **{k: [v] for k, v in row.items()})["y"][0], reply["y"], 1e-5)
    assert (result.path / layout.WARMUP).stat().st_size
    assert cli("check", result.path)[0] == 0


def test_recorded_requests_are_not_published(export):
    source, x = save_model(lambda: ({"x": (x := rows())}, {"y": x * 2})), np.full((3, 3), NUMBER, np.float32)
    np.savez("recorded.npz", in_x=x, out_y=x * 2)
    result = export("verify.expected=recorded.npz", source=source)
    assert "your own replies" in said(result.checks, "covered")
    assert not leaks(result)


def test_samples_are_published_on_request(export):
    samples = write_samples(x=[NUMBER] * 3, number=ID, name=NAME)
    result = export(samples, "verify.publish_samples=true", source=save_model(with_every_type))
    assert leaks(result) == ["model_card.md", "sample_request.json", "tf_serving_warmup_requests"]


def test_made_up_rows_that_borrow_from_a_sample_are_not_published(export, cli):
    def build():
        x, number = rows(), v1.placeholder(tf.int64, [None])
        return {"x": x, "number": number}, {"y": x * tf.gather([2.0], tf.abs(number // 10**6 - 918)[:, None])}

    result = export(write_samples(x=[NUMBER] * 3, number=ID), source=save_model(build))
    assert not leaks(result)
    assert "warm-up.nothing-to-publish" in codes(result.checks, "warning")
    code, out, _ = cli("+recipe=mine", "verify.samples=mine.jsonl")
    assert (code, "sample_request.json" in out) == (0, False)


def test_a_signature_that_is_kept_has_no_samples(export):
    module, spec = tf.Module(), tf.TensorSpec([None, 3], name="x")
    functions = {"serving_default": lambda x: {"y": x * 2}, "other": lambda x: {"y": x + 1}}
    signatures = {
        key: tf.function(each, autograph=False).get_concrete_function(spec) for key, each in functions.items()
    }
    tf.saved_model.save(module, "theirs", signatures)
    result = export("source=theirs", write_samples(x=[NUMBER] * 3))
    assert "other" in result.signatures
    assert not leaks(result)


def test_neither_a_photo_nor_what_is_sent_beside_it_is_published(export):
    def build():
        image, x = v1.placeholder(tf.float32, [None, 8, 8, 3]), rows()
        return {"image": image, "x": x}, {"y": tf.reduce_mean(image, [1, 2]) + x}

    photo = encoded(picture(seed=77))
    samples = write_samples(image_bytes={"b64": base64.b64encode(photo).decode()}, x=[NUMBER] * 3)
    steps = [{"type": "resize", "size": 8, "convention": "tf1"}, {"type": "scale", "factor": 0.01}]
    result = export(samples, "input=jpeg", "optimize=fast_decode", source=save_model(build), preprocess=steps)
    assert not leaks(result, [*TRACES, photo[-60:], base64.b64encode(photo)[-60:]])
