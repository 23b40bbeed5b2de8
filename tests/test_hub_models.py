"""Really trained models, against the answers of their own runtimes."""

import os
from pathlib import Path

import numpy as np
import pytest
import requests
import tensorflow as tf
from keras.applications.imagenet_utils import preprocess_input

from support import codes, encoded, picture, served
from support.preview import preview

MODELS = Path(os.environ.get("HUB_MODELS", "")).absolute()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (MODELS / "minilm").is_dir(),
        reason="HUB_MODELS does not name a folder that benchmarks/make_hub_models.py wrote, which needs the model hub",
    ),
]
SENTENCES = [
    "A man is playing a guitar.",
    "",
    "Crème brûlée in der Straße \N{THUMBS UP SIGN}",
    "東京は今日も晴れです",
    "Москва \N{EM DASH} столица",
    "and so on, " * 100,
]


def from_onnx_runtime():
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        model, settings = (
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
        )
    except OSError as cause:
        pytest.skip(f"the model hub is out of reach: {cause}")
    tokeniser = Tokenizer.from_file(settings)
    tokeniser.enable_truncation(128)
    tokeniser.enable_padding()
    rows = tokeniser.encode_batch(SENTENCES)
    ids, mask = np.array([each.ids for each in rows]), np.array([each.attention_mask for each in rows])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    sums = (onnxruntime.InferenceSession(model).run(None, feeds)[0] * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@pytest.mark.parametrize(
    "arguments",
    [
        "+recipe=text_embedding",
        "input=text input.lowercase=true output=embedding output.of=sequence_output output.pool=mean",
    ],
)
def test_minilm_from_text(export, arguments):
    files = f"source={MODELS}/minilm", f"input.vocab={MODELS}/vocab.txt"
    result, expected = export(*arguments.split(), *files, "input.max_tokens=128"), from_onnx_runtime()
    assert not codes(result.checks, "warning")
    np.testing.assert_allclose(served(result.path, text=SENTENCES)["embedding"], expected, atol=1e-3)
    with preview(result.path.parent) as server:
        reply = requests.post(f"{server.rest}/v1/models/{result.name}:predict", json={"instances": SENTENCES}).json()
    rows = [row["embedding"] if isinstance(row, dict) else row for row in reply["predictions"]]
    np.testing.assert_allclose(rows, expected, atol=1e-3)
    print("largest difference", np.abs(rows - expected).max())


def test_resnet18_from_jpeg_bytes(export):
    files = [encoded(picture(224, 224, seed)) for seed in range(3)]
    pixels = preprocess_input(np.float32([tf.io.decode_jpeg(each) for each in files]), mode="torch")
    as_keras_wrote_it = tf.saved_model.load(str(MODELS / "resnet18"))
    expected = as_keras_wrote_it.serve(pixels).numpy()
    result = export(f"source={MODELS}/resnet18", "input=jpeg", "input.image_size=224", "preprocess=torch")
    (found,) = served(result.path, image_bytes=files).values()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    print("largest difference", np.abs(found - expected).max())
    result = export("+recipe=imagenet_classifier", f"source={MODELS}/resnet18")
    assert served(result.path, image_bytes=files)["classes"].shape == (3, 5)
