"""A WordPiece vocabulary: one token on each line, whose number from 0 is the token's id."""

from pathlib import Path

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text

MAX_BYTES = 50_000_000
_START_IN_KERAS = ["", "[UNK]"]  # as get_vocabulary() gives it
PUT_THE_LAYER_IN = (
    "Save the layer in the model, as in keras.Sequential([keras.Input((1,), dtype='string'), vectorizer, model]), "
    "and export that without input=text."
)


def read_vocabulary(file: Path) -> list[str]:
    if not file.is_file():
        raise InputError(f"input.vocab: {file} is not a file.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"input.vocab: {file} is above the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    text = read_text(file)
    tokens = [line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")]  # other white space can be a token
    if tokens[:2] == _START_IN_KERAS:
        raise InputError(
            f"{file} starts as the vocabulary of Keras's TextVectorization does, and does not say how that layer "
            f"splits text. {PUT_THE_LAYER_IN}"
        )
    if "" in tokens:
        raise InputError(
            f"input.vocab: line {tokens.index('') + 1} of {file} is blank. A token's id is the number of its line, "
            "so it is not clear whether that line counts. Remove it, or write an unused token on it."
        )
    return tokens
