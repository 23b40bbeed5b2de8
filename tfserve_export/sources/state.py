"""Serve a stateful model as `model.state` says. A server shares one model among all clients, so it keeps no state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Spec
from tfserve_export.graph.analysis.updates import can_drop_updates, value_sources
from tfserve_export.graph.build import splice_several
from tfserve_export.graph.cut import cut
from tfserve_export.graph.execute import evaluate
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr, node_name
from tfserve_export.graph.reference import Carried
from tfserve_export.graph.screen import WRITE
from tfserve_export.graph.state import Thread, threaded, why_not_threaded, written_and_read

_READINGS = {
    "reset": "each request is a whole series, and starts from the saved state",
    "carry": "a series spans requests: the state goes out with each reply, and comes back with the next request",
}


@dataclass(frozen=True)
class State:
    """What a network remembers from one request to the next."""

    variables: list[str] = field(default_factory=list)  # nodes
    must_be_written: list[str] = field(default_factory=list)  # the variables whose updates show in a reply
    obstacle: str | None = None  # why it cannot be carried
    threads: dict[str, Thread] = field(default_factory=dict)  # by the alias of its ports, where it is carried


def cut_with_updates(
    graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str], whole: Mapping[str, str]
) -> tuple[Network, list[str]]:
    """Cut a network, and keep the updates that its variables get when the `whole` model's outputs are asked for.

    Only those wait for the updates, so a cut at an inner layer would hide that it is stateful. Also returns those kept.
    """
    network = cut(graph, inputs, outputs)
    if outputs == whole:
        return network, []
    writes = [graph[name] for name in sorted(graph.ancestors(whole.values())) if WRITE.fullmatch(graph[name].op)]
    fed = set(map(node_name, inputs.values()))

    def belongs(update: NodeDef, read: set[str]) -> bool:
        if update.name in network or node_name(graph.origin(update.input[0])) not in read:
            return False
        needed = graph.ancestors([update.name], fed)
        return all(name in network for name in needed - fed if graph[name].op == "Placeholder")

    kept: list[str] = []
    while writes:
        read = value_sources(network, [*network.outputs.values(), *kept])
        more = [update.name for update in writes if belongs(update, read)]
        if not more:
            break
        kept += more
        waiting, controls = graph.copy(), [f"^{name}" for name in kept]
        ends = {
            alias: waiting.add("updated", "Identity", tensor, *controls, T=graph.dtype(tensor))
            for alias, tensor in outputs.items()
        }
        network = cut(waiting, inputs, ends)
    return network, kept


def with_state_as_values(network: Network, live: Network, model: ModelSection) -> tuple[Network, State]:
    """Find the state that requests change, and make its updates into values where they must be.

    `live` is the part of the network that runs. It takes the network's place where updates must become values.
    """
    updates = written_and_read(live)
    if not updates:
        return network, State()
    obstacle = why_not_threaded(live, updates)
    if obstacle:
        if model.state == "carry":
            raise _cannot_carry(obstacle)
        return network, State(list(updates), obstacle=obstacle)
    result, threads = threaded(live, updates)
    if model.state != "carry" or not threads:
        if can_drop_updates(live):
            return network, State(list(threads))
        result.prune()
        return result, State(list(threads), must_be_written=list(updates))

    by_alias = {}
    for index, (variable, thread) in enumerate(threads.items()):
        shape = as_shape(attr(live[variable], "shape").shape)
        if shape is None or None in shape:
            raise _cannot_carry(f"{variable} has no fixed shape")
        alias = _unused_alias(result, f"state_{index}" if len(threads) > 1 else "state")
        by_alias[alias], result.outputs[alias] = thread, thread.end
    result.prune()
    return result, State(list(threads), must_be_written=list(updates), threads=by_alias)


def with_state_ports(network: Network, state: State, model: ModelSection) -> tuple[Network, Carried | None]:
    """Give carried state its inputs and outputs. The network has its weights.

    A series starts with zeros. Where the saved state is something else, one more port says whether a series has begun.
    """
    if not state.threads:
        return network, None
    network = network.copy()
    saved = dict(zip(state.threads, evaluate(network, [each.start for each in state.threads.values()]), strict=True))
    rows = _rows_of_state(network, list(saved.values()), model)
    started, started_tensor = None, None
    if any(value.any() for value in saved.values()) and not _holds_several_series(list(saved.values()), rows):
        started = _unused_alias(network, "state_started")
        started_tensor = network.add_input(started, tf.int32, (rows or 1,))
        network.outputs[started] = network.add(started, "OnesLike", started_tensor, T=tf.int32)
    for alias, thread in state.threads.items():
        _add_ports(network, alias=alias, thread=thread, saved=saved[alias], rows=rows, started=started_tensor)
    network.prune()
    aliases = [*state.threads, *filter(None, [started])]
    network.repairs.append(
        f"The state is carried in {listing(aliases, len(aliases))}: send zeros to start a series, "
        "and then what the last reply gave."
    )
    return network, Carried(dict(zip(state.threads, state.variables, strict=True)), started)


def state_questions(network: Network, state: State, model: ModelSection) -> list[Question]:
    """The network has its weights. Raises InputError where the recipe's answer cannot be served."""
    if not state.variables or model.state == "carry":
        return []
    saved = [network.weights[name] for name in state.variables if name in network.weights]
    has_several = _holds_several_series(saved, _rows_of_state(network, saved, model))
    if model.state == "reset" and has_several:
        raise InputError(
            "model.state=reset, but the saved state differs from row to row, so there is no one state to start from. "
            "Save the model after resetting its states, or set model.state=carry and send zeros."
        )
    if model.state:
        return []
    is_possible = {"reset": not has_several or bool(state.obstacle), "carry": not state.obstacle}
    seen = (
        f"The model is stateful: each call changes {listing(state.variables, 3)}, which the next call's outputs read."
    )
    if state.obstacle:
        seen += f" The state cannot be carried, since {state.obstacle}."
    return [Question("model.state", seen, {value: text for value, text in _READINGS.items() if is_possible[value]})]


def _add_ports(
    network: Network, alias: str, thread: Thread, saved: np.ndarray, rows: int | None, started: str | None
) -> None:
    """State without `rows` of its own belongs to one row of a request, and gains that axis."""
    dtype, shape = network.dtype(thread.start), saved.shape if rows else (1, *saved.shape)
    fed = {network.add_input(alias, dtype, shape): Spec(dtype.name, shape)}
    if started:
        fed[started] = Spec("int32", shape[:1])

    def first_value(sent: tf.Tensor, has_started: tf.Tensor | None = None) -> list[tf.Tensor]:
        if has_started is not None:
            is_sent = tf.reshape(tf.not_equal(has_started, 0), [-1] + [1] * (len(shape) - 1))
            sent = tf.where(is_sent, sent, saved.reshape(shape)[:1])
        return [sent if rows else sent[0]]

    network.put_identity(thread.start, splice_several(network, f"{alias}/in", fed, first_value)[0])
    if not rows:
        network.outputs[alias] = network.add_reshape(f"{alias}/out", thread.end, *shape)


def _rows_of_state(network: Network, saved: list[np.ndarray], model: ModelSection) -> int | None:
    """The model's fixed batch size, if the state has a row for each of those, as a recurrent layer's does."""
    sizes = {(port.shape or (None,))[0] for port in network.inputs.values()}
    sizes |= {len(value) if value.ndim else None for value in saved}
    return sizes.pop() if len(sizes) == 1 and model.batch != "add" else None


def _holds_several_series(saved: list[np.ndarray], rows: int | None) -> bool:
    return bool(rows) and any((value != value[:1]).any() for value in saved)


def _unused_alias(network: Network, wish: str) -> str:
    while wish in network.inputs or wish in network.outputs:
        wish = f"carried_{wish}"
    return wish


def _cannot_carry(obstacle: str) -> InputError:
    return InputError(
        f"model.state=carry, but {obstacle}. Save the model with that state among its inputs and outputs, "
        "or set model.state=reset."
    )
