"""Read-only memory maps that hold no file descriptor."""

import ctypes
import functools
import mmap
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array

_HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs.


def _load_libc() -> Any:
    # CPython's own maps keep a descriptor each before 3.13, and users' limits are as low as 256.
    if sys.platform == "win32" or sys.maxsize < 2**32:
        return None
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype, libc.mmap.argtypes = pointer, [pointer, size, number, number, number, ctypes.c_int64]
    libc.munmap.argtypes = [pointer, size]
    return libc


_libc = _load_libc()


class _Region:
    """Address space that is unmapped when the last array over it goes."""

    _unmap: Callable[[], int] = int
    # Python ignores a Ctrl-C that it handles inside a finalizer, and unmapping is slow enough to catch many.
    # It handles signals only in Python code, and this runs none.
    __del__ = property(operator.attrgetter("_unmap"))

    def __init__(self, size: int, flags: int, protection: int, descriptor: int = -1) -> None:
        self.address = _map(None, size, protection, flags, descriptor, 0)
        self._unmap = functools.partial(_libc.munmap, self.address, size)

    def array(self, address: int, size: int) -> Array:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
        return np.asarray(self)


def _map(at: int | None, size: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
    address: int = _libc.mmap(at, size, protection, flags, descriptor, offset)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def map_file(descriptor: int) -> Array:
    """Return the whole file as a read-only uint8 array, which outlives the descriptor."""
    size = os.fstat(descriptor).st_size
    if size == 0:
        return np.frombuffer(b"", np.uint8)
    if _libc is None:
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    region = _Region(size, mmap.MAP_SHARED, mmap.PROT_READ, descriptor)
    return region.array(region.address, size)


def map_joined(descriptors: Iterable[int], offset: int, sizes: Sequence[int]) -> Array | None:
    """Map `sizes[i]` bytes from `offset` of each file, end to end, as one array.

    Returns None where pages cannot be lined up. The caller has checked that the files are long enough.
    """
    total = sum(sizes)
    if _libc is None or not total or any(edge % mmap.PAGESIZE for edge in (offset, *sizes[:-1])):
        return None
    region = _Region(total + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0)
    # The kernel can use huge pages only where address and file offset agree.
    first = at = region.address + (offset - region.address) % _HUGE_PAGE
    for descriptor, size in zip(descriptors, sizes):
        _map(at, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, offset)
        at += size
    return region.array(first, total)
