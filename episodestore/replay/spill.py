"""Rows in a file that has no name, so that they take no private memory and a kill leaves nothing behind."""

import tempfile
import weakref

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.fields.field import Field, row_bytes
from episodestore.io import files, maps


class Spill:
    """Stands in for an array of `count` rows, as far as `take` and assignment from a row on."""

    def __init__(self, field: Field, folder: str, count: int) -> None:
        self._field = field
        self._folder = folder
        self._row_bytes = row_bytes(field)
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - It lives as long as this object.
        weakref.finalize(self, self._file.close)
        self.grow(count)

    def grow(self, count: int) -> None:
        size = count * self._row_bytes
        self._write(size, b"\0")
        data = maps.map_file(self._file.fileno())[:size]
        self._rows: Array = data.view(self._field.dtype).reshape(count, *self._field.shape)

    def take(self, rows: Array, axis: int) -> Array:
        return self._rows.take(rows, axis)

    def __setitem__(self, first_row: int, values: ArrayLike) -> None:
        data = np.ascontiguousarray(values, self._field.dtype).reshape(-1).view(np.uint8).data
        self._write(first_row * self._row_bytes, data)

    def _write(self, offset: int, data: files.Buffer) -> None:
        # A write through the map would meet a full disk as a SIGBUS.
        with files.explained(f"write to {self._folder}", "the step was not added"):
            self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]
