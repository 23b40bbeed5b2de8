"""Tell whether two signatures of one graph compute the same, op for op, whatever their nodes are called."""

from tfserve_export.core.tensors import Signature
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import data_inputs, node_name, output_index

_PLACES = "frame_name", "_output_shapes"  # attributes that say where a node is, and not what it does


def compute_alike(graph: Graph, one: Signature, other: Signature) -> bool:
    """Weights and tables count as equal only if they have one shared name."""
    if (one.method, one.inputs.keys(), one.outputs.keys()) != (other.method, other.inputs.keys(), other.outputs.keys()):
        return False
    fed = {(port.tensor, other.inputs[alias].tensor) for alias, port in one.inputs.items()}
    pending = [(port.tensor, other.outputs[alias].tensor) for alias, port in one.outputs.items()]
    awaited = _awaited(graph, one), _awaited(graph, other)
    if len(awaited[0]) != len(awaited[1]):
        return False
    pending += zip(*awaited, strict=True)
    seen = set(fed)  # a pair that is met again is in a loop, and equal unless something else differs
    while pending:
        first, second = pair = tuple(map(graph.origin, pending.pop()))
        if pair in seen:
            continue
        seen.add((first, second))
        if output_index(first) != output_index(second) or _what_it_does(graph, first) != _what_it_does(graph, second):
            return False
        pending += zip(data_inputs(graph[first]), data_inputs(graph[second]), strict=True)
    return True


def _awaited(graph: Graph, signature: Signature) -> list[str]:
    """The nodes that give the reply no value and still can fail a request, as an assertion does."""
    outputs = [port.tensor for port in signature.outputs.values()]
    waited_for = graph.ancestors(outputs) - graph.data_ancestors(outputs)
    definitions = {name: graph.definition(node) for name, node in graph.nodes.items() if name in waited_for}
    return [name for name, definition in definitions.items() if definition and definition.is_stateful]


def _what_it_does(graph: Graph, tensor: str) -> object:
    node = graph[tensor]
    if node.op == "Placeholder":  # one that the signatures do not feed alike
        return node_name(tensor)
    return node.op, len(data_inputs(node)), {key: value for key, value in node.attr.items() if key not in _PLACES}
