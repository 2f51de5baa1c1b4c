"""Leaving the costly part of a buffer's batch to a worker, which reads the store itself and is sent the pending rows.

So no memory is shared, and nothing that the buffer does meanwhile can tear a sample.
"""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.raw import LARGE_ROW
from episodestore.fields.field import is_mapped, row_bytes
from episodestore.replay.pending import PendingRows
from episodestore.replay.rows import FIRST_ROW, MixedRows
from episodestore.sampling.plan import Batch, Plan, Read
from episodestore.storage.names import payload_arrays
from episodestore.storage.snapshot import Snapshot


class Unread(NamedTuple):
    reads: dict[str, Read]
    snapshot: Snapshot
    #: By array: the pending rows that the reads need, ascending, and their values.
    pending: dict[str, tuple[Array, Array]]


def set_aside(plan: Plan, rows: PendingRows) -> Unread | None:
    """Take the reads of large and of encoded fields out of a plan. One that goes on after its reads keeps them."""
    fields = {key: rows.signature[read.field] for key, read in plan.reads.items()}
    costly = [key for key, field in fields.items() if not is_mapped(field) or row_bytes(field) >= LARGE_ROW]
    if plan.afterwards or not costly:
        return None
    reads = {key: plan.reads.pop(key) for key in costly}
    pending = {}
    for name in {read.field for read in reads.values()}:
        wanted = np.concatenate([read.rows.reshape(-1) for read in reads.values() if read.field == name])
        numbers = np.unique(wanted[wanted >= FIRST_ROW])
        for array in payload_arrays({name: rows.signature[name]}):
            pending[array] = (numbers, rows.pending_values(array, numbers))
    return Unread(reads, rows.snapshot, pending)


def read_sent(unread: Unread, snapshot: Snapshot) -> Batch:
    """`snapshot` is of the same commit as the one that was sent, and may have its files open already."""
    return Plan(unread.reads, {}).read(_SentRows(snapshot, unread))


class _SentRows(MixedRows):
    def __init__(self, snapshot: Snapshot, unread: Unread) -> None:
        super().__init__(snapshot)
        self._pending = unread.pending

    def pending_values(self, array: str, rows: Array) -> Array:
        numbers, values = self._pending[array]
        return values.take(numbers.searchsorted(rows), 0)
