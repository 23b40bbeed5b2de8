"""A SavedModel in a session."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel.ranked import unranked_source
from tfserve_export.artefacts.savedmodel.read import REEXPORT, SavedModel, read_saved_model, require_safe
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.paths import literal_prefix
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, as_array
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.execute import RUN_ERRORS, new_session, reason
from tfserve_export.graph.files import declared_assets, init_ops
from tfserve_export.graph.tensorflow_internals import set_attribute

_STATUS_NAMES = {code: name for name, code in vars(tf.errors).items() if name.isupper()}
_SHAPE_ATTRS = "shape", "_output_shapes"


class LoadedModel(LoadedArtefact):
    """Loads in graph mode, step for step as the server's C++ loader does: import, restore, init op.

    `tf.saved_model.load` would hide faults that fail on a server, and `tf.compat.v1.saved_model.load` adds some of
    its own: it parses version strings and collections that the server never looks at.
    """

    def __init__(self, saved: SavedModel, *, optimize: bool = True) -> None:
        require_safe(saved)
        self.folder, self.signatures = saved.folder, saved.signatures
        self.signature_defs = {key: copy.deepcopy(each) for key, each in saved.meta.signature_def.items()}
        try:
            self._session = new_session(_imported(saved), optimize=optimize)
            folder = saved.folder / layout.ASSETS
            assets = {tensor: str(folder / name) for tensor, name in declared_assets(saved.meta).items()}
            saver = saved.meta.saver_def
            if saved.has_variables and saver.restore_op_name:
                with literal_prefix(saved.folder / layout.VARIABLES) as prefix:
                    self._session.run(saver.restore_op_name, assets | {saver.filename_tensor_name: prefix})
            ops = init_ops(saved.meta)
            if ops:
                self._session.run(ops, assets)
        except (*RUN_ERRORS, TypeError) as cause:
            raise CheckFailed([error("load.fails", f"The model does not load: {reason(cause)}.", REEXPORT)]) from cause

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a version's folder, or from the highest version in a folder of them."""
        return cls(read_saved_model(layout.version_folder(path)))

    def run(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE, only: Sequence[str] = ()) -> Batch:
        signature = self.signatures[key]
        return self._fetched(
            {alias: signature.outputs[alias].tensor for alias in only or signature.outputs}, feeds, key
        )

    def unranked(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE) -> Batch:
        """For each output that lists the best scores: all the scores, each in its class's own place."""
        outputs, graph = self.signatures[key].outputs, self._session.graph
        found = {alias: unranked_source(graph.get_tensor_by_name(port.tensor)) for alias, port in outputs.items()}
        sources = {alias: source for alias, source in found.items() if source}
        values = self._fetched({alias: each.tensor for alias, each in sources.items()}, feeds, key) if sources else {}
        return {alias: sources[alias].scores(each) for alias, each in values.items()}

    def _fetched(self, fetches: Mapping[str, str], feeds: Mapping[str, np.ndarray], key: str) -> Batch:
        signature = self.signatures[key]
        fed = {signature.inputs[alias].tensor: values for alias, values in feeds.items()}
        try:
            results = self._session.run(fetches, fed)
        except tf.errors.OpError as cause:
            raise RequestError(reason(cause), _STATUS_NAMES.get(cause.error_code, "INTERNAL")) from cause
        except (ValueError, TypeError) as cause:
            raise RequestError(reason(cause)) from ValueError(cause)
        return {alias: as_array(value) for alias, value in results.items()}

    def close(self) -> None:
        self._session.close()


def _imported(saved: SavedModel) -> tf.Graph:
    """The server never compares a request with a placeholder's shape, but Python's sessions do.

    So the graph is imported without those shapes, which is when Python notes them. They are put back afterwards, since
    they decide which ops TensorFlow fuses, and the proof must run what the server will.
    """
    fed = {port.tensor for signature in saved.signatures.values() for port in signature.inputs.values()}
    proto = copy.deepcopy(saved.meta.graph_def)
    shapes = {}
    for node in proto.node:
        if node.op == "Placeholder" and f"{node.name}:0" in fed:
            shapes[node.name] = {key: copy.deepcopy(node.attr[key]) for key in _SHAPE_ATTRS if key in node.attr}
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(None).as_proto())
            node.attr.pop("_output_shapes", None)
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(proto, name="")
    for name, attrs in shapes.items():
        for key, value in attrs.items():
            set_attribute(graph.get_operation_by_name(name), key, value)
    return graph
