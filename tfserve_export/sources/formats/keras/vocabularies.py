"""Read the vocabulary of a lookup layer as it was before Keras wrote it to vocabulary.txt.

Keras joins the tokens with line feeds, in text mode, and its own reader also splits or drops other line ends.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.sources.keras_internals import lacks_vocabulary, layers_within

_REMEDY = "Pass the tokens to the layer as vocabulary=, which is saved exactly, or export the model from memory."


def load_vocabulary(lookup: Any, file: Path, name: str, sizes: Collection[int]) -> None:
    """Give a lookup layer the tokens of its vocabulary.txt.

    `sizes` are those that the config states for the layer, or for any layer where names do not tell which it is.
    """
    try:
        text = file.read_bytes().decode()
    except UnicodeDecodeError as cause:
        message = f"The vocabulary of {name} is in the encoding of the machine that saved it, which is not UTF-8."
        raise InputError(f"{message} {_REMEDY}") from cause
    tokens: list[Any] = _tokens(text, max(sizes, default=None), lookup.mask_token)
    if sizes and len(tokens) not in sizes:
        size = min(sizes, key=lambda each: abs(each - len(tokens)))
        raise InputError(
            f"The vocabulary of {name} has {size} tokens, but its file has {len(tokens)} lines. "
            f"Keras saves a token with a line break in it as several, which cannot be told apart. {_REMEDY}"
        )
    if tf.as_dtype(lookup.vocabulary_dtype) != tf.string:
        tokens = list(map(int, tokens))
    if lookup.output_mode != "tf_idf":
        lookup.set_vocabulary(tokens)
    else:  # the weights are loaded already, which Keras 2 is told by False
        is_keras_2 = lookup.load_assets.__module__.startswith("tf_keras")
        lookup.set_vocabulary(tokens, idf_weights=False if is_keras_2 else lookup.idf_weights_const.numpy())


def require_vocabularies(model: Any, file: Path) -> None:
    """Refuse a lookup layer that has no vocabulary: Keras leaves those out of a file of weights, and does not say."""
    for layer in layers_within(model):
        if lacks_vocabulary(layer):
            raise InputError(
                f"{file.name} holds no vocabulary for the layer {layer.name}. "
                "Name the .keras file of the whole model, or give the layer its vocabulary in model._target_."
            )


def _tokens(text: str, size: int | None, mask_token: Any) -> list[str]:
    is_from_windows = text.count("\n") == text.count("\r\n")
    lines = text.split("\r\n" if is_from_windows else "\n")
    empty = [index for index, line in enumerate(lines) if not line and (index or mask_token != "")]
    if len(empty) != 2 or empty[1] != empty[0] + 1:
        return lines
    # No token is there twice, so these two hold a line feed. It is a token by itself where it cannot be a neighbour's.
    is_alone = mask_token == "" or all(len(line) <= 1 for line in lines[1:])
    if is_alone and (size is None or size >= len(lines) - 1):
        return [*lines[: empty[0]], "\n", *lines[empty[1] + 1 :]]
    return lines
