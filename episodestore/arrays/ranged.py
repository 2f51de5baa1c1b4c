"""Readers of arrays in a bucket that are too large to fetch whole: only the source of a row's bytes differs."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.encoded import EncodedReader
from episodestore.arrays.layout import Layout
from episodestore.arrays.raw import LARGE_ROW, RawReader
from episodestore.arrays.reader import Reader
from episodestore.codecs.base import Chunk
from episodestore.errors import EpisodeStoreError
from episodestore.io.folder import File, Folder
from episodestore.io.remote.folder import Changed, Range, RemoteFile, RemoteFolder, fetch

T = TypeVar("T")

# Bounds on what is fetched ahead for one array, in case it is never taken.
_MOST_ORDERS, _MOST_BYTES = 64, 2 << 30


@dataclasses.dataclass(eq=False)
class _Order:
    """Rows that are on their way."""

    rows: list[int]
    size: int
    wait: Callable[[], list[memoryview]]


class _Ranged(Reader[tuple[File, Array]]):
    """Its state is only ever replaced, never locked: a race between threads costs a request, and a fork nothing."""

    folder: RemoteFolder
    _orders: tuple[_Order, ...] = ()
    _used: _Order | None = None

    @abstractmethod
    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        """Return the offsets and sizes of a shard's rows."""

    def _open_file(self, name: str) -> File:
        return self.folder.open(name, self.layout.body)

    def _order(self, rows: Array) -> _Order:
        """Start fetching distinct, ascending rows."""
        ranges: list[Range] = []
        for number, _, within in self._by_shard(rows):
            file = self.shard(number)[0]
            assert isinstance(file, RemoteFile)
            ranges += ((file, offset, size) for offset, size in zip(*self._extents(number, within)))
        return _Order(rows.tolist(), sum(size for _, _, size in ranges), fetch(ranges))

    def prefetch(self, rows: Array) -> None:
        with contextlib.suppress(EpisodeStoreError):  # It belongs to the batch that takes these rows, not an earlier.
            orders = (*self._orders, self._order(np.unique(rows)))
            while len(orders) > _MOST_ORDERS or sum(order.size for order in orders[1:]) > _MOST_BYTES:
                orders = orders[1:]
            self._orders = orders

    def _fetched(self, rows: Array) -> dict[int, memoryview]:
        """Return the bytes of these rows, and maybe of more, from the oldest order that has them all."""
        wanted = set(rows.tolist())
        # The last order serves again, since a raw field is taken once for each of its keys.
        order = next((o for o in (*self._orders, self._used) if o and wanted.issubset(o.rows)), None)
        if order in self._orders:
            self._orders, self._used = tuple(other for other in self._orders if other is not order), order
        early = [order] if order else []

        def read() -> dict[int, memoryview]:
            order = early.pop() if early else self._order(np.unique(rows))
            return dict(zip(order.rows, order.wait()))

        return self._following(read)

    def _following(self, read: Callable[[], T]) -> T:
        """Return what `read` does, going on with a last shard that has been published again with more rows."""
        for _ in range(8):
            try:
                return read()
            except Changed as change:
                self._reopen(change.file)
        return read()

    def _reopen(self, old: RemoteFile | None) -> None:
        for number, (file, index) in list(self._open.items()):
            if old is not None and file is old:
                new = self.file(number)  # Raises if it is gone, short, another array's, or lacks the newest rows.
                assert isinstance(new, RemoteFile)
                shard = self._load(number, new)
                grown = new.mark.rows > old.mark.rows or (not old.mark.rows and new.size > old.size)
                if number != self.layout.shards[-1] or not grown or not np.array_equal(index, shard[1]):
                    raise self.damaged(number, "has changed since it was opened")
                self._open[number] = shard

    def file(self, number: int) -> File:
        with contextlib.suppress(Changed):  # It was published again between two requests.
            return super().file(number)
        return super().file(number)


class RangedRaw(_Ranged, RawReader):
    def _load(self, number: int, file: File) -> tuple[File, Array]:
        return file, np.empty(0)

    def _join(self) -> None:
        return None

    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        return (self.layout.body + within * self.layout.row_bytes).tolist(), [self.layout.row_bytes] * len(within)

    def take(self, rows: Array) -> Array:
        out, fetched = self._empty(len(rows)), self._fetched(rows)
        for place, row in enumerate(rows.tolist()):
            out[place] = self._rows(row >> self._shift, fetched[row], 1)[0]
        return out

    def _rows(self, number: int, data: memoryview, count: int) -> Array:
        if len(data) < count * self.layout.row_bytes:
            raise self.damaged(number, "is cut short")
        return self._shaped(np.frombuffer(data, np.uint8))

    def _slice(self, number: int, first: int, last: int) -> Array:
        start, size = self.layout.body + first * self.layout.row_bytes, (last - first) * self.layout.row_bytes
        data = self._following(lambda: self.shard(number)[0].view(start, size))
        return self._rows(number, data.data, last - first)


class RangedEncoded(_Ranged, EncodedReader):
    #: How many rows before a wanted one are fetched with it. It doubles until it reaches a video's keyframes.
    _lead = 1

    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        offsets, sizes = np.maximum(self.shard(number)[1][within], 0).T.tolist()
        return offsets, sizes

    def _chunks(self, number: int, within: Array | slice) -> list[Chunk | None]:
        return self._following(lambda: EncodedReader._chunks(self, number, within))

    def _with_lead(self, rows: Array) -> Array:
        if not self.layout.codec.sequential:
            return rows
        return np.unique(np.maximum(rows[:, None] - np.arange(self._lead + 1), self.layout.start))

    def prefetch(self, rows: Array) -> None:
        super().prefetch(self._with_lead(rows))

    def _gather(self, rows: Array) -> tuple[list[Chunk | None], Callable[[int], Chunk]]:
        fetched = self._fetched(self._with_lead(rows))
        while self.layout.codec.sequential and (short := self._without_keyframe(rows, fetched)):
            self._lead *= 2
            fetched |= self._fetched(self._with_lead(np.array(short)))
        chunks: list[Chunk | None] = [fetched[row] or None for row in rows.tolist()]
        return chunks, lambda row: self._present(row, fetched.get(row) or None)

    def _without_keyframe(self, rows: Array, fetched: dict[int, memoryview]) -> list[int]:
        """Return the rows whose chunks do not reach back to a keyframe, nor to where one is plainly missing."""
        reached = {self.layout.start - 1}
        for row in sorted(fetched):
            if row - 1 in reached or not fetched[row] or self._is_keyframe(row, fetched[row]):
                reached.add(row)
        return [row for row in rows.tolist() if row not in reached]


def reader_for(folder: Folder, layout: Layout) -> type[Reader[Any]]:
    """Choose how an array in a bucket is read: small rows are mapped as on disk, if they fit into the cache."""
    assert isinstance(folder, RemoteFolder)
    row = layout.row_bytes
    if not layout.raw and layout.shards:  # Encoded rows have no fixed size, so the last shard's stand for all.
        row = max(0, layout.end - layout.body) // layout.rows_in(layout.shards[-1])
    size = (layout.stop - layout.start) * row + len(layout.shards) * layout.body
    small = max(row, layout.row_bytes) < LARGE_ROW and folder.admit(layout.uid, size)
    if small or layout.path.startswith("episodes/") or not layout.shards:
        return RawReader if layout.raw else EncodedReader
    return RangedRaw if layout.raw else RangedEncoded
