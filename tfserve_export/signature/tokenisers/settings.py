"""How text becomes a vocabulary's ids: from the recipe, the tokeniser's own files, or the vocabulary itself."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfserve_export.config.inputs import MAX_TOKENS, TextSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.data.vocabulary import PUT_THE_LAYER_IN

FRAMINGS = {
    "bert": ("[CLS]", "[SEP]"),
    "mpnet": ("<s>", "</s>"),
    "start_end": ("[START]", "[END]"),
    "bos_eos": ("[BOS]", "[EOS]"),
}
# As Hugging Face saves them beside vocab.txt. Of two that state a key, the later counts.
_OWN_FILES = ("special_tokens_map.json", "tokenizer_config.json")
_MPNET_START = ["<s>", "<pad>", "</s>", "<unk>"]
_SPECIAL = re.compile(r"\[.+\]|<.+>")
# The shares of a vocabulary's words that show what its tokeniser keeps. Fewer may be strays.
_CLEARLY_CASED, _CLEARLY_ACCENTED = 0.1, 0.02


@dataclass(frozen=True)
class TokeniserSettings:
    lowercase: bool
    strip_accents: bool
    frame: tuple[str, ...]  # the tokens before and after a text, or none
    padding: str
    unknown: str
    mask: str | None
    splits_ideographs: bool = True
    max_tokens: int | None = None  # where its own files state it
    keeps_the_end: bool = False  # of a text that is cut

    def __str__(self) -> str:
        case = "in lower case" if self.lowercase else "with its case"
        accents = "without accents" if self.strip_accents else "with its accents"
        return f"{case}, {accents}, {'between ' + ' and '.join(self.frame) if self.frame else 'with no special tokens'}"


def tokeniser_settings(given: TextSettings, vocabulary: Sequence[str]) -> tuple[TokeniserSettings, list[Question]]:
    assert given.vocab
    own, questions = _own_settings(given.vocab.parent, vocabulary), list[Question]()
    words = [token.removeprefix("##") for token in vocabulary if not _SPECIAL.fullmatch(token)]
    lowercase = _first_stated(given.lowercase, own.get("do_lower_case"))
    is_stated = lowercase is not None
    if lowercase is None:
        lowercase = _is_uncased(words, questions)
    strip_accents = _first_stated(given.strip_accents, own.get("strip_accents"))
    if strip_accents is None:
        follows_the_case = not lowercase or own.get("do_lower_case") is True  # as in Hugging Face's tokeniser
        strip_accents = lowercase if follows_the_case else _has_no_accents(words, questions, is_stated=is_stated)
    frame = _frame(given, own, vocabulary, questions)

    def special(role: str, *usual: str) -> str | None:
        choices = [own[role]] if role in own else reversed(usual) if frame == FRAMINGS["mpnet"] else usual
        return next((token for token in choices if token in vocabulary), None)

    padding = special("pad_token", "[PAD]", "<pad>")
    unknown = own.get("unk_token") or next((token for token in ("[UNK]", "<unk>") if token in vocabulary), "[UNK]")
    if missing := [token for token in (padding or "[PAD]", unknown, *frame) if token not in vocabulary]:
        raise InputError(
            f"input.vocab: {given.vocab} has no {listing(missing)}, so it is no WordPiece vocab.txt. "
            "Other tokenisers have to be a part of the model."
        )
    assert padding
    limits = (own.get("max_seq_length"), own.get("model_max_length"))
    settings = TokeniserSettings(
        lowercase=lowercase,
        strip_accents=strip_accents,
        frame=frame,
        padding=padding,
        unknown=unknown,
        mask=special("mask_token", "[MASK]", "<mask>"),
        splits_ideographs=own.get("tokenize_chinese_chars") is not False,
        max_tokens=next((each for each in limits if isinstance(each, int) and 2 < each <= MAX_TOKENS), None),
        keeps_the_end=own.get("truncation_side") == "left",
    )
    return settings, questions


def _own_settings(folder: Path, vocabulary: Sequence[str]) -> dict[str, Any]:
    whole = json_object(folder / "tokenizer.json")
    settings = _normaliser_settings(whole.get("normalizer") or {})
    for name in _OWN_FILES:
        stated = json_object(folder / name)
        settings |= {key: each.get("content", each) if isinstance(each, dict) else each for key, each in stated.items()}
    sentences = json_object(folder / "sentence_bert_config.json")
    settings["max_seq_length"] = sentences.get("max_seq_length") or settings.get("max_seq_length")
    if sentences.get("do_lower_case") and settings.get("do_lower_case") is False:
        # This is a step before the tokeniser, which still treats accents as a cased one does.
        settings |= {"do_lower_case": True, "strip_accents": bool(settings.get("strip_accents"))}
    described = [*(whole.get("added_tokens") or ()), *(settings.get("added_tokens_decoder") or {}).values()]
    added = {*json_object(folder / "added_tokens.json"), *(each["content"] for each in described)}
    if unlisted := sorted(added - set(vocabulary)):
        raise InputError(
            f"The tokeniser beside input.vocab has tokens that were added to its vocabulary: {listing(unlisted, 3)}. "
            "input=text cannot reproduce them. Send token ids, or if no text holds them, move vocab.txt to a folder "
            "of its own."
        )
    if settings.get("do_basic_tokenize") is False or settings.get("word_tokenizer_type", "basic") != "basic":
        raise InputError(
            f"{folder / 'tokenizer_config.json'} says that words are not split as BERT splits them, which input=text "
            "cannot reproduce. Send token ids, or make the tokeniser a part of the model."
        )
    if settings.get("never_split") or settings.get("padding_side") == "left":
        raise InputError(
            f"{folder / 'tokenizer_config.json'} sets never_split, or pads on the left, which input.vocab cannot "
            "reproduce. Send token ids, or make the tokeniser a part of the model."
        )
    return {key: value for key, value in settings.items() if value is not None}


def json_object(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file))) if file.is_file() else {}
    except (ValueError, TypeError) as cause:
        raise InputError(f"{file}, beside the tokeniser, is not a JSON object: {cause}.") from cause


def _normaliser_settings(normaliser: Mapping[str, Any]) -> dict[str, Any]:
    """Those of tokenizer.json, by the names that tokenizer_config.json has for them."""
    if normaliser.get("type") != "BertNormalizer":
        return {}
    return {
        "do_lower_case": normaliser.get("lowercase"),
        "strip_accents": normaliser.get("strip_accents"),
        "tokenize_chinese_chars": normaliser.get("handle_chinese_chars"),
    }


def _first_stated(*values: object) -> bool | None:
    return next((value for value in values if isinstance(value, bool)), None)


def _is_uncased(words: Sequence[str], questions: list[Question]) -> bool:
    cased = [word for word in words if word.lower() != word.upper()]
    capitals = [word for word in cased if word != word.lower()]
    if 0 < len(capitals) < _CLEARLY_CASED * len(cased):
        seen = f"Only {len(capitals)} of the vocabulary's {len(cased):,} words have capitals: {listing(capitals, 3)}."
        readings = {"true": "text is put in lower case", "false": "text keeps its case"}
        questions.append(Question("input.lowercase", seen, readings))
    return not capitals


def _has_no_accents(words: Sequence[str], questions: list[Question], *, is_stated: bool) -> bool:
    """A tokeniser that strips accents never gives a token that has one.

    Lone letters are often added wholesale, so they do not count against a recipe that states `input.lowercase`.
    """
    longer = [word for word in words if len(word) > 1]
    accented = [word for word in (longer if is_stated else words) if _has_accents(word)]
    if not accented:
        return True
    in_use = [word for word in accented if len(word) > 1]
    if len(in_use) < max(_CLEARLY_ACCENTED * len(longer), 1) or any(word != word.lower() for word in longer):
        seen = f"Text is put in lower case, but some of the vocabulary's tokens have accents: {listing(accented, 3)}."
        readings = {"true": "text loses its accents, as in BERT", "false": "text keeps them"}
        questions.append(Question("input.strip_accents", seen, readings))
    return False


def _has_accents(word: str) -> bool:
    """Whether stripping accents would change the word. It also takes a Hangul syllable apart."""
    if word.isascii():
        return False
    return unicodedata.normalize("NFD", word) != word or any(unicodedata.category(each) == "Mn" for each in word)


def _frame(
    given: TextSettings, own: Mapping[str, Any], vocabulary: Sequence[str], questions: list[Question]
) -> tuple[str, ...]:
    if given.framing in ("bos", "eos"):
        raise InputError(f"input.framing={given.framing} is for a SentencePiece model, not for a vocab.txt.")
    if given.framing:
        return FRAMINGS.get(given.framing, ())
    if "cls_token" in own and "sep_token" in own:
        return own["cls_token"], own["sep_token"]
    if vocabulary[: len(_MPNET_START)] == _MPNET_START:  # its vocabulary goes on with BERT's, [CLS] included
        return FRAMINGS["mpnet"]
    listed = {name: pair for name, pair in FRAMINGS.items() if any(token in vocabulary for token in pair)}
    has_pieces = any(token.startswith("##") for token in vocabulary)
    if listed.keys() == {"bert"} or (has_pieces and listed.keys() <= {"mpnet"}):
        return next(iter(listed.values()), ())
    whole = {name: pair for name, pair in listed.items() if all(token in vocabulary for token in pair)}
    readings = {name: f"a text goes between {first} and {last}" for name, (first, last) in whole.items()}
    special = [token for pair in listed.values() for token in pair if token in vocabulary]
    seen = [f"The vocabulary lists {listing(special)}."] if special else []
    readings["none"] = "nothing is added to a text"
    if not has_pieces:
        seen.append(
            "No token starts with ##, so nothing shows that training split text as BERT does. If it used Keras's "
            f"TextVectorization, which drops punctuation, no line below is true. {PUT_THE_LAYER_IN}"
        )
        readings = {name: f"training split text as BERT does, and {meaning}" for name, meaning in readings.items()}
    questions.append(Question("input.framing", " ".join(seen), readings))
    return next(iter(whole.values()), ())
