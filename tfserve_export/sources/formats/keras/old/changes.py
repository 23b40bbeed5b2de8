"""What an upgrade changed in a config, and whether an installed Keras computes the same without that."""

import copy
from dataclasses import dataclass, field
from typing import Any

from tfserve_export.sources.formats.keras.lambdas import entries
from tfserve_export.sources.formats.keras.old.configs import Entry, layer_entries
from tfserve_export.sources.formats.keras.old.release import KerasRelease

MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
ATTENTIONS = ("Attention", "AdditiveAttention")
# By the class that was saved. A stand-in for one of these differs from today's layer only in what it does with a mask.
_DIFFER_BY_MASK = (*MERGES, *ATTENTIONS, "MultiHeadAttention", "Softmax", "Bidirectional")
# Today's Keras would take the saved value of these, or its absence, to mean something else.
_MISREAD_KEYS = ("dtype", "output_padding", "reset_after", "interpolation")


@dataclass(frozen=True)
class Changes:
    layers: list[str] = field(default_factory=list)
    are_needed: bool = False  # otherwise an installed Keras that builds the config as it was saved is right too


class ChangeWatch:
    """Made before a config is edited in place."""

    def __init__(self, config: Entry, release: KerasRelease) -> None:
        self._is_foreign = release.is_keras_1 or release.backend != "tensorflow"  # even its weights are converted
        self._may_have_masks = may_have_masks(config)
        self._layers = [(copy.deepcopy(each), each) for each in layer_entries(config)]

    def changes(self) -> Changes:
        changed = [(old, new) for old, new in self._layers if self._is_foreign or _meaning(old) != _meaning(new)]
        names = [str(old["config"].get("name", old["class_name"])) for old, _ in changed]
        return Changes(names, self._is_foreign or any(self._is_needed(old, new) for old, new in changed))

    def _is_needed(self, old: Entry, new: Entry) -> bool:
        kind = old["class_name"]
        if any(old["config"].get(key) != new["config"].get(key) for key in _MISREAD_KEYS):
            return True
        if old.get("inbound_nodes") != new.get("inbound_nodes"):
            return True
        if kind == new["class_name"]:
            return old.get("module") != new.get("module")
        if kind in _DIFFER_BY_MASK:
            return self._may_have_masks
        only_refuses = kind == "Dot" or "Conv" in kind
        return not only_refuses


def may_have_masks(config: Entry) -> bool:
    """Whether a layer makes a mask or is given one."""
    for entry in entries(config):
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        if entry["class_name"] == "Masking" or settings.get("mask_zero") or _gives_a_mask(entry.get("inbound_nodes")):
            return True
    return False


def _gives_a_mask(calls: Any) -> bool:
    if isinstance(calls, dict):
        return any(("mask" in key and each) or _gives_a_mask(each) for key, each in calls.items())
    return isinstance(calls, list | tuple) and any(map(_gives_a_mask, calls))


def _meaning(entry: Entry) -> Entry:
    return {key: _without_labels(value) for key, value in entry.items() if key != "saved_as"}


def _without_labels(value: Any) -> Any:
    if isinstance(value, dict):
        return _meaning(value)
    return list(map(_without_labels, value)) if isinstance(value, list) else value
