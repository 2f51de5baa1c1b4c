"""Reading encoded arrays: one chunk a row, found through the shard's index."""

import dataclasses
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import crcs
from episodestore.arrays.layout import NO_CHUNK, SLOT, SLOT_DTYPE
from episodestore.arrays.reader import Reader
from episodestore.codecs.base import Chunk
from episodestore.codecs.resizing import Resizing
from episodestore.errors import EpisodeStoreError
from episodestore.io import threads
from episodestore.io.folder import File


@dataclasses.dataclass(slots=True)
class _Run:
    """Consecutive rows that start at a keyframe: their chunks, and the array that each goes into, if it is wanted."""

    first_row: int
    chunks: list[Chunk]
    outs: list[Array | None]


class EncodedReader(Reader):
    """Rows are decoded when they are taken, on threads if the codec is heavy. Nothing decoded is kept."""

    def _content(self, number: int, file: File) -> Array:
        rows = self.layout.rows_in(number)
        if file.size < rows * SLOT:
            raise self.damaged(number, "is cut short")
        slots = file.view(0, rows * SLOT).view(SLOT_DTYPE).reshape(rows, 2)
        if not self._salvage:
            self._check_index(number, file, slots)
        return slots

    def _check_index(self, number: int, file: File, slots: Array) -> None:
        """Chunks lie back to back, so a slot that was changed breaks the chain."""
        layout = self.layout
        is_used = (slots[:, 0] != NO_CHUNK) | (slots[:, 1] != NO_CHUNK)
        offsets, sizes = slots[is_used].T
        edges = np.concatenate([[layout.body], offsets + sizes])
        chained = (sizes > 0).all() and (edges >= layout.body).all() and (edges[:-1] == offsets).all()
        end = edges[-1]
        if not chained or (number == layout.shards[-1] and layout.end not in (0, end)):
            raise self.damaged(number, "has a damaged index")
        if end > file.size:
            raise self.damaged(number, f"is cut short: it has {file.size:,} bytes of {end:,}")

    def _crcs_now(self, number: int, blocks: Array) -> Array:
        return crcs.of_chunks(self._chunks(number, blocks))

    def _stored(self, start: int, stop: int) -> list[Chunk | None]:
        chunks: list[Chunk | None] = []
        for number, first, last in self._spans(start, stop):
            chunks += self._chunks(number, slice(first, last))
        return chunks

    def chunk(self, row: int) -> Chunk:
        """Return one row's chunk. Filler, where a value should be, is damage."""
        if row < self.layout.start:
            return self._present(row, None)
        self.check_between(row, row + 1)
        return self._present(row, self._stored(row, row + 1)[0])

    def keyframe_before(self, row: int) -> int:
        """Return the row from which `row` can be decoded."""
        while not self._is_keyframe(row, self.chunk(row)):
            row -= 1
        return row

    def builds_on_last(self, rows: Array) -> Array:
        """Say for each row whether it is neither a keyframe nor filler."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        chunks = self._gather(distinct)[0] if len(rows) else []
        builds = [
            chunk is not None and not self._is_keyframe(row, chunk) for row, chunk in zip(distinct.tolist(), chunks)
        ]
        return np.array(builds, bool)[inverse]

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def take(self, rows: Array) -> Array:
        return self.take_into(rows, self._empty(len(rows)))

    def take_into(self, rows: Array, out: Array, resizing: Resizing | None = None) -> Array:
        """Fill `out` with these rows, resized if need be, and return it."""
        if not out.size:
            return out
        # Each row is decoded once, into its first place, however many windows share it.
        distinct, first_places, inverse = np.unique(rows, return_index=True, return_inverse=True)
        runs = self._runs(distinct, [out[place, ...] for place in first_places.tolist()])
        decoded_at = first_places[inverse]
        repeats = np.flatnonzero(decoded_at != np.arange(len(rows)))
        if self.layout.codec.heavy or resizing:
            threads.each(lambda run: self._decode(run, resizing), runs)
            for place in repeats.tolist():  # Indexing them all at once would copy each twice.
                out[place] = out[decoded_at[place]]
        else:
            for run in runs:
                self._decode(run, None)
            out[repeats] = out[decoded_at[repeats]]
        return out

    def prefetch(self, rows: Array) -> None:
        if not self.layout.row_bytes or not self.layout.codec.heavy:
            return
        if self.layout.codec.sequential:  # The keyframe is most often the row before.
            rows = np.concatenate([rows, np.maximum(rows - 1, self.layout.start)])
        for number, _, within in self._by_shard(np.unique(rows)):
            shard = self.shard(number)
            slots = shard.content[within]
            offsets, sizes = slots[slots[:, 1] > 0].T
            shard.file.prefetch(offsets, sizes)

    def _chunks(self, number: int, within: Array | slice) -> list[Chunk | None]:
        """Return the chunks of some rows of one shard."""
        shard = self.shard(number)
        offsets, sizes = np.maximum(shard.content[within], 0).T.tolist()
        return [piece or None for piece in shard.file.pieces(offsets, sizes)]

    def _gather(self, rows: Array) -> tuple[list[Chunk | None], Callable[[int], Chunk]]:
        """Return the chunks of ascending rows, and the function that gives those back to their keyframes."""
        self.check(rows)
        chunks: list[Chunk | None] = []
        for number, _, within in self._by_shard(rows):
            chunks += self._chunks(number, within)
        return chunks, self.chunk

    def _runs(self, rows: Array, outs: list[Array]) -> list[_Run]:
        """Group ascending rows with the rows back to their keyframes."""
        chunks, earlier_chunk = self._gather(rows)
        sequential = self.layout.codec.sequential
        runs: list[_Run] = []
        last_run_stop = None
        for row, chunk, out in zip(rows.tolist(), chunks, outs):
            run = _Run(first_row=row, chunks=[self._present(row, chunk)], outs=[out])
            # Reach back to a keyframe, or to the last run, which has one.
            while sequential and not self._is_keyframe(run.first_row, run.chunks[0]):
                if run.first_row == last_run_stop:
                    runs[-1].chunks += run.chunks
                    runs[-1].outs += run.outs
                    break
                run.first_row -= 1
                run.chunks.insert(0, earlier_chunk(run.first_row))
                run.outs.insert(0, None)
            else:
                runs.append(run)
            last_run_stop = row + 1
        return runs

    def _present(self, row: int, chunk: Chunk | None) -> Chunk:
        if chunk is None:
            raise self.damaged(max(row, 0) >> self._shift, f"has no bytes for row {row}")
        return chunk

    def _is_keyframe(self, row: int, chunk: Chunk) -> bool:
        try:
            return self.layout.codec.is_keyframe(chunk)
        except ValueError as error:
            raise self._undecodable(row, error) from None

    def _decode(self, run: _Run, resizing: Resizing | None) -> None:
        try:
            if resizing is None:
                self.layout.codec.decode_run(run.chunks, run.outs)
            else:
                self.layout.codec.decode_resized(run.chunks, run.outs, resizing)
        except ValueError as error:
            raise self._undecodable(run.first_row, error) from None

    def _undecodable(self, row: int, error: ValueError) -> EpisodeStoreError:
        return self.damaged(row >> self._shift, f"cannot be decoded at row {row}: {error}")
