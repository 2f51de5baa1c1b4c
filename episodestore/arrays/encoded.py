"""Reading encoded arrays: one chunk a row, found through the shard's index."""

from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import SLOT
from episodestore.arrays.reader import Reader
from episodestore.codecs.base import Chunk
from episodestore.io import threads
from episodestore.io.folder import File

#: The first row of consecutive chunks that start at a keyframe, the chunks, and where each is wanted.
_Run = tuple[int, list[Chunk], list[Array | None]]


class EncodedReader(Reader[tuple[File, Array]]):
    def _load(self, number: int, file: File) -> tuple[File, Array]:
        layout = self.layout
        rows = layout.rows_in(number)
        if file.size < rows * SLOT:
            raise self.damaged(number, "is cut short")
        slots = file.view(0, rows * SLOT).view("<i8").reshape(rows, 2)
        if not self._salvage:
            # Chunks lie back to back, so a slot that was changed breaks the chain.
            offsets, sizes = slots[(slots[:, 0] & slots[:, 1]) != -1].T
            edges = np.concatenate([[layout.body], offsets + sizes])
            whole = (sizes > 0).all() and (edges >= layout.body).all() and (edges[:-1] == offsets).all()
            if not whole or (number == layout.shards[-1] and edges[-1] != layout.end):
                raise self.damaged(number, "has a damaged index")
            if edges[-1] > file.size:
                raise self.damaged(number, f"is cut short: it has {file.size:,} bytes of {edges[-1]:,}")
        return file, slots

    def _chunks(self, number: int, within: Array | slice) -> list[Chunk | None]:
        file, slots = self.shard(number)
        offsets, sizes = np.maximum(slots[within], 0).T.tolist()
        return [piece or None for piece in file.pieces(offsets, sizes)]

    def stored(self, start: int, stop: int) -> list[Chunk | None]:
        spans = self._spans(start, stop)
        return [chunk for number, first, last in spans for chunk in self._chunks(number, slice(first, last))]

    def chunk(self, row: int) -> Chunk:
        """Return one row's chunk. Filler, where a value should be, is damage."""
        return self._present(row, self.stored(row, row + 1)[0] if row >= self.layout.start else None)

    def _present(self, row: int, chunk: Chunk | None) -> Chunk:
        if chunk is None:
            raise self.damaged(max(row, 0) >> self._shift, f"has no bytes for row {row}")
        return chunk

    def _is_keyframe(self, row: int, chunk: Chunk) -> bool:
        try:
            return self.layout.codec.is_keyframe(chunk)
        except ValueError as error:
            raise self.damaged(row >> self._shift, f"cannot be decoded at row {row}: {error}") from None

    def keyframe_before(self, row: int) -> int:
        """Return the row from which `row` can be decoded."""
        while not self._is_keyframe(row, self.chunk(row)):
            row -= 1
        return row

    def take(self, rows: Array) -> Array:
        out = self._empty(len(rows))
        if not out.size:
            return out
        # Each row is decoded once, into its first place, however many windows share it.
        distinct, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
        runs = self._runs(distinct, [out[place, ...] for place in firsts.tolist()])
        if self.layout.codec.heavy:
            threads.each(self._decode, runs)
        else:
            for run in runs:
                self._decode(run)
        sources = firsts[inverse]
        repeats = np.flatnonzero(sources != np.arange(len(rows)))
        if self.layout.codec.heavy:
            for place in repeats.tolist():
                out[place] = out[sources[place]]
        else:
            out[repeats] = out[sources[repeats]]
        return out

    def _gather(self, rows: Array) -> tuple[list[Chunk | None], Callable[[int], Chunk]]:
        """Return the chunks of ascending rows, and the function that gives those back to their keyframes."""
        chunks = [chunk for number, _, within in self._by_shard(rows) for chunk in self._chunks(number, within)]
        return chunks, self.chunk

    def _runs(self, rows: Array, outs: list[Array]) -> list[_Run]:
        """Group ascending rows with the rows back to their keyframes."""
        chunks, earlier = self._gather(rows)
        sequential, previous = self.layout.codec.sequential, -1
        runs: list[_Run] = []
        for row, chunk, out in zip(rows.tolist(), chunks, outs):
            first, needed = row, [self._present(row, chunk)]
            while sequential and not self._is_keyframe(first, needed[0]):
                if runs and first - 1 == previous:
                    break
                first -= 1
                needed.insert(0, earlier(first))
            else:
                runs.append((first, [], []))
            runs[-1][1].extend(needed)
            runs[-1][2].extend([*[None] * (row - first), out])
            previous = row
        return runs

    def _decode(self, run: _Run) -> None:
        row, chunks, outs = run
        try:
            self.layout.codec.decode_run(chunks, outs)
        except ValueError as error:
            raise self.damaged(row >> self._shift, f"cannot be decoded at row {row}: {error}") from None

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def prefetch(self, rows: Array) -> None:
        if not self.layout.row_bytes or not self.layout.codec.heavy:
            return
        if self.layout.codec.sequential:  # The keyframe is most often the row before.
            rows = np.concatenate([rows, np.maximum(rows - 1, self.layout.start)])
        for number, _, within in self._by_shard(np.unique(rows)):
            file, slots = self.shard(number)
            found = slots[within]
            file.prefetch(*found[found[:, 1] > 0].T)
