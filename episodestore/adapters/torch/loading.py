"""The public `loader`, and the DataLoader that it returns."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import torch
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory  # noqa: PLC2701 (PyTorch has no public one)

from episodestore.adapters.torch.batch_ids import BatchId, OwnBatches, adopt_rank
from episodestore.adapters.torch.dataset import AllRankBatches, BatchDataset, collate
from episodestore.adapters.torch.transfer import UserBatch, tensors
from episodestore.aliases import Json
from episodestore.errors import StaleSnapshotError, UsageError
from episodestore.sampling.sampler import Sampler, cursor_of, draw_of

#: The value of any of DataLoader's keyword arguments.
Option = Any

#: DataLoader's arguments that choose batches, beside `sampler`.
_SAMPLERS_OWN = ("dataset", "batch_size", "shuffle", "batch_sampler", "drop_last")


def loader(sampler: Sampler, /, **options: Option) -> data.DataLoader[UserBatch]:
    """Return a `DataLoader` of exactly the sampler's batches, with arrays as tensors and text as lists of `str`.

    The batches are the same for any number of workers, persistent or not, under fork, spawn and forkserver. The
    loader has the sampler's `state_dict` and `load_state_dict`. The position follows the batches that your loop has
    received, not those that were prefetched.

    **Workers.** Start with none: the Sampler already decodes on threads and reads ahead, and its arrays become tensors
    with no copy. Workers pay when a `transform` does much work in Python. It then runs in them, so under spawn and
    forkserver it must pickle, and the threads are divided among them. Large arrays are copied once, into shared memory
    that is used again when you have let go of the batch and all views of it. `/dev/shm` must hold about
    `prefetch_factor + 2` batches a worker.

    **Replay buffers.** Your process chooses each batch as it hands it to a worker, so a batch knows of the steps and
    priorities up to `prefetch_factor` batches a worker before it arrives.

    **DDP.** Give the Sampler `rank` and `world_size`, and every rank the same `seed`. It needs no `DistributedSampler`.
    Leave the samples that are False in `sample/real` out of metrics.

    **Lightning and Accelerate.** A Sampler that has no rank takes the framework's and keeps it. One with the same rank
    is not sharded again, and one with another raises.

    - Lightning's checkpoints hold the position. With `use_distributed_sampler=False`, give the Sampler its rank.
    - Fabric's `setup_dataloaders` counts epochs from 0 after a resume: leave it out, and use the loader as under DDP.
    - With Accelerate, register the sampler for checkpointing, and load a state after `prepare`. That skips the batches
      that were seen; to use `skip_first_batches` instead, call the prepared loader's `set_epoch(epoch)` first.
    - Accelerate's `gather_for_metrics` keeps the repeated samples: gather `sample/real` with your values.
    - The sampler learns its position as Accelerate moves each batch to the device. Without device placement, with
      `dispatch_batches`, or with a `collate_fn` that returns no dict, `state_dict` raises: count the batches, and
      resume with `sampler.set_epoch(epoch, start=count)`.
    - Accelerate reads one batch at a time, so give it workers to read ahead. With several processes it refuses
      `split_batches`.

    Args:
        sampler: The Sampler whose batches it gives.
        **options: `DataLoader`'s, such as `num_workers` and `pin_memory`. A `collate_fn` is given the whole batch, as
            tensors.

    Raises:
        UsageError: For `in_order=False`, and for the options that choose batches, which belong to the Sampler:
            `batch_size`, `shuffle`, `sampler`, `batch_sampler` and `drop_last`.
    """
    if not isinstance(sampler, Sampler):
        raise UsageError(f"loader takes a Sampler, got {sampler!r:.60}; pass es.Sampler(samples, batch_size)")
    for name in (*_SAMPLERS_OWN, "sampler"):
        if name in options:
            raise UsageError(f"the Sampler chooses the batches, so loader takes no {name}; set it on the Sampler")
    if not options.get("in_order", True):
        raise UsageError("batches that come out of order cannot be resumed; leave out in_order")
    options["collate_fn"] = functools.partial(collate, options.get("collate_fn"))
    return _Loader(BatchDataset(sampler), **options)


class _Loop(itertools.chain[UserBatch]):
    """An iterator whose `len` is its loader's, like PyTorch's own. As a `chain` it adds no Python call to a batch."""

    batches: int

    def __len__(self) -> int:
        return self.batches


class _Loader(data.DataLoader[UserBatch]):
    """To PyTorch, each batch is a "batch" of one `BatchId`.

    It iterates its `sampler`, which has this rank's ids. Accelerate builds a loader of its own around its
    `batch_sampler`, which has every rank's.
    """

    dataset: BatchDataset

    def __init__(self, dataset: BatchDataset, sampler: object = None, **options: Option) -> None:
        """Lightning calls this again with a `sampler` of its own, which tells only what it wants."""
        wanted = getattr(options.get("batch_sampler"), "sampler", sampler)  # It wraps that sampler to predict.
        if isinstance(wanted, data.DistributedSampler):
            adopt_rank(dataset.sampler, wanted.rank, wanted.num_replicas, framework="Lightning")
        elif isinstance(wanted, data.SequentialSampler) and cursor_of(dataset.sampler).order.kind != "sequential":
            raise UsageError("overfit_batches needs the same batches every epoch; give the Sampler order='sequential'")
        options = {name: value for name, value in options.items() if name not in _SAMPLERS_OWN}
        super().__init__(dataset, batch_sampler=_one_at_a_time(AllRankBatches(dataset)), **options)
        vars(self)["sampler"] = OwnBatches(dataset.sampler)  # DataLoader refuses the usual assignment.

    def __iter__(self) -> Iterator[UserBatch]:  # type: ignore[override]
        # Generators claim their epoch at the first batch. Lightning makes the iterator before it names the epoch.
        loop = _Loop(self._from_workers() if self.num_workers else self._from_this_process())
        loop.batches = len(self)
        return loop

    def state_dict(self) -> dict[str, Json]:
        return self.dataset.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Json]) -> None:
        self.dataset.sampler.load_state_dict(state)

    def _from_this_process(self) -> Iterator[UserBatch]:
        """Iterate the Sampler itself, which reads ahead as DataLoader would not."""
        batches = map(tensors, self.dataset.sampler)
        callers_collate = self.collate_fn.args[0] if isinstance(self.collate_fn, functools.partial) else None
        if callers_collate is not None:
            batches = map(callers_collate, batches)
        if self.pin_memory and torch.cuda.is_available():
            batches = map(pin_memory, batches)
        yield from batches

    def _from_workers(self) -> Iterator[UserBatch]:
        cursor = cursor_of(self.dataset.sampler)
        arriving = super().__iter__()  # This begins the loop, as it sends the first ids to the workers.
        epoch, start = cursor.position
        for number in itertools.count(start):
            try:
                batch = next(arriving)
            except StopIteration:
                break
            except StaleSnapshotError:
                drawn = draw_of(self.dataset.sampler, epoch, number)
                if drawn is None:
                    raise
                # A replay buffer has evicted one of the samples before the worker got to it.
                batch_id = BatchId(epoch, number, cursor.order.rank, cursor.order.world_size, drawn=drawn)
                batch = self.collate_fn(cast(Any, self.dataset.__getitems__([batch_id])))
            cursor.delivered(epoch, number)
            yield batch
        cursor.finish()

    @property
    def _index_sampler(self) -> data.BatchSampler:
        """DataLoader asks this for what to send to its workers."""
        return _one_at_a_time(self.sampler)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this as it prepares a loader: the length must be right before the first loop."""
        self.dataset.serve_accelerate()
        return False


def _one_at_a_time(ids: Iterable[BatchId]) -> data.BatchSampler:
    return data.BatchSampler(cast(Iterable[int], ids), batch_size=1, drop_last=False)
