"""Hold what was written against the network, value by value. No set of examples reads every row of an embedding."""

import filecmp
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.artefacts.savedmodel.write import SETUP
from tfserve_export.core import layout
from tfserve_export.core.paths import literal_prefix
from tfserve_export.graph.files import declared_assets, read_meta_graphs
from tfserve_export.graph.network import Network, resource_name
from tfserve_export.graph.nodes import attr, in_scope

_CHUNK_BYTES = 2**22


def wrongly_stored(network: Network, folder: Path) -> list[str]:
    """The names of the weights, constants and assets that the model in `folder` does not hold exactly.

    It reads one weight at a time.
    """
    (meta,) = read_meta_graphs(folder / layout.GRAPH_FILES[0])
    return [*_weights(network, meta, folder), *_constants(network, meta), *_assets(network, meta, folder)]


def _weights(network: Network, meta: MetaGraphDef, folder: Path) -> Iterator[str]:
    """A small one may have become a constant, under its handle's name."""
    written = {node.name: node for node in meta.graph_def.node if node.op == "Const"}
    handles = {node.name: resource_name(node) for node in network.of_type("VarHandleOp")}
    handles |= {in_scope(SETUP, node.name): resource_name(node) for node in network.setup.of_type("VarHandleOp")}
    in_checkpoint = set()
    for handle, name in handles.items():
        if handle not in written:
            in_checkpoint.add(name)
        elif not _are_identical(tf.make_ndarray(attr(written[handle], "value").tensor), network.weights[name]):
            yield name
    names = sorted(in_checkpoint & network.weights.keys())
    if not names:
        return
    with literal_prefix(folder / layout.VARIABLES) as prefix:
        reader = tf.train.load_checkpoint(prefix)
        for name in names:
            if not reader.has_tensor(name) or not _are_identical(reader.get_tensor(name), network.weights[name]):
                yield name


def _constants(network: Network, meta: MetaGraphDef) -> Iterator[str]:
    """Those of the setup hold the tables' keys and values."""
    written = {node.name: node for node in meta.graph_def.node}
    constants = {node.name: node for node in network.of_type("Const")}
    constants |= {in_scope(SETUP, node.name): node for node in network.setup.of_type("Const")}
    for name, node in constants.items():
        if name not in written or _value_bytes(written[name].attr["value"]) != _value_bytes(attr(node, "value")):
            yield name


def _assets(network: Network, meta: MetaGraphDef, folder: Path) -> Iterator[str]:
    copies = declared_assets(meta)
    for tensor, file in network.assets.items():
        copy = copies.get(in_scope(SETUP, tensor))
        if not copy or not filecmp.cmp(file, folder / layout.ASSETS / copy, shallow=False):
            yield file.name


def _value_bytes(value: tf.compat.v1.AttrValue) -> bytes:
    return value.SerializeToString(deterministic=True)


def _are_identical(stored: np.ndarray | bytes, weight: np.ndarray) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if weight.dtype == object:
        return np.array_equal(np.array(stored, object), weight)
    stored = np.asarray(stored)
    if (stored.dtype, stored.shape) != (weight.dtype, weight.shape):
        return False
    one, other = (each.ravel().view(np.uint8) for each in (stored, weight))
    starts = range(0, len(one), _CHUNK_BYTES)
    return all(np.array_equal(one[at : at + _CHUNK_BYTES], other[at : at + _CHUNK_BYTES]) for at in starts)
