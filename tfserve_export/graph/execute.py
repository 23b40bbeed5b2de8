"""Run graphs, and ask TensorFlow for their shapes."""

import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfserve_export.core.memory import return_free_memory
from tfserve_export.core.tensors import Batch, Shape, as_array
from tfserve_export.graph.graph import PASS_THROUGH, Graph
from tfserve_export.graph.network import SETUP_DONE, Network, resource_name
from tfserve_export.graph.nodes import as_shape, attr, data_inputs, make_node, node_name
from tfserve_export.graph.screen import is_pure, refusals

v1 = tf.compat.v1

TIMEOUT_SECONDS = 120
# Sessions raise ValueError for a feed of the wrong shape, and imports for a graph whose shapes do not fit.
RUN_ERRORS = (tf.errors.OpError, ValueError)
_LOAD = "tfserve_export_load"
_NEVER_STATIC = re.compile(
    r"Placeholder(V2)?|(Ref)?(Switch|Merge|Exit|NextIteration)|LoopCond|NoOp|\w*(Call|While|If|Case)"
)


def reason(error: Exception) -> str:
    """The sentence in one of TensorFlow's errors that says what went wrong."""
    text = error.message if isinstance(error, tf.errors.OpError) else str(error)
    text = re.sub(r"\x1b\[\d+m", "", text.partition("Original stack trace")[0])  # Keras sets some in bold
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    node = next((line for line in lines if line.startswith("[[")), None)
    sentence = lines[max(lines.index(node) - 1, 0)] if node else " ".join(lines)
    place = re.sub(r"[\[\]{}]", "", node or "")
    sentence = re.sub(r"\{\{.*?\}\} ?", "", sentence)[:400].rstrip(". ") or _where_it_was_raised(error)
    return sentence + (f" (at {place})" if node else "")


def _where_it_was_raised(error: Exception) -> str:
    """For one without a message, as from a bare `assert`."""
    kind, frames = type(error).__name__, traceback.extract_tb(error.__traceback__)
    return f"{kind} in {frames[-1].name}(), at `{frames[-1].line}`" if frames else kind


def new_session(graph: tf.Graph, *, optimize: bool = True, patient: bool = False, channels_last: bool = False) -> Any:
    """A session on the CPU, in which no run can hang unless it is `patient`.

    With `channels_last`, TensorFlow's own rewrite puts channels-first ops into the layout that every CPU runs.
    """
    return_free_memory()
    config = v1.ConfigProto(device_count={"GPU": 0}, operation_timeout_in_ms=0 if patient else TIMEOUT_SECONDS * 1000)
    rewrites = config.graph_options.rewrite_options
    rewrites.disable_meta_optimizer = not (optimize or channels_last)
    if channels_last:
        rewrites.cpu_layout_conversion, rewrites.min_graph_nodes = rewrites.NCHW_TO_NHWC, -1
    return v1.Session(graph=graph, config=config)


def imported(graph: Graph) -> tf.Graph:
    with tf.Graph().as_default() as live:
        tf.graph_util.import_graph_def(graph.to_proto(), name="")
    return live


def known_shapes(graph: Graph) -> dict[str, Shape | None]:
    """Infer each tensor's shape. Empty where the graph does not import, as a part about to be cut off need not."""
    try:
        return {tensor.name: as_shape(tensor.shape) for op in imported(graph).get_operations() for tensor in op.outputs}
    except RUN_ERRORS:
        return {}


def static_nodes(graph: Graph, known: Iterable[str] = ()) -> set[str]:
    """The nodes whose values follow from constants, and from the `known` nodes, alone."""
    static = set(known)
    for node in graph.in_order():
        can_be_static = is_pure(node) and not _NEVER_STATIC.fullmatch(node.op)
        if can_be_static and static.issuperset(map(node_name, data_inputs(node))):
            static.add(node.name)
    return static


def evaluate(graph: Graph, tensors: Sequence[str]) -> list[np.ndarray]:
    """The values of static tensors."""
    if not tensors:
        return []
    plain = Graph(producer=graph.producer)
    feeds, pending = {}, list(tensors)
    while pending:
        node = graph[pending.pop()]
        if node.name in plain:
            continue
        if node.op == "ReadVariableOp":
            plain.nodes[node.name] = make_node(node.name, "Placeholder", dtype=attr(node, "dtype"))
            feeds[f"{node.name}:0"] = graph.value(node.name)
            continue
        if node.op in PASS_THROUGH or node.op == "Enter":
            plain.nodes[node.name] = make_node(node.name, "Identity", node.input[0], T=graph.dtype(node.name))
        else:
            plain.nodes[node.name] = make_node(node.name, node.op, *data_inputs(node), **node.attr)
        pending += data_inputs(node)
    with new_session(imported(plain), optimize=False) as session:
        return [as_array(value) for value in session.run(list(tensors), feeds)]


class NetworkRunner:
    """A network in a session of its own, without Grappler: what runs is exactly what the graph says."""

    def __init__(self, network: Network) -> None:
        refused = refusals(network, network.nodes) + refusals(network.setup, network.setup.nodes, network.assets)
        if refused:
            raise ValueError(refused[0].message)
        self._inputs, self._outputs = network.inputs, network.outputs
        loader = network.setup.copy()
        feeds = {f"{_LOAD}/{tensor}": str(file) for tensor, file in network.assets.items()}
        values: dict[str, np.ndarray] = {}
        assignments = []
        handles = {resource_name(node): node for graph in (network, loader) for node in graph.of_type("VarHandleOp")}
        for name, weight in network.weights.items():
            dtype = attr(handles[name], "dtype")
            value = loader.add(f"value/{len(values)}", "Placeholder", dtype=dtype)
            handle = loader.add(f"{node_name(value)}/handle", "VarHandleOp", **handles[name].attr)
            assignment = loader.add(f"{node_name(value)}/assign", "AssignVariableOp", handle, value, dtype=dtype)
            assignments.append(f"{_LOAD}/{node_name(assignment)}")
            values[f"{_LOAD}/{value}"] = weight
        with imported(network).as_default() as live:
            tf.graph_util.import_graph_def(loader.to_proto(), name=_LOAD)
        self._session = new_session(live, optimize=False)
        self._session.run(assignments, values)
        if SETUP_DONE in loader:
            self._session.run(f"{_LOAD}/{SETUP_DONE}", feeds)

    def __call__(self, batch: Mapping[str, np.ndarray], fetches: Mapping[str, str] = {}) -> Batch:
        """The network's outputs, unless `fetches` names other tensors."""
        feeds = {port.tensor: batch[alias] for alias, port in self._inputs.items()}
        return {alias: as_array(value) for alias, value in self._session.run(fetches or self._outputs, feeds).items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
