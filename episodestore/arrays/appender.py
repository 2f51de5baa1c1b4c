"""Appending rows to one array. They count only once a commit holds the new layout."""

import dataclasses
import zlib

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import SLOT, Layout, Rows, as_bytes
from episodestore.codecs.base import Chunk
from episodestore.io import files
from episodestore.io.folder import Folder

_BUFFER_BYTES = 1 << 20
_TAIL_BYTES = 4096


class Appender:
    """Writes from the layout's `stop` on, over whatever a failed append left there."""

    def __init__(self, folder: Folder, layout: Layout, unsynced: set[str]) -> None:
        self._folder, self._layout, self._unsynced = folder, layout, unsynced
        self._written, self._end, self._tail = layout.stop, layout.end, layout.tail
        self._pending: list[Chunk | None] = []
        self._pending_bytes = 0
        self._raw = layout.raw
        self.stop = layout.stop

    def append(self, rows: Rows) -> None:
        """Add rows. Small ones are held back and written together."""
        if isinstance(rows, np.ndarray):
            data = as_bytes(rows)
            if len(data) >= _BUFFER_BYTES:
                self._flush()
            self._pending.append(data if len(data) >= _BUFFER_BYTES else bytes(data))
            self._pending_bytes += len(data)
        else:
            self._pending += rows
            self._pending_bytes += sum(SLOT + len(chunk or b"") for chunk in rows)
        self.stop += len(rows)
        if self._pending_bytes >= _BUFFER_BYTES:
            self._flush()

    def skip(self, count: int) -> None:
        """Add filler: zeros if raw, else empty index slots."""
        while count > 0:
            size = self._layout.row_bytes
            rows = min(count, max(1, _BUFFER_BYTES // max(size if self._raw else SLOT, 1)))
            self.append(np.zeros((rows, size), np.uint8) if self._raw else [None] * rows)
            count -= rows

    def finish(self) -> Layout:
        """Write what is held back, and return the layout with the new rows."""
        self._flush()
        return dataclasses.replace(self._layout, stop=self.stop, end=self._end, tail=self._tail)

    def _flush(self) -> None:
        layout, pending, done = self._layout, self._pending, 0
        self._pending, self._pending_bytes = [], 0
        if not layout.row_bytes:
            self._written = self.stop
        data = memoryview(_join(pending) if self._raw else b"")
        while self._written < self.stop:
            shard, row = divmod(self._written, layout.shard_rows)
            count = min(self.stop - self._written, layout.shard_rows - row)
            if self._raw:
                body = data[done * layout.row_bytes : (done + count) * layout.row_bytes]
                offset, slots = layout.body + row * layout.row_bytes, layout.raw_slots(row, row + count)
            else:
                chunks = pending[done : done + count]
                body, offset = memoryview(_join(chunks)), self._end if row else layout.body
                slots, self._end = _encoded_slots(chunks, offset), offset + len(body)
            self._write(shard, row, count, slots, offset, body)
            self._written, done = self._written + count, done + count

    def _write(self, shard: int, row: int, count: int, slots: Array, offset: int, body: memoryview) -> None:
        layout = self._layout
        path = self._folder.locate(layout.shard_name(shard))
        pieces: list[tuple[int, files.Buffer]] = []
        if row == 0:
            files.unlink(path)
            pieces.append((0, b"\xff" * layout.index_bytes + layout.stamp(shard)))
            self._unsynced.add(self._folder.locate(layout.path))
        pieces += [(offset, body), (row // layout.chunk_rows * SLOT, as_bytes(slots))]
        self._unsynced.add(path)
        files.write(path, pieces, size=layout.raw_size(row + count) if self._raw else 0)
        for stop in range(len(body), 0, -_TAIL_BYTES):
            start = max(0, stop - _TAIL_BYTES)
            if newest := bytes(body[start:stop]).rstrip(b"\0"):
                self._tail = (shard, offset + start, len(newest), zlib.crc32(newest))
                break


def _join(chunks: list[Chunk | None]) -> Chunk:
    return (chunks[0] or b"") if len(chunks) == 1 else b"".join(filter(None, chunks))


def _encoded_slots(chunks: list[Chunk | None], offset: int) -> Array:
    sizes = np.array([len(chunk or b"") for chunk in chunks], np.int64)
    slots = np.stack([offset + sizes.cumsum() - sizes, sizes], axis=1).astype("<i8")
    slots[sizes == 0] = -1
    return slots
