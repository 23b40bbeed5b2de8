"""From text to token ids, in the graph."""

from tfserve_export.config.inputs import TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.phrases import listing
from tfserve_export.data.vocabulary import MAX_BYTES
from tfserve_export.signature.tokenisers.base import Tokeniser
from tfserve_export.signature.tokenisers.plain_vocabulary import PlainVocabulary

_IN_A_FOLDER = ("tokenizer.json", "vocab.txt")  # of which the first that is there is read


def tokeniser_for(given: TextSettings) -> Tokeniser:
    """Any but Keras's `Tokenizer`, which has an input of its own."""
    if given.vocab:
        return PlainVocabulary(given)
    assert given.tokenizer
    file = given.tokenizer
    if file.is_dir():
        found = [file / name for name in _IN_A_FOLDER if (file / name).is_file()]
        if not found:
            raise InputError(
                f"input.tokenizer: {file} holds no {' or '.join(_IN_A_FOLDER)}. Save the tokeniser with "
                "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER), or name a SentencePiece model's file."
            )
        file = found[0]
    if not file.is_file():
        raise InputError(f"input.tokenizer: {file} is not a file or folder.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"input.tokenizer: {file} is above the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    with needs_extra("text"):
        from tfserve_export.signature.tokenisers.pretrained import from_tokenizer_json, from_vocab_txt
        from tfserve_export.signature.tokenisers.sentence_piece import SentencePiece

    match file.suffix.lower():
        case ".txt":
            return from_vocab_txt(file, given)
        case ".json":
            _refuse_keys(given, "lowercase", "strip_accents", "framing")
            return from_tokenizer_json(file, given)
    _refuse_keys(given, "lowercase", "strip_accents", "pair")
    return SentencePiece(file, given)


def _refuse_keys(given: TextSettings, *keys: str) -> None:
    stated = [f"input.{key}" for key in keys if getattr(given, key) is not TextSettings.model_fields[key].default]
    if stated:
        raise InputError(f"{listing(stated)} cannot be used with {given.tokenizer}, which has its own rules.")
