"""The sampler: epochs of batches, read ahead of the loop that takes them."""

import collections
import dataclasses
import hashlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from episodestore.arguments import seed_of, whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.sampling.limits import check_batch
from episodestore.sampling.order import Order
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import Samples
from episodestore.sampling.weights import Weights

_ORDERS = ("shuffle", "sequential", "random")
# For small rows the cost is NumPy's calls, not bytes, so several batches are read as one block.
_BLOCK_BYTES, _BLOCK_SAMPLES = 8 << 20, 32_768
# Batches this costly are read on a thread while the caller works, and their bytes fetched before that.
_BACKGROUND_BYTES = 1 << 20
_READ_AHEAD, _FETCH_AHEAD = 2, 4
_IN_A_WORKER = (
    "a Sampler cannot be iterated inside a DataLoader worker, nor a loop go on in a forked process, since every worker "
    "would repeat the same batches; use episodestore.adapters.torch.loader(sampler, num_workers=...)"
)


class Sampler:
    """Iterating gives one epoch of exactly `len(sampler)` batches; each new loop takes the next epoch.

    "shuffle" and "sequential" visit every sample once an epoch, over all ranks together. All ranks get as
    many batches; the filler for that repeats samples, and is False in "sample/real". "random" draws
    `num_batches` with replacement, by `weights`: "episode", "task", a dict by task, or a number an episode.
    By default the order is "shuffle", or "random" for a Mixture that has weights.
    """

    def __init__(
        self,
        samples: Samples,
        batch_size: int = 256,
        *,
        order: str | None = None,
        weights: Weights = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        num_batches: int | None = None,
    ) -> None:
        if not isinstance(samples, Samples):
            raise UsageError(f"a Sampler takes Windows, Transitions, Sequences or a Mixture, got {samples!r:.60}")
        if order is None:
            order = "random" if samples._weighted else "shuffle"
        if order not in _ORDERS:
            raise UsageError(f"order must be one of {_ORDERS}, got {order!r}")
        if order != "random" and (weights is not None or num_batches is not None):
            raise UsageError(f"order={order!r} visits every sample once; weights and num_batches need order='random'")
        if not len(samples):
            raise NoSamplesError(f"there is nothing to sample: {samples.explain()}")
        batch_size, seed = whole_number(batch_size, "batch_size", 1), seed_of(seed)
        largest = batch_size if order == "random" else min(batch_size, len(samples))
        is_only_batch = batch_size >= len(samples) and order != "random"
        check_batch(largest, samples._sample_bytes, "batch_size", at_once=1 if is_only_batch else _READ_AHEAD + 2)
        draw = samples._drawing(weights) if order == "random" else None
        self.samples, self._weights, self._drop_last = samples, _describe(weights), drop_last
        self._num_batches = None if num_batches is None else whole_number(num_batches, "num_batches", 1)
        self._order = Order(len(samples), batch_size, order, seed, 0, 1, 0, draw)
        self._shard(rank, world_size)
        #: The epoch and batch at which the next loop starts, and those that a checkpoint resumes from.
        self._next = self._position = (0, 0)
        self._data: str | None = None

    def __len__(self) -> int:
        return self._order.batches

    def __repr__(self) -> str:
        order = self._order
        return f"<Sampler: {len(self):,} {order.kind} batches of {order.batch_size} from {self.samples!r}>"

    def __iter__(self) -> Iterator[Batch]:
        return self._loop(*self._begin(), os.getpid())

    def stream(self) -> Iterator[Batch]:
        """Yield batches without end, epoch after epoch."""
        return itertools.chain.from_iterable(itertools.repeat(self))

    def set_epoch(self, epoch: int, start: int | None = None) -> None:
        """Make the next loop this epoch, from batch `start`. Without it, a resume into this epoch stands."""
        epoch = whole_number(epoch, "epoch")
        if start is None:
            start = self._next[1] if self._next[0] == epoch else 0
        if whole_number(start, "start") > len(self):
            raise UsageError(f"an epoch has {len(self):,} batches, so it cannot start at {start:,}")
        self._next = self._position = (epoch, int(start))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch handed out, as plain values. It serves every rank."""
        return {"epoch": self._position[0], "batch": self._position[1]} | self._settings()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from `state_dict`'s result. Raises if the data or the settings have changed since."""
        if not isinstance(state, Mapping) or not {"epoch", "batch", *self._settings()} <= state.keys():
            raise UsageError(f"this is not a Sampler's state_dict: {state!r:.80}")
        for name, value in self._settings().items():
            if state[name] != value:
                change = "the episodes or samples have changed" if name == "data" else f"{name} was {state[name]!r}"
                now = "" if name == "data" else f" and is {value!r}"
                raise UsageError(f"cannot resume: {change}{now}; restore that, or start an epoch with set_epoch")
        self.set_epoch(state["epoch"], state["batch"])

    def _shard(self, rank: int, world_size: int) -> None:
        """Give this sampler one rank's share of each epoch."""
        rank, world_size = whole_number(rank, "rank"), whole_number(world_size, "world_size", 1)
        if rank >= world_size:
            raise UsageError(f"rank must be below world_size, got {rank} of {world_size}")
        order = self._order
        full, rest = divmod(order.size, order.batch_size * world_size)
        if not (batches := self._num_batches or full + bool(rest and not self._drop_last)):
            raise NoSamplesError(
                f"{order.size:,} samples make no full batch of {order.batch_size} on {world_size} rank(s); "
                "lower batch_size, or leave out drop_last"
            )
        self._order = dataclasses.replace(order, rank=rank, world_size=world_size, batches=batches)

    def _settings(self) -> dict[str, Any]:
        order, self._data = self._order, self._data or self.samples._fingerprint()
        settings = {"data": self._data, "order": order.kind, "weights": self._weights, "seed": order.seed}
        return settings | {"batch_size": order.batch_size, "world_size": order.world_size, "batches": len(self)}

    def _begin(self) -> tuple[int, int]:
        """Claim the next loop's epoch and first batch."""
        data = sys.modules.get("torch.utils.data")
        if data is not None and data.get_worker_info() is not None:
            raise UsageError(_IN_A_WORKER)
        self._position, self._next = self._next, (self._next[0] + 1, 0)
        return self._position

    def _loop(self, epoch: int, start: int, pid: int) -> Iterator[Batch]:
        transform = self.samples._transformed if self.samples.transform else None
        batches = self._batches(epoch, start)
        for number in range(start + 1, len(self) + 1):
            if os.getpid() != pid:
                raise UsageError(_IN_A_WORKER)
            batch = transform(next(batches)) if transform else next(batches)
            self._position = (epoch, number)
            yield batch
        self._position = self._next

    def _batches(self, epoch: int, start: int) -> Iterator[Batch]:
        size = self._order.batch_size
        cost = size * self.samples._cost()
        if cost >= _BACKGROUND_BYTES:
            return self._read_ahead(epoch, start)
        most = 1 if self.samples._batchwise else max(1, min(_BLOCK_BYTES // cost, _BLOCK_SAMPLES // size))
        return itertools.chain.from_iterable(_cut(block, size) for block in self._blocks(epoch, start, most))

    def _blocks(self, epoch: int, first: int, most: int) -> Iterator[Batch]:
        """Yield blocks of `most` batches. Random rows wait on memory, so each is gathered while the last is used."""
        count = max(1, most // 8)  # A loop that takes only a batch or two should not pay for a full block.
        yield self._start(epoch, first, count)()
        started: collections.deque[Callable[[], Batch]] = collections.deque()
        for number in range(first + count, len(self), most):
            started.append(self._start(epoch, number, most))
            if len(started) > 1:
                yield started.popleft()()
        if started:
            yield started.pop()()

    def _start(self, epoch: int, first: int, count: int = 1) -> Callable[[], Batch]:
        """Return the function that gives consecutive batches as one, before the transform."""
        indices, real = self._order.indices(epoch, first, min(count, len(self) - first))
        finish = self.samples._start(indices)
        return lambda: finish() | {"sample/real": real}

    def _read_ahead(self, epoch: int, start: int) -> Iterator[Batch]:
        unfetched = iter(range(start, len(self)))

        def read(number: int) -> Batch:
            for ahead in itertools.islice(unfetched, _FETCH_AHEAD if number == start else 1):
                self.samples._prefetch(self._order.indices(epoch, ahead, 1)[0])
            return self._start(epoch, number)()

        thread = ThreadPoolExecutor(1, thread_name_prefix="episodestore-sampler")
        reading: collections.deque[Future[Batch]] = collections.deque()
        try:
            for number in range(start, len(self)):
                reading.append(thread.submit(read, number))
                if len(reading) > _READ_AHEAD:
                    yield reading.popleft().result()
            while reading:
                yield reading.popleft().result()
        finally:
            thread.shutdown(wait=False, cancel_futures=True)


def _cut(block: Batch, size: int) -> list[Batch]:
    """Return a block's batches as views that share no bytes."""
    keys, (full, rest) = list(block), divmod(len(block["sample/real"]), size)
    columns = [values[: full * size].reshape(full, size, *values.shape[1:]) for values in block.values()]
    batches = [dict(zip(keys, row)) for row in zip(*columns)]
    return [*batches, {key: values[full * size :] for key, values in block.items()}] if rest else batches


def _describe(weights: Weights) -> str | None:
    if weights is None or isinstance(weights, str):
        return weights
    if isinstance(weights, Mapping):
        content = repr(sorted((task, float(share)) for task, share in weights.items())).encode()
    else:
        content = np.asarray(weights, np.float64).tobytes()
    return hashlib.blake2b(content, digest_size=8).hexdigest()
