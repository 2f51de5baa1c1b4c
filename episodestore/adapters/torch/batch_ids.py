"""Naming a Sampler's batches, so that any worker can read any of them."""

from collections.abc import Iterator
from typing import NamedTuple

from torch.utils import data

from episodestore.errors import UsageError
from episodestore.sampling.live import Drawn
from episodestore.sampling.sampler import Sampler, cursor_of, draw_of


class BatchId(NamedTuple):
    """All that a worker needs to read a batch, since its copy of the sampler never moves."""

    epoch: int
    number: int
    rank: int
    world_size: int
    #: Under Accelerate, the sampler to tell when the batch is handed over: see `delivery.register`.
    sampler_key: int | None = None
    #: From a replay buffer, its samples: only the buffer's own process can choose them.
    drawn: Drawn = None


class OwnBatches(data.Sampler[BatchId]):
    """The ids of this rank's batches in the sampler's next epoch."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[BatchId]:
        cursor = cursor_of(self._sampler)
        order = cursor.order
        epoch, start = cursor.begin()
        for number in range(start, order.batches):
            drawn = draw_of(self._sampler, epoch, number, to_send=True)
            yield BatchId(epoch=epoch, number=number, rank=order.rank, world_size=order.world_size, drawn=drawn)

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this before each epoch."""
        self._sampler.set_epoch(epoch)


def adopt_rank(sampler: Sampler, rank: int, world_size: int, *, framework: str) -> None:
    """Take a framework's wish to shard as the sampler's own rank, so that the data is divided only once."""
    cursor = cursor_of(sampler)
    order = cursor.order
    if order.world_size == 1:
        cursor.shard(rank, world_size)
    elif order.rank != rank or order.world_size != world_size:
        raise UsageError(
            f"the Sampler is rank {order.rank} of {order.world_size}, but {framework} runs this process as "
            f"{rank} of {world_size}; give the Sampler those, or leave out rank and world_size"
        )
