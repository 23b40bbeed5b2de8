"""Store weights in fewer bits. They are expanded once, when the model loads, so requests cost what they did."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.graph.reference import NetworkReference

MIN_SIZE = 1024  # values; biases and the like are small, and sensitive


def store(network: Network, dtype: str) -> Network:
    network = network.copy()
    large = {name: value for name, value in network.weights.items() if _is_large(value)}
    for name, value in large.items():
        stored, scale = _to_int8(value) if dtype == "int8" else (_to_float16(name, value), None)
        _expand_at_load(network, name, stored, scale)
    network.optimizations.append(f"Lossy: {counted(len(large), 'weight')} stored as {dtype}.")
    return network


def statement(exact: NetworkReference, dtype: str) -> NetworkReference:
    """The exact network, with each large weight rounded to the nearest value that `dtype` can stand for."""

    def rounded(value: np.ndarray) -> np.ndarray:
        if dtype == "float16":
            return value.astype(np.float16).astype(np.float32)
        is_depthwise = value.ndim == 4 and value.shape[3] == 1
        by_channel = value.reshape(-1, value.shape[2 if is_depthwise else -1])
        step = np.abs(by_channel).max(0) / np.float32(127)
        return (np.rint(by_channel / np.where(step > 0, step, 1)) * step).reshape(value.shape)

    weights = {name: rounded(value) if _is_large(value) else value for name, value in exact.network.weights.items()}
    return replace(exact, network=replace(exact.network, weights=weights))


def _is_large(value: np.ndarray) -> bool:
    return value.dtype == np.float32 and value.size >= MIN_SIZE and value.ndim > 1


def _expand_at_load(network: Network, name: str, stored: np.ndarray, scale: np.ndarray | None) -> None:
    setup, dtype, shape = network.setup, tf.as_dtype(stored.dtype), tf.TensorShape(stored.shape)
    stored_name = f"{name}/{dtype.name}"
    network.weights[stored_name] = stored
    del network.weights[name]
    handle = setup.add(stored_name, "VarHandleOp", shared_name=stored_name, dtype=dtype, shape=shape)
    value = setup.add(f"{name}/read", "ReadVariableOp", handle, dtype=dtype)
    value = setup.add(f"{name}/expand", "Cast", value, SrcT=dtype, DstT=tf.float32)
    if scale is not None:
        value = setup.add(f"{name}/rescale", "Mul", value, setup.add_const(f"{name}/scale", scale), T=tf.float32)
    expanded = setup.add(f"{name}/computed", "VarHandleOp", shared_name=name, dtype=tf.float32, shape=shape)
    network.run_at_load(setup.add(f"{name}/assign", "AssignVariableOp", expanded, value, dtype=tf.float32))


def _to_int8(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric, with a scale for each output channel. A depthwise kernel has its channels one axis earlier."""
    axis = value.ndim - (2 if value.ndim == 4 and value.shape[3] == 1 else 1)
    others = tuple(each for each in range(value.ndim) if each != axis)
    scale = np.abs(value).max(others, keepdims=True) / np.float32(127)
    return np.round(value / np.where(scale > 0, scale, 1)).astype(np.int8), scale


def _to_float16(name: str, value: np.ndarray) -> np.ndarray:
    largest = np.abs(value).max()
    if largest > np.finfo(np.float16).max:
        raise InputError(
            f"optimize.weights=float16 cannot hold {name}, which reaches {largest:g}. Use int8 or float32."
        )
    return value.astype(np.float16)
