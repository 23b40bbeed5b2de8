"""Find dropout, and say how to turn it off."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfserve_export.graph.graph import INTO_BRANCH_OR_LOOP, Graph
from tfserve_export.graph.nodes import data_inputs

UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")


@dataclass(frozen=True)
class Mask:
    """floor(keep_prob + uniform) up to TensorFlow 1.13, and uniform >= rate since."""

    node: str
    noise: str  # what the mask reads of the random op `uniform`
    uniform: str
    setting: str  # keep_prob or rate
    off: float  # the setting at which every value is kept


def masks(graph: Graph) -> Iterator[Mask]:
    for node in graph.of_type("GreaterEqual"):
        uniform = _uniform_behind(graph, node.input[0])
        if uniform:
            yield Mask(node.name, node.input[0], uniform, node.input[1], 0.0)
    for node in graph.of_type("Floor"):
        terms = data_inputs(graph[node.input[0]]) if graph[node.input[0]].op in ("Add", "AddV2") else []
        for term, other in zip(terms, terms[::-1], strict=True):
            uniform = _uniform_behind(graph, term)
            if uniform:
                yield Mask(node.name, term, uniform, other, 1.0)


def turning_off(graph: Graph, mask: Mask) -> dict[str, float]:
    """The constants that turn a mask off."""
    tensor, value = mask.setting, mask.off
    while graph[tensor].op in {"Identity", "Cast", "Sub"} | INTO_BRANCH_OR_LOOP:
        node = graph[tensor]
        if node.op == "Sub" and not _is_constant(graph, node.input[0], 1):
            break
        tensor, value = (node.input[1], 1 - value) if node.op == "Sub" else (node.input[0], value)
    return {tensor: value} | dict.fromkeys(_baked_scale(graph, mask), 1.0)


def _uniform_behind(graph: Graph, tensor: str) -> str | None:
    """The random op, where `tensor` is uniform on [0, 1): either the op itself, or op * (1 - 0) + 0."""
    node = graph[graph.outer_origin(tensor)]  # a recurrent cell may use one mask for all steps
    if node.op in ("Add", "AddV2") and _is_constant(graph, node.input[1], 0):
        node = graph[node.input[0]]
    if node.op == "Mul":
        node = graph[node.input[0]]
    return node.name if node.op in UNIFORM else None


def _baked_scale(graph: Graph, mask: Mask) -> list[str]:
    """Given a Python number for its rate, TensorFlow 2 stores 1 / (1 - rate) as a constant of its own."""
    rate = graph.value(mask.setting)
    if rate is None or rate.size != 1 or not 0 < rate.item() < 1:
        return []
    scope = mask.node.rpartition("/")[0]
    factors = (node.input[1] for node in graph.of_type("Mul") if node.name.rpartition("/")[0] == scope)
    return [factor for factor in factors if _is_constant(graph, factor, 1 / (1 - rate.item()))]


def _is_constant(graph: Graph, tensor: str, number: float) -> bool:
    value = graph.value(tensor)
    return value is not None and value.size == 1 and bool(np.isclose(value.item(), number))
