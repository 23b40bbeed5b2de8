"""Write a SavedModel with one flat graph, which loads on old servers and can carry any method name."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfserve_export.artefacts.base import Servable
from tfserve_export.core import layout
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Port, Signature
from tfserve_export.graph.execute import new_session
from tfserve_export.graph.freeze import freeze
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import paste
from tfserve_export.graph.network import SETUP_DONE, Network, resource_name
from tfserve_export.graph.nodes import all_nodes, explicit_attrs, in_scope

v1 = tf.compat.v1

# A constant saves a read and a change of layout in every request, which small layers feel. But loading copies it a
# dozen times over, so the smallest weights share a budget and the rest stay variables.
CONSTANT_BUDGET_BYTES = 1_000_000
MAX_CONSTANT_MATRIX_BYTES = 64_000
SETUP = "setup"


def write_saved_model(servable: Servable, folder: Path, *, constants: bool, collections: bool) -> None:
    """Write the graph, variables and assets into `folder`.

    With `constants`, small weights go into the graph. `collections` are those that Cloud ML reads.
    """
    network = servable.network.copy()
    setup = network.setup
    paste(network, SETUP, setup.nodes.values(), partial(in_scope, SETUP))
    network.functions |= setup.functions
    if constants:
        has_fused_ops = bool(network.of_type("BiasAdd"))
        freeze(network, budget=CONSTANT_BUDGET_BYTES, is_wanted=lambda w: not (has_fused_ops and _slows_a_fused_op(w)))

    saved = SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add()
    _write_variables(network, meta, folder)
    _write_assets(network, meta, folder)
    meta.meta_info_def.tags.append(tf.saved_model.SERVING)
    meta.meta_info_def.tensorflow_version = tf.__version__
    meta.meta_info_def.stripped_default_attrs = True
    _add_graph(meta.graph_def, network)
    if SETUP_DONE in setup:
        meta.collection_def["saved_model_main_op"].node_list.value.append(f"{SETUP}/{SETUP_DONE}")
    for key, signature in servable.signatures.items():
        meta.signature_def[key].CopyFrom(signature_def(signature))
    if collections:
        default = servable.signatures[DEFAULT_SIGNATURE]
        for side, ports in (("inputs", default.inputs), ("outputs", default.outputs)):
            tensors = {alias: port.tensor for alias, port in ports.items()}
            meta.collection_def[side].bytes_list.value.append(json.dumps(tensors).encode())
    (folder / layout.GRAPH_FILES[0]).write_bytes(saved.SerializeToString())


def signature_def(signature: Signature) -> SignatureDef:
    return SignatureDef(
        method_name=signature.method,
        inputs={alias: _tensor_info(port) for alias, port in signature.inputs.items()},
        outputs={alias: _tensor_info(port) for alias, port in signature.outputs.items()},
    )


def _slows_a_fused_op(constant: np.ndarray) -> bool:
    # oneDNN lays a constant matrix out for the first batch size that it sees, and converts it anew for every other.
    is_large_matrix = constant.ndim == 2 and constant.nbytes > MAX_CONSTANT_MATRIX_BYTES
    # Grappler would drop a bias of zeros, and with it the fusion that needs one.
    return is_large_matrix or (constant.ndim == 1 and not constant.any())


def _write_variables(network: Network, meta: MetaGraphDef, folder: Path) -> None:
    """Save the weights, and point the network's handles at variables that the loader restores."""
    (folder / layout.VARIABLES.parent).mkdir()
    if not network.weights:
        return
    with tf.Graph().as_default():
        variables = {
            name: tf.Variable(lambda value=value: tf.zeros(value.shape, value.dtype), name=f"weights/{index}")
            for index, (name, value) in enumerate(network.weights.items())
        }
        meta.CopyFrom(v1.train.Saver(variables, name="weights/saver").export_meta_graph(strip_default_attrs=True))
    meta.meta_info_def.Clear()
    handles = (node for node in network.of_type("VarHandleOp") if resource_name(node) in variables)
    for node in handles:
        network.put(node.name, "Identity", variables[resource_name(node)].handle.name, T=tf.resource)
    with tf.Graph().as_default() as graph:  # fed to a session, which needs no copy of them
        feeds = {v1.placeholder(tf.as_dtype(value.dtype)): value for value in network.weights.values()}
        prefix, names = str(folder / layout.VARIABLES), list(network.weights)
        save = tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=list(feeds)
        )
    with new_session(graph, optimize=False, patient=True) as session:
        session.run(save, feeds)


def _write_assets(network: Network, meta: MetaGraphDef, folder: Path) -> None:
    names: dict[Path, str] = {}
    for tensor, file in network.assets.items():
        if file not in names:
            names[file] = f"{len(names)}_{file.name}" if file.name in names.values() else file.name
            (folder / layout.ASSETS).mkdir(exist_ok=True)
            shutil.copyfile(file, folder / layout.ASSETS / names[file])
        asset = meta.asset_file_def.add(filename=names[file], tensor_info={"name": f"{SETUP}/{tensor}"})
        meta.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)  # where TensorFlow 1 looks


def _add_graph(proto: GraphDef, graph: Graph) -> None:
    proto.versions.producer = graph.producer
    proto.node.extend(graph.nodes.values())
    proto.library.function.extend(graph.functions.values())
    for node in all_nodes(proto):
        # tf.saved_model.load gives each node without this a table of its own. A shared name still comes first.
        if node.op == "HashTableV2" and resource_name(node):
            node.attr["use_node_name_sharing"].b = True
        for name in set(node.attr) - set(explicit_attrs(node)):  # an older server does not know the newer ones
            del node.attr[name]


def _tensor_info(port: Port) -> TensorInfo:
    return TensorInfo(
        name=port.tensor,
        dtype=tf.as_dtype(port.dtype).as_datatype_enum,
        tensor_shape=tf.TensorShape(port.shape).as_proto(),
    )
