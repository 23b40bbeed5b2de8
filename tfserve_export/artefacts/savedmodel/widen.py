"""A written bfloat16 model as it would answer if its arithmetic did not round, which is the same on every CPU."""

import copy
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_BFLOAT16, DT_FLOAT

from tfserve_export.artefacts.savedmodel.read import SavedModel
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import make_node

_STORED = "Const", "ReadVariableOp"


def widened(saved: SavedModel) -> SavedModel:
    """The same nodes and the same files, with float32 for bfloat16 in all that a request computes."""
    served = {name for signature in saved.signatures.values() for name in saved.needed_by(signature)}
    meta = copy.deepcopy(saved.meta)
    for node in [each for each in meta.graph_def.node if each.name in served and each.op != "VarHandleOp"]:
        types = [value for value in node.attr.values() if value.type == DT_BFLOAT16]
        if types and node.op in _STORED:
            name, node.name = node.name, saved.graph.unused_name(f"{node.name}/stored")
            meta.graph_def.node.append(make_node(name, "Cast", node.name, SrcT=tf.bfloat16, DstT=tf.float32))
        else:
            for value in types:
                value.type = DT_FLOAT
    return replace(saved, meta=meta, graph=Graph.from_proto(meta.graph_def))
