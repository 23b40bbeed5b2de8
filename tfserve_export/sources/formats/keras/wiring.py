"""Refuse a config whose layers cannot be connected, as after an edit by hand. Keras would wait for them for ever."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.sources.formats.keras.old.configs import Entry, entries, inner_entries


def require_connected(config: Entry, file: Path) -> None:
    for model in entries(config):
        layers = [each for each in inner_entries(model) if "name" in each]
        calls = {each["name"]: [set(_layers_read(call)) for call in each.get("inbound_nodes") or []] for each in layers}
        fed = _fed(calls)
        for name in calls:
            unfed = {each for call in calls[name] for each in call} - fed
            absent = sorted(unfed - calls.keys())
            if unfed:
                why = f"it has no layer {listing(absent)}" if absent else "layers wait for each other in a circle"
                raise InputError(f"{file} never feeds the layer {name}, as {why}. Save the model again.")


def _fed(calls: dict[str, list[set[str]]]) -> set[str]:
    """The layers that can be called at least once. `calls` gives the layers that each call reads; an input has none."""
    fed, count = {name for name in calls if not calls[name]}, -1
    while count != len(fed):
        count = len(fed)
        for name in calls:
            if any(call <= fed for call in calls[name]):
                fed.add(name)
    return fed


def _layers_read(call: Any) -> Iterator[str]:
    """Keras 2 and 3 both give a tensor as its layer, the number of that layer's call, and the number of its output."""
    match call:
        case [str(layer), int(number), int(), *_]:
            if number >= 0:  # Keras 2 gives a constant -1
                yield layer
        case list() | tuple():
            for part in call:
                yield from _layers_read(part)
        case dict():
            yield from _layers_read(list(call.values()))
