"""Run a batch row by row where one row's maps fit the CPU's caches, and those of several would not.

LiteRT gives a request one thread, so a batch gains only by reading each weight once. In a loop it also holds the
activations of one row alone, and never has to plan them anew for another batch size.
"""

import math
from dataclasses import replace

import tensorflow as tf

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.network import Network
from tfserve_export.passes.batch.loop import looped, shapes_for_one_run

MIN_MAP_BYTES = 1_000_000  # of a row's largest map
MIN_MAPS_PER_WEIGHT = 3  # bytes of a row's maps for each byte of weights; a ResNet has about 1, and loses
MAX_REPLY_BYTES = 64_000  # of a row: the loop copies the replies so far in each turn


def run_rows_singly(network: Network) -> Network:
    if network.of_type("Switch", "While", "StatelessWhile", "If", "StatelessIf", "Assert"):
        return network
    shapes = shapes_for_one_run(network)
    ports = [*(port.tensor for port in network.inputs.values()), *network.outputs.values()]
    has_strings = any(network.dtype(tensor) == tf.string for tensor in ports)
    if has_strings or any(_bytes(shapes.get(tensor)) is None for tensor in ports):
        return network
    maps = [_bytes(shapes.get(f"{name}:0")) or 0 for name in network.depends_on_inputs()]
    weights = sum(each.nbytes for each in network.weights.values())
    reply = sum(_bytes(shapes[tensor]) or 0 for tensor in network.outputs.values())
    if max(maps) < MIN_MAP_BYTES or sum(maps) < MIN_MAPS_PER_WEIGHT * weights or reply > MAX_REPLY_BYTES:
        return network
    result = looped(replace(network, batching=Batching(rows=1)), for_litert=True)
    note = "Ran the rows of a batch one after another, which keeps their maps in the CPU's caches."
    return replace(result, batching=network.batching, optimizations=[*network.optimizations, note])


def _bytes(shape: Shape | None) -> int | None:
    """Of float32 values. None where a size is free."""
    return None if shape is None or None in shape else 4 * math.prod(filter(None, shape))
