"""Reading raw arrays, straight from their maps."""

import itertools

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import SLOT
from episodestore.arrays.reader import Reader
from episodestore.errors import EpisodeStoreError
from episodestore.io import threads
from episodestore.io.folder import File

#: From this size on, a row's cost is its bytes; below it, the cost is the calls that find it.
LARGE_ROW = 4096
_BYTES_A_TASK = 2 << 20


class RawReader(Reader[tuple[File, Array]]):
    _joined: tuple[Array | None] | None = None

    def _load(self, number: int, file: File) -> tuple[File, Array]:
        layout = self.layout
        rows = min(layout.rows_in(number), max(0, file.size - layout.body) // layout.row_bytes)
        return file, self._shaped(file.view(layout.body, rows * layout.row_bytes))

    def _shaped(self, data: Array) -> Array:
        return data.view(self.layout.field.dtype).reshape(-1, *self.layout.field.shape)

    @property
    def joined(self) -> Array | None:
        """All shards of an array of small rows as one view, so that a gather is one call."""
        # Not a cached_property, whose lock a child forked during a download would inherit, held.
        if self._joined is None:
            self._joined = (self._join(),)
        return self._joined[0]

    def _join(self) -> Array | None:
        layout, shards = self.layout, self.layout.shards
        if layout.row_bytes >= LARGE_ROW or self._salvage or len(shards) > 4096:
            return None
        if len(shards) == 1:
            return self.shard(shards[0])[1]
        names = [layout.shard_name(number) for number in shards]
        sizes = [layout.rows_in(number) * layout.row_bytes for number in shards]
        try:
            data = self.folder.join(names, layout.body, sizes, lambda i, file: self._check(shards[i], file))
        except (OSError, EpisodeStoreError):
            return None  # Shard by shard, only the rows of a bad shard fail, and with its name.
        return None if data is None else self._shaped(data)

    def take(self, rows: Array) -> Array:
        layout = self.layout
        if not layout.row_bytes or not len(rows):
            return self._empty(len(rows))
        if (joined := self.joined) is not None:
            first = layout.start >> self._shift << self._shift
            # "clip" spares NumPy a buffered copy and a check that the caller has made.
            return joined.take(rows - first if first else rows, 0, self._empty(len(rows)), "clip")
        out = self._empty(len(rows))
        if layout.row_bytes < LARGE_ROW:
            for number, places, within in self._by_shard(rows):
                out[places] = self.shard(number)[1][within]
            return out
        step = max(1, _BYTES_A_TASK // layout.row_bytes)
        threads.each(lambda at: self._copy(rows[at : at + step], out[at : at + step]), range(0, len(rows), step))
        return out

    def take_runs(self, firsts: Array, count: int) -> Array | None:
        """Return `count` consecutive rows from each first one, with one copy a run, or None if that cannot be had.

        A run that would leave the array is moved inside it.
        """
        if not self.layout.row_bytes or (joined := self.joined) is None or len(joined) < count:
            return None
        size, first = self.layout.row_bytes, self.layout.start >> self._shift << self._shift
        runs = np.ndarray(len(joined) - count + 1, f"V{count * size}", joined, strides=(size,))
        taken: Array = runs[np.minimum(np.maximum(firsts - first, 0), len(runs) - 1)]
        return taken.view(joined.dtype).reshape(len(firsts), count, *joined.shape[1:])

    def _copy(self, rows: Array, out: Array) -> None:
        numbers, within = rows >> self._shift, rows & (self.layout.shard_rows - 1)
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(rows)]
        for start, stop in itertools.pairwise(edges):
            self.shard(int(numbers[start]))[1].take(within[start:stop], 0, out[start:stop], "clip")

    def read(self, start: int, stop: int) -> Array:
        if not self.layout.row_bytes or start >= stop:
            return self._empty(stop - start)
        parts = [self._slice(*span) for span in self._spans(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    stored = read

    def _slice(self, number: int, first: int, last: int) -> Array:
        rows = self.shard(number)[1][first:last]
        if self._salvage and self._is_repacked(number):
            rows = self._through_index(number, first, last)
        if len(rows) < last - first:
            raise self.damaged(number, "is cut short")
        return rows

    def _is_repacked(self, number: int) -> bool:
        """Say whether a chunk lies in the stamp's place: to change one row, a Zarr writer moves them all."""
        file, layout = self.shard(number)[0], self.layout
        if file.size <= layout.index_bytes or file.view(layout.index_bytes, 8).tobytes() == layout.stamp(number)[:8]:
            return False
        return layout.index_bytes in file.view(0, layout.index_bytes).view("<i8")[::2]

    def _through_index(self, number: int, first: int, last: int) -> Array:
        file, count = self.shard(number)[0], self.layout.chunk_rows
        size, chunks = count * self.layout.row_bytes, range(first // count, -(-last // count))
        data = np.zeros((len(chunks), size), np.uint8)  # Zarr leaves out a chunk of zeros.
        for out, offset in zip(data, file.view(chunks[0] * SLOT, len(chunks) * SLOT).view("<i8")[::2].tolist()):
            if 0 <= offset <= file.size - size:
                out[:] = file.view(offset, size)
        return self._shaped(data.reshape(-1))[first % count :][: last - first]

    def prefetch(self, rows: Array) -> None:
        size = self.layout.row_bytes
        if size >= LARGE_ROW:  # Small rows are soon all cached, and a call for each would cost more.
            for number, _, within in self._by_shard(np.unique(rows)):
                self.shard(number)[0].prefetch(self.layout.body + within * size, np.full(len(within), size))
