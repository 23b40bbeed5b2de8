"""For a network that takes one example: loop over the rows only as far as its first layer, and batch the rest."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfserve_export.graph.analysis.hints import CONVOLUTIONS
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.build import capture, embed, flat_graph, placeholders
from tfserve_export.graph.cut import cut
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import data_inputs, node_name
from tfserve_export.passes.batch.edit import with_free_shapes
from tfserve_export.passes.batch.loop import freed, looped


def loop_over_the_front(network: Network, *, for_litert: bool = False) -> Network:
    if not network.batching.unbatched or network.batching.padded:
        return network
    waist = _waist(network)
    if not waist:
        return network
    front = replace(network.copy(), outputs={"waist": waist}, batching=replace(network.batching, stacked=frozenset()))
    front.prune()
    rest = cut(network, {"waist": waist}, network.outputs)
    trunk = replace(network.copy(), nodes=rest.nodes, inputs=rest.inputs, outputs=rest.outputs, batching=Batching(1))
    port = trunk.inputs["waist"]
    example = np.ones([size or 1 for size in port.shape or ()], port.dtype)
    batched_trunk = with_free_shapes(trunk, {"waist": example})
    if not batched_trunk:
        return network
    note = f"Added a batch axis: rows run one by one as far as {waist}, then together."
    return freed(_chained(looped(front, for_litert=for_litert), batched_trunk), note)


def _waist(network: Network) -> str | None:
    """The one tensor that enters the first convolutions or matrix products, if it is a single row of fixed shape."""
    served = network.depends_on_inputs()
    layers = [node.name for node in network.of_type(*CONVOLUTIONS, "MatMul") if node.name in served]
    trunk = network.descendants(layers)
    front = served - trunk
    crossing = {edge for name in trunk for edge in data_inputs(network[name]) if node_name(edge) in front}
    if len(crossing) != 1 or not trunk.issuperset(map(node_name, network.outputs.values())):
        return None
    (waist,) = crossing
    shape = known_shapes(network).get(waist)
    return waist if shape and shape[0] == 1 and None not in shape else None


def _chained(front: Network, trunk: Network) -> Network:
    with flat_graph():
        inputs = placeholders(front.inputs)
        waist = tf.ensure_shape(embed(front, inputs)["waist"], trunk.inputs["waist"].shape)
        outputs = embed(trunk, {"waist": waist})
        return capture(inputs, outputs, replace(trunk, weights=front.weights | trunk.weights))
