"""Which nodes compute in bfloat16: the products, and the cheap ops between them."""

import math

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import known_shapes, static_nodes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name
from tfserve_export.passes.patterns import View

# Einsum is not among them: without oneDNN it adds up in bfloat16, and a long sum loses most of its digits.
PRODUCTS = frozenset({"Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "BatchMatMulV2"})
SHAPE_READERS = frozenset({"Shape", "Size", "Rank"})
_FUSED_ACTIVATIONS = {"Relu", "Relu6", "LeakyRelu", "Elu"}
_SUMS = {"Add", "AddV2", "AddN"}
_ARITHMETIC = {"BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Maximum", "Minimum", "Sigmoid", "Tanh", "Erf"}
_POOLS = {"MaxPool", "AvgPool", "Mean"}
_MOVES = {"Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Pad", "ConcatV2", "Split", "SplitV"}
_MOVES |= {"Slice", "StridedSlice", "Pack", "Unpack"}
BETWEEN_PRODUCTS = frozenset(_FUSED_ACTIVATIONS | _SUMS | _ARITHMETIC | _POOLS | _MOVES)

_MAX_AVERAGED = 9  # values; AvgPool too adds up in bfloat16
# A layer at either end stays in float32 if it takes no more than this share of all multiplications, or very few.
_CHEAP_FIRST, _CHEAP_LAST, _FEW_MULTIPLICATIONS = 0.1, 0.02, 100_000


def bfloat16_region(network: Network) -> set[str]:
    """Loops and branches stay in float32."""
    view, shapes = View(network), known_shapes(network)
    fixed = static_nodes(network, (node.name for node in network.of_type("ReadVariableOp")))
    products = {node.name for node in view.plain(*PRODUCTS) if node.name not in fixed}
    products -= _cheap_ends(network, products, shapes)
    operands = {edge for name in products for edge in network[name].input}
    reached = set(products)
    for node in network.in_order():
        if node.op in BETWEEN_PRODUCTS and view.is_plain(node) and _suits_bfloat16(network, node, shapes):
            varying = [edge for edge in float_inputs(network, node) if node_name(edge) not in fixed]
            wide = {edge for edge in varying if node_name(edge) not in reached}
            # A shortcut that a product reads too has been rounded already.
            if len(wide) < len(set(varying)) and wide <= (operands if node.op in _SUMS else set()):
                reached.add(node.name)
    return _leading_to(network, products, reached) | (_fused_with(network, view, products) & reached)


def float_inputs(network: Network, node: NodeDef) -> list[str]:
    return [edge for edge in data_inputs(node) if network.dtype(edge).is_floating]


def _suits_bfloat16(network: Network, node: NodeDef, shapes: dict[str, Shape | None]) -> bool:
    match node.op:
        case "AvgPool":
            return math.prod(attr(node, "ksize").list.i) <= _MAX_AVERAGED
        case "Mean":  # global pooling, whose kernel adds up in float32
            axes = network.value(node.input[1])
            return len(shapes.get(node.input[0]) or ()) == 4 and axes is not None and axes.tolist() == [1, 2]
        case "RealDiv":
            return network.value(node.input[1]) is not None
        case "Erf":  # very slow in bfloat16, unless it is fused into a product as part of a GELU
            scaled = network[node.input[0]]
            biased = (network[edge] for edge in scaled.input if network[edge].op == "BiasAdd")
            return scaled.op == "Mul" and any(network[each.input[0]].op == "MatMul" for each in biased)
    return True


def _leading_to(network: Network, products: set[str], reached: set[str]) -> set[str]:
    """What only leads to a float32 op, such as a softmax or a normalisation, may as well keep its digits."""
    outside = network.nodes.keys() - reached
    return network.ancestors(products, stop=outside) - outside


def _fused_with(network: Network, view: View, products: set[str]) -> set[str]:
    biases = list(filter(None, (view.only_reader(network[name], "BiasAdd") for name in products)))
    activations = list(filter(None, (view.only_reader(bias, *_FUSED_ACTIVATIONS) for bias in biases)))
    return {node.name for node in biases + activations}


def _cheap_ends(network: Network, products: set[str], shapes: dict[str, Shape | None]) -> set[str]:
    """Raw inputs can need all their digits, and nothing averages out the rounding of the last layer."""
    costs = {name: _multiplications(network[name], shapes) for name in products}
    consumers, total = network.consumers(), sum(costs.values())
    later = network.descendants(reader.name for name in products for reader in consumers[name])
    earlier = network.ancestors(edge for name in products for edge in network[name].input)
    inputs = (port.tensor for port in network.inputs.values())
    raw = network.descendants(inputs, stop_at={"GatherV2", "ResourceGather", *SHAPE_READERS})
    ends = ((products & raw) - later, _CHEAP_FIRST), (products - earlier, _CHEAP_LAST)
    return {name for names, share in ends for name in names if costs[name] <= max(share * total, _FEW_MULTIPLICATIONS)}


def _multiplications(node: NodeDef, shapes: dict[str, Shape | None]) -> int:
    """For one row. A size that is not known counts as 1."""
    result, kernel = ([size or 1 for size in shapes.get(each) or (1, 1)] for each in (f"{node.name}:0", node.input[1]))
    if "MatMul" in node.op:
        return math.prod(result) * kernel[-1 if attr(node, "transpose_b").b or attr(node, "adj_y").b else -2]
    return math.prod(result[:-1]) * math.prod(kernel)
