"""Telling the kernel what comes next. It changes only speed, so a system without these calls skips them."""

import ctypes
import mmap
import sys

from episodestore.aliases import Array
from episodestore.io import threads

if sys.platform == "linux":
    import resource

_libc = None if sys.platform == "win32" else ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2
_RANGES_PER_TASK = 16
#: Once this many ranges were asked for without one read from the disk, the data counts as cached.
_QUIET_RANGES = 2048


class _DiskWatch:
    """Notices that the disk has long been idle. On a warm cache, advice costs a third as much as the copy."""

    def __init__(self) -> None:
        self._disk_reads = 0
        self._ranges_since = 0

    def is_idle(self, ranges: int) -> bool:
        """Say whether it is, and count this many more ranges as asked for."""
        if sys.platform != "linux":
            return False
        usage = resource.getrusage(resource.RUSAGE_SELF)
        disk_reads = usage.ru_inblock + usage.ru_majflt
        if disk_reads != self._disk_reads:
            self._disk_reads = disk_reads
            self._ranges_since = 0
        idle = self._ranges_since >= _QUIET_RANGES
        self._ranges_since += ranges
        return idle


_disk = _DiskWatch()


def will_need(mapped: Array, offsets: Array, sizes: Array) -> None:
    """Have the kernel start reading these ranges, and only these, so that touching them does not wait."""
    if _libc is None or _disk.is_idle(len(offsets)):
        return
    madvise = _libc.madvise
    starts = mapped.ctypes.data + offsets
    page_starts = starts - starts % mmap.PAGESIZE
    lengths = starts + sizes - page_starts
    ranges = list(zip(page_starts.tolist(), lengths.tolist()))

    def announce(first: int) -> None:
        for address, length in ranges[first : first + _RANGES_PER_TASK]:
            madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_WILLNEED)

    threads.each(announce, range(0, len(ranges), _RANGES_PER_TASK))  # The call allocates the pages, which takes time.


def start_writing(descriptor: int, offset: int, size: int) -> None:
    """Have the disk take these bytes while the next are copied, so that a later sync has less to wait for."""
    if _libc is not None and hasattr(_libc, "sync_file_range"):
        _libc.sync_file_range(descriptor, ctypes.c_int64(offset), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)
