"""The shipped recipes, against what the old TensorFlow releases computed."""

import json

import numpy as np
import pytest

from support import (
    FIXTURES,
    ROOT,
    encoded,
    golden,
    made_up_golden,
    meta_graph,
    needs_public,
    ops_in,
    picture,
    public_golden,
    served,
    signature_of,
)
from tfserve_export import InputError
from tfserve_export.artefacts.manifest import read_manifest


def test_every_shipped_recipe_is_exported(shipped):
    on_hub_models = {"text_embedding", "imagenet_classifier"}  # in test_hub_models.py
    on_hub_models |= {"text_classifier", "reranker", "tagger"}  # in test_text_models.py
    on_tables = {"table_classifier"}  # in signature/test_transformed_exports.py
    assert {file.stem for file in (ROOT / "recipes").rglob("*.yaml")} == shipped.keys() | on_hub_models | on_tables


def test_signatures(shipped):
    images = {"image_bytes": ("string", [None])}
    assert signature_of(shipped["cifar10_jpeg"]) == [
        images,
        {"classes": ("string", [None, 2]), "scores": ("float32", [None, 2])},
    ]
    key = {"key": ("int64", [None])}
    assert signature_of(shipped["dense_binary"]) == [
        key | {"x": ("float32", [None, 13])},
        key | {"prediction": ("bool", [None, 1]), "score": ("float32", [None, 1])},
    ]
    five = ("float32", [None, 5])
    assert signature_of(shipped["inception_retrained"]) == [
        images,
        {"prediction": five, "classes": ("string", [None, 5]), "scores": five},
    ]


on_both_sets_of_images = pytest.mark.parametrize(
    "recorded", [made_up_golden, pytest.param(public_golden, marks=needs_public)]
)


@pytest.mark.slow_except("arguments0-logits_training_ema-made_up_golden")
@on_both_sets_of_images
@pytest.mark.parametrize(
    ("arguments", "reference"),
    [
        ([], "logits_training_ema"),
        (["restore.ema=never"], "logits_training_raw"),
        (["preprocess=inception_eval"], "logits_inception_ema"),
        (["optimize=none"], "logits_training_ema"),
    ],
)
def test_cifar10_matches_tensorflow_0_12(export, arguments, reference, recorded):
    result = export("+recipe=cifar10_jpeg", "output.k=10", "output.scores=logits", *arguments)
    images, expected = recorded("cifar10")
    reply = served(result.path, image_bytes=images)
    order = [[result.config["labels"]["names"].index(name.decode()) for name in row] for row in reply["classes"]]
    np.testing.assert_allclose(reply["scores"], np.take_along_axis(expected[reference], np.array(order), 1), atol=1e-3)


@pytest.mark.slow
def test_cifar10_takes_mixed_sizes_in_one_batch(shipped):
    images = [encoded(picture(*size)) for size in ((32, 32), (480, 640), (9, 17))]
    together = served(shipped["cifar10_jpeg"].path, image_bytes=images)["scores"]
    np.testing.assert_allclose(
        together[1:2], served(shipped["cifar10_jpeg"].path, image_bytes=images[1:2])["scores"], atol=1e-5
    )


@pytest.mark.slow_except("sample:wine")
@pytest.mark.parametrize("source", ["sample:wine", FIXTURES / "dense/v1_checkpoint"])
def test_dense_matches_tensorflow_0_12(export, source):
    expected = golden("dense")
    keys = 2**53 + 1 + np.arange(40)
    reply = served(export("+recipe=dense_binary", f"source={source}").path, x=expected["x"], key=keys)
    np.testing.assert_allclose(reply["score"], expected["probability"], atol=1e-5, rtol=0)
    np.testing.assert_array_equal(reply["prediction"], expected["prediction"])
    assert reply["key"].tolist() == keys.tolist()


@pytest.mark.slow_except("made_up_golden")
@on_both_sets_of_images
def test_inception_matches_tensorflow_1_15_in_one_batch(shipped, recorded):
    images, expected = recorded("inception")
    reply = served(shipped["inception_retrained"].path, image_bytes=images)
    np.testing.assert_allclose(reply["prediction"], expected["final_result"], atol=1e-4, rtol=0)


def test_inception_has_no_retired_op(shipped):
    assert "BatchNormWithGlobalNormalization" not in ops_in(shipped["inception_retrained"].path)


def test_inception_requires_a_source(export):
    with pytest.raises(InputError, match="source is not set"):
        export("+recipe=inception_retrained")


def test_manifest_records_the_export(shipped):
    result = shipped["cifar10_jpeg"]
    manifest = json.loads((result.path / "assets.extra/manifest.json").read_text())
    assert manifest["format_version"] == 2
    assert (manifest["source"]["sample"], manifest["source"]["step"], len(manifest["source"]["sha256"])) == (
        True,
        1700,
        64,
    )
    assert manifest["weights"]["local3/weights"] == {
        "key": "local3/weights/ExponentialMovingAverage",
        "ema": True,
        "shape": [2304, 384],
    }
    assert {"parity", "rows", "repeat", "warm-up", "rules"} <= {check["check"] for check in manifest["checks"]}
    assert read_manifest(result.path) == result


def test_cloud_ml_collections_name_the_signature_tensors(export):
    meta = meta_graph(export("+recipe=dense_binary", "target=cloud_ml").path)
    for side in ("inputs", "outputs"):
        stated = {alias: info.name for alias, info in getattr(meta.signature_def["serving_default"], side).items()}
        assert json.loads(meta.collection_def[side].bytes_list.value[0]) == stated
