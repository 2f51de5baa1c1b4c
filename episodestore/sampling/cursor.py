"""Where a sampler is: the batch that a checkpoint resumes from, and the batch that the next loop starts at."""

import dataclasses
import sys

from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.sampling.order import Order

#: An epoch, and the number of a batch in it.
Position = tuple[int, int]

IN_A_WORKER = (
    "a Sampler cannot be iterated inside a DataLoader worker, nor a loop go on in a forked process, since every worker "
    "would repeat the same batches; use episodestore.adapters.torch.loader(sampler, num_workers=...)"
)


class Cursor:
    """All of a sampler's state. A loop calls `begin`, then `delivered` for each batch, then `finish`.

    Each loop takes a new epoch, even if the one before was broken off. A checkpoint resumes the broken one.
    """

    def __init__(self, order: Order) -> None:
        self.order = order
        self._next_loop: Position = (0, 0)
        self._position: Position | None = (0, 0)

    @property
    def position(self) -> Position:
        """The batch after the last one that the caller has received."""
        if self._position is None:
            raise UsageError(
                "the Sampler cannot tell which batches have arrived, since its loader was rebuilt (by Accelerate "
                "without device placement, or with dispatch_batches); count them, and resume with "
                "set_epoch(epoch, start=count)"
            )
        return self._position

    def begin(self) -> Position:
        """Claim the next loop's epoch and first batch."""
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data is not None and torch_data.get_worker_info() is not None:
            raise UsageError(IN_A_WORKER)
        epoch, start = self._next_loop
        self._position = (epoch, start)
        self._next_loop = (epoch + 1, 0)
        return epoch, start

    def delivered(self, epoch: int, batch: int) -> None:
        """Note that the caller has received the batch with this number."""
        self._position = (epoch, batch + 1)

    def finish(self) -> None:
        """Note that the loop has run to its end."""
        self._position = self._next_loop

    def lose_track(self) -> None:
        """Make `position` raise until a batch is delivered: whoever runs this loop may never report one."""
        self._position = None

    def move_to(self, epoch: int, start: int | None) -> None:
        """Make the next loop this epoch, from batch `start`. With None, a resume into this epoch stands."""
        epoch = whole_number(epoch, "epoch")
        if start is None:
            planned_epoch, planned_start = self._next_loop
            start = planned_start if planned_epoch == epoch else 0
        start = whole_number(start, "start")
        if start > self.order.batches:
            raise UsageError(f"an epoch has {self.order.batches:,} batches, so it cannot start at {start:,}")
        self._next_loop = (epoch, start)
        self._position = (epoch, start)

    def shard(self, rank: int, world_size: int) -> None:
        """Take only one rank's share of each epoch."""
        rank = whole_number(rank, "rank")
        world_size = whole_number(world_size, "world_size", 1)
        if rank >= world_size:
            raise UsageError(f"rank must be below world_size, got {rank} of {world_size}")
        order = dataclasses.replace(self.order, rank=rank, world_size=world_size)
        if not order.batches:
            raise NoSamplesError(
                f"{order.size:,} samples make no full batch of {order.batch_size} on {world_size} rank(s); "
                "lower batch_size, or leave out drop_last"
            )
        self.order = order
