"""Batches as tensors, and their way from a DataLoader's worker to the main process.

PyTorch would send each tensor through new shared memory, which costs a round trip for a small one and fresh
pages for a large one. Here small arrays go through the pipe, and the rest through buffers that are used again.
"""

import collections
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_convert

from episodestore.aliases import Array, Dtype

#: Whatever a caller's transform or collate function makes of a batch.
UserBatch = Any
#: Makes the dict that the loop gets.
Wrap = Callable[[dict[str, object]], dict[str, object]]

#: Arrays up to this size go through the pipe.
_PIPED_BYTES = 64 << 10
#: Arrays in a buffer start at multiples of this.
_ALIGNMENT = 64
#: The byte of a buffer, before its first array, that is 1 until the main process has let go of it.
_IN_USE = 0
#: The kinds of dtype that a tensor can have.
_NUMBERS = "biufc"

_convert: Callable[[object], object] = default_convert
#: A worker's newest buffers.
_buffers: collections.deque[torch.Tensor] = collections.deque(maxlen=8)


class _Slot(NamedTuple):
    """Where an array is in a buffer."""

    shape: tuple[int, ...]
    dtype: Dtype
    start: int


def tensors(batch: UserBatch) -> UserBatch:
    """Return a batch's arrays as tensors over the same memory, and its text as lists."""
    if type(batch) is not dict:
        return _convert(batch)
    return {key: _tensor(values) for key, values in batch.items()}


def _tensor(values: object) -> object:
    if not isinstance(values, np.ndarray):
        return _convert(values)
    if values.dtype.kind not in _NUMBERS:
        return values.tolist()
    flags = values.flags
    is_reversed = not flags.c_contiguous and min(values.strides) < 0
    if is_reversed or not flags.writeable:  # A tensor can be neither.
        values = values.copy()
    return torch.from_numpy(values)


class SharedBatch:
    """A batch in a worker, with its large arrays in shared memory. It is unpickled as `wrap(tensors(batch))`."""

    def __init__(self, batch: dict[str, object], wrap: Wrap) -> None:
        self._wrap = wrap
        self._slots: dict[str, _Slot] = {}
        #: All keys, in their order, with None for those that have a slot.
        self._piped: dict[str, object] = {}
        size = _ALIGNMENT
        for key, values in batch.items():
            if not isinstance(values, np.ndarray):
                self._piped[key] = values
            elif values.nbytes <= _PIPED_BYTES or values.dtype.kind not in _NUMBERS:
                # The queue pickles later, on a thread, when a transform may have written to its arrays again.
                self._piped[key] = values.copy()
            else:
                self._piped[key] = None
                self._slots[key] = _Slot(shape=values.shape, dtype=values.dtype, start=size)
                gap = -values.nbytes % _ALIGNMENT
                size += values.nbytes + gap
        self._buffer = _claim_buffer(size) if self._slots else None
        if self._buffer is not None:
            for key, view in _views(self._buffer.numpy(), self._slots).items():
                view[...] = batch[key]

    def __reduce__(self) -> tuple[Callable[..., dict[str, object]], tuple[object, ...]]:
        return _unpack, (self._wrap, self._piped, self._slots, self._buffer)


def _claim_buffer(size: int) -> torch.Tensor:
    """Return a free buffer that holds `size` bytes and wastes under half, or else a new one."""
    for buffer in _buffers:
        if not buffer[_IN_USE] and size <= len(buffer) < 2 * size:
            break
    else:
        buffer = torch.empty(size, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        _buffers.append(buffer)
    buffer[_IN_USE] = 1
    return buffer


def _views(memory: Array, slots: dict[str, _Slot]) -> dict[str, Array]:
    return {key: np.ndarray(slot.shape, slot.dtype, memory, slot.start) for key, slot in slots.items()}


def _unpack(
    wrap: Wrap, batch: dict[str, object], slots: dict[str, _Slot], buffer: torch.Tensor | None
) -> dict[str, object]:
    """Make the batch in the main process. Its buffer is released when the last view of it is gone."""
    if buffer is not None:
        memory = buffer.numpy()
        # Views keep alive the first array whose base is not an array, which the memoryview makes this one.
        lease = np.frombuffer(memory.data, np.uint8)
        finalizer = weakref.finalize(lease, _release, memory, os.getpid())
        finalizer.atexit = False
        batch.update(_views(lease, slots))
    return wrap(tensors(batch))


def _release(memory: Array, owner: int) -> None:
    if os.getpid() == owner:  # A forked child lets go of its own copy only.
        memory[_IN_USE] = 0
