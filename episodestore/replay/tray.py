"""The rows of a buffer's newest episodes, open or finished, in front of a snapshot that has the others."""

import math
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.raw import RawReader
from episodestore.codecs import codec_for
from episodestore.fields.field import MEDIA_CODECS, Field, memory_dtype, row_bytes
from episodestore.io import files, maps
from episodestore.storage.commit import CONTROL, array_of, payload_arrays
from episodestore.storage.draft import Part, to_rows
from episodestore.storage.snapshot import Snapshot

#: Rows from this number on are the tray's.
TRAY = 1 << 60
_MEMORY_BYTES, _BLOCK_BYTES = 32 << 20, 8 << 20


class _Spill:
    """Rows in a file that has no name, so that they take no private memory and a kill leaves nothing behind."""

    def __init__(self, field: Field, folder: str) -> None:
        self._field, self._folder, self._size = field, folder, row_bytes(field)
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def resize(self, count: int) -> None:
        self._write(count * self._size, b"\0")
        rows = maps.map_file(self._file.fileno())[: count * self._size]
        self.take = rows.view(self._field.dtype).reshape(count, *self._field.shape).take

    def __setitem__(self, cell: int, rows: Any) -> None:
        self._write(cell * self._size, np.ascontiguousarray(rows, self._field.dtype).reshape(-1).view(np.uint8).data)

    def _write(self, offset: int, data: files.Buffer) -> None:
        # A write through the map would meet a full disk as a SIGBUS.
        with files.explained(f"write to {self._folder}", "the step was not added"):
            self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]


class Tray:
    """An episode here has consecutive row numbers, as in a store, which lead to cells that lie anywhere.

    So an episode that outgrows its numbers gets others, and no value moves. Values are kept decoded.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.signature, self._folder = snapshot.signature, snapshot.folder.locate(CONTROL)
        self._fields = payload_arrays(self.signature)
        self._arrays = {name: array_of(name, field) for name, field in self.signature.items()}
        self._cells: dict[str, Any] = {
            array: np.empty((0, *field.shape), memory_dtype(field))
            for array, field in self._fields.items()
            if not field.per_episode
        }
        self.step_bytes = sum(row_bytes(self._fields[array]) for array in self._cells)
        self._count, self._cell_of = 0, np.full(256, -1)
        #: The images that came encoded, by array and cell: the store gets these very bytes.
        self._given: dict[tuple[str, int], bytes] = {}
        self.restart(snapshot, [])

    def restart(self, snapshot: Snapshot, kept: list[tuple[int, int]]) -> list[int]:
        """Go on from a newer snapshot with only these (start, room) spans, and return their new starts."""
        spans = [self._cell_of[start - TRAY : start - TRAY + room].copy() for start, room in kept]
        self._cell_of.fill(-1)
        self._snapshot, self.rows = snapshot, 0
        starts = [self.place(len(cells)) for cells in spans]
        for start, cells in zip(starts, spans):
            self._cell_of[start - TRAY : start - TRAY + len(cells)] = cells
        self._free: list[int] = np.setdiff1d(np.arange(self._count), self._cell_of[: self.rows])[::-1].tolist()
        #: Each episode's per-episode values, by its start and then by array.
        self.values: dict[int, dict[str, Array]] = {}
        self._split: tuple[Any, ...] = (None,)
        for array, field in self._fields.items():
            if isinstance(reader := snapshot.array(array), RawReader) and row_bytes(field):
                reader.joined  # noqa: B018 - The shards cannot be joined once one of them is evicted.
        return starts

    def place(self, room: int, old: int = TRAY, count: int = 0) -> int:
        """Return the first of `room` new row numbers. The first `count` lead where those from `old` do."""
        at, self.rows = self.rows, self.rows + room
        if self.rows > len(self._cell_of):
            self._cell_of = np.concatenate([self._cell_of, np.full(self.rows, -1)])
        self._cell_of[at : at + count] = self._cell_of[old - TRAY : old - TRAY + count]
        return TRAY + at

    def put(self, row: int, values: Mapping[str, Any]) -> None:
        """Copy checked values, by array, into a row."""
        cell = self._cell_of.item(row - TRAY)
        if cell < 0:
            if not self._free:
                self._grow()
            cell = self._cell_of[row - TRAY] = self._free.pop()
        for array, value in values.items():
            if type(value) is bytes:
                self._given[array, cell], value = value, decoded(self._fields[array], value)
            elif self._given:
                self._given.pop((array, cell), None)
            self._cells[array][cell] = value

    def _grow(self) -> None:
        old, count = self._count, max(16, self._count * 2)
        for array, cells in self._cells.items():
            field = self._fields[array]
            if isinstance(cells, _Spill):
                cells.resize(count)
            elif count * row_bytes(field) > _MEMORY_BYTES and not cells.dtype.hasobject:
                spill = _Spill(field, self._folder)
                spill.resize(count)
                spill[0] = cells
                self._cells[array] = spill
            else:
                self._cells[array] = np.empty((count, *field.shape), cells.dtype)
                self._cells[array][:old] = cells[:old]
        self._count, self._free = count, list(range(count - 1, old - 1, -1))

    def parts(self, start: int, length: int, final: bool) -> Iterator[Part]:
        """Yield an episode's steps as a store keeps them, a bounded amount at a time."""
        for array, cells in self._cells.items():
            field = self._fields[array]
            encoder = codec_for(field).encoder() if field.codec == "video" else None
            wanted = self._cell_of[start - TRAY : start - TRAY + length + (final and bool(field.observation))]
            for at in range(0, len(wanted), step := math.ceil(_BLOCK_BYTES / max(1, row_bytes(field)))):
                rows = cells.take(block := wanted[at : at + step], 0)
                if self._given and field.codec in MEDIA_CODECS:
                    rows = [self._given.get((array, cell), row) for cell, row in zip(block.tolist(), rows)]
                yield array, to_rows(field, rows, encoder)

    def gather(self, name: str, rows: Array) -> Array:
        return self._take(self._arrays[name], rows)

    def row_mask(self, name: str, rows: Array) -> Array:
        mask: Array = np.arange(self.signature[name].shape[0]) < self._take(f"lengths/{name}", rows)[..., None]
        return mask

    def _take(self, array: str, rows: Array) -> Array:
        if rows is not self._split[0]:  # Most fields of a batch are read at the same rows.
            flat = rows.reshape(-1)
            places = (flat >= TRAY).nonzero()[0]
            ours = flat.take(places)
            if 0 < len(places) < len(flat):
                flat = flat.copy()
                flat[places] = flat.item(flat.argmin())  # Any row of the snapshot will do, until it is replaced.
            self._split = rows, flat, places, ours, self._cell_of.take(ours - TRAY)
        _, flat, places, ours, cells = self._split
        if len(places):
            if array in self._cells:
                values = self._cells[array].take(cells, 0)
            else:
                values = np.concatenate([self.values[start][array] for start in ours.tolist()])
        if len(places) < len(flat) or not len(flat):
            out: Array = self._snapshot.array(array).take(flat)
            if len(places):
                out[places] = values
        else:
            out = values
        return out if rows.ndim == 1 else out.reshape(rows.shape + out.shape[1:])


def decoded(field: Field, data: bytes) -> Array:
    codec, image = codec_for(field), np.empty(field.shape, field.dtype)
    codec.decode_run([codec.encoder()(data)], [image])
    return image
