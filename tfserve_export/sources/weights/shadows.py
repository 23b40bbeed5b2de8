"""Tell whether EMA shadows have followed their variables, or still hold what they were initialised with.

A shadow starts as a copy of its variable's initial value. It stays so where training never runs the averaging op,
and nearly so where the decay is too slow for the number of steps.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

import numpy as np

from tfserve_export.core.phrases import listing
from tfserve_export.graph.execute import RUN_ERRORS, evaluate
from tfserve_export.graph.graph import Graph

_MOST_LAG = 0.5  # of the way that training went; a shadow that lags by more is nearer to the start than to the end
_DRAW_RANGES = {"RandomUniform": (0, 1), "TruncatedNormal": (-2, 2)}
_INITIALIZER_OPS = {"Const", "Fill", "Identity", "Mul", "Add", "AddV2", "Sub", *_DRAW_RANGES}


@dataclass(frozen=True)
class Averaged:
    """A variable and its shadow."""

    node: str
    label: str
    raw: np.ndarray
    shadow: np.ndarray


@dataclass(frozen=True)
class _Start:
    """What is known of a variable's initial value."""

    low: np.ndarray | float
    high: np.ndarray | float

    @property
    def is_exact(self) -> bool:
        return np.array_equal(self.low, self.high)

    def admits(self, values: np.ndarray) -> bool:
        return bool(np.all((self.low <= values) & (values <= self.high)))


def why_shadows_look_initial(variables: Iterable[Averaged], graph: Graph) -> str | None:
    """The evidence, as a sentence. None where the shadows have followed training."""
    initializers = _initializers(graph)
    unmoved: list[str] = []
    lags, lags_from_constants = [], []
    escaped: list[str] = []  # the variables that training took out of the range of their random start
    has_a_shadow_escaped = False
    for each in variables:
        if each.raw.shape != each.shadow.shape or np.allclose(each.shadow, each.raw, rtol=1e-3, atol=1e-6):
            continue  # it was frozen, or training has come to rest
        start = _stated_start(graph, initializers.get(each.node), each.raw.shape) or _usual_start(each.shadow)
        lags.append(_lag(each, start))
        if start is None or start.is_exact:
            lags_from_constants.append(lags[-1])
        if start is None:
            continue
        if start.is_exact:
            if start.admits(each.shadow):
                unmoved.append(each.label)
        elif not start.admits(each.shadow):
            has_a_shadow_escaped = True
        elif not start.admits(each.raw):
            escaped.append(each.label)

    if unmoved:
        return f"The EMA shadows of {listing(unmoved, 3)} still hold their initial values, while the variables moved."
    if any(median(group) > _MOST_LAG for group in (lags, lags_from_constants) if group):
        return "The EMA shadows are far from their variables, as if they had barely left their initial values."
    if escaped and not has_a_shadow_escaped:
        return f"Training took {listing(escaped, 3)} out of the range of initial values, and no EMA shadow has left it."
    return None


def _lag(variable: Averaged, start: _Start | None) -> float:
    """The share of the variable's way that its shadow has still to go: 0 once it has arrived, 1 at the start."""
    origin = variable.shadow.mean() if variable.shadow.size > 1 else 0.0  # a constant start, or a random one's centre
    if start and start.is_exact:
        origin = start.low
    way = float(np.linalg.norm(variable.raw - origin))
    return float(np.linalg.norm(variable.raw - variable.shadow)) / way if way else math.inf


def _initializers(graph: Graph) -> dict[str, str]:
    """The tensor of each variable's initial value. TensorFlow names the op that assigns it after the variable."""
    assignments = graph.of_type("Assign", "AssignVariableOp")
    return {node.name.removesuffix("/Assign"): node.input[1] for node in assignments if node.name.endswith("/Assign")}


def _stated_start(graph: Graph, initializer: str | None, shape: tuple[int, ...]) -> _Start | None:
    """The graph's initializer, run with each random draw at either end of its range."""
    if initializer is None:
        return None
    part = graph.subgraph([initializer])
    if any(node.op not in _INITIALIZER_OPS for node in part.nodes.values()):
        return None
    ends = []
    for end in (0, 1):
        fixed = part.copy()
        for node in part.of_type(*_DRAW_RANGES):
            dtype = part.dtype(node.name).as_numpy_dtype
            fixed.put_const(node.name, np.array(_DRAW_RANGES[node.op][end], dtype))
        try:
            ends += evaluate(fixed, [initializer])
        except RUN_ERRORS:
            return None
    return _Start(np.minimum(*ends), np.maximum(*ends)) if ends[0].shape in ((), shape) else None


def _usual_start(shadow: np.ndarray) -> _Start | None:
    """A shadow's likely initial range where no graph states it: one constant, or for a kernel Glorot's range."""
    first = float(shadow.flat[0])
    if (shadow == first).all() and (shadow.size > 1 or first in (0, 1)):
        return _Start(first, first)
    if shadow.ndim < 2:
        return None
    *window, inputs, outputs = shadow.shape
    limit = math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
    return _Start(-limit, limit)
