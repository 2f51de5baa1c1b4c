"""Read-only memory maps that hold no file descriptor.

CPython's own maps keep a descriptor each before 3.13, and users' limits are as low as 256. So this calls the C library,
which can also map several files end to end.
"""

import ctypes
import functools
import mmap
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from episodestore.aliases import Array

_HUGE_PAGE = 2 << 20
# These are the same on Linux, macOS and the BSDs.
_MAP_FIXED = 0x10
_MAP_FAILED = ctypes.c_void_p(-1).value
_PROT_NONE = 0


def _load_libc() -> ctypes.CDLL | None:
    if sys.platform == "win32" or sys.maxsize < 2**32:
        return None
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


_libc = _load_libc()


class _Region:
    """Address space that is unmapped when the last array over it goes."""

    _unmap: Callable[[], int] = int  # Does nothing, for a region that could not be mapped.
    # Python ignores a Ctrl-C that it handles inside a finalizer, and unmapping is slow enough to catch many.
    # It handles signals only in Python code, and this runs none.
    __del__ = property(operator.attrgetter("_unmap"))

    def __init__(self, libc: ctypes.CDLL, size: int, *, flags: int, protection: int, descriptor: int = -1) -> None:
        self._libc = libc
        self.address = _checked(libc.mmap(None, size, protection, flags, descriptor, 0))
        self._unmap = functools.partial(libc.munmap, self.address, size)

    def overlay(self, address: int, size: int, descriptor: int, offset: int) -> None:
        """Put a range of a file in place of a part of the region."""
        _checked(self._libc.mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, offset))

    def array(self, address: int, size: int) -> Array:
        """Return a part of the region as a read-only uint8 array, which keeps the region alive."""
        read_only = True
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, read_only)}
        return np.asarray(self)


def _checked(address: int) -> int:
    if address == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return address


def map_file(descriptor: int) -> Array:
    """Return the whole file as a read-only uint8 array, which outlives the descriptor."""
    size = os.fstat(descriptor).st_size
    if size == 0:
        return np.frombuffer(b"", np.uint8)
    if _libc is None:
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    region = _Region(_libc, size, flags=mmap.MAP_SHARED, protection=mmap.PROT_READ, descriptor=descriptor)
    return region.array(region.address, size)


def map_joined(descriptors: Iterable[int], offset: int, sizes: Sequence[int]) -> Array | None:
    """Map `sizes[i]` bytes from `offset` of each file, end to end, as one array.

    Returns None where pages cannot be lined up. The caller has checked that the files are long enough.
    """
    total = sum(sizes)
    lined_up = all(edge % mmap.PAGESIZE == 0 for edge in (offset, *sizes[:-1]))
    if _libc is None or not total or not lined_up:
        return None
    region = _Region(_libc, total + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, protection=_PROT_NONE)
    # The kernel can use huge pages only where address and file offset agree.
    start = region.address + (offset - region.address) % _HUGE_PAGE
    address = start
    for descriptor, size in zip(descriptors, sizes):
        region.overlay(address, size, descriptor, offset)
        address += size
    return region.array(start, total)
