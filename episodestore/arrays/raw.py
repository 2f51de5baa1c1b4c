"""Reading raw arrays, straight from their maps."""

import itertools

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import crcs, gather
from episodestore.arrays.checks import Witness
from episodestore.arrays.layout import SLOT, SLOT_DTYPE, STAMP_MAGIC, Layout, blocks_holding
from episodestore.arrays.reader import Fate, Reader
from episodestore.errors import EpisodeStoreError
from episodestore.io import threads
from episodestore.io.folder import File, Folder

#: From this size on, a row's cost is its bytes; below it, the cost is the calls that find it.
LARGE_ROW = 4096
_BYTES_PER_TASK = 2 << 20
_MOST_JOINED_SHARDS = 4096
_MOST_COPIED_CRCS = 1024


class RawReader(Reader):
    """Small rows are gathered in one call, from all shards mapped end to end. Large rows are copied on threads."""

    def __init__(
        self, folder: Folder, layout: Layout, fate: Fate, salvage: bool = False, witness: Witness | None = None
    ) -> None:
        super().__init__(folder, layout, fate, salvage, witness)
        #: The CRCs of the shards in `joined`, which may outlive their files.
        self._joined_crcs: dict[int, Array] = {}
        self._joined: Array | None = None
        self._tried_joining = False
        #: The row with which `joined` starts: the first of the first shard.
        self._first_joined = layout.start - layout.start % layout.shard_rows

    def _content(self, number: int, file: File) -> Array:
        layout = self.layout
        rows_in_file = max(0, file.size - layout.body) // layout.row_bytes
        count = min(layout.rows_in(number), rows_in_file)
        return self._shaped(file.view(layout.body, count * layout.row_bytes))

    def _shaped(self, data: Array) -> Array:
        return data.view(self._dtype).reshape(-1, *self.layout.field.shape)

    def check_shard(self, number: int) -> None:
        super().check_shard(number)
        # Reading raw rows does not use the index, so opening a shard does not check it.
        slots = self.layout.raw_slots(0, self.layout.rows_in(number)).tobytes()
        if self.shard(number).file.view(0, len(slots)).tobytes() != slots:
            raise self.damaged(number, "has a damaged index")

    @property
    def joined(self) -> Array | None:
        """All shards of an array of small rows as one view, unchecked, or None if that cannot be had."""
        # Not a cached_property, whose lock a child forked during a download would inherit, held.
        if not self._tried_joining:
            self._joined = self._join()
            self._tried_joining = True
        return self._joined

    def _join(self) -> Array | None:
        layout = self.layout
        shards = layout.shards
        if layout.row_bytes >= LARGE_ROW or self._salvage or len(shards) > _MOST_JOINED_SHARDS:
            return None
        if len(shards) == 1:
            return self.shard(shards[0]).content
        names = [layout.shard_name(number) for number in shards]
        sizes = [layout.rows_in(number) * layout.row_bytes for number in shards]
        try:
            data = self.folder.join(names, layout.body, sizes, lambda i, file: self._admit(shards[i], file))
        except (OSError, EpisodeStoreError):
            # Shard by shard, only the rows of a bad shard fail, and with its name.
            return self._join() if self._follow_move(layout.path) else None
        return None if data is None else self._shaped(data)

    def _admit(self, number: int, file: File) -> None:
        """Check a shard that is being joined, and keep its CRCs: a copy if they are few, since a view takes a map."""
        self._check_file(number, file)
        full = self.layout.crcs_in(number, file)
        self._joined_crcs[number] = full.copy() if len(full) <= _MOST_COPIED_CRCS else full

    def _full_crcs(self, number: int) -> Array:
        full = self._joined_crcs.get(number)
        return super()._full_crcs(number) if full is None else full

    def _crcs_now(self, number: int, blocks: Array) -> Array:
        block_rows = self.layout.block_rows
        if self._joined is None:
            rows = self.shard(number).content
        else:
            first = number * self.layout.shard_rows - self._first_joined
            rows = self._joined[first : first + self.layout.shard_rows]
        data = rows.reshape(-1).view(np.uint8)
        size = block_rows * self.layout.row_bytes
        return crcs.of_blocks([data[at : at + size] for at in (blocks * size).tolist()])

    def take(self, rows: Array) -> Array:
        row_bytes = self.layout.row_bytes
        out = self._empty(len(rows))
        if not row_bytes or not len(rows):
            return out
        if row_bytes >= LARGE_ROW:
            self._copy_on_threads(rows, out)
            return out
        joined = self._joined if self._tried_joining else self.joined
        if joined is not None:
            gather.take(joined, rows - self._first_joined if self._first_joined else rows, out)
        else:
            for number, places, within in self._by_shard(rows):
                out[places] = self.shard(number).content[within]
        if not self.passed.complete:  # After the copy, which waits for the disk without holding up other threads.
            self._check_taken(rows)
        return out

    def _check_taken(self, rows: Array) -> None:
        self.check(rows)
        if self._joined is not None:  # Looking up a small row's block costs as much as copying it.
            self._check_ahead()

    def take_runs(self, rows: Array) -> Array | None:
        """Return rows shaped [n, count] with one copy for each of the n, or None if that cannot be had.

        Where the `count` rows are not consecutive it gives others, unchecked, which the caller must overwrite.
        """
        firsts = rows[:, 0]
        count = rows.shape[1]
        joined = self.joined if self.layout.row_bytes else None
        if joined is None or len(joined) < count:
            return None
        values = gather.take_runs(joined, firsts - self._first_joined if self._first_joined else firsts, count)
        if not self.passed.complete:
            self._check_taken(rows)
        return values

    def _copy_on_threads(self, rows: Array, out: Array) -> None:
        step = max(1, _BYTES_PER_TASK // self.layout.row_bytes)

        def copy(at: int) -> None:
            self._copy(rows[at : at + step], out[at : at + step])

        threads.each(copy, range(0, len(rows), step))
        self.check(rows)

    def _copy(self, rows: Array, out: Array) -> None:
        """Fill `out`, with one call for each stretch of rows that lie in the same shard."""
        numbers = rows >> self._shift
        within = rows & (self.layout.shard_rows - 1)
        borders = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
        for start, stop in itertools.pairwise([0, *borders.tolist(), len(rows)]):
            gather.take(self.shard(int(numbers[start])).content, within[start:stop], out[start:stop])

    def read(self, start: int, stop: int) -> Array:
        rows = self._stored(start, stop)
        if not self.passed.complete and start < stop:
            self.check_between(start, stop)
        return rows

    def _stored(self, start: int, stop: int) -> Array:
        if not self.layout.row_bytes or start >= stop:
            return self._empty(stop - start)
        if self._joined is not None:
            return self._joined[start - self._first_joined : stop - self._first_joined]
        parts = [self._slice(*span) for span in self._spans(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _slice(self, number: int, start: int, stop: int) -> Array:
        """Return consecutive rows of one shard."""
        shard = self.shard(number)
        if self._salvage and _is_repacked(self.layout, shard.file):
            rows = self._shaped(_through_index(self.layout, shard.file, start, stop))
        else:
            rows = shard.content[start:stop]
        if len(rows) < stop - start:
            raise self.damaged(number, "is cut short")
        return rows

    def prefetch(self, rows: Array) -> None:
        size = self.layout.row_bytes
        if size < LARGE_ROW:  # Small rows are soon all cached, and a call for each would cost more.
            return
        for number, _, within in self._by_shard(np.unique(rows)):
            self.shard(number).file.prefetch(self.layout.body + within * size, np.full(len(within), size))


def _is_repacked(layout: Layout, file: File) -> bool:
    """Say whether a chunk lies in the stamp's place: to change one row, a Zarr writer moves them all."""
    if file.size <= layout.index_bytes or file.view(layout.index_bytes, len(STAMP_MAGIC)).tobytes() == STAMP_MAGIC:
        return False
    return layout.index_bytes in _chunk_offsets(file, range(layout.index_bytes // SLOT))


def _through_index(layout: Layout, file: File, start: int, stop: int) -> Array:
    """Return the bytes of a shard's rows from wherever its index says that their chunks are."""
    chunks = blocks_holding(start, stop, layout.chunk_rows)
    chunk_bytes = layout.chunk_rows * layout.row_bytes
    data = np.zeros((len(chunks), chunk_bytes), np.uint8)  # Zarr leaves out a chunk of zeros.
    for out, offset in zip(data, _chunk_offsets(file, chunks).tolist()):
        if 0 <= offset <= file.size - chunk_bytes:
            out[:] = file.view(offset, chunk_bytes)
    skipped = start % layout.chunk_rows
    return data.reshape(-1)[skipped * layout.row_bytes : (skipped + stop - start) * layout.row_bytes]


def _chunk_offsets(file: File, chunks: range) -> Array:
    return file.view(chunks.start * SLOT, len(chunks) * SLOT).view(SLOT_DTYPE)[::2]
