"""Places for the values that a buffer has not handed to its store, or still draws from there. Each is a *cell*."""

import math
import tempfile
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows
from episodestore.fields.field import Field, is_media, memory_dtype, row_bytes
from episodestore.io import files
from episodestore.replay.steps import Checked, Columns, decoded
from episodestore.storage.draft import RowEncoder, to_rows

#: An array that needs more than this goes to a file.
_MEMORY_BYTES = 32 << 20
_BLOCK_BYTES = 8 << 20


class Cells:
    """A cell is the same row of some `arrays`, which hold these fields decoded. Large ones are files in `folder`."""

    def __init__(self, fields: dict[str, Field], folder: str) -> None:
        self.fields = fields
        self.arrays = {array: np.empty((0, *field.shape), memory_dtype(field)) for array, field in fields.items()}
        self.cell_bytes = sum(map(row_bytes, fields.values()))
        self._folder = folder
        self._count = 0
        #: The cells that are free, from the position `_next` on.
        self._free = np.empty(0, np.int64)
        self._next = 0
        #: The images that came encoded, by array and cell: the store gets these very bytes.
        self._encoded: dict[tuple[str, int], bytes] = {}

    def claim_one(self) -> int:
        if self._next == len(self._free):
            self._grow(1)
        self._next += 1
        return int(self._free.item(self._next - 1))

    def claim(self, count: int) -> Array:
        if self._next + count > len(self._free):
            self._grow(count)
        self._next += count
        return self._free[self._next - count : self._next]

    def keep_only(self, cells: Array) -> None:
        """Free all others."""
        is_free = np.ones(self._count, bool)
        is_free[cells] = False
        self._free = np.flatnonzero(is_free)
        self._next = 0

    def put(self, cell: int, values: Checked) -> None:
        """Copy values into a cell."""
        for array, value in values.items():
            if type(value) is bytes:
                self.arrays[array][cell] = decoded(self.fields[array], value)
                self._encoded[array, cell] = value
                continue
            self.arrays[array][cell] = value
            if self._encoded:
                self._encoded.pop((array, cell), None)

    def put_many(self, cells: Array, columns: Columns) -> None:
        """Copy each column's values into these cells."""
        for array, column in columns.items():
            if isinstance(column, np.ndarray) and not self._encoded:
                self.arrays[array][cells] = column
            else:
                for cell, value in zip(cells.tolist(), column):
                    self.put(cell, {array: value})

    def blocks(self, array: str, count: int) -> Iterator[slice]:
        """Part this many rows of an array into blocks of a bounded size."""
        rows = math.ceil(_BLOCK_BYTES / max(1, row_bytes(self.fields[array])))
        return (slice(first, first + rows) for first in range(0, count, rows))

    def encoded(self, array: str, cells: Array, encoder: RowEncoder | None) -> StoredRows:
        """Return the values of some cells as a store keeps them."""
        field = self.fields[array]
        rows = self.arrays[array].take(cells, 0)
        if not self._encoded or not is_media(field):
            return to_rows(field, rows, encoder)
        as_given = [self._encoded.get((array, cell), row) for cell, row in zip(cells.tolist(), rows)]
        return to_rows(field, as_given, encoder)

    def _grow(self, wanted: int) -> None:
        count = max(16, self._count * 3 // 2, self._count + wanted)
        for array, old in self.arrays.items():
            larger = self._empty(self.fields[array], count)
            larger[: self._count] = old[: self._count]
            self.arrays[array] = larger
        self._free = np.concatenate([self._free[self._next :], np.arange(self._count, count)])
        self._next = 0
        self._count = count

    def _empty(self, field: Field, count: int) -> Array:
        shape = (count, *field.shape)
        size = count * row_bytes(field)
        if size <= _MEMORY_BYTES or memory_dtype(field).hasobject:
            return np.empty(shape, memory_dtype(field))
        # The file has no name, so a kill leaves nothing behind.
        with (
            files.explained(f"write to {self._folder}", "the step was not added"),
            tempfile.TemporaryFile(dir=self._folder) as file,
        ):
            for written in range(0, size, _BLOCK_BYTES):  # A write through the map would meet a full disk as a SIGBUS.
                file.write(bytes(min(_BLOCK_BYTES, size - written)))
            file.flush()
            return np.asarray(np.memmap(file, field.dtype, "r+", shape=shape))
