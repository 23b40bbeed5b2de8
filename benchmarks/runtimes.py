"""The ways to run one model that modern_models.py compares. Each gives a function of the inputs, in name order."""

import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from workbench import input_names, loaded

Rows = list[np.ndarray]
Ask = Callable[..., object]


def in_tensorflow(folder: Path) -> Ask:
    ask, names = loaded(folder), input_names(folder)
    return lambda rows, **options: ask(dict(zip(names, rows, strict=True)), **options)


def in_litert(file: Path) -> Ask:
    """As on the server, each client gets an interpreter with one thread. Inputs are all resized before any is fed."""
    content, own = file.read_bytes(), threading.local()

    def ask(rows: Rows) -> object:
        if not hasattr(own, "lite"):
            with warnings.catch_warnings(action="ignore"):
                own.lite = tf.lite.Interpreter(model_content=content, num_threads=1)
            signature = own.lite.get_signature_runner("serving_default")
            own.inputs = [port["index"] for _, port in sorted(signature.get_input_details().items())]
            own.outputs, own.rows = [port["index"] for port in signature.get_output_details().values()], 0
            del signature  # which would keep the interpreter from being resized
        if own.rows != len(rows[0]):
            for index, values in zip(own.inputs, rows, strict=True):
                own.lite.resize_tensor_input(index, values.shape)
            own.lite.allocate_tensors()
            own.rows = len(rows[0])
        for index, values in zip(own.inputs, rows, strict=True):
            own.lite.set_tensor(index, values)
        own.lite.invoke()
        return [own.lite.get_tensor(index) for index in own.outputs]

    return ask


def in_openvino(folder: Path, threads: int, clients: int) -> Ask:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": clients,
        "ENABLE_CPU_PINNING": False,
    }
    model, own = openvino.Core().compile_model(str(folder), "CPU", settings), threading.local()
    ports = sorted(model.inputs, key=lambda port: port.any_name)

    def ask(rows: Rows) -> object:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        return own.request.infer(dict(zip(ports, rows, strict=True)))

    return ask
