"""Walk and edit the layers of a model's config, as Keras 1 and 2 lay it out."""

from collections.abc import Iterator
from typing import Any

from tfserve_export.core.errors import InputError

Entry = dict[str, Any]  # a class_name and its config
MODELS = ("Sequential", "Model", "Functional")


class WeightsMisfit(InputError):
    """The weights in a file are not those of the model that was built."""


def inner_entries(entry: Entry) -> list[Entry]:
    """The layers or cells directly inside a model, a wrapper or an RNN."""
    settings = entry.get("config")
    if isinstance(settings, dict):
        found = [settings.get(key) for key in ("layer", "backward_layer", "cell")]
        for key in ("layers", "cells"):
            found += settings[key] if isinstance(settings.get(key), list) else []
    else:
        found = settings if isinstance(settings, list) else []  # a Sequential model, before Keras 2.2.3
    return [each for each in found if isinstance(each, dict) and "class_name" in each and "config" in each]


def entries(entry: Entry) -> Iterator[Entry]:
    """Everything at any depth, each before what it holds. An entry may be edited when it is yielded."""
    yield entry
    for inner in inner_entries(entry):
        yield from entries(inner)


def layer_entries(model: Entry) -> list[Entry]:
    return [each for each in entries(model) if each["class_name"] not in MODELS and isinstance(each["config"], dict)]


def refusal(entry: Entry, why: str) -> InputError:
    kind: str = entry.get("saved_as") or entry["class_name"]
    return cannot_reproduce(entry["config"].get("name"), kind, why)


def cannot_reproduce(name: str, kind: str, why: str) -> InputError:
    return InputError(
        f"The layer {name} ({kind}) cannot be reproduced: {why}. "
        "In the Keras that wrote the file, replace the layer, or save the model as a SavedModel and name that."
    )
