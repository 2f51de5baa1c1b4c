"""DataLoaders of a YARR buffer's batches."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from episodestore.adapters.tensors import Value
from episodestore.adapters.yarr.buffers import UniformReplayBuffer, valid_indices, weights_of
from episodestore.errors import UsageError
from episodestore.extras import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


@dataclasses.dataclass
class PyTorchReplayBuffer:
    """Makes DataLoaders of a buffer's batches. Text stays in object arrays, and "tasks" is a list.

    With `sample_mode="enumerate"`, each step comes once, for any number of workers, and then the loop ends; `len`
    counts the short last batch. YARR's repeats each batch in every worker, and never stops.
    """

    replay_buffer: UniformReplayBuffer
    num_workers: int = 2
    sample_mode: str = "random"
    sample_distribution_mode: str = "transition_uniform"

    def __post_init__(self) -> None:
        if self.sample_mode not in ("random", "enumerate"):
            raise UsageError(f"sample_mode must be 'random' or 'enumerate', got {self.sample_mode!r}")
        if weights_of(self.sample_distribution_mode) and self.sample_mode == "enumerate":
            raise UsageError("'enumerate' gives every step once, so it cannot be 'task_uniform'; use 'random'")

    def dataset(self) -> "torch.utils.data.DataLoader[Value]":
        """Return a loader that never ends or, to enumerate, gives once and in order each step that there is now."""
        batches: torch.utils.data.Dataset[Value]
        if self.sample_mode == "random":
            batches = _Draws(self.replay_buffer, self.sample_distribution_mode)
        else:
            batches = _Enumeration(self.replay_buffer)
        pinned = torch.cuda.is_available()
        return torch.utils.data.DataLoader(batches, batch_size=None, num_workers=self.num_workers, pin_memory=pinned)


class _Draws(torch.utils.data.IterableDataset[Value]):
    def __init__(self, buffer: UniformReplayBuffer, mode: str) -> None:
        self._buffer = buffer
        self._mode = mode

    def __iter__(self) -> Iterator[Value]:
        while True:
            yield self._buffer.sample_transition_batch(distribution_mode=self._mode)


class _Enumeration(torch.utils.data.Dataset[Value]):
    """Batches by number, so that the DataLoader deals them out among its workers."""

    def __init__(self, buffer: UniformReplayBuffer) -> None:
        self._buffer = buffer
        self._indices = valid_indices(buffer)
        self._batch_size = buffer.batch_size

    def __len__(self) -> int:
        return math.ceil(len(self._indices) / self._batch_size)

    def __getitem__(self, number: int) -> Value:
        first = range(0, len(self._indices), self._batch_size)[number]
        return self._buffer.sample_transition_batch(indices=self._indices[first : first + self._batch_size])
