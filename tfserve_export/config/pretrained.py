"""The keys that a folder from Hugging Face's `save_pretrained` settles by itself, when it is the source."""

import json
from pathlib import Path
from typing import Any

from tfserve_export.core.copies import Copies
from tfserve_export.core.paths import read_text, source_place
from tfserve_export.core.questions import OpenQuestions, Question

_TOKENISER_CONFIG = "tokenizer_config.json"
_HEADS_WITH_CLASSES = ("top_k", "multi_label", "tagging")


def with_pretrained_files(values: dict[str, Any]) -> dict[str, Any]:
    """`values` are a recipe before it is validated. What that states is kept."""
    source, given = values.get("source"), values.get("input")
    if not (source and isinstance(source, str | Path) and isinstance(given, dict) and given.get("kind") == "text"):
        return values
    head, labels = values.get("output") or {}, values.get("labels") or {}
    has_classes = isinstance(head, dict) and head.get("kind") in _HEADS_WITH_CLASSES
    lacks_labels = has_classes and isinstance(labels, dict) and not (labels.get("names") or labels.get("file"))
    lacks_tokeniser = not (given.get("vocab") or given.get("tokenizer"))
    place = source_place(str(source))
    if not (isinstance(place, Path) and (lacks_tokeniser or lacks_labels)):
        return values
    with Copies() as copies:
        folder = _pretrained_folder(copies.opened(place))
        if folder and lacks_tokeniser:
            values = values | {"input": given | {"tokenizer": str(copies.named(folder))}}
        if folder and lacks_labels and _names_classes(folder / "config.json"):
            values = values | {"labels": labels | {"file": str(copies.named(folder / "config.json"))}}
    return values


def _pretrained_folder(source: Path) -> Path | None:
    """The source itself, or the only such folder inside it that has a SavedModel."""
    if (source / _TOKENISER_CONFIG).is_file():
        return source
    inside = [file.parent for file in source.rglob(_TOKENISER_CONFIG) if file.with_name("saved_model").is_dir()]
    if len(inside) > 1:
        readings = {str(each): f"to serve {each.relative_to(source)}" for each in sorted(inside)}
        raise OpenQuestions([Question("source", f"{source} holds several models.", readings)])
    return inside[0] if inside else None


def _names_classes(file: Path) -> bool:
    return file.is_file() and "id2label" in json.loads(read_text(file))
