"""TensorFlow.js layers models, against what TensorFlow.js answered. scripts/make_tfjs_models.js wrote both."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import FIXTURES, served
from tfserve_export import InputError
from tfserve_export.sources.formats.tfjs.layers import as_keras_config
from tfserve_export.sources.formats.tfjs.masks import settle_masks
from tfserve_export.sources.inspect.inspection import inspect

MODELS = FIXTURES / "tfjs"
MASKED = ["masked", "masked_mean", "masked_branches"]
CONVERTED = [f"converted_{dtype}" for dtype in ("float32", "float16", "uint16", "uint8")]


def golden_of(name):
    return json.loads((MODELS / name / "golden.json").read_text())


def edited(name, edit):
    file = Path(shutil.copytree(MODELS / name, "web")) / "model.json"
    saved = json.loads(file.read_text())
    edit(saved)
    file.write_text(json.dumps(saved))
    return file


def layer(kind, **settings):
    return {"class_name": kind, "config": {"name": kind.lower(), **settings}}


def restated(*layers):
    config = as_keras_config({"class_name": "Sequential", "config": {"layers": list(layers)}})
    settle_masks(config)
    return config


@pytest.mark.slow_except("converted_uint8")
@pytest.mark.parametrize("name", ["teachable", "images", "rows", "sequences", "twins", *MASKED, *CONVERTED])
def test_it_answers_as_tensorflow_js_does(export, name):
    result, golden = export(f"source={MODELS / name}"), golden_of(name)
    aliases = sorted(result.signatures["serving_default"]["inputs"])
    reply = served(result.path, **dict(zip(aliases, golden["inputs"], strict=True)))
    assert (result.name, len(reply)) == (name, len(golden["outputs"]))
    for alias, found in reply.items():
        (expected,) = golden["outputs"].values() if len(reply) == 1 else [golden["outputs"][alias]]
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=alias)


def test_teachable_machines_download_from_init_to_labels(cli, export):
    shutil.make_archive("my-model", "zip", MODELS / "teachable")
    assert cli("init", "my-model.zip")[0] == 0
    result, golden = export("+recipe=my-model", "output=top_k", "output.k=1"), golden_of("teachable")
    (alias,), (scores,) = result.signatures["serving_default"]["inputs"], golden["outputs"].values()
    reply = served(result.path, **{alias: golden["inputs"][0]})
    assert reply["classes"][:, 0].tolist() == [[b"Cat", b"Dog", b"Class 3"][each] for each in np.argmax(scores, 1)]
    np.testing.assert_allclose(reply["scores"][:, 0], np.max(scores, 1), atol=1e-6)
    assert set(result.source["files"]) == {"model.json", "weights.bin"}


@pytest.mark.parametrize("name", ["../weights.bin", "{outside}", "link.bin", "https://example.com/weights.bin"])
def test_no_weights_are_read_outside_the_folder(name):
    outside = Path(shutil.copy(MODELS / "rows/weights.bin", ".")).absolute()
    file = edited("rows", lambda saved: saved["weightsManifest"][0].update(paths=[name.format(outside=outside)]))
    Path("web/link.bin").symlink_to(outside)
    with pytest.raises(InputError, match="not in its folder"):
        inspect(file)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda group: group["paths"].pop(), "truncated"),
        (lambda group: group["paths"].append(group["paths"][0]), "twice"),
        (lambda group: group["weights"][0].update(shape=[10**6, 10**6]), "truncated"),
        (lambda group: group["weights"][0].update(name="other/kernel"), "no layer has a weight called other/kernel"),
        (lambda group: group["weights"][0].update(group="optimizer"), "there are none for"),
        (lambda group: group["weights"][0]["shape"].reverse(), r"is \[8,3\], not \[3,8\]"),
        (lambda group: group.pop("weights"), "no usable 'weights'"),
    ],
    ids=["lost", "repeated", "huge", "renamed", "unfilled", "turned", "unlisted"],
)
@pytest.mark.slow_except("lost", "repeated", "huge", "unlisted")
def test_weights_that_do_not_fit(edit, expected):
    with pytest.raises(InputError, match=expected):
        inspect(edited("converted_float32", lambda saved: edit(saved["weightsManifest"][0])))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([layer("ReLU", negative_slope=0.1)], "negative_slope"),
        ([layer("DepthwiseConv2D", dilation_rate=[2, 2])], "dilation_rate"),
        ([layer("Conv2DTranspose", outputPadding=[1, 1])], "output_padding"),
        ([layer("Conv1D", data_format="channels_first")], "data_format"),
        ([layer("GlobalAveragePooling2D", keepdims=True)], "keepdims"),
        ([layer("Dense", activation="gelu_new")], "gelu_new"),
        ([layer("InputLayer", batch_shape=[None, 3])], "Keras 3"),
        ([layer("TimeDistributed", layer=layer("Lambda", function="code"))], "Lambda"),
        ([layer("Masking"), layer("LSTM"), layer("RepeatVector"), layer("GRU")], "mask of masking"),
        ([layer("Masking"), layer("Softmax")], "mask of masking"),
        ([layer("Sequential", layers=[layer("Masking")]), layer("LSTM")], "plain chain"),
    ],
)
def test_a_layer_that_computes_otherwise_is_refused(layers, expected):
    with pytest.raises(InputError, match=expected):
        restated(*layers)


def test_a_mask_is_refused_where_a_recurrent_layer_lies_on_another_branch():
    def edit(saved):
        layers = saved["modelTopology"]["config"]["layers"]
        next(each for each in layers if each["class_name"] == "Flatten")["class_name"] = "LSTM"

    with pytest.raises(InputError, match="plain chain"):
        inspect(edited("masked_branches", edit))


@pytest.mark.slow
def test_a_batch_norm_that_depends_on_the_backend_is_refused():
    def edit(saved):  # its maps are 4 by 4 by 4, so the weights still fit
        saved.update(json.loads(json.dumps(saved).replace('"axis": -1', '"axis": 1')))

    with pytest.raises(InputError, match="another axis than the last"):
        inspect(edited("teachable", edit))


def test_a_mask_that_keras_would_drop_is_refused():
    with pytest.raises(InputError, match=r"\(LSTM\).*mask of embedding"):
        inspect(MODELS / "mask_past_a_convolution")
