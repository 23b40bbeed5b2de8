"""Keep peak memory near the size of the weights."""

import ctypes
import mmap
import os
import platform
import tempfile
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from malloc.h
_MAP_FIXED = 0x10  # from mman.h
_WORTH_SETTING_ASIDE = 32_000_000  # bytes


def on_own_pages(value: np.ndarray) -> np.ndarray:
    """A copy that a session can use in place, being aligned, and that the system gets back when it is dropped."""
    if value.dtype == object or value.nbytes < 16 * mmap.PAGESIZE or isinstance(value.base, mmap.mmap):
        return value
    pages = np.ndarray(value.shape, value.dtype, mmap.mmap(-1, value.nbytes))
    pages[...] = value
    return pages


def set_aside(values: Iterable[np.ndarray]) -> None:
    """Move the arrays that are `on_own_pages` out of memory, into a nameless temporary file.

    Each keeps its address and its values, which the system reads back if they are ever needed.
    """
    owners: list[object] = [each.base for each in values]
    regions = [each for each in owners if isinstance(each, mmap.mmap)]
    if not _HAS_GLIBC or sum(map(len, regions)) < _WORTH_SETTING_ASIDE:
        return
    with suppress(OSError), tempfile.TemporaryFile() as file:  # on a full disk they just stay
        for region in regions:
            offset = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
            file.write(region)
            file.flush()
            _map_over(region, file.fileno(), offset)


def _map_over(region: mmap.mmap, descriptor: int, offset: int) -> None:
    """Put a file's pages in the place of the region's own, which Python's mmap cannot do."""
    mmap.mmap(descriptor, len(region), offset=offset).close()  # raises where the call below would lose the region
    address = ctypes.c_void_p(np.frombuffer(region, np.uint8).ctypes.data)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    ctypes.CDLL(None).mmap(address, ctypes.c_size_t(len(region)), access, flags, descriptor, ctypes.c_long(offset))


def return_free_memory() -> None:
    """glibc keeps what one stage freed, and the next, on other threads, cannot reuse it."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def return_large_blocks_at_once() -> None:
    """Make the allocator hand large blocks back to the system as soon as they are freed.

    This lasts for the rest of the process. It slows requests a little, so it is not for one that serves or times them.
    """
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")  # oneDNN's own pool never shrinks
    if _HAS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        libc.mallopt(_M_ARENA_MAX, 1)  # so that one thread can reuse what another freed
