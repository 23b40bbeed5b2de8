"""The keys that a folder from Hugging Face's `save_pretrained` settles by itself, when it is the source."""

import json
from pathlib import Path
from typing import Any

from tfserve_export.core.paths import read_text, source_place

_HEADS_WITH_CLASSES = ("top_k", "multi_label", "tagging")


def with_pretrained_files(values: dict[str, Any]) -> dict[str, Any]:
    """`values` are a recipe before it is validated. What that states is kept."""
    source, given = values.get("source"), values.get("input")
    if not (source and isinstance(source, str | Path) and isinstance(given, dict) and given.get("kind") == "text"):
        return values
    folder = source_place(str(source))
    if not (isinstance(folder, Path) and (folder / "tokenizer_config.json").is_file()):
        return values
    if not (given.get("vocab") or given.get("tokenizer")):
        values = values | {"input": given | {"tokenizer": str(folder)}}
    head, labels = values.get("output") or {}, values.get("labels") or {}
    has_classes = isinstance(head, dict) and head.get("kind") in _HEADS_WITH_CLASSES
    lacks_labels = isinstance(labels, dict) and not (labels.get("names") or labels.get("file"))
    if has_classes and lacks_labels and _names_classes(folder / "config.json"):
        values = values | {"labels": labels | {"file": str(folder / "config.json")}}
    return values


def _names_classes(file: Path) -> bool:
    return file.is_file() and "id2label" in json.loads(read_text(file))
