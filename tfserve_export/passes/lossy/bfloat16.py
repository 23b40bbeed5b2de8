"""Compute convolutions and matrix products in bfloat16. It is written into the graph, so a server needs no flag."""

from dataclasses import replace
from functools import cache

import numpy as np
import tensorflow as tf

from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr_value, node_name
from tfserve_export.graph.reference import NetworkReference
from tfserve_export.passes.lossy.region import PRODUCTS, SHAPE_READERS, bfloat16_region, float_inputs

_SIGNIFICANT_BITS = 8


def compute_in_bfloat16(network: Network) -> Network:
    region, result = bfloat16_region(network), network.copy()

    @cache
    def narrowed(tensor: str) -> str:
        wish, value = f"{node_name(tensor)}/bfloat16", network.value(tensor)
        if value is None:
            return result.add(wish, "Cast", tensor, SrcT=tf.float32, DstT=tf.bfloat16)
        add = result.add_weight if value.size > 1 else result.add_const  # fusions look for constant scalars
        return add(wish, value.astype(tf.bfloat16.as_numpy_dtype))

    @cache
    def widened(tensor: str) -> str:
        return result.add(f"{node_name(tensor)}/float32", "Cast", tensor, SrcT=tf.bfloat16, DstT=tf.float32)

    for node in network.nodes.values():
        from_region = [edge for edge in node.input if node_name(edge) in region and not edge.startswith("^")]
        if node.name in region or (from_region and node.op in SHAPE_READERS):
            swaps = {edge: narrowed(edge) for edge in float_inputs(network, node) if edge not in from_region}
            result.edit(node.name).attr["T"].CopyFrom(attr_value(tf.bfloat16))
        else:
            swaps = {edge: widened(edge) for edge in from_region}
        if swaps:
            result.edit(node.name).input[:] = [swaps.get(edge, edge) for edge in node.input]
    result.outputs = {
        alias: widened(each) if node_name(each) in region else each for alias, each in network.outputs.items()
    }
    if region:
        products = network.of_type(*PRODUCTS, "Einsum")
        count = sum(node.name in region for node in products)
        result.optimizations.append(f"Lossy: bfloat16 in {count} of {len(products)} convolutions and matrix products.")
    return result


def statement(exact: NetworkReference) -> NetworkReference:
    """The exact network, all in float32, in which the nodes of the region read rounded weights."""
    network = exact.network.copy()
    for name in sorted(bfloat16_region(exact.network)):
        for place, edge in enumerate(network[name].input):
            value = network.value(edge)
            if value is not None and value.dtype == np.float32:
                network.edit(name).input[place] = network.add_weight(f"{name}/rounded", _rounded(value))
    network.prune()
    return replace(exact, network=network)


def _rounded(value: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(value)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, _SIGNIFICANT_BITS)), exponent - _SIGNIFICANT_BITS))
