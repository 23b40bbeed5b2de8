"""The losses that a Keras file was compiled with, which say what its outputs mean."""

import re
from collections.abc import Sequence
from typing import Any

from tfserve_export.core.scores import Loss


def losses_by_output(saved: Any, outputs: Sequence[str]) -> dict[str, Loss]:
    """The loss that each output was trained with.

    `saved` is one loss for all outputs, a list of them, or a map from the names of outputs.
    """
    saved = without_tuple_mark(saved)
    if isinstance(saved, list | tuple):
        saved = dict(zip(outputs, saved, strict=False))
    elif not isinstance(saved, dict) or "class_name" in saved:
        saved = dict.fromkeys(outputs, saved)
    losses = {output: _loss(saved.get(output)) for output in outputs}
    return {output: loss for output, loss in losses.items() if loss}


def without_tuple_mark(saved: Any) -> Any:
    """Keras saves a tuple as a marked dict, which this turns into a list."""
    if isinstance(saved, dict) and saved.get("class_name") == "__tuple__":
        return saved.get("config", {}).get("value") or saved.get("items")
    return saved


def _loss(saved: Any) -> Loss | None:
    settings = saved.get("config") if isinstance(saved, dict) else saved
    if isinstance(settings, str):  # a function, by its name
        name, from_logits = settings, False
    elif isinstance(settings, dict):
        name, from_logits = str(saved.get("class_name")), bool(settings.get("from_logits"))
    else:
        return None
    plain = name.lower().replace("_", "")
    if re.fullmatch(r"bce|binary(focal)?crossentropy", plain):
        return Loss(name, "sigmoid", from_logits)
    return Loss(name, "softmax" if re.search(r"categorical(focal)?crossentropy", plain) else None, from_logits)
