"""Settle which tensors of a source are the inputs and the outputs."""

from itertools import islice, product
from typing import Any

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing, yaml_text
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import LENGTHS
from tfserve_export.graph.nodes import node_name
from tfserve_export.sources.inspect.candidates import aliases_for, find_candidates, needs_of
from tfserve_export.sources.source import Endpoints, Source

_MOST_CHOICES = 64
_GRAPH_REMEDY = (
    "holds weights but no graph (no .meta file). Give the architecture in model.layers "
    "or model._target_; `tfserve-export init` starts such a recipe."
)


def chosen_endpoints(source: Source, model: ModelSection, constants: dict[str, Any]) -> tuple[Endpoints, list[str]]:
    """The inputs and outputs to serve, and notes on how they were chosen.

    They are what the recipe names, else what the file states, else what the graph leaves no doubt about.
    """
    notes = []
    if not source.graph.nodes:
        raise InputError(f"{source.location.path} {source.graph_remedy or _GRAPH_REMEDY}")
    if model.signature and model.signature not in source.signatures:
        raise InputError(
            f"model.signature: the source has no signature {model.signature}. It has: {listing(source.signatures)}."
        )
    key = model.signature or next(iter(source.signatures), None)
    stated = source.signature(key)
    if stated.obstacle and not model.inputs:
        raise stated.obstacle
    if len(source.signatures) > 1 and not model.outputs:
        notes.append(f"Took the signature {key}, of {listing(source.signatures)}; model.signature chooses.")
    inputs = {alias: source.tensor("model.inputs", name, key) for alias, name in model.inputs.items()}
    outputs = {alias: source.tensor("model.outputs", name, key) for alias, name in model.outputs.items()}
    outputs = outputs or stated.outputs
    if inputs and source.layers.calls:
        inputs, outputs = _calls_that_connect(source, model, inputs, outputs)
    if len(set(inputs.values())) < len(inputs):
        raise InputError(f"model.inputs names one tensor twice: {yaml_text(model.inputs)}.")
    if not outputs:
        outputs = _only_output(source)
        notes.append(f"The source states no signature; took {listing(outputs.values())} as its output.")
    if not inputs:
        needed = source.graph.ancestors(outputs.values())
        usable = {alias: tensor for alias, tensor in stated.inputs.items() if node_name(tensor) in needed}
        inputs = usable or aliases_for(needs_of(source.graph, outputs.values())[0], "x")
    for alias, tensor in list(inputs.items()):  # padded rows mean nothing without their lengths
        own = next((name for name, each in stated.inputs.items() if each == tensor), "")
        lengths = stated.inputs.get(own + LENGTHS)
        if stated.findings and lengths and lengths not in inputs.values():
            inputs[alias + LENGTHS] = lengths
    inputs = {alias: tensor for alias, tensor in inputs.items() if tensor not in constants}
    return Endpoints(inputs, outputs, findings=stated.findings), notes


def _calls_that_connect(
    source: Source, model: ModelSection, inputs: dict[str, str], outputs: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A layer that is called several times means its last call, unless only another fits what else is named."""
    graph = source.graph

    def options(names: dict[str, str], alias: str, tensor: str) -> list[str]:
        return list(dict.fromkeys([tensor, *reversed(source.layers.calls.get(names.get(alias, ""), []))]))

    def lacks_an_input(fed: tuple[str, ...], tensor: str) -> bool:
        stop = set(map(node_name, fed))
        return any(graph[name].op == "Placeholder" for name in graph.ancestors([tensor], stop) - stop)

    for fed in islice(product(*(options(model.inputs, *each) for each in inputs.items())), _MOST_CHOICES):
        reached = {
            alias: next((each for each in options(model.outputs, alias, tensor) if not lacks_an_input(fed, each)), None)
            for alias, tensor in outputs.items()
        }
        if len(set(fed)) == len(fed) and all(reached.values()):
            return dict(zip(inputs, fed, strict=True)), {alias: each for alias, each in reached.items() if each}
    return inputs, outputs


def _only_output(source: Source) -> dict[str, str]:
    found = find_candidates(source.graph)
    if found.is_unambiguous:
        return aliases_for(found.outputs, "y")
    raise InputError(
        f"{source.location.path} states no signature. Set model.inputs (candidates: {listing(found.inputs)}) and "
        f"model.outputs (candidates: {listing(found.outputs)}), or let `tfserve-export init` start a recipe."
    )


def questions_on_layers(source: Source, model: ModelSection) -> list[Question]:
    """Ask which output is meant wherever the recipe names a layer that has several."""
    signature, questions = source.signature(model.signature), []
    sides = {"inputs": (model.inputs, signature.inputs), "outputs": (model.outputs, signature.outputs)}
    for side, (named, ports) in sides.items():
        for alias, layer in named.items():
            outputs = [name for name in source.layers.calls if name.rpartition(":")[0] == layer]
            if len(outputs) > 1 and layer not in ports and layer not in source.layers.main_output_first:
                readings = {name: f"from {source.graph.origin(source.layers.calls[name][-1])}" for name in outputs}
                seen = f"The layer {layer} has {len(outputs)} outputs."
                questions.append(Question(f"model.{side}.{alias}", seen, readings))
    return questions
