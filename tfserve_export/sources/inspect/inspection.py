"""Describe a model file without running it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfserve_export.config.inputs import TensorSettings
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.core.tensors import Port, Shape
from tfserve_export.graph.analysis import dropout
from tfserve_export.graph.cut import bound, cut, dtype_of, shape_of
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.screen import refusals
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.dropout import without_disabled_dropout
from tfserve_export.sources.inspect.candidates import find_candidates, needs_of
from tfserve_export.sources.locate import open_source
from tfserve_export.sources.reader import ReadOptions
from tfserve_export.sources.source import Source
from tfserve_export.sources.weights.store import VALUE_SUFFIX, Store


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape
    shadow: str | None


@dataclass(frozen=True)
class Inspection:
    path: Path
    name: str
    format: str
    step: int | None
    steps: tuple[int, ...]
    notes: list[str]
    nodes: int
    variables: list[Variable]  # without optimizer state and shadows
    other_variables: int
    signatures: dict[str, dict[str, dict[str, Port]]]
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    needs: dict[str, list[str]] = field(default_factory=dict)  # the inputs of each output
    switches: dict[str, Any] = field(default_factory=dict)  # with the values that select inference
    obstacles: list[str] = field(default_factory=list)  # on the way to those outputs

    @property
    def parameters(self) -> int:
        return sum(math.prod(size or 1 for size in variable.shape) for variable in self.variables)


def inspect(path: Path) -> Inspection:
    source = open_source(path, ReadOptions(model=ModelSection(), input=TensorSettings(), restore=RestoreSection()))
    location, graph = source.location, source.graph
    variables = _variables(source.store) if source.store else []
    signatures = {
        key: {"inputs": _ports(graph, each.inputs), "outputs": _ports(graph, each.outputs)}
        for key, each in source.signatures.items()
    }
    return Inspection(
        path=location.path,
        name=location.name,
        format=source.format,
        step=source.step(),
        steps=location.steps,
        notes=list(location.notes),
        nodes=len(graph.nodes),
        variables=variables,
        other_variables=len(source.store.shapes) - len(variables) if source.store else 0,
        signatures=signatures,
        **_endpoints(source),
    )


def _endpoints(source: Source) -> dict[str, Any]:
    graph = source.graph
    stated = next(iter(source.signatures.values()), None)
    if stated:
        inputs, outputs = list(stated.inputs.values()), list(stated.outputs.values())
        needs, switches = dict.fromkeys(outputs, inputs), needs_of(graph, outputs, inputs)[1]
    else:
        found = find_candidates(graph)
        inputs, outputs, needs, switches = found.inputs, found.outputs, found.needs, found.switches
    fed = {tensor: tensor for tensor in inputs if tensor not in switches}
    network = cut(graph, fed, {tensor: tensor for tensor in outputs})
    network = without_disabled_dropout(with_branches_resolved(bound(network, switches)))
    for mask in dropout.masks(network):
        switches |= dropout.turning_off(network, mask)
    return {
        "inputs": [_port(graph, tensor) for tensor in inputs],
        "outputs": [_port(graph, tensor) for tensor in outputs],
        "needs": needs,
        "switches": switches,
        "obstacles": [finding.message for finding in refusals(network, network.nodes)],
    }


def _ports(graph: Graph, tensors: dict[str, str]) -> dict[str, Port]:
    return {alias: _port(graph, tensor) for alias, tensor in tensors.items()}


def _port(graph: Graph, tensor: str) -> Port:
    return Port(dtype_of(graph, tensor).name, shape_of(graph, tensor), tensor)


def _variables(store: Store) -> list[Variable]:
    for key in (*store.model_keys(), *store.shadows.values()):
        store.read(key, "")  # only reading shows that a file is truncated or damaged
    keys = store.model_keys()
    return [Variable(key.removesuffix(VALUE_SUFFIX), store.shapes[key], store.shadows.get(key)) for key in keys]
