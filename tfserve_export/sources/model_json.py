"""The model.json of TensorFlow.js, which holds either layers or a graph."""

import json
import re
from pathlib import Path
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text

MAX_BYTES = 256_000_000
_HEAD_BYTES = 65_536
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*"(modelTopology|weightsManifest|layers-model|graph-model)"', re.DOTALL)


def is_model_json(file: Path) -> bool:
    with file.open("rb") as stream:
        return _START.match(stream.read(_HEAD_BYTES)) is not None


def is_graph_model(file: Path) -> bool:
    if not is_model_json(file):
        return False
    try:
        saved = read_model_json(file)
    except InputError:  # which the reader of layers will say
        return False
    return saved.get("format") == "graph-model" or "node" in saved["modelTopology"]


def read_model_json(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is above the limit of {MAX_BYTES:,} bytes for a model.json.")
    try:
        saved = json.loads(read_text(file))
    except (ValueError, RecursionError) as cause:
        raise InputError(f"{file} is truncated, or is not JSON: {cause}. Copy it again.") from cause
    if not isinstance(saved.get("modelTopology"), dict):
        raise InputError(f"{file} has no modelTopology, so it holds no architecture. Save the whole model again.")
    return saved
