"""Lossy: store weights in fewer bits. They are expanded once, when the model loads, so requests cost what they did."""

import numpy as np
import tensorflow as tf

from tfserve_export.errors import InputError
from tfserve_export.graph.network import Network
from tfserve_export.phrases import counted

MIN_SIZE = 1024  # values; biases and the like are small, and sensitive


def quantize(network: Network, dtype: str) -> None:
    large = {
        name: value
        for name, value in network.weights.items()
        if value.dtype == np.float32 and value.size >= MIN_SIZE and value.ndim > 1
    }
    setup = network.setup
    for name, value in large.items():
        stored, scale = _to_int8(value) if dtype == "int8" else (_to_float16(name, value), None)
        network.weights[f"{name}/{dtype}"] = stored
        del network.weights[name]
        shape = tf.TensorShape(value.shape)
        handle = setup.add(
            f"{name}/{dtype}", "VarHandleOp", shared_name=f"{name}/{dtype}", dtype=tf.as_dtype(dtype), shape=shape
        )
        read = setup.add(f"{name}/read", "ReadVariableOp", handle, dtype=tf.as_dtype(dtype))
        expanded = setup.add(f"{name}/expand", "Cast", read, SrcT=tf.as_dtype(dtype), DstT=tf.float32)
        if scale is not None:
            expanded = setup.add(
                f"{name}/rescale", "Mul", expanded, setup.add_const(f"{name}/scale", scale), T=tf.float32
            )
        target = setup.add(f"{name}/float32", "VarHandleOp", shared_name=name, dtype=tf.float32, shape=shape)
        network.run_at_load(setup.add(f"{name}/assign", "AssignVariableOp", target, expanded, dtype=tf.float32))
    network.optimizations.append(f"Lossy: {counted(len(large), 'weight')} stored as {dtype}.")


def _to_int8(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric, with a scale for each output channel. A depthwise kernel has its channels one axis earlier."""
    axis = value.ndim - (2 if value.ndim == 4 and value.shape[3] == 1 else 1)
    scale = np.abs(value).max(tuple(each for each in range(value.ndim) if each != axis), keepdims=True) / np.float32(
        127
    )
    return np.round(value / np.where(scale > 0, scale, 1)).astype(np.int8), scale


def _to_float16(name: str, value: np.ndarray) -> np.ndarray:
    if (largest := np.abs(value).max()) > np.finfo(np.float16).max:
        raise InputError(
            f"optimize.weights=float16 cannot hold {name}, which reaches {largest:g}. Use int8 or float32."
        )
    return value.astype(np.float16)
