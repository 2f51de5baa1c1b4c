"""The rows of a buffer's newest episodes, open or ended, in front of a snapshot that has the others."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.raw import RawReader
from episodestore.fields.field import is_media, is_sequential, memory_dtype, row_bytes
from episodestore.replay.spill import Spill
from episodestore.replay.steps import Checked, decoded
from episodestore.storage.draft import Part, RowEncoder, to_rows
from episodestore.storage.names import CONTROL, array_of, lengths_of, payload_arrays
from episodestore.storage.narrowing import Narrowing
from episodestore.storage.snapshot import Snapshot

#: Rows from this number on are pending.
FIRST_ROW = 1 << 60
#: A field that needs more than this goes to a file.
_MEMORY_BYTES = 32 << 20
_BLOCK_BYTES = 8 << 20
_NO_CELL = -1


@dataclasses.dataclass(eq=False, slots=True)
class PendingEpisode:
    id: int
    env: Hashable
    task: str
    #: The per-episode fields, by array.
    values: dict[str, Array]
    #: It has `room` row numbers from `start`.
    room: int
    start: int = 0
    #: Its entry in the episode index.
    entry: int = 0
    length: int = 0
    #: Whether a row with the next observation follows its steps.
    final: bool = False
    #: None while the episode is open.
    ending: int | None = None
    #: The id of the part before, if this is the rest of an episode that was cut.
    continues: int | None = None
    #: Its mark, by the length at which it was to be stored: a second try is recognised, unless steps were added.
    origins: dict[int, int] = dataclasses.field(default_factory=dict)
    #: None unless the last step had large floats that were cast.
    narrowing: Narrowing | None = None


class _Split(NamedTuple):
    """The rows of one read, parted into the snapshot's and the pending ones."""

    rows: Array
    #: All of them, flat. If any is the snapshot's, it stands in for each pending one.
    stored_rows: Array
    #: Where the pending ones are among those, their numbers, and their cells.
    places: Array
    pending_rows: Array
    cells: Array


class PendingRows:
    """An episode here has consecutive row numbers, as in a store, which lead to *cells* that lie anywhere.

    So an episode that outgrows its numbers gets others, and no value moves. Values are kept decoded.
    It is a `RowSource` of the pending rows and the snapshot's together.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.signature = snapshot.fields
        self._spill_folder = snapshot.folder.locate(CONTROL)
        self._fields = payload_arrays(self.signature)
        self._array_of = {name: array_of(name, field) for name, field in self.signature.items()}
        self._cells: dict[str, Array | Spill] = {
            array: np.empty((0, *field.shape), memory_dtype(field))
            for array, field in self._fields.items()
            if not field.per_episode
        }
        self.step_bytes = max(1, sum(row_bytes(self._fields[array]) for array in self._cells))
        self._cell_count = 0
        #: Each row's cell, from FIRST_ROW on.
        self._cell_of = np.full(256, _NO_CELL)
        #: The images that came encoded, by array and cell: the store gets these very bytes.
        self._encoded: dict[tuple[str, int], bytes] = {}
        self._snapshot = snapshot
        self.restart(snapshot, [])

    def restart(self, snapshot: Snapshot, kept: Sequence[PendingEpisode]) -> list[int]:
        """Go on from a newer snapshot with only these episodes, and return their new starts."""
        kept_cells = [self._cells_from(episode.start, episode.room).copy() for episode in kept]
        self._cell_of.fill(_NO_CELL)
        snapshot.inherit_checks(self._snapshot)
        self._snapshot = snapshot
        self._row_count = 0
        starts = [self.place(episode.room) for episode in kept]
        for start, cells in zip(starts, kept_cells):
            self._cells_from(start, len(cells))[:] = cells
        unused = np.setdiff1d(np.arange(self._cell_count), self._cell_of[: self._row_count])
        self._free_cells: list[int] = unused[::-1].tolist()
        #: Each episode's per-episode values, by its start and then by array.
        self.values: dict[int, dict[str, Array]] = {}
        self._last_split: _Split | None = None
        for array, field in self._fields.items():
            reader = snapshot.array(array)
            if isinstance(reader, RawReader) and row_bytes(field):
                reader.joined  # noqa: B018 - The shards cannot be joined once one of them is evicted.
        return starts

    def _cells_from(self, row: int, count: int) -> Array:
        return self._cell_of[row - FIRST_ROW : row - FIRST_ROW + count]

    def place(self, room: int, *, old_start: int = FIRST_ROW, kept: int = 0) -> int:
        """Return the first of `room` new row numbers. The first `kept` lead where those from `old_start` do."""
        start = FIRST_ROW + self._row_count
        self._row_count += room
        if self._row_count > len(self._cell_of):
            self._cell_of = np.concatenate([self._cell_of, np.full(self._row_count, _NO_CELL)])
        if kept:
            self._cells_from(start, kept)[:] = self._cells_from(old_start, kept)
        return start

    def put(self, row: int, values: Checked) -> None:
        """Copy values into a row."""
        cell = self._cell_of.item(row - FIRST_ROW)
        if cell == _NO_CELL:
            if not self._free_cells:
                self._grow()
            cell = self._free_cells.pop()
            self._cell_of[row - FIRST_ROW] = cell
        for array, value in values.items():
            if type(value) is bytes:
                self._cells[array][cell] = decoded(self._fields[array], value)
                self._encoded[array, cell] = value
                continue
            self._cells[array][cell] = value
            if self._encoded:
                self._encoded.pop((array, cell), None)

    def _grow(self) -> None:
        old_count = self._cell_count
        count = max(16, old_count * 2)
        for array, cells in self._cells.items():
            field = self._fields[array]
            if isinstance(cells, Spill):
                cells.grow(count)
            elif count * row_bytes(field) > _MEMORY_BYTES and not cells.dtype.hasobject:
                spill = Spill(field, self._spill_folder, count)
                spill[0] = cells
                self._cells[array] = spill
            else:
                larger = np.empty((count, *field.shape), cells.dtype)
                larger[:old_count] = cells[:old_count]
                self._cells[array] = larger
        self._cell_count = count
        self._free_cells = list(reversed(range(old_count, count)))

    def parts(self, episode: PendingEpisode, length: int, final: bool) -> Iterator[Part]:
        """Yield an episode's first steps and its values as a store keeps them, a bounded amount at a time."""
        for array, cells in self._cells.items():
            field = self._fields[array]
            encoder = RowEncoder(field) if is_sequential(field) else None
            wanted = self._cells_from(episode.start, length + 1 if final and field.observation else length)
            block_rows = math.ceil(_BLOCK_BYTES / max(1, row_bytes(field)))
            for first in range(0, len(wanted), block_rows):
                block = wanted[first : first + block_rows]
                rows = cells.take(block, 0)
                if self._encoded and is_media(field):
                    as_given = [self._encoded.get((array, cell), row) for cell, row in zip(block.tolist(), rows)]
                    yield array, to_rows(field, as_given, encoder)
                else:
                    yield array, to_rows(field, rows, encoder)
        for array, rows in episode.values.items():
            yield array, to_rows(self._fields[array], rows, None)

    def gather(self, name: str, rows: Array) -> Array:
        return self._take(self._array_of[name], rows)

    def row_mask(self, name: str, rows: Array) -> Array:
        mask: Array = np.arange(self.signature[name].shape[0]) < self._take(lengths_of(name), rows)[..., None]
        return mask

    def _take(self, array: str, rows: Array) -> Array:
        split = self._last_split
        if split is None or split.rows is not rows:  # Most fields of a batch are read at the same rows.
            split = self._last_split = self._split(rows)
        values: Array
        if not len(split.places):
            values = self._snapshot.array(array).take(split.stored_rows)
        else:
            if array in self._cells:
                values = self._cells[array].take(split.cells, 0)
            else:
                values = np.concatenate([self.values[start][array] for start in split.pending_rows.tolist()])
            if len(values) < rows.size:
                pending_values = values
                values = self._snapshot.array(array).take(split.stored_rows)
                values[split.places] = pending_values
        return values if rows.ndim == 1 else values.reshape(rows.shape + values.shape[1:])

    def _split(self, rows: Array) -> _Split:
        flat = rows.reshape(-1)
        places = (flat >= FIRST_ROW).nonzero()[0]
        pending_rows = flat.take(places)
        if 0 < len(places) < len(flat):
            flat = flat.copy()
            flat[places] = flat.item(flat.argmin())
        cells = self._cell_of.take(pending_rows - FIRST_ROW)
        return _Split(rows=rows, stored_rows=flat, places=places, pending_rows=pending_rows, cells=cells)
