"""A SentencePiece model, on the server's own kernel. The proof holds that to the `sentencepiece` library."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from tfserve_export.config.inputs import TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import Question
from tfserve_export.signature.tokenisers.base import Encoded, EncodedRow, Tokeniser, checked, expected_checked
from tfserve_export.signature.tokenisers.template import Part, Template

# Whether each adds the token for the start, and that for the end.
_FRAMINGS = {"none": (False, False), "bos": (True, False), "eos": (False, True), "bos_eos": (True, True)}
_READINGS = {
    "none": "nothing is added to a text, as in a plain call of encode",
    "bos": "add_bos=True, as in Llama",
    "eos": "add_eos=True, as in T5",
    "bos_eos": "add_bos=True and add_eos=True",
}
_OF_TRANSFORMERS = ("tokenizer.json", "tokenizer_config.json")
# Two ways to split "!!!!!!" may have one score. Up to this release, rounding decides; after it, the first is kept.
_LAST_LIKE_THE_KERNEL = 0, 2, 1
_SCORE_STEP = 2.0**-12  # whose multiples add up exactly in float32, over some hundred tokens


class SentencePiece(Tokeniser):
    def __init__(self, file: Path, given: TextSettings) -> None:
        self._model, self._library = file.read_bytes(), sentencepiece.SentencePieceProcessor()
        library = self._library
        try:
            library.load_from_serialized_proto(self._model)
        except (RuntimeError, ValueError) as cause:
            raise InputError(
                f"input.tokenizer: {file} is no SentencePiece model, nor Keras's Tokenizer. The name of Hugging Face's "
                "tokeniser must end in .json."
            ) from cause
        if tuple(map(int, sentencepiece.__version__.split(".")[:3])) > _LAST_LIKE_THE_KERNEL:
            self._model = _with_exact_ties(self._model)
        if any((file.parent / name).is_file() for name in _OF_TRANSFORMERS):
            raise InputError(
                f"input.tokenizer: {file} lies among the files of Hugging Face's tokeniser, which may number its "
                "tokens otherwise. Name its tokenizer.json, or if training called sentencepiece itself, move the "
                "model's file to a folder of its own."
            )
        self._framing = self._settled_framing(file, given)
        has_start, has_end = _FRAMINGS[self._framing]
        self._before, self._after = [library.bos_id()] if has_start else [], [library.eos_id()] if has_end else []
        parts = [*map(Part, self._before), Part(text=0), *map(Part, self._after)]
        self._template = Template(parts, keeps_the_end=given.truncating == "pre")
        self.vocabulary = [library.id_to_piece(index) for index in range(len(library))]
        some = np.random.default_rng(0).integers(len(library), size=500).tolist()
        self.words = [library.decode([index]).strip() or "a" for index in some]
        self.unknown, self.padding = library.unk_id(), library.pad_id() if library.pad_id() >= 0 else None

    def __str__(self) -> str:
        held_to = f"held to sentencepiece {sentencepiece.__version__}"
        return f"SentencePiece of {len(self.vocabulary):,} tokens, {held_to}, with the framing {self._framing}"

    def encode(self, texts: Sequence[tf.Tensor], max_tokens: int) -> Encoded:
        ids = tensorflow_text.SentencepieceTokenizer(self._model).tokenize(checked(texts[0]))
        return self._template.apply([(tf.reshape(ids.values, [-1, 1]), tf.cast(ids.row_splits, tf.int32))], max_tokens)

    def expected(self, texts: Sequence[bytes], max_tokens: int) -> EncodedRow:
        ids, room = self._library.encode(expected_checked(texts[0])), self._template.room(max_tokens)
        ids = self._before + (ids[-room:] if self._template.keeps_the_end else ids[:room]) + self._after
        return EncodedRow(ids, [0] * len(ids))

    def _settled_framing(self, file: Path, given: TextSettings) -> str:
        has_start, has_end = self._library.bos_id() >= 0, self._library.eos_id() >= 0
        possible = [name for name, (start, end) in _FRAMINGS.items() if start <= has_start and end <= has_end]
        if given.framing and given.framing not in possible:
            raise InputError(f"input.framing is {given.framing}, but {file} allows only {', '.join(possible)}.")
        if not given.framing and len(possible) > 1:
            seen = f"{file} does not say whether training put its tokens for a start and an end around each text."
            self.questions = [Question("input.framing", seen, {name: _READINGS[name] for name in possible})]
        return given.framing or "none"


def _with_exact_ties(serialised: bytes) -> bytes:
    model = ModelProto.FromString(serialised)
    for piece in model.pieces:
        piece.score = round(piece.score / _SCORE_STEP) * _SCORE_STEP
    return model.SerializeToString()
