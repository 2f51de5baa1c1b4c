"""Telling the kernel what comes next. It changes only speed, so a system without these calls skips them."""

import ctypes
import mmap
import sys

from episodestore.aliases import Array
from episodestore.io import threads

_libc = None if sys.platform == "win32" else ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2
_QUIET_RANGES, _RANGES_A_TASK = 2048, 16
# The process's count of disk reads when it last changed, and the ranges that were asked for since.
_reads, _quiet = 0, 0


def will_need(mapped: Array, offsets: Array, sizes: Array) -> None:
    """Have the kernel start reading these ranges, and only these, so that touching them does not wait."""
    if _libc is None or _all_cached(len(offsets)):
        return
    advise, starts = _libc.madvise, mapped.ctypes.data + offsets
    pages = starts - starts % mmap.PAGESIZE
    ranges = list(zip(pages.tolist(), (starts + sizes - pages).tolist()))

    def announce(first: int) -> None:
        for page, size in ranges[first : first + _RANGES_A_TASK]:
            advise(ctypes.c_void_p(page), ctypes.c_size_t(size), mmap.MADV_WILLNEED)

    threads.each(announce, range(0, len(ranges), _RANGES_A_TASK))  # The call allocates the pages, which takes time.


def _all_cached(ranges: int) -> bool:
    """Say whether the disk has long been idle: on a warm cache, advice costs a third as much as the copy."""
    if sys.platform != "linux":
        return False
    import resource

    global _reads, _quiet
    usage = resource.getrusage(resource.RUSAGE_SELF)
    if (reads := usage.ru_inblock + usage.ru_majflt) != _reads:
        _reads, _quiet = reads, 0
    _quiet += ranges
    return _quiet - ranges >= _QUIET_RANGES


def start_writing(descriptor: int, offset: int, size: int) -> None:
    """Have the disk take these bytes while the next are copied, so that a later sync has less to wait for."""
    if _libc is not None and hasattr(_libc, "sync_file_range"):
        _libc.sync_file_range(descriptor, ctypes.c_int64(offset), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)
