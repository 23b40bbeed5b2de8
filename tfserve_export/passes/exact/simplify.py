"""Remove work whose result is known or unused."""

import numpy as np

from tfserve_export.core.phrases import counted
from tfserve_export.graph.execute import evaluate, static_nodes
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import control_inputs, data_inputs, node_name
from tfserve_export.passes.patterns import View, in_frames, with_constant

_DEBUG_OPS = ("CheckNumerics", "CheckNumericsV2", "Print")
_NEUTRAL = {"Mul": 1, "Add": 0, "AddV2": 0}
# Those whose result is about as large as their inputs. A Fill or a Tile is best left to run time.
_ARITHMETIC = {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "Neg", "Sqrt", "Rsqrt", "Reciprocal", "Einsum"}
_ARITHMETIC |= {"Reshape", "Squeeze", "ExpandDims", "Transpose", "Maximum"}


def remove_idle_ops(network: Network) -> Network:
    """Drop debugging ops, copies and idle control edges. Each keeps TensorFlow from fusing its neighbours."""
    network = network.copy()
    debugging = network.of_type(*_DEBUG_OPS)
    if debugging:
        network.drop_controls({node.name for node in debugging})
        for node in debugging:
            network.put_identity(node.name, node.input[0])
        network.optimizations.append(f"Dropped {counted(len(debugging), 'CheckNumerics or Print op')}.")
    framed = in_frames(network)
    # With updates gone, reading a weight needs no ordering.
    for node in network.in_order():
        waits = control_inputs(node)
        if waits and node.name not in framed:
            kept = [edge for edge in waits if not _is_idle(network, edge, framed)]
            if len(kept) < len(waits):
                network.edit(node.name).input[:] = data_inputs(node) + kept
    copies: dict[str, str] = {}
    for node in network.in_order():
        if (node.op in PASS_THROUGH or node.op == "IdentityN") and node.name not in framed and not control_inputs(node):
            copies |= {f"{node.name}:{index}": copies.get(edge, edge) for index, edge in enumerate(node.input)}
    network.reroute(copies)
    return network


def remove_neutral_ops(network: Network) -> Network:
    """Drop `x * 1`, `x + 0` and transposes that move nothing. Keras's swish, for one, does not fuse with them in it."""
    network = network.copy()
    view, static = View(network), static_nodes(network)
    sources = {}
    for node in view.plain(*_NEUTRAL):
        tensor, value = with_constant(network, node) or ("", None)
        if value is not None and value.ndim == 0 and value == _NEUTRAL[node.op]:
            sources[node.name] = tensor
    transposes = [node for node in view.plain("Transpose") if node_name(node.input[1]) in static]
    orders = evaluate(network, [node.input[1] for node in transposes])
    for node, order in zip(transposes, orders, strict=True):
        if np.array_equal(order, np.arange(order.size)):
            sources[node.name] = node.input[0]
    copies: dict[str, str] = {}
    for node in network.in_order():
        source = sources.get(node.name)
        if source:
            copies[f"{node.name}:0"] = copies.get(source, source)
    network.reroute(copies)
    return network


def _is_idle(network: Network, edge: str, framed: set[str]) -> bool:
    node = network[edge]
    is_passive = node.op in ("NoOp", "Const", "ReadVariableOp", "ResourceGather")
    return is_passive and node.name not in framed and not control_inputs(node)


def fold_constants(network: Network) -> Network:
    """Do arithmetic on weights once, here."""
    network = network.copy()
    weights = {
        node.name
        for node in network.of_type("ReadVariableOp")
        if not control_inputs(node) and network.value(node.name) is not None
    }
    static = static_nodes(network, weights)
    foldable: set[str] = set()
    for node in network.in_order():
        is_leaf = node.name in weights or (node.op == "Const" and not node.input)
        is_arithmetic = node.name in static and node.op in _ARITHMETIC
        if is_leaf or (is_arithmetic and foldable.issuperset(map(node_name, node.input))):
            foldable.add(node.name)
    remaining = (node for node in network.nodes.values() if node.name not in foldable)
    read = {node_name(edge) for node in remaining for edge in data_inputs(node)}
    results = [
        f"{name}:0"
        for name in sorted(read & foldable)
        if network[name].op in _ARITHMETIC and network.dtype(name).is_floating
    ]
    for tensor, value in zip(results, evaluate(network, results), strict=True):
        put = network.put_weight if value.size > 1 else network.put_const
        put(tensor, value)
    return network
