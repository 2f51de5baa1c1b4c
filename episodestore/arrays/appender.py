"""Appending rows to one array. They count only once a commit holds the new layout."""

import dataclasses
import os
import zlib
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import crcs
from episodestore.arrays.layout import CRC_DTYPE, NO_CHUNK, SLOT, SLOT_DTYPE, Layout, Tail
from episodestore.arrays.rows import StoredRows, as_bytes
from episodestore.codecs.base import Chunk
from episodestore.io import files
from episodestore.io.folder import Folder

_BUFFER_BYTES = 1 << 20
_TAIL_BYTES = 4096
_NO_CRCS = np.empty(0, CRC_DTYPE)


class Appender:
    """Writes from the layout's `stop` on, over whatever a failed append left there.

    It syncs nothing, but adds each file and folder that it changes to `unsynced`.
    """

    def __init__(self, folder: Folder, layout: Layout, unsynced: set[str]) -> None:
        self._folder = folder
        self._layout = layout
        self._unsynced = unsynced
        self._raw = layout.raw
        #: The number of the next row.
        self.stop = layout.stop
        # The rows from `_written` to `stop` are held back: as blocks of rows if raw, else as a chunk for each.
        self._written = layout.stop
        self._pending: list[Chunk | None] = []
        self._pending_bytes = 0
        self._end = layout.end
        self._tail = layout.tail
        self._open_crc = layout.open_crc

    def append(self, rows: StoredRows) -> None:
        """Add rows. Small ones are held back and written together."""
        if isinstance(rows, np.ndarray):
            data = as_bytes(rows)
            if len(data) >= _BUFFER_BYTES:  # It is written below, by itself, so it needs no copy.
                self._flush()
                self._pending.append(data)
            else:
                self._pending.append(bytes(data))
            self._pending_bytes += len(data)
        else:
            self._pending += rows
            self._pending_bytes += sum(SLOT + len(chunk or b"") for chunk in rows)
        self.stop += len(rows)
        if self._pending_bytes >= _BUFFER_BYTES:
            self._flush()

    def skip(self, count: int) -> None:
        """Add filler: zeros if raw, else empty index slots. Many zeros are left as a hole in the file."""
        if self._raw and count * self._layout.row_bytes >= _BUFFER_BYTES:
            self._flush()
            self.stop += count
            for shard, row, rows in self._unwritten():
                self._write_hole(shard, row, rows)
            return
        while count > 0:
            size = self._layout.row_bytes if self._raw else SLOT
            rows = min(count, max(1, _BUFFER_BYTES // max(1, size)))
            self.append(np.zeros((rows, size), np.uint8) if self._raw else [None] * rows)
            count -= rows

    def finish(self) -> Layout:
        """Write what is held back, and return the layout with the new rows."""
        self._flush()
        return dataclasses.replace(
            self._layout, stop=self.stop, end=self._end, tail=self._tail, open_crc=self._open_crc
        )

    def _flush(self) -> None:
        layout = self._layout
        pending = self._pending
        self._pending = []
        self._pending_bytes = 0
        if not layout.row_bytes:
            self._written = self.stop
        data = memoryview(_join(pending) if self._raw else b"")
        done = 0
        for shard, row, count in self._unwritten():
            if self._raw:
                self._write_raw(shard, row, count, data[done * layout.row_bytes : (done + count) * layout.row_bytes])
            else:
                self._write_encoded(shard, row, pending[done : done + count])
            done += count

    def _unwritten(self) -> Iterator[tuple[int, int, int]]:
        """Yield the shard, the first row in it and the count of the rows to write, and count them as written."""
        shard_rows = self._layout.shard_rows
        while self._written < self.stop:
            shard, row = divmod(self._written, shard_rows)
            count = min(self.stop - self._written, shard_rows - row)
            yield shard, row, count
            self._written += count

    def _write_raw(self, shard: int, row: int, count: int, data: memoryview) -> None:
        layout = self._layout
        offset = layout.body + row * layout.row_bytes
        slots = layout.raw_slots(row, row + count)
        full_crcs = self._raw_crcs(row, np.frombuffer(data, np.uint8))
        self._write(shard, row, slots, full_crcs, offset, data, file_size=layout.raw_size(row + count))
        self._tail = _tail_of(shard, offset, data) or self._tail

    def _write_hole(self, shard: int, row: int, count: int) -> None:
        layout = self._layout
        offset = layout.body + row * layout.row_bytes
        size = count * layout.row_bytes
        # What a failed append left must become zeros too. A shard's first row starts a new file.
        left_over = os.path.getsize(self._folder.locate(layout.shard_name(shard))) - offset if row else 0
        zeros = np.zeros(max(0, min(size, left_over)), np.uint8).data
        slots = layout.raw_slots(row, row + count)
        full_crcs = self._zero_crcs(row, count)
        self._write(shard, row, slots, full_crcs, offset, zeros, file_size=layout.raw_size(row + count))

    def _raw_crcs(self, row: int, data: Array) -> Array:
        """Continue the open block with the bytes of the rows from `row` on. Return the CRCs of the blocks they fill."""
        layout = self._layout
        if not layout.block_rows:
            return _NO_CRCS
        block_bytes = layout.block_rows * layout.row_bytes
        room = block_bytes - row % layout.block_rows * layout.row_bytes
        self._open_crc = crcs.extend(self._open_crc, data[:room])
        if len(data) < room:
            return _NO_CRCS
        first = np.array([self._open_crc], CRC_DTYPE)
        full_stop = len(data) - (len(data) - room) % block_bytes
        self._open_crc = crcs.extend(0, data[full_stop:])
        return np.concatenate([first, crcs.of_blocks(data[room:full_stop].reshape(-1, block_bytes))])

    def _zero_crcs(self, row: int, count: int) -> Array:
        """Return `_raw_crcs` for rows of zeros, without going through more than a few blocks of them."""
        layout = self._layout
        if not layout.block_rows:
            return _NO_CRCS
        # With these left out, a whole block of zeros is still the last to be filled.
        repeats = max(0, count // layout.block_rows - 2)
        some = self._raw_crcs(row, np.zeros((count - repeats * layout.block_rows) * layout.row_bytes, np.uint8))
        return np.concatenate([some, some[-1:].repeat(repeats)])

    def _write_encoded(self, shard: int, row: int, chunks: list[Chunk | None]) -> None:
        offset = self._end if row else self._layout.body
        data = memoryview(_join(chunks))
        self._end = offset + len(data)
        full_crcs = crcs.of_chunks(chunks) if self._layout.block_rows else _NO_CRCS
        self._write(shard, row, _encoded_slots(chunks, offset), full_crcs, offset, data, file_size=self._end)
        self._tail = _tail_of(shard, offset, data) or self._tail

    def _write(
        self, shard: int, row: int, slots: Array, full_crcs: Array, offset: int, data: memoryview, file_size: int
    ) -> None:
        """Put the bytes of the rows from `row` on at `offset`, and then their CRCs and slots into the header."""
        layout = self._layout
        path = self._folder.locate(layout.shard_name(shard))
        pieces: list[tuple[int, files.Buffer]] = []
        if row == 0:
            files.unlink(path)
            pieces.append((0, layout.head(shard)))
            self._unsynced.add(self._folder.locate(layout.path))
        pieces.append((offset, data))
        if len(full_crcs):
            pieces.append((layout.crc_offset(row), as_bytes(full_crcs)))
        pieces.append((row // layout.chunk_rows * SLOT, as_bytes(slots)))
        self._unsynced.add(path)
        files.write(path, pieces, size=file_size)


def _tail_of(shard: int, offset: int, data: memoryview) -> Tail | None:
    """Return the tail of bytes that were written at `offset`, or None if they are all zeros."""
    for stop in range(len(data), 0, -_TAIL_BYTES):
        start = max(0, stop - _TAIL_BYTES)
        newest = bytes(data[start:stop]).rstrip(b"\0")
        if newest:
            return Tail(shard=shard, offset=offset + start, size=len(newest), crc=zlib.crc32(newest))
    return None


def _join(chunks: list[Chunk | None]) -> Chunk:
    if len(chunks) == 1:  # It may be large, and joining would copy it.
        return chunks[0] or b""
    return b"".join(filter(None, chunks))


def _encoded_slots(chunks: list[Chunk | None], offset: int) -> Array:
    sizes = np.array([len(chunk or b"") for chunk in chunks], np.int64)
    offsets = offset + sizes.cumsum() - sizes
    slots = np.stack([offsets, sizes], axis=1).astype(SLOT_DTYPE)
    slots[sizes == 0] = NO_CHUNK
    return slots
