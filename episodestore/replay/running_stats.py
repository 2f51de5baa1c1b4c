"""The statistics of a field over the steps that a buffer holds. A call reads little more than what is new."""

import functools
import math
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import steps_of
from episodestore.errors import StaleSnapshotError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import lookup
from episodestore.replay.handle import BufferHandle
from episodestore.replay.index import EpisodeIndex
from episodestore.replay.live import LiveBuffer
from episodestore.replay.ranges import ranges
from episodestore.replay.rows import FIRST_ROW
from episodestore.stats.moments import Running, Stats, check_numbers, dimensions, pooled
from episodestore.storage.names import array_of

#: Stored episodes are summed in groups of about this many bytes, so that an eviction has only one read again.
_GROUP_BYTES = 4 << 20
#: Another thread may evict an episode between a call and its quantiles, which then do without it.
_LEAST_SHARE_HELD = 0.9


class RunningStats:
    def __init__(self, handle: BufferHandle, name: str) -> None:
        self._handle = handle
        self._name = name
        self._field = lookup(handle.live.signature, name)
        check_numbers(self._field.dtype, repr(name))
        #: By the array and the rows that they are of.
        self._groups: dict[tuple[int, bytes, bytes], Running] = {}
        #: The sums of the pending episodes, the index that they are of, and how many steps of which are in them.
        self._pending = self._nothing()
        self._index: EpisodeIndex | None = None
        self._identities = np.empty(0, np.int64)
        self._counted = np.empty(0, np.int64)

    def now(self, live: LiveBuffer) -> Stats:
        columns = live.open.index.columns
        held = live.open.index.held()
        is_pending = columns["start"][held] >= FIRST_ROW
        total = self._nothing()
        for part in (*self._stored(live, held[~is_pending]), self._updated_pending(live, held[is_pending])):
            total.join(part)
        names = None if is_picture(self._field) else self._field.names
        counted = _Counted(self, columns["identity"][held], self._extents(live, held)[1])
        return Stats(counted, f"{self._name!r} in {self._handle.path}", names, summed=total)

    def values_of(self, identities: Array, counts: Array) -> Iterator[Array]:
        """Yield the values of the first `counts` steps of these episodes, as far as the buffer still holds them."""
        with self._handle.lock:
            live = self._handle.usable()
            entries = live.open.index.find(identities)
            is_held = entries > 0
            starts, lengths = self._extents(live, entries[is_held])
            held_counts = np.minimum(lengths, counts[is_held])
            if held_counts.sum() < _LEAST_SHARE_HELD * counts.sum():
                raise StaleSnapshotError(
                    f"{self._handle.path} has dropped steps that these statistics are of; call buffer.stats again"
                )
            yield from self._values(live, starts, held_counts)

    def _nothing(self) -> Running:
        return Running(dimensions(self._field))

    def _stored(self, live: LiveBuffer, entries: Array) -> list[Running]:
        uid = live.open.pending.snapshot.commit.arrays[array_of(self._name, self._field)].uid
        starts, counts = self._extents(live, entries)
        numbers = starts // math.ceil(_GROUP_BYTES / max(16, row_bytes(self._field)))
        edges = np.flatnonzero(np.diff(numbers)) + 1
        groups = {}
        for own_starts, own_counts in zip(np.split(starts, edges), np.split(counts, edges)):
            key = (uid, own_starts.tobytes(), own_counts.tobytes())
            groups[key] = self._groups.get(key) or self._added(self._nothing(), live, own_starts, own_counts)
        self._groups = groups
        return list(groups.values())

    def _updated_pending(self, live: LiveBuffer, entries: Array) -> Running:
        """Until the next reload they only grow, unless one is cut or discarded."""
        index = live.open.index
        starts, counts = self._extents(live, entries)
        counted = np.zeros(index.size, np.int64)
        counted[index.find(self._identities)] = self._counted
        has_only_grown = index is self._index and not counted[0] and (counted[entries] <= counts).all()
        if not has_only_grown or self._field.per_episode:
            self._pending = self._nothing()
            counted[:] = 0
        self._index = None  # Until the sums and the counts agree again.
        self._added(self._pending, live, starts + counted[entries], counts - counted[entries])
        self._identities = index.columns["identity"][entries]
        self._counted = counts
        self._index = index
        return self._pending

    def _extents(self, live: LiveBuffer, entries: Array) -> tuple[Array, Array]:
        columns = live.open.index.columns
        if self._field.per_episode:
            return columns["slot"][entries], np.ones(len(entries), np.int64)
        return columns["start"][entries], columns["length"][entries]

    def _added(self, sums: Running, live: LiveBuffer, starts: Array, counts: Array) -> Running:
        for block in self._values(live, starts, counts):
            sums.add(block)
        return sums

    def _values(self, live: LiveBuffer, starts: Array, counts: Array) -> Iterator[Array]:
        source = live.open.pending
        rows = ranges(starts, counts)
        for start, stop in steps_of(0, len(rows), row_bytes(self._field)):
            values = source.gather(self._name, rows[start:stop])
            if self._field.ragged:
                values = values[source.row_mask(self._name, rows[start:stop])]
            yield pooled(self._field, values)


class _Counted:
    """The `Blocks` of one result: it reads the steps that were counted then. A pickled copy has no buffer to read."""

    def __init__(self, running: RunningStats, identities: Array, counts: Array) -> None:
        self._running = running
        self._identities = identities
        self._counts = counts

    def __call__(self) -> Iterator[Array]:
        return self._running.values_of(self._identities, self._counts)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial, (_refuse_quantiles,)


def _refuse_quantiles() -> NoReturn:
    raise UsageError("a copy of a buffer's statistics cannot read its steps; ask the original for the quantiles")
