"""Resized frames through a cache, which fills as they are read."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.resized import ResizedReader
from episodestore.arrays.rows import steps_of
from episodestore.errors import CorruptStoreError
from episodestore.io import threads
from episodestore.io.frame_cache import FrameSlots
from episodestore.storage.extent import extents
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import array_of
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot

_FRAMES_PER_TASK = 16


class Owned(NamedTuple):
    """For each of some rows: its episode's rows, and a number that changes with their content."""

    starts: Array
    stops: Array
    tags: Array


class Ownership:
    """Whose an array's rows are. A copy of a store can come to hold other frames under the same uid and row."""

    def __init__(self, snapshot: Snapshot, array: str) -> None:
        self._snapshot = snapshot
        self._array = array

    @functools.cached_property
    def _episodes(self) -> Owned:
        """Those that have rows, in the order of these."""
        snapshot = self._snapshot
        field = snapshot.commit.arrays[self._array].field
        starts, stops = extents(snapshot.signature, self._array, field, snapshot.records.T)
        ledger = Ledger(snapshot)
        checksums = ledger.checksums[:, list(ledger.uids).index(self._array)]
        tags = (stops % (1 << 31) << 32 | checksums) + 1  # An empty slot has 0.
        order = starts.argsort()
        order = order[starts[order] < stops[order]]
        return Owned(starts=starts[order], stops=stops[order], tags=tags[order])

    def of(self, rows: Array) -> Owned:
        places = self._episodes.starts.searchsorted(rows, "right") - 1
        return Owned(*(column[places] for column in self._episodes))


class CachedFrames:
    """A `ValueReader`. A miss decodes its whole keyframe group, and keeps that."""

    def __init__(self, reader: ResizedReader, slots: FrameSlots, ownership: Ownership) -> None:
        self.layout = reader.layout
        self._reader = reader
        self._slots = slots
        self._ownership = ownership
        #: Whether the last take had to decode. If so, what is about to be taken probably will too.
        self._misses = True

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def prefetch(self, rows: Array) -> None:
        self._slots.prefetch(np.unique(rows).tolist())
        if self._misses:
            self._reader.prefetch(rows)

    def take(self, rows: Array) -> Array:
        out = self._reader.empty(len(rows))
        order = rows.argsort()
        is_cached = self._get(rows[order], [out[place] for place in order.tolist()])
        missing = order[~is_cached]
        self._misses = bool(len(missing))
        if len(missing):
            decoded, frames = self._decode_and_keep(np.unique(rows[missing]))
            for place, number in zip(missing.tolist(), decoded.searchsorted(rows[missing]).tolist()):
                out[place] = frames[number]
        return out

    def fill(self, rows: Array) -> int:
        """Have the cache hold these ascending rows, where it has room, and return how many of them it then holds."""
        rows = rows[np.array([self._slots.has_room_for(row) for row in rows.tolist()], bool)]
        frames = self.take(rows)
        return int(self._get(rows, list(frames)).sum()) if self._misses else len(rows)

    def _get(self, rows: Array, outs: list[Array]) -> Array:
        numbers = rows.tolist()
        tags = self._ownership.of(rows).tags.tolist()
        found = np.zeros(len(rows), bool)

        def get(start: int) -> None:
            part = slice(start, start + _FRAMES_PER_TASK)
            found[part] = self._slots.get(numbers[part], tags[part], outs[part])

        threads.each(get, range(0, len(rows), _FRAMES_PER_TASK))
        return found

    def _decode_and_keep(self, wanted: Array) -> tuple[Array, Array]:
        """Return ascending rows, among which are the wanted ones, and their frames."""
        has_room = np.array([self._slots.has_room_for(row) for row in wanted.tolist()], bool)
        try:
            owned = self._ownership.of(wanted[has_room])
            rows = np.union1d(wanted, self._reader.with_groups(wanted[has_room], owned.starts, owned.stops))
            frames = self._reader.take(rows)
        except CorruptStoreError:  # It may be only a neighbour's.
            rows = wanted
            frames = self._reader.take(rows)
        tags = self._ownership.of(rows).tags.tolist()
        kept = [
            (row, tag, frame) for row, tag, frame in zip(rows.tolist(), tags, frames) if self._slots.has_room_for(row)
        ]
        threads.each(lambda slot: self._slots.put(*slot), kept)
        return rows, frames


class Filled(NamedTuple):
    """How many frames were asked for, how many of them the cache holds, and the bytes of those."""

    frames: int
    cached: int
    bytes: int


def fill_cache(selection: Selection, progress: Callable[[int, int], None]) -> Filled:
    """Read every frame of the selection's fields that have a cache."""
    snapshot = selection.snapshot
    work = []
    for name in snapshot.resized:
        reader = snapshot.values(name)
        if isinstance(reader, CachedFrames):
            work += [(reader, start, stop) for start, stop in _rows_of(selection, name)]
    frames = sum(stop - start for _, start, stop in work)
    done = 0
    cached = 0
    size = 0
    for reader, start, stop in work:
        for first, last in steps_of(start, stop, reader.layout.row_bytes):
            count = reader.fill(np.arange(first, last))
            done += last - first
            cached += count
            size += count * reader.layout.row_bytes
            progress(done, frames)
    return Filled(frames=frames, cached=cached, bytes=size)


def _rows_of(selection: Selection, name: str) -> list[tuple[int, int]]:
    """Return each episode's first row of a field and the row after its last, without what only a video needs."""
    signature = selection.snapshot.signature
    field = dataclasses.replace(signature[name], codec="raw", quality=None)
    starts, stops = extents(signature, array_of(name, field), field, selection.records.T)
    return list(zip(starts.tolist(), stops.tolist()))
