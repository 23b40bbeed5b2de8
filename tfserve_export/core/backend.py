"""When Keras is imported. It chooses its backend only then, and only TensorFlow's can be exported."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_IMPORTED_BY_TENSORFLOW = "keras.src.optimizers"


@contextmanager
def tensorflow_backend() -> Iterator[None]:
    """Have Keras imported for TensorFlow, unless it is imported already. The environment is left as it was."""
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        yield
        if "keras" not in sys.modules:
            importlib.import_module("keras")
    finally:
        os.environ.pop("KERAS_BACKEND")
        os.environ.update({} if before is None else {"KERAS_BACKEND": before})


def import_tensorflow_quickly() -> None:
    gc.disable()  # the import makes objects that live on, and searching them for garbage again and again is slow
    try:
        with _keras_left_for_later():
            importlib.import_module("tensorflow")
    finally:
        gc.freeze()
        gc.set_threshold(10_000)  # the objects of a graph live long too
        gc.enable()


@contextmanager
def _keras_left_for_later() -> Iterator[None]:
    """Keep TensorFlow's import from importing Keras 3, which takes a third of its time and which few sources need.

    TensorFlow tries that import only for the sake of Keras 2, and goes on without it. `tf.keras` loads on first use.
    """
    if "keras" in sys.modules:
        yield
        return
    sys.modules[_IMPORTED_BY_TENSORFLOW] = None  # type: ignore[assignment]  # makes its import fail at once
    try:
        yield
    finally:
        del sys.modules[_IMPORTED_BY_TENSORFLOW]
