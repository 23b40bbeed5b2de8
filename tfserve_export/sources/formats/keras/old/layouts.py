"""Rearrange the arrays that Keras 1, Theano and cuDNN saved, as today's layers hold them."""

import re
from typing import Any

import numpy as np
from tf_keras import layers

from tfserve_export.sources.formats.keras.old.hdf5 import NamedArray
from tfserve_export.sources.formats.keras.old.layers import OldParametricSoftplus, OldSReLU
from tfserve_export.sources.formats.keras.old.release import KerasRelease

_GATE_ARRAY = re.compile(r"_([WUb]_[ifcozrh])(?:_\d+)?(?::0)?$")
_GATE_ORDERS = {"W_i": "ifco", "W_z": "zrh"}  # of an LSTM and a GRU, by the array that each saved first
_DEPTHWISE = (layers.SeparableConv1D, layers.SeparableConv2D, layers.DepthwiseConv2D)
_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D, *_DEPTHWISE)  # the transposed ones derive from these


def join_gates(stored: list[NamedArray]) -> list[NamedArray]:
    """Keras 1 saved three arrays for each gate of an RNN, where later releases save three in all."""
    matches = [_GATE_ARRAY.search(name) for name, _ in stored]
    parts = [match[1] if match else "" for match in matches]
    joined: list[NamedArray] = []
    start = 0
    while start < len(stored):
        gates = _GATE_ORDERS.get(parts[start], "")
        end = start + 3 * len(gates)
        wanted = {f"{kind}_{gate}" for kind in "WUb" for gate in gates}
        if gates and set(parts[start:end]) == wanted:
            arrays = dict(zip(parts[start:end], (array for _, array in stored[start:end]), strict=True))
            joined += [("", np.concatenate([arrays[f"{kind}_{gate}"] for gate in gates], -1)) for kind in "WUb"]
            start = end
        else:
            joined.append(stored[start])
            start += 1
    return joined


def todays_layout(layer: Any, arrays: list[np.ndarray], release: KerasRelease) -> list[np.ndarray]:
    """The arrays of one layer or cell that holds no other."""
    if isinstance(layer, layers.LSTMCell | layers.GRUCell):
        return _from_cudnn(layer, arrays)
    if isinstance(layer, OldSReLU | OldParametricSoftplus) or (isinstance(layer, layers.PReLU) and release.is_keras_1):
        # Their shared_axes were not saved, so the layer has a weight for every position.
        return [np.broadcast_to(array, weight.shape) for array, weight in zip(arrays, layer.weights, strict=True)]
    is_recurrent = type(layer).__name__.startswith("ConvLSTM")
    if isinstance(layer, _CONVOLUTIONS) or is_recurrent:
        return [array if array.ndim == 1 else _kernel(layer, array, release, is_recurrent) for array in arrays]
    return arrays


def _kernel(layer: Any, kernel: np.ndarray, release: KerasRelease, is_recurrent: bool) -> np.ndarray:
    if release.is_keras_1:
        kernel = _keras_1_kernel(layer, kernel, is_recurrent)
    # Theano convolves where the others correlate, which Keras made up for only in depthwise kernels.
    if release.backend == "theano" and not isinstance(layer, _DEPTHWISE):
        kernel = np.flip(kernel, tuple(range(kernel.ndim - 2)))
    return kernel


def _keras_1_kernel(layer: Any, kernel: np.ndarray, is_recurrent: bool) -> np.ndarray:
    if isinstance(layer, layers.Conv1D):
        return kernel[:, 0] if kernel.ndim == 4 else kernel  # it was a Conv2D of width 1
    if layer.data_format == "channels_first":
        if is_recurrent:  # join_gates joined the last axis, which here was the width and not the filters
            kernel = np.concatenate(np.split(kernel, 4, -1), 0)
        kernel = np.moveaxis(kernel, (0, 1), (-1, -2))
    return np.swapaxes(kernel, -1, -2) if isinstance(layer, layers.Conv2DTranspose) else kernel


def _from_cudnn(cell: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """cuDNN holds each gate's matrix the other way round, and has a bias for the input and one for the state."""
    is_lstm = isinstance(cell, layers.LSTMCell)
    gates = 4 if is_lstm else 3
    if len(arrays) != 3 or arrays[2].shape != (2 * gates * cell.units,):
        return arrays
    *kernels, bias = arrays
    turned = [np.hstack([gate.reshape(cell.units, -1).T for gate in np.hsplit(each, gates)]) for each in kernels]
    biases = bias.reshape(2, -1)
    return [*turned, biases.sum(axis=0) if is_lstm else biases]
