"""State: variables that a request writes, and that a later request's outputs read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis.updates import updates_in, value_sources
from tfserve_export.graph.execute import evaluate, static_nodes
from tfserve_export.graph.graph import PASS_THROUGH, Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.graph.xla import input_handed_back

_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_INCREMENTS = {"AssignAdd": "AddV2", "AssignAddVariableOp": "AddV2", "AssignSub": "Sub", "AssignSubVariableOp": "Sub"}
_HANDLE_USERS = {"ReadVariableOp", "IdentityN", *PASS_THROUGH, *_ASSIGNMENTS, *_INCREMENTS}


@dataclass(frozen=True)
class Thread:
    """The tensors that hold a variable's value as a request starts, and as it ends."""

    start: str
    end: str


def written_and_read(network: Network) -> dict[str, list[NodeDef]]:
    """The updates of each variable that reaches an output, directly or by way of another such variable."""
    updates: dict[str, list[NodeDef]] = {}
    for update in updates_in(network):
        variable = network[network.outer_origin(update.input[0])]
        if variable.op in VARIABLES:
            updates.setdefault(variable.name, []).append(update)
    changed = {name: name for name, own in updates.items() if not all(_is_idle(network, each) for each in own)}
    read = _reaching_outputs(
        network, changed, lambda name: [edge for each in updates[name] for edge in data_inputs(each)]
    )
    return {name: updates[name] for name in read}


def why_not_threaded(network: Network, updates: dict[str, list[NodeDef]]) -> str | None:
    """Why `threaded` cannot follow one of these variables through a request."""
    for variable, own in updates.items():
        for update in own:
            if update.op not in (*_ASSIGNMENTS, *_INCREMENTS):
                return f"{variable} is updated by a {update.op} op"
            if node_name(network.origin(update.input[0])) != variable:
                return f"{variable} is updated inside a branch or a loop"
        if any(first.name not in network.ancestors([then.name]) for first, then in pairwise(_in_turn(network, own))):
            return f"nothing orders the updates of {variable}"
        if network[variable].op != "VarHandleOp":
            continue
        for user in _users(network, variable):
            if user.op not in _HANDLE_USERS:
                return f"{variable} is read by a {user.op} op"
    return None


def threaded(network: Network, updates: dict[str, list[NodeDef]]) -> tuple[Network, dict[str, Thread]]:
    """Turn updates into plain values: each read gets the value of the last update that it waits for.

    Returns the threads of the variables whose value at the start matters. Nothing is pruned, so their ends remain.
    """
    result = network.copy()
    threads = {variable: _thread(network, result, variable, own) for variable, own in updates.items()}
    result.drop_controls({update.name for own in updates.values() for update in own})
    starts = {variable: thread.start for variable, thread in threads.items()}
    return result, {name: threads[name] for name in _reaching_outputs(result, starts, lambda name: [threads[name].end])}


def _reaching_outputs(
    network: Network, reads: dict[str, str], next_value: Callable[[str], Collection[str]]
) -> list[str]:
    """The variables whose `reads` reach an output, or the next value of one that does. In the order given."""
    found: list[str] = []
    while reads:
        ends = [*network.outputs.values(), *(tensor for variable in found for tensor in next_value(variable))]
        sources = value_sources(network, ends)
        reaching = [variable for variable, tensor in reads.items() if node_name(tensor) in sources]
        if reaching == found:
            break
        found = reaching
    return found


def _is_idle(network: Network, update: NodeDef) -> bool:
    """At inference, TensorFlow 1's fused batch norm still updates its statistics, by a step of zero."""
    if update.op == "AssignVariableOp":
        return _writes_back_what_was_read(network, update)
    if update.op not in _INCREMENTS:
        return False
    step = network[network.origin(update.input[1])]
    if step.op != "Mul":
        return False
    static = static_nodes(network.subgraph([step.name]))
    factors = [tensor for tensor in data_inputs(step) if node_name(tensor) in static]
    return any(not value.any() for value in evaluate(network, factors))


def _writes_back_what_was_read(network: Network, update: NodeDef) -> bool:
    """Keras on JAX passes every variable that training does not fit through its module, and assigns the result."""
    value = network.origin(update.input[1], PASS_THROUGH | {"PreventGradient"})
    given = input_handed_back(network[value], output_index(value))
    if given is None:
        return False
    read = network[network.origin(given)]
    return read.op == "ReadVariableOp" and network.origin(read.input[0]) == network.origin(update.input[0])


def _users(graph: Graph, variable: str) -> list[NodeDef]:
    near = graph.descendants([variable], controls=False)
    nodes = (node for name, node in graph.nodes.items() if name in near)
    return [node for node in nodes if f"{variable}:0" in map(graph.origin, data_inputs(node))]


def _in_turn(graph: Graph, updates: list[NodeDef]) -> list[NodeDef]:
    return sorted(updates, key=lambda update: len(graph.ancestors([update.name])))


def _thread(before: Network, network: Network, variable: str, updates: list[NodeDef]) -> Thread:
    """Edit `network`. The order of reads and updates is taken from `before`, its unedited copy."""
    dtype, is_resource = tf.as_dtype(attr(before[variable], "dtype").type), before[variable].op == "VarHandleOp"
    read = f"{variable}:0"
    if is_resource:
        read = network.add(f"{variable}/saved", "ReadVariableOp", read, dtype=dtype)
    start = network.add(f"{variable}/start", "Identity", read, T=dtype)
    updates = _in_turn(before, updates)
    later = {update.name: before.descendants([update.name]) - {update.name} for update in updates}

    def value_for(node: NodeDef) -> str:
        return next((f"{each.name}:0" for each in reversed(updates) if node.name in later[each.name]), start)

    for user in _users(before, variable):
        if user.op == "ReadVariableOp":
            network.put(user.name, "Identity", value_for(user), T=dtype)
        elif not is_resource:  # a reference variable is read by whichever op takes it
            node = network.edit(user.name)
            node.op = node.op.removeprefix("Ref")
            for index, edge in enumerate(data_inputs(user)):
                if before.origin(edge) == f"{variable}:0":
                    node.input[index] = value_for(user)
    for update in updates:
        operand = network[update.name].input[1]
        if update.op in _ASSIGNMENTS:
            network.put(update.name, "Identity", operand, T=dtype)
        else:
            network.put(update.name, _INCREMENTS[update.op], value_for(update), operand, T=dtype)
    return Thread(start, f"{updates[-1].name}:0")
