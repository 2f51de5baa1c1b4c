"""Telling a Sampler which batches have arrived, when Accelerate runs the loop in a loader of its own.

Accelerate reads a batch ahead, and its only call on a batch is `to`, just before it hands the batch over.
"""

import itertools
import sys
import weakref
from collections.abc import Mapping

from episodestore.adapters.torch.batch_ids import BatchId
from episodestore.adapters.torch.transfer import UserBatch
from episodestore.sampling.sampler import Sampler, cursor_of

_keys = itertools.count()
_samplers: weakref.WeakValueDictionary[int | None, Sampler] = weakref.WeakValueDictionary()


def register(sampler: Sampler, key: int | None) -> int:
    """Return the key by which a batch finds this sampler, also after a trip through a worker. It keeps one it has."""
    if key is None:
        key = next(_keys)
    _samplers[key] = sampler
    return key


class Delivery(dict[str, object]):
    """A batch that reports to its sampler when it is moved to the device."""

    def __init__(self, batch: Mapping[str, object] | None = None, batch_id: BatchId | None = None) -> None:
        """PyTorch and Accelerate make copies of a dict's subclass with fewer arguments."""
        super().__init__(batch or {})
        self.batch_id = batch_id

    def to(self, device: object, non_blocking: bool = False) -> UserBatch:
        if self.batch_id is not None:
            _report(self.batch_id)
        return sys.modules["accelerate"].utils.send_to_device(dict(self), device, non_blocking)


def _report(batch_id: BatchId) -> None:
    sampler = _samplers.get(batch_id.sampler_key)
    if sampler is None:
        return
    if batch_id.number + 1 < len(sampler):
        cursor_of(sampler).delivered(batch_id.epoch, batch_id.number)
    else:
        cursor_of(sampler).finish()
