"""Read a tokeniser of Hugging Face, with what the files that `save_pretrained` wrote beside it add."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from tfserve_export.config.inputs import MAX_TOKENS, TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.data.vocabulary import read_vocabulary
from tfserve_export.signature.tokenisers.base import cannot_reproduce
from tfserve_export.signature.tokenisers.hugging_face import HuggingFace
from tfserve_export.signature.tokenisers.settings import json_object, tokeniser_settings

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_BERT_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_USUAL_PADDING = ("[PAD]", "<pad>")


def from_tokenizer_json(file: Path, given: TextSettings) -> HuggingFace:
    library, beside = library_from(file), _beside(file)
    # As in `transformers`, tokenizer_config.json outranks these parts of tokenizer.json.
    if isinstance(library.normalizer, tokenizers.normalizers.BertNormalizer):
        for key in _BERT_KEYS.keys() & beside.keys():
            setattr(library.normalizer, _BERT_KEYS[key], beside[key])
    if isinstance(library.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in beside:
        library.pre_tokenizer.add_prefix_space = beside["add_prefix_space"]
    if json_object(file.parent / "sentence_bert_config.json").get("do_lower_case"):
        own = [library.normalizer] if library.normalizer else []
        library.normalizer = tokenizers.normalizers.Sequence([tokenizers.normalizers.Lowercase(), *own])
    return _completed(library, file, beside, given)


def from_vocab_txt(file: Path, given: TextSettings) -> HuggingFace:
    """Older folders have no tokenizer.json. This makes of them what `transformers` makes."""
    vocabulary = read_vocabulary(file)
    settings, questions = tokeniser_settings(given.model_copy(update={"vocab": file}), vocabulary)
    ids = {token: index for index, token in enumerate(vocabulary)}
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=settings.unknown))
    library.normalizer = tokenizers.normalizers.BertNormalizer(
        handle_chinese_chars=settings.splits_ideographs,
        strip_accents=settings.strip_accents,
        lowercase=settings.lowercase,
    )
    library.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    library.decoder = tokenizers.decoders.WordPiece()
    if settings.frame:
        first, last = ((token, ids[token]) for token in settings.frame)
        is_mpnet = settings.frame[0] == "<s>"  # whose pairs have two separators between them
        library.post_processor = (
            tokenizers.processors.RobertaProcessing(last, first)
            if is_mpnet
            else tokenizers.processors.BertProcessing(last, first)
        )
    library.add_special_tokens(list(filter(None, [*settings.frame, settings.padding, settings.unknown, settings.mask])))
    tokeniser = _completed(library, file, _beside(file) | {"pad_token": settings.padding}, given)
    tokeniser.questions = questions
    return tokeniser


def library_from(file: Path) -> tokenizers.Tokenizer:
    text = read_text(file)
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as cause:  # the library raises nothing narrower
        raise InputError(
            f"input.tokenizer: {file} is neither a tokenizer.json that tokenizers {tokenizers.__version__} reads, "
            f"nor Keras's Tokenizer: {cause}."
        ) from cause


def _beside(file: Path) -> dict[str, Any]:
    stated = json_object(file.parent / "special_tokens_map.json") | json_object(file.parent / "tokenizer_config.json")
    return {key: value for key, value in stated.items() if value is not None}


def _completed(
    library: tokenizers.Tokenizer, file: Path, beside: Mapping[str, Any], given: TextSettings
) -> HuggingFace:
    _add_tokens(library, file, beside)
    library.encode_special_tokens = bool(beside.get("split_special_tokens"))
    truncation, padding = library.truncation or {}, library.padding or {}
    if padding.get("pad_type_id"):
        raise cannot_reproduce(f"pad_type_id={padding['pad_type_id']}")
    cut_side = beside.get("truncation_side", truncation.get("direction"))
    keeps_the_end = given.truncating == "pre" if given.truncating else cut_side == "left"
    tokeniser = HuggingFace(library, is_pair=given.pair, keeps_the_end=keeps_the_end)
    tokeniser.stated_lengths = _stated_lengths(file, beside, truncation)
    tokeniser.pads_the_start = beside.get("padding_side", padding.get("direction")) == "left"
    if not beside:  # `transformers` pads as each call asks, so this is then only a trace of the last one
        tokeniser.padded_length = padding.get("length")
    named = [_content(beside["pad_token"])] if "pad_token" in beside else []
    if padding and not named:
        tokeniser.padding = padding["pad_id"]
    else:
        ids = (library.token_to_id(token) for token in named or _USUAL_PADDING)
        tokeniser.padding = next((index for index in ids if index is not None), None)
    return tokeniser


def _add_tokens(library: tokenizers.Tokenizer, file: Path, beside: Mapping[str, Any]) -> None:
    described = {int(index): token for index, token in beside.get("added_tokens_decoder", {}).items()}
    for index, token in sorted(described.items()):
        flags = {flag: token[flag] for flag in _FLAGS if flag in token}
        library.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
        if library.token_to_id(token["content"]) != index:
            raise InputError(
                f"input.tokenizer: tokenizer_config.json gives {token['content']} the id {index}, but {file} does not. "
                "Save both from one tokeniser."
            )
    added = {token.content for token in library.get_added_tokens_decoder().values()}
    special = [*(beside[role] for role in _ROLES if role in beside), *beside.get("additional_special_tokens", ())]
    listed = [*map(_content, special), *json_object(file.parent / "added_tokens.json")]
    if unknown := [token for token in listed if library.token_to_id(token) is None]:
        raise InputError(
            f"input.tokenizer: the files beside {file} name the token {json.dumps(unknown[0])}, which it lacks. "
            "Save them all from one tokeniser, with save_pretrained."
        )
    library.add_special_tokens([token for token in map(_content, special) if token not in added])


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _stated_lengths(file: Path, beside: Mapping[str, Any], truncation: Mapping[str, Any]) -> dict[int, str]:
    """That of sentence-transformers outranks the others, as it does in that library."""
    for_sentences = json_object(file.parent / "sentence_bert_config.json").get("max_seq_length")
    by_source = {
        "tokenizer_config.json has as the most that the model takes": beside.get("model_max_length"),
        f"{file.name} has, from the last time that it was used": truncation.get("max_length"),
    }
    if for_sentences:
        by_source = {"sentence_bert_config.json has": for_sentences}
    return {
        length: where for where, length in by_source.items() if isinstance(length, int) and 2 < length <= MAX_TOKENS
    }
