"""Silence native libraries, which write to the descriptor of standard error and ask no logger."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ONE_AT_A_TIME = threading.RLock()  # or a second thread would take the silenced descriptor for the real one


@contextmanager
def without_standard_error() -> Iterator[None]:
    with _ONE_AT_A_TIME, Path(os.devnull).open("wb") as nowhere:
        real = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(real, 2)
            os.close(real)
