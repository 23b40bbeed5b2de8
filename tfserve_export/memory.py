"""Keep peak memory near the size of the weights."""

import ctypes
import mmap
import platform

import numpy as np


def on_own_pages(value: np.ndarray) -> np.ndarray:
    """A copy that a session can use in place, being aligned, and that the system gets back when it is dropped."""
    if value.dtype == object or value.nbytes < 16 * mmap.PAGESIZE:
        return value
    pages = np.ndarray(value.shape, value.dtype, mmap.mmap(-1, value.nbytes))
    pages[...] = value
    return pages


def return_free_memory() -> None:
    """glibc keeps what one stage freed, and the next, on other threads, cannot reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
