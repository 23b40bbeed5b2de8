"""Damage in files that no manifest has a checksum for, found by reading them as a server would. Nothing is run."""

import warnings
from pathlib import Path

import tensorflow as tf

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import literal_prefix
from tfserve_export.graph.files import declared_assets, read_meta_graphs

_VARIABLE_OPS = "VarHandleOp", "VariableV2", "Variable"
# TensorFlow's readers raise Python's own errors for some statuses.
_UNREADABLE = tf.errors.OpError, IndexError, RuntimeError, ValueError


def model_fault(folder: Path) -> str | None:
    graph = layout.graph_file(folder)
    assert graph is not None
    try:
        meta_graphs = read_meta_graphs(graph)
    except InputError:
        return f"{graph.name} is damaged"
    has_index = (folder / f"{layout.VARIABLES}.index").is_file()
    for meta in meta_graphs:
        for name in declared_assets(meta).values():
            if not (folder / layout.ASSETS / name).exists():
                return f"it has no {layout.ASSETS}/{name}"
        has_variables = any(node.op in _VARIABLE_OPS for node in meta.graph_def.node)
        if has_variables and meta.saver_def.restore_op_name and not has_index:
            return f"it has no {layout.VARIABLES.as_posix()}.index"
    return _weights_fault(folder) if has_index else None


def litert_fault(folder: Path) -> str | None:
    """Its tensors are not allocated, which would fail for the Flex ops that a server has and we lack."""
    if not (folder / layout.LITERT).is_file():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of its deprecation
            tf.lite.Interpreter(model_content=(folder / layout.LITERT).read_bytes())
    except ValueError:
        return f"{layout.LITERT} is damaged"
    return None


def warmup_fault(folder: Path) -> str | None:
    if not (folder / layout.WARMUP).is_file():
        return None
    try:
        for _ in tf.data.TFRecordDataset(str(folder / layout.WARMUP)):
            pass
    except _UNREADABLE:
        return f"{layout.WARMUP.as_posix()} is damaged"
    return None


def _weights_fault(folder: Path) -> str | None:
    """A checkpoint holds a checksum of each tensor, which is compared as the tensor is read."""
    with literal_prefix(folder / layout.VARIABLES) as prefix:
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(prefix)
            for name, dtype in reader.get_variable_to_dtype_map().items():
                if dtype.is_numpy_compatible:
                    reader.get_tensor(name)
        except _UNREADABLE:
            return "its weights in variables/ are cut short or damaged"
    return None
