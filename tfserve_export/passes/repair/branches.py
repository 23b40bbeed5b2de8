"""Resolve conditionals whose condition is a constant, such as a bound training switch."""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.execute import evaluate, static_nodes
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, control_inputs, data_inputs, node_name

_SWITCHES = ("Switch", "RefSwitch")
_MERGES = ("Merge", "RefMerge")


def with_branches_resolved(network: Network) -> Network:
    network, folded = network.copy(), False
    while decided := _decided(network):  # an outer conditional can decide an inner one
        dead_ends = {}
        for node, taken in decided:
            if node.op in _SWITCHES:
                dead_ends[f"{node.name}:{int(not taken)}"] = node.name
            else:
                branch = attr(node, "then_branch" if taken else "else_branch")
                types = {"Tin": attr(node, "Tin"), "Tout": attr(node, "Tout")}
                network.put(node.name, "StatefulPartitionedCall", *data_inputs(node)[1:], f=branch, **types)
        _remove_untaken(network, dead_ends)
        network.prune()
        inline_calls(network, network.outputs.values())
        folded = True
    if folded:
        network.repairs.append("Resolved the conditionals whose condition is constant.")
    return network


def _decided(network: Network) -> list[tuple[NodeDef, bool]]:
    conditions = [
        (node, node.input[int(node.op in _SWITCHES)]) for node in network.of_type(*_SWITCHES, "If", "StatelessIf")
    ]
    static = static_nodes(network) if conditions else set()
    constant = [(node, tensor) for node, tensor in conditions if node_name(tensor) in static]
    values = evaluate(network, [tensor for _, tensor in constant])
    decided = [(node, bool(value)) for (node, _), value in zip(constant, values, strict=True)]
    for node, tensor in conditions:
        if node_name(tensor) not in static:
            terms = [term for term in _required_terms(network, tensor) if node_name(term) in static]
            if terms and not all(value.all() for value in evaluate(network, terms)):
                decided.append((node, False))
    return decided


def _required_terms(network: Network, condition: str) -> list[str]:
    """What must all be true for the condition to be, as `training` must in `training and fits`."""
    node = network[condition]
    if node.op in ("Identity", "Squeeze", "All"):
        return _required_terms(network, node.input[0])
    if node.op in ("LogicalAnd", "Pack"):
        return [term for edge in data_inputs(node) for term in _required_terms(network, edge)]
    return [condition]


def _remove_untaken(network: Network, dead_ends: dict[str, str]) -> None:
    """`dead_ends` are the switch outputs that never fire. As in TensorFlow, what needs one is dead too."""
    dead: set[str] = set()

    def is_dead(edge: str) -> bool:
        return edge in dead_ends or node_name(edge) in dead

    for node in network.in_order():
        if node.op not in _MERGES:
            if any(map(is_dead, node.input)):
                dead.add(node.name)
            continue
        entries = [edge for edge in data_inputs(node) if "NextIteration" not in network[edge].op]
        live = [edge for edge in entries if not is_dead(edge)]
        if not live:
            dead.add(node.name)
        elif len(live) < len(entries):
            op, count = ("Identity", {}) if len(live) == 1 else (node.op, {"N": len(live)})
            network.put(node.name, op, *live, T=attr(node, "T"), **count)

    switches = set(dead_ends.values()) - dead
    for switch in map(network.__getitem__, switches):
        data, condition = data_inputs(switch)
        # A loop invariant has no iteration of its own; the condition gave it one.
        needs_gate = network[data].op == "Enter" and not control_inputs(switch) and network[condition].op == "Identity"
        gate = [f"^{node_name(condition)}"] if needs_gate else []
        network.put(switch.name, "Identity", data, *gate, T=attr(switch, "T"))
    network.reroute({f"{name}:1": f"{name}:0" for name in switches})
