"""Memory for large batches. Fresh pages cost more than the copy into them, so freed buffers are used again."""

import collections
import functools
import math
import weakref

import numpy as np

from episodestore.aliases import Array, Dtype

# Arrays between these sizes, in bytes, reuse memory.
SMALLEST = 1 << 20
_LARGEST = 512 << 20
_CACHE_LINE = 64
_free: collections.deque[Array] = collections.deque(maxlen=6)


def empty(shape: tuple[int, ...], dtype: Dtype) -> Array:
    """Return an uninitialised array. Its memory is reused only after it and all views of it are gone."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or not SMALLEST <= size <= _LARGEST:
        return np.empty(shape, dtype)
    memory = _reuse(size)
    # Views keep alive the first array whose base is not an array, which the memoryview makes this one.
    lease = np.frombuffer(memory.data, np.uint8, size)
    weakref.finalize(lease, _free.append, memory).atexit = False
    return lease.view(dtype).reshape(shape)


@functools.cache
def keep_heap() -> None:
    """Have glibc keep freed blocks of a few MB, not hand them back and fault them in again for each batch.

    It raises its thresholds when it sees a larger block freed, as in any program that drops a large array.
    """
    np.empty(16 << 20, np.uint8)


def _reuse(size: int) -> Array:
    """Return at least `size` bytes: a freed buffer of less than twice that, or else a new one."""
    for _ in range(len(_free)):
        try:
            memory = _free.pop()
        except IndexError:  # Another thread took the last one.
            break
        if size <= len(memory) < 2 * size:
            return memory
        _free.appendleft(memory)
    # malloc's blocks start 16 bytes into a line, and AMD's processors copy aligned rows to those a third slower.
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size]
