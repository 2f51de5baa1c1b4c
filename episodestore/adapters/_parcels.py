"""Batches as tensors, and their way from a DataLoader's worker to the main process.

PyTorch would send each tensor through new shared memory, which costs a round trip for a small one and fresh
pages for a large one. Here small arrays go through the pipe, and the rest through buffers that are used again.
"""

import collections
import os
import weakref
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_convert

from episodestore.aliases import Array

_PIPED_BYTES = 64 << 10
#: Arrays in a buffer start at multiples of this. Its first byte is 1 while the main process has it.
_ALIGNMENT = 64
_convert: Any = default_convert
_buffers: collections.deque[torch.Tensor] = collections.deque(maxlen=8)


def tensors(batch: Any) -> Any:
    """Return a batch's arrays as tensors over the same memory, and its text as lists."""
    if type(batch) is not dict:
        return _convert(batch)
    return {key: _tensor(values) for key, values in batch.items()}


def _tensor(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return _convert(values)
    if values.dtype.kind not in "biufc":
        return values.tolist()
    flags = values.flags
    if not flags.writeable or not (flags.c_contiguous or min(values.strides) >= 0):  # Tensors can be neither.
        values = values.copy()
    return torch.from_numpy(values)


class Parcel:
    """A batch in a worker. It is unpickled as `kind(tensors(batch))`."""

    def __init__(self, batch: dict[str, Any], kind: Any) -> None:
        places, size = {}, _ALIGNMENT
        for key, values in batch.items():
            if isinstance(values, np.ndarray) and values.nbytes > _PIPED_BYTES and values.dtype.kind in "biufc":
                places[key] = (values.shape, values.dtype, size)
                size += values.nbytes + -values.nbytes % _ALIGNMENT
        buffer = _free_buffer(size) if places else None
        if buffer is not None:
            for key, view in _views(buffer.numpy(), places).items():
                view[...] = batch[key]
        # The queue pickles later, on a thread, when a transform may have written to its arrays again.
        rest = {k: None if k in places else v.copy() if isinstance(v, np.ndarray) else v for k, v in batch.items()}
        self._contents = (kind, rest, places, buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def _free_buffer(size: int) -> torch.Tensor:
    buffer = next((buffer for buffer in _buffers if not buffer[0] and size <= len(buffer) < 2 * size), None)
    if buffer is None:
        buffer = torch.empty(size, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        _buffers.append(buffer)
    buffer[0] = 1
    return buffer


def _views(memory: Array, places: dict[str, Any]) -> dict[str, Array]:
    return {key: np.ndarray(shape, dtype, memory, start) for key, (shape, dtype, start) in places.items()}


def _unpack(kind: Any, batch: dict[str, Any], places: dict[str, Any], buffer: torch.Tensor | None) -> Any:
    if buffer is not None:
        memory = buffer.numpy()
        # Views keep alive the first array whose base is not an array, which the memoryview makes this one.
        lease = np.frombuffer(memory.data, np.uint8)
        weakref.finalize(lease, _release, memory, os.getpid()).atexit = False
        batch |= _views(lease, places)
    return kind(tensors(batch))


def _release(memory: Array, owner: int) -> None:
    if os.getpid() == owner:  # A forked child lets go of its own copy only.
        memory[0] = 0
