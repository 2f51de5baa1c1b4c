"""The parts that a DataLoader with workers is made of: a dataset that reads whole batches, and their collation.

Accelerate builds a loader of its own from these parts, so what it asks of them is here too.
"""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch.utils import data

from episodestore.adapters.torch import delivery
from episodestore.adapters.torch.batch_ids import BatchId, OwnBatches, adopt_rank
from episodestore.adapters.torch.transfer import SharedBatch, UserBatch, Wrap, tensors
from episodestore.io import threads
from episodestore.sampling.live import LiveReader
from episodestore.sampling.order import Order
from episodestore.sampling.read_ahead import is_costly, luck_for, prefetch
from episodestore.sampling.sampler import Sampler, cursor_of, finished
from episodestore.sampling.samples.base import Sample, reader_of
from episodestore.sampling.transforms import apply


class ReadBatch(NamedTuple):
    """A batch after the transform, on its way to `collate`."""

    batch_id: BatchId
    batch: UserBatch


class BatchDataset(data.Dataset[UserBatch]):
    """A sampler's samples. An int gives one of them, and a `BatchId` a whole batch.

    Attributes:
        sampler_key: Set once it serves Accelerate.
        announced_epoch: The epoch that `set_epoch` was last given, until a loop begins.
    """

    #: Accelerate's gather_for_metrics cuts this, modulo its batch size, out of the last batch.
    total_dataset_length = 0

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.sampler_key: int | None = None
        self.announced_epoch: int | None = None
        self._process = os.getpid()
        self._prefetched: BatchId | None = None

    def __len__(self) -> int:
        return len(self.sampler.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.sampler.samples[index]

    def __getitems__(self, wanted: list[BatchId] | list[int]) -> ReadBatch | list[Sample]:
        if isinstance(wanted[0], BatchId):
            (batch_id,) = wanted
            return ReadBatch(batch_id=batch_id._replace(drawn=None), batch=self._read(batch_id))
        return [self.sampler.samples[index] for index in wanted]

    def serve_accelerate(self) -> None:
        """Take Accelerate's rank, and have batches report their arrival."""
        state = sys.modules["accelerate"].PartialState()
        adopt_rank(self.sampler, state.process_index, state.num_processes, framework="Accelerate")
        self.sampler_key = delivery.register(self.sampler, self.sampler_key)

    def set_epoch(self, epoch: int) -> None:
        """Accelerate calls this before each loop with its own count, which knows nothing of a resume.

        So only a call that another follows, with no loop between them, came from the user.
        """
        if self.sampler_key is None:
            self.serve_accelerate()
        if self.announced_epoch is not None:
            self.sampler.set_epoch(self.announced_epoch)
        self.announced_epoch = epoch

    def _read(self, batch_id: BatchId) -> UserBatch:
        worker = data.get_worker_info()
        workers = 1 if worker is None else worker.num_workers
        if worker is not None and self._process != os.getpid():  # A worker's first batch: it takes its share of cores.
            self._process = os.getpid()
            ranks_on_this_host = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            threads.limit(threads.count // (workers * ranks_on_this_host))
        samples = self.sampler.samples
        reader = reader_of(samples)
        if isinstance(reader, LiveReader):
            return apply(samples.transform, finished(reader, batch_id.drawn), reader.entries)
        order = cursor_of(self.sampler).order
        if order.rank != batch_id.rank or order.world_size != batch_id.world_size:
            order = dataclasses.replace(order, rank=batch_id.rank, world_size=batch_id.world_size)
        indices, real = order.indices(batch_id.epoch, batch_id.number)
        if is_costly(reader, order):
            self._prefetch(order, batch_id, workers)
        batch = reader.read(indices, luck_for(reader, order, batch_id.epoch, batch_id.number, indices))
        batch["sample/real"] = real
        return apply(samples.transform, batch, reader.entries)

    def _prefetch(self, order: Order, batch_id: BatchId, workers: int) -> None:
        """Fetch this batch, unless that has begun, and this worker's next: the workers take turns, so it is known."""
        reader = reader_of(self.sampler.samples)
        if self._prefetched != batch_id:
            prefetch(reader, order, batch_id.epoch, batch_id.number)
        following = batch_id._replace(number=batch_id.number + workers)
        self._prefetched = following
        if following.number < order.batches:
            prefetch(reader, order, following.epoch, following.number)


class AllRankBatches(data.Sampler[BatchId]):
    """The ids as Accelerate needs them: every rank's in turn, since it deals them out one by one."""

    def __init__(self, dataset: BatchDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        order = cursor_of(self._dataset.sampler).order
        return order.batches if self._dataset.sampler_key is None else order.batches * order.world_size

    def __iter__(self) -> Iterator[BatchId]:
        sampler = self._dataset.sampler
        key = self._dataset.sampler_key
        self._dataset.announced_epoch = None
        for count, own in enumerate(OwnBatches(sampler)):
            if count == 0:
                cursor_of(sampler).lose_track()
            ranks = [own.rank] if key is None else range(own.world_size)
            for rank in ranks:
                yield own._replace(rank=rank, sampler_key=key)


def collate(callers_collate: Callable[[UserBatch], UserBatch] | None, read: ReadBatch) -> UserBatch:
    """Return the batch as the loop gets it, or in a worker, as something that arrives so."""
    batch_id, batch = read
    wrap: Wrap = dict
    if batch_id.sampler_key is not None:
        wrap = functools.partial(delivery.Delivery, batch_id=batch_id)
    if callers_collate is None and type(batch) is dict and data.get_worker_info() is not None:
        return SharedBatch(batch, wrap)
    batch = tensors(batch)
    if callers_collate is not None:
        batch = callers_collate(batch)
    return wrap(batch) if type(batch) is dict else batch
