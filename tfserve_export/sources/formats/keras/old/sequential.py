"""Give the Sequential models of early Keras the layout that they have now."""

from typing import Any

from tfserve_export.sources.formats.keras.old.configs import MODELS, Entry, entries, inner_entries, refusal
from tfserve_export.sources.formats.keras.old.removed import is_merge

_Tensor = list[Any]  # a layer's name, which call of it, and which output of that


def upgrade_sequentials(model: Entry) -> None:
    for entry in entries(model):
        layers = inner_entries(entry) if entry["class_name"] == "Sequential" else []
        if not layers:
            continue
        if is_merge(layers[0]):
            _to_functional(entry)
        elif isinstance(entry["config"], list):
            entry["config"] = {"name": entry.get("name"), "layers": [*_integer_input(layers[0]), *layers]}


def _integer_input(first: Entry) -> list[Entry]:
    """An Embedding once gave the type of its input as its own, so the input needs a layer to keep that in."""
    settings = first["config"]
    is_integer = first["class_name"] == "Embedding" and "int" in str(settings.get("dtype"))
    return [_input_of(first)] if is_integer and "batch_input_shape" in settings else []


def _input_of(first: Entry) -> Entry:
    settings = first["config"]
    name, dtype = f"{settings['name']}_input", settings.get("dtype") or "float32"
    config = {"name": name, "batch_input_shape": settings["batch_input_shape"], "dtype": dtype}
    return {"class_name": "InputLayer", "config": config}


def _to_functional(model: Entry) -> None:
    """A Sequential model could start with a Merge of other Sequential models, each with an input of its own."""
    merge = inner_entries(model)[0]
    layers: dict[str, Entry] = {}

    def add(entry: Entry, inputs: list[_Tensor]) -> _Tensor:
        if entry["class_name"] in MODELS or entry["config"]["name"] in layers:
            raise refusal(merge, "its branches share layers or hold nested models")
        name = entry["config"]["name"]
        layers[name] = entry | {"name": name, "inbound_nodes": [inputs] if inputs else []}
        return [name, 0, 0]

    def add_branch(branch: Entry) -> _Tensor:
        if branch["class_name"] != "Sequential":
            raise refusal(merge, "one of its branches is not a Sequential model")
        first, *rest = inner_entries(branch)
        if is_merge(first):
            tensor = add(first, [add_branch(each) for each in first["config"].pop("layers")])
        elif first["class_name"] in ("InputLayer", *MODELS):
            tensor = add(first, [])
        else:
            tensor = add(first, [add(_input_of(first), [])])
        for entry in rest:
            tensor = add(entry, [tensor])
        return tensor

    output = add_branch(model)
    inputs = [[name, 0, 0] for name, entry in layers.items() if entry["class_name"] == "InputLayer"]
    config = {"name": model.get("name"), "layers": list(layers.values()), "input_layers": inputs}
    model.update(class_name="Model", config=config | {"output_layers": [output]})
