"""Readers of arrays in a bucket that are too large to fetch whole: only the source of a row's bytes differs."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import crcs
from episodestore.arrays.checks import RowCrcs, Witness
from episodestore.arrays.encoded import EncodedReader
from episodestore.arrays.layout import Layout
from episodestore.arrays.raw import RawReader
from episodestore.arrays.reader import Fate, Reader, Shard
from episodestore.arrays.rows import StoredRows, as_bytes
from episodestore.codecs.base import Chunk
from episodestore.errors import EpisodeStoreError, StorageError
from episodestore.io.folder import File, Folder
from episodestore.io.remote.file import Changed, Range, RemoteFile, fetch
from episodestore.io.remote.folder import RemoteFolder
from episodestore.io.retry import retried

T = TypeVar("T")

# Bounds on what is fetched ahead for one array, in case it is never taken.
_MOST_ORDERS = 64
_MOST_BYTES = 2 << 30
#: How often a read is tried, if its shard is published again each time.
_ATTEMPTS = 9


@dataclasses.dataclass(eq=False)
class _Order:
    """Rows that are on their way: their numbers, their bytes in all, and the function that waits for them."""

    rows: list[int]
    size: int
    wait: Callable[[], list[memoryview]]


class _RangedReader(Reader):
    """Keeps each shard's index, and fetches rows by range requests.

    Rows are fetched by whole blocks, each known by its first row, and checked against their CRCs each time they come.
    Where that fails, or the array has no CRCs, the witness fetches the row's whole episode, once, and from then on its
    rows are compared with what the witness saw.

    Its state is only ever replaced, never locked: a race between threads costs a request, and a fork nothing.
    """

    folder: RemoteFolder
    #: What was prefetched and is not taken yet, oldest first.
    _orders: tuple[_Order, ...] = ()
    #: The order that was taken last. It serves again, since a raw field is taken once for each of its keys.
    _last_taken: _Order | None = None

    def __init__(
        self, folder: Folder, layout: Layout, fate: Fate, salvage: bool = False, witness: Witness | None = None
    ) -> None:
        super().__init__(folder, layout, fate, salvage, witness)
        self._witnessed = RowCrcs()

    @abstractmethod
    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        """Return the offsets and sizes of a shard's blocks, given their first rows."""

    @abstractmethod
    def _crcs_of(self, pieces: list[memoryview]) -> Array:
        """Return the CRCs of fetched blocks."""

    def _block_starts(self, rows: Array) -> Array:
        return rows & -max(1, self.layout.block_rows)

    def _crcs_now(self, number: int, blocks: Array) -> Array:
        starts = number * self.layout.shard_rows + blocks * self.layout.block_rows
        fetched = self._fetched(starts)
        return self._crcs_of([fetched[start] for start in starts.tolist()])

    def _piece(self, row: int, fetched: dict[int, memoryview]) -> memoryview:
        """Return one row's bytes."""
        return fetched[row]

    def _make_sure(self, rows: Array, fetched: dict[int, memoryview]) -> None:
        """Raise if any of these rows is damaged in `fetched`."""
        doubted = self._unproven(rows, fetched) if self._witness else rows[:0]
        if not len(doubted):
            return
        self._ask_witness(doubted)
        # The witness has fetched its own copy, and this one may have been damaged on its way.
        found = self._crcs_of([self._piece(row, fetched) for row in doubted.tolist()])
        changed = self._witnessed.differing(doubted, found)
        if changed:
            name = self.layout.shard_name(changed[0] >> self._shift)
            raise StorageError(f"{self.folder.path}: row {changed[0]} of {name} was damaged on its way; try again")

    def _unproven(self, rows: Array, fetched: dict[int, memoryview]) -> Array:
        """Return the rows that no block's CRC vouches for."""
        if not self.layout.block_rows:
            return rows
        starts = np.unique(self._block_starts(rows))
        found = self._crcs_of([fetched[start] for start in starts.tolist()])
        fails = np.empty(len(starts), bool)
        for number, part, within in self._by_shard_ascending(starts):
            fails[part] = self._differ(number, within >> self.passed.shift, found[part]) | (number == self._torn)
        return rows[np.isin(self._block_starts(rows), starts[fails])] if fails.any() else rows[:0]

    def _read_for_witness(self, start: int, stop: int) -> StoredRows:
        rows = self._stored(start, stop)
        self._witnessed.note(start, rows)
        return rows

    def _open_file(self, name: str) -> File:
        return self.folder.open(name, kept=self.layout.body)

    def _find(self, number: int) -> File:
        open_file = super()._find
        # It may be published again between two requests.
        return retried(lambda: open_file(number), on=Changed, attempts=2)

    def prefetch(self, rows: Array) -> None:
        with contextlib.suppress(EpisodeStoreError):  # It belongs to the batch that takes these rows, not an earlier.
            orders = (*self._orders, self._order(np.unique(self._block_starts(rows))))
            while len(orders) > _MOST_ORDERS or sum(order.size for order in orders[1:]) > _MOST_BYTES:
                orders = orders[1:]
            self._orders = orders

    def _order(self, rows: Array) -> _Order:
        """Start fetching the blocks with these distinct, ascending first rows."""
        ranges: list[Range] = []
        for number, _, within in self._by_shard(rows):
            file = self.shard(number).file
            assert isinstance(file, RemoteFile)
            offsets, sizes = self._extents(number, within)
            ranges += (Range(file=file, offset=offset, size=size) for offset, size in zip(offsets, sizes))
        wait = fetch(ranges, checks_bytes=bool(self._witness and self.layout.block_rows))
        return _Order(rows=rows.tolist(), size=sum(part.size for part in ranges), wait=wait)

    def _take_order(self, rows: Array) -> _Order | None:
        """Return the oldest order that has all of these rows, if any."""
        wanted = set(rows.tolist())
        for order in self._orders:
            if wanted.issubset(order.rows):
                self._orders = tuple(other for other in self._orders if other is not order)
                self._last_taken = order
                return order
        last = self._last_taken
        return last if last and wanted.issubset(last.rows) else None

    def _fetched(self, rows: Array) -> dict[int, memoryview]:
        """Return the bytes of the blocks with these first rows, and maybe of more, by first row. They are unchecked."""
        prefetched = self._take_order(rows)

        def read() -> dict[int, memoryview]:
            nonlocal prefetched
            order = prefetched or self._order(np.unique(rows))
            prefetched = None  # Another attempt needs requests of its own.
            return dict(zip(order.rows, order.wait()))

        return self._following(read)

    def _following(self, read: Callable[[], T]) -> T:
        """Return what `read` does, going on with a last shard that has been published again with more rows."""

        def attempt() -> T:
            try:
                return read()
            except Changed as change:
                self._reopen(change.file)
                raise

        return retried(attempt, on=Changed, attempts=_ATTEMPTS)

    def _reopen(self, changed: File | None) -> None:
        """Put the new version of an open shard in its place. Raises unless it has only gained rows."""
        for number, old in list(self._open.items()):
            if old.file is changed:
                new = self.open_shard(number)  # Raises if it is gone, short, another array's, or lacks the newest rows.
                if number != self.layout.shards[-1] or not _has_grown(old, new):
                    raise self.damaged(number, "has changed since it was opened")
                self._open[number] = new


def _has_grown(old: Shard, new: Shard) -> bool:
    assert isinstance(old.file, RemoteFile) and isinstance(new.file, RemoteFile)
    more_rows = new.file.mark.rows > old.file.mark.rows
    # An object that was copied to the bucket has no mark, so only its size can tell.
    more_bytes = not old.file.mark.rows and new.file.size > old.file.size
    return (more_rows or more_bytes) and np.array_equal(old.content, new.content)


class RangedRaw(_RangedReader, RawReader):
    """Its shards have no `content`, since no row is mapped."""

    def _content(self, number: int, file: File) -> Array:
        return np.empty(0)

    def _join(self) -> None:
        return None

    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        offsets = self.layout.body + within * self.layout.row_bytes
        counts = np.minimum(max(1, self.layout.block_rows), self.layout.rows_in(number) - within)
        return offsets.tolist(), (counts * self.layout.row_bytes).tolist()

    def _crcs_of(self, pieces: list[memoryview]) -> Array:
        return crcs.of_blocks(np.frombuffer(piece, np.uint8) for piece in pieces)

    def take(self, rows: Array) -> Array:
        out = self._empty(len(rows))
        starts = self._block_starts(rows)
        fetched = self._fetched(starts)
        self._make_sure(rows, fetched)
        for place, row in enumerate(rows.tolist()):
            out[place] = self._rows(row >> self._shift, self._piece(row, fetched), 1)[0]
        return out

    def _piece(self, row: int, fetched: dict[int, memoryview]) -> memoryview:
        within = row % max(1, self.layout.block_rows)
        size = self.layout.row_bytes
        return fetched[row - within][within * size : (within + 1) * size]

    def read(self, start: int, stop: int) -> Array:
        if start >= stop:
            return self._empty(0)
        block_rows = max(1, self.layout.block_rows)
        first = start - start % block_rows
        rows = self._stored(first, min(stop + -stop % block_rows, self.layout.stop))
        fetched = {first + at: as_bytes(rows[at : at + block_rows]) for at in range(0, len(rows), block_rows)}
        self._make_sure(np.arange(start, stop), fetched)
        return rows[start - first : stop - first]

    def _slice(self, number: int, start: int, stop: int) -> Array:
        offset = self.layout.body + start * self.layout.row_bytes
        size = (stop - start) * self.layout.row_bytes
        data = self._following(lambda: self.shard(number).file.view(offset, size))
        return self._rows(number, data.data, stop - start)

    def _rows(self, number: int, data: memoryview, count: int) -> Array:
        if len(data) < count * self.layout.row_bytes:
            raise self.damaged(number, "is cut short")
        return self._shaped(np.frombuffer(data, np.uint8))


class RangedEncoded(_RangedReader, EncodedReader):
    """A video's rows are fetched with those before them, so that their keyframes need no round trip of their own."""

    #: How many rows before a wanted one are fetched with it. It doubles until it reaches a video's keyframes.
    _lead = 1

    def prefetch(self, rows: Array) -> None:
        super().prefetch(self._with_lead(rows))

    def _extents(self, number: int, within: Array) -> tuple[list[int], list[int]]:
        offsets, sizes = np.maximum(self.shard(number).content[within], 0).T.tolist()
        return offsets, sizes

    def _crcs_of(self, pieces: list[memoryview]) -> Array:
        return crcs.of_chunks(pieces)

    def chunk(self, row: int) -> Chunk:
        return self._checked_chunk(row, self._fetched(np.array([row])) if row >= self.layout.start else {})

    def _checked_chunk(self, row: int, fetched: dict[int, memoryview]) -> Chunk:
        if row in fetched:
            self._make_sure(np.array([row]), fetched)
        return self._present(row, fetched.get(row) or None)

    def _chunks(self, number: int, within: Array | slice) -> list[Chunk | None]:
        chunks = super()._chunks
        return self._following(lambda: chunks(number, within))

    def _gather(self, rows: Array) -> tuple[list[Chunk | None], Callable[[int], Chunk]]:
        fetched = self._fetched(self._with_lead(rows))
        short = self._without_keyframe(rows, fetched)
        while short:
            self._lead *= 2
            fetched |= self._fetched(self._with_lead(np.array(short)))
            short = self._without_keyframe(rows, fetched)
        self._make_sure(rows, fetched)
        chunks: list[Chunk | None] = [fetched[row] or None for row in rows.tolist()]
        return chunks, lambda row: self._checked_chunk(row, fetched)

    def _with_lead(self, rows: Array) -> Array:
        if not self.layout.codec.sequential:
            return rows
        earlier = rows[:, None] - np.arange(self._lead + 1)
        return np.unique(np.maximum(earlier, self.layout.start))

    def _without_keyframe(self, rows: Array, fetched: dict[int, memoryview]) -> list[int]:
        """Return the rows whose chunks do not reach back to a keyframe, nor to where one is plainly missing."""
        if not self.layout.codec.sequential:
            return []
        reached = {self.layout.start - 1}
        for row in sorted(fetched):
            if row - 1 in reached or self._ends_search(fetched[row]):
                reached.add(row)
        return [row for row in rows.tolist() if row not in reached]

    def _ends_search(self, chunk: memoryview) -> bool:
        try:
            return not chunk or self.layout.codec.is_keyframe(chunk)
        except ValueError:  # It may be another episode's. If it is needed, its check will raise.
            return True
