"""The rows of a buffer's newest episodes, open or ended, in front of a snapshot that has the others."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.raw import RawReader
from episodestore.fields.field import is_mapped, is_sequential, row_bytes
from episodestore.replay.cells import Cells
from episodestore.replay.ranges import ranges
from episodestore.replay.rows import FIRST_ROW, MixedRows
from episodestore.replay.steps import Checked, Columns
from episodestore.storage.draft import Part, RowEncoder
from episodestore.storage.names import CONTROL, payload_arrays
from episodestore.storage.snapshot import Snapshot


class PendingRows(MixedRows):
    """An episode here has consecutive row numbers, as in a store, which lead to cells that lie anywhere.

    So an episode that outgrows its numbers gets others, and no value moves. Its slot is a cell of `values`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        folder = snapshot.folder.locate(CONTROL)
        fields = payload_arrays(self.signature)
        self.steps = Cells({array: field for array, field in fields.items() if not field.per_episode}, folder)
        self.values = Cells({array: field for array, field in fields.items() if field.per_episode}, folder)
        self.step_bytes = max(1, self.steps.cell_bytes)
        #: Each row's cell, from FIRST_ROW on. It means nothing for a row that has not been put.
        self._cell_of = np.zeros(256, np.int64)
        #: How many row numbers have been given out.
        self.row_count = 0

    def restart(self, snapshot: Snapshot, starts: Array, counts: Array, rooms: Array, slots: Array) -> Array:
        """Go on from a newer snapshot with only these episodes, of `counts` rows, and return their new starts."""
        cells = self._cells(starts, counts)
        self.steps.keep_only(cells)
        self.values.keep_only(slots - FIRST_ROW)
        self.row_count = 0
        new_starts = self.place(rooms)
        self._cell_of[ranges(new_starts - FIRST_ROW, counts)] = cells
        self.turn_to(snapshot)
        for array, field in payload_arrays(self.signature).items():
            reader = snapshot.array(array)
            if isinstance(reader, RawReader) and row_bytes(field):
                reader.joined  # noqa: B018 - The shards cannot be joined once one of them is evicted.
        return new_starts

    def place(self, rooms: Array) -> Array:
        """Return the first of each of these counts of new row numbers."""
        ends = self.row_count + rooms.cumsum()
        self.row_count += int(rooms.sum())
        if self.row_count > len(self._cell_of):
            self._cell_of = np.concatenate([self._cell_of, np.zeros(self.row_count, np.int64)])
        starts: Array = ends - rooms + FIRST_ROW
        return starts

    def lead(self, starts: Array, old_starts: Array, counts: Array) -> None:
        """Let `counts` rows from each start lead where those from the old one do."""
        self._cell_of[ranges(starts - FIRST_ROW, counts)] = self._cells(old_starts, counts)

    def put(self, row: int, values: Checked, *, is_new: bool) -> None:
        """Copy values into a row. One that is not new keeps its others."""
        if is_new:
            self._cell_of[row - FIRST_ROW] = self.steps.claim_one()
        self.steps.put(self._cell_of.item(row - FIRST_ROW), values)

    def put_many(self, rows: Array, columns: Columns, *, is_new: Array) -> None:
        places = rows - FIRST_ROW
        new_places = places[is_new]
        self._cell_of[new_places] = self.steps.claim(len(new_places))
        self.steps.put_many(self._cell_of.take(places), columns)

    def new_slots(self, count: int, values: Columns) -> Array:
        """Return slots that hold these values of the per-episode fields."""
        cells = self.values.claim(count)
        self.values.put_many(cells, values)
        return cells + FIRST_ROW

    def parts(self, starts: Array, slots: Array, lengths: Array, finals: Array) -> Iterator[Part]:
        """Yield these episodes as the parts of a `Bundle`, a bounded amount at a time."""
        sizes = lengths + finals
        cells = self._cells(starts, sizes)
        ends = sizes.cumsum()
        is_filler = np.zeros(len(cells), bool)
        is_filler[ends - 1] = finals
        for array, field in self.steps.fields.items():
            if is_mapped(field):
                for block in self.steps.blocks(array, len(cells)):
                    rows = self.steps.arrays[array].take(cells[block], 0)
                    if not field.observation:
                        rows[is_filler[block]] = 0
                    yield array, rows
            else:
                for own_cells, final in zip(np.split(cells, ends[:-1]), finals.tolist()):
                    yield from self._encoded(array, own_cells, has_filler=final and not field.observation)
        for array, field in self.values.fields.items():
            for some in np.split(slots - FIRST_ROW, 1 if is_mapped(field) else len(slots)):
                yield array, self.values.encoded(array, some, None)

    def _encoded(self, array: str, cells: Array, *, has_filler: bool) -> Iterator[Part]:
        """Yield one episode's rows of an encoded array."""
        field = self.steps.fields[array]
        encoder = RowEncoder(field) if is_sequential(field) else None
        real = cells[:-1] if has_filler else cells
        for block in self.steps.blocks(array, len(real)):
            yield array, self.steps.encoded(array, real[block], encoder)
        if has_filler:
            yield array, [None]

    def pending_values(self, array: str, rows: Array) -> Array:
        if array in self.values.arrays:
            return self.values.arrays[array].take(rows - FIRST_ROW, 0)
        return self.steps.arrays[array].take(self._cell_of.take(rows - FIRST_ROW), 0)

    def _cells(self, starts: Array, counts: Array) -> Array:
        return self._cell_of.take(ranges(starts - FIRST_ROW, counts))
