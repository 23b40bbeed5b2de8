"""Where a graph decodes a JPEG only to shrink it, decode it at a reduced scale."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Batch, Spec
from tfserve_export.graph.analysis.hints import first_uses
from tfserve_export.graph.build import splice
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.reference import NetworkReference
from tfserve_export.images import plain
from tfserve_export.images.decode import JPEG_MAGIC, decode_jpeg_reduced
from tfserve_export.passes.repair.decoders import GUARD_SCOPE, jpeg_options


def decode_reduced(network: Network) -> Network:
    result = network.copy()
    for node, min_side in _shrunken(network):
        decode = partial(
            decode_jpeg_reduced, min_side=min_side, channels=attr(node, "channels").i, **jpeg_options(node)
        )
        result.put_identity(
            node.name, splice(result, f"{node.name}/reduced", _checked(result, node), Spec("string", ()), decode)
        )
    return result


def statement(exact: NetworkReference) -> NetworkReference:
    """The exact network, given each JPEG as a PNG of its pixels at the reduced scale."""
    network, decoders = exact.network, {}
    for alias, port in network.inputs.items():
        reached = network.descendants([port.tensor])
        decoders[alias] = next((each for each in _shrunken(network) if each[0].name in reached), None)

    def reduced(data: bytes, node: NodeDef, min_side: int) -> bytes:
        if not data.startswith(JPEG_MAGIC):
            return data
        ratio = plain.reduction(data, min_side)
        return tf.io.encode_png(tf.io.decode_jpeg(data, attr(node, "channels").i, ratio, **jpeg_options(node))).numpy()

    def prepare(inputs: Batch) -> Batch:
        inputs = exact.prepare(inputs)
        for alias, decoder in decoders.items():
            if decoder:
                files = [reduced(data, *decoder) for data in inputs[alias].flat]
                inputs[alias] = np.array(files, object).reshape(inputs[alias].shape)
        return inputs

    return replace(exact, prepare=prepare)


def _shrunken(network: Network) -> Iterator[tuple[NodeDef, int]]:
    """The guarded JPEG decoders whose image is only resized, each with the longer side that it gets."""
    for node in network.of_type("DecodeJpeg"):
        image, is_guarded, _ = node.name.partition(f"/{GUARD_SCOPE}")
        side = _resized_to(network, image) if is_guarded else None
        if side:
            yield node, side


def _checked(network: Network, decoder: NodeDef) -> str:
    """The decoder's bytes, once the check of their size that it waits for has passed."""
    return network.add(f"{decoder.name}/checked", "Identity", *decoder.input, T=tf.string)


def _resized_to(network: Network, tensor: str) -> int | None:
    uses = list(first_uses(network, tensor))
    if len(uses) != 1:
        return None
    if uses[0].op == "ExpandDims":
        return _resized_to(network, uses[0].name)
    size = network.value(uses[0].input[1]) if uses[0].op.startswith("Resize") else None
    return None if size is None else int(size.max())
