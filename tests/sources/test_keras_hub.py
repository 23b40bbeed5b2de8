"""A KerasHub task keeps its own preprocessor."""

import keras
import numpy as np
import pytest

from support import served

pytestmark = pytest.mark.slow


@pytest.fixture
def hub():
    return pytest.importorskip("keras_hub", exc_type=ImportError, reason="KerasHub needs a Keras below 3.16")


def test_a_text_classifier_takes_text(export, hub):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "un", "##able"]
    tokeniser = hub.models.BertTokenizer(vocabulary=words, lowercase=True)
    backbone = hub.models.BertBackbone(len(words), 1, 1, 4, 4, max_sequence_length=8)
    task = hub.models.BertTextClassifier(backbone, 2, hub.models.BertTextClassifierPreprocessor(tokeniser, 8))
    task.save("m.keras")
    texts = ["The cat", "", "unable " * 9]
    (found,) = served(export("source=m.keras", "model.code=[keras_hub]").path, text=texts).values()
    np.testing.assert_allclose(found, task.predict(texts, verbose=0), atol=1e-6)


def test_an_image_classifier_resizes_and_scales(export, hub):
    converter = hub.layers.ResNetImageConverter(image_size=(8, 8), scale=1 / 255)
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    preprocessor = hub.models.ResNetImageClassifierPreprocessor(converter)
    task = hub.models.ResNetImageClassifier(backbone, 2, preprocessor)
    keras.saving.save_model(task, "m.keras")
    images = np.random.default_rng(0).uniform(0, 255, (2, 12, 20, 3)).astype("float32")
    (found,) = served(export("source=m.keras", "model.code=[keras_hub]").path, images=images).values()
    np.testing.assert_allclose(found, task.predict(images, verbose=0), atol=1e-5)
