"""Time each kind of tokeniser against a six-layer encoder at batch 32, and on ever longer texts.

python tokenisers.py    # needs the extra `text`, huggingface_hub and the model hub
"""

import timeit
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download

from tfserve_export.config.inputs import TextSettings
from tfserve_export.graph.build import flat_graph
from tfserve_export.signature.tokenisers import tokeniser_for

BATCH, TOKENS, WIDTH = 32, 64, 384  # the encoder has the sizes of all-MiniLM-L6-v2
TEXT = (
    "It wasn't dull: a quiet, well-made film about a café in Zürich, which serves crème brûlée until 10 o'clock. " * 2
)
MODELS = {
    "WordPiece": "google-bert/bert-base-uncased",
    "BPE": "FacebookAI/roberta-base",
    "Unigram": "FacebookAI/xlm-roberta-base",
}


def seconds(run: Callable, argument: object) -> float:
    run(argument)
    return min(timeit.repeat(lambda: run(argument), number=1, repeat=3))


def encoder() -> Callable:
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(1000, WIDTH)(ids)
    for _ in range(6):
        x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(12, WIDTH // 12)(x, x))
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(WIDTH)(keras.layers.Dense(4 * WIDTH, "gelu")(x)))
    return tf.function(keras.Model(ids, x))


def tokeniser(model: str) -> Callable:
    chosen = tokeniser_for(TextSettings(tokenizer=hf_hub_download(model, "tokenizer.json")))
    with flat_graph():
        texts = tf.compat.v1.placeholder(tf.string, [None])
        ids, session = chosen.encode([texts], TOKENS).ids, tf.compat.v1.Session()
    return lambda batch: session.run(ids, {texts: batch})


if __name__ == "__main__":
    of_encoder = seconds(encoder(), np.ones((BATCH, TOKENS), "int32"))
    print(f"The encoder takes {of_encoder * 1000:.0f} ms.")
    for kind, model in MODELS.items():
        run = tokeniser(model)
        usual, long, longer = (seconds(run, [TEXT * times] * BATCH) for times in (1, 10, 100))
        megabyte = seconds(run, ["ab" * 500_000])
        print(
            f"{kind}: {usual / of_encoder:.1%} of that. Ten times the text takes {long / usual:.1f} times as long, ten "
            f"times more {longer / long:.1f} times that, and a megabyte without spaces {megabyte:.1f} s."
        )
