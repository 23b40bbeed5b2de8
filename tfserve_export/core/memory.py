"""Keep peak memory near the size of the weights."""

import ctypes
import mmap
import platform

import numpy as np

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_MMAP_THRESHOLD = -3  # from malloc.h


def on_own_pages(value: np.ndarray) -> np.ndarray:
    """A copy that a session can use in place, being aligned, and that the system gets back when it is dropped."""
    if value.dtype == object or value.nbytes < 16 * mmap.PAGESIZE or isinstance(value.base, mmap.mmap):
        return value
    pages = np.ndarray(value.shape, value.dtype, mmap.mmap(-1, value.nbytes))
    pages[...] = value
    return pages


def return_free_memory() -> None:
    """glibc keeps what one stage freed, and the next, on other threads, cannot reuse it."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def return_large_blocks_at_once() -> None:
    """Make the allocator hand large blocks back to the system as soon as they are freed.

    This lasts for the rest of the process. It slows requests a little, so it is not for one that serves or times them.
    """
    if _HAS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
