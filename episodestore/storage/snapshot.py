"""A store as of one commit: its arrays, its live records and its text."""

import functools
import json
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.arrays.checks import Passed
from episodestore.arrays.choice import reader_for
from episodestore.arrays.raw import RawReader
from episodestore.arrays.reader import Reader, ValueReader
from episodestore.arrays.rows import StoredRows, checksum, steps_of
from episodestore.codecs.resizing import Resizing
from episodestore.codecs.text import CheckedText
from episodestore.errors import CorruptStoreError, StaleSnapshotError, corrupt_store
from episodestore.fields.clock import without_clock
from episodestore.io.folder import Folder
from episodestore.io.retry import retried
from episodestore.storage import table
from episodestore.storage.bounds import in_bounds
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_commit
from episodestore.storage.extent import EPISODES, STEPS, Axis, axis_of, extent, extents, portions_of
from episodestore.storage.names import (
    ABOUT,
    ATTRS,
    KEYS,
    LEDGER,
    TABLE,
    TASKS,
    array_of,
    lengths_of,
    payload_arrays,
    portioned,
)
from episodestore.storage.own_rows import OwnRows, Placed, taken
from episodestore.storage.segments import Segments, parse_attrs
from episodestore.storage.table import Record
from episodestore.storage.whereabouts import Whereabouts
from episodestore.storage.witness import LedgerWitness, Owners, fails_checksum

#: How often a reader starts again if a compaction gets in between.
ATTEMPTS = 20

_BLOCK_RECORDS = 1 << 14
_BLOCK_TEXTS = 4096


class Snapshot:
    """Files are opened on first use, and kept. Values are checked on first touch.

    With `salvage` nothing is checked, and a damaged shard gives the rows that it still has.
    """

    def __init__(self, folder: Folder, commit: Commit, salvage: bool = False) -> None:
        self.folder = folder
        self.commit = commit
        #: All that is stored, the clock too, and the part of that which users see.
        self.signature = commit.signature
        self.fields = without_clock(commit.signature)
        #: The fields that may be missing. Their values are found through `own`.
        self.portioned = portioned(commit.signature)
        #: The pictures that are read at another size than they are stored at. See `ResizedSnapshot`.
        self.resized: dict[str, Resizing] = {}
        self._salvage = salvage
        self._readers: dict[str, Reader] = {}
        self._values: dict[str, ValueReader] = {}
        self._owners: dict[Axis, Owners] = {}
        self._own_rows: dict[str, OwnRows] = {}
        #: The blocks that have been checked, by this snapshot or an earlier one, by the payload array's uid.
        self.passed: dict[int, Passed] = {}

    @classmethod
    def latest(cls, folder: Folder) -> "Snapshot":
        """Return the current state with its table loaded, trying again if a compaction gets in between."""

        def load() -> Snapshot:
            snapshot = cls(folder, read_commit(folder))
            _ = snapshot.records
            return snapshot

        return retried(load, on=StaleSnapshotError, attempts=ATTEMPTS)

    def __reduce__(self) -> tuple[Callable[..., "Snapshot"], tuple[object, ...]]:
        return _restore, (self.folder, self.commit.to_bytes())

    def array(self, name: str) -> Reader:
        """Return the reader of an array, by its name in the commit."""
        if name not in self._readers:
            layout = self.commit.arrays[name]
            reader_type = reader_for(self.folder, layout, whole=name.startswith("episodes/"))
            whereabouts = Whereabouts(self.folder, self.commit, layout)
            witness = self._witness(name)
            reader = reader_type(self.folder, layout, whereabouts, self._salvage, witness)
            if witness:
                if layout.uid in self.passed:
                    reader.passed.inherit(self.passed[layout.uid])
                self.passed[layout.uid] = reader.passed
            self._readers[name] = reader
        return self._readers[name]

    def _witness(self, array: str) -> LedgerWitness | None:
        """Return what checks a payload array by its episodes' checksums."""
        if self._salvage or array not in self._ledger_columns:
            return None
        layout = self.commit.arrays[array]
        # A cycle would keep the files of a snapshot that is no longer used mapped, and their space taken.
        alive = weakref.ref(self)
        revive = functools.partial(Snapshot, self.folder, self.commit)
        axis = axis_of(array, layout.field)
        its_extents = functools.partial(extents, self.signature, array, layout.field)
        column = self._ledger_columns[array]
        return LedgerWitness(array, layout, column, its_extents, lambda: (alive() or revive()).owners(axis))

    @functools.cached_property
    def _ledger_columns(self) -> dict[str, int]:
        return {array: column for column, array in enumerate(payload_arrays(self.signature), table.CHECK)}

    def owners(self, axis: Axis) -> Owners:
        """Return the live episodes that have rows on an axis."""
        if axis not in self._owners:
            having: Array | slice = slice(None)
            if axis in (STEPS, EPISODES):
                firsts = self.records[:, table.START if axis == STEPS else table.SLOT]
            else:
                portions = portions_of(self.signature, axis, self.records.T)
                firsts = portions.start
                having = portions.length > 0
            self._owners[axis] = Owners(self.records[having], self.places[having], self.array(LEDGER), firsts[having])
        return self._owners[axis]

    def inherit_checks(self, older: "Snapshot") -> None:
        """Do not check again the blocks that an earlier snapshot of this store has. Call it before reading."""
        known = older.passed.copy()  # Another thread may be adding to it.
        layouts = [layout for layout in self.commit.arrays.values() if layout.uid in known]
        # Without CRCs, a block has passed only for the episodes that were live, and an undo can bring back others.
        if not all(layout.block_rows for layout in layouts) and not self._only_adds_to(older.commit):
            layouts = [layout for layout in layouts if layout.block_rows]
        self.passed = {layout.uid: known[layout.uid] for layout in layouts}

    def _only_adds_to(self, older: Commit) -> bool:
        """Say whether every record that was written since this commit is of a new episode."""
        ours = self.commit.arrays.get(TABLE)
        theirs = older.arrays[TABLE]
        if ours is None or ours.uid != theirs.uid or self.commit.version < older.version:
            return False
        added = self.history[max(0, theirs.stop - ours.start) :]
        return self.commit.first_id >= older.first_id and bool((added[:, table.ID] >= older.next_id).all())

    def later(self, latest: "Snapshot") -> "Snapshot":
        """Return a later snapshot of the store, to be read as this one is."""
        return latest

    def values(self, name: str) -> ValueReader:
        """Return the reader of a field's values, by the rows of their array."""
        if name not in self._values:
            self._values[name] = self._values_of(name)
        return self._values[name]

    def _values_of(self, name: str) -> ValueReader:
        return self.array(array_of(name, self.signature[name]))

    def field(self, name: str) -> ValueReader:
        """Return `values` for a field that is never missing, whose rows are those of the steps or the slots."""
        assert name not in self.portioned
        return self.values(name)

    def own(self, name: str) -> OwnRows:
        """Return the way to the values of a field that may be missing."""
        if name not in self._own_rows:
            readers = {array: self.array(array) for array in payload_arrays({name: self.signature[name]})}
            self._own_rows[name] = OwnRows(self.signature, name, self.records, readers, self.values(name))
        return self._own_rows[name]

    def positions_at(self, rows: Array) -> Array:
        """Return the position of the live episode that each of these rows of the steps lies in."""
        return self.owners(STEPS).at(rows)

    def placed(self, name: str, rows: Array) -> Placed:
        """Return where a field that may be missing has the values of these rows of the steps."""
        return self.own(name).at_steps(self.positions_at(rows), rows)

    def read(self, name: str, start: int, stop: int) -> Array:
        """Return a field's values at consecutive rows of one episode, which may be a read-only view."""
        if name in self.portioned:
            return self.gather(name, np.arange(start, stop))
        return self.field(name).read(start, stop)

    def gather(self, name: str, rows: Array) -> Array:
        """Return a field's values at rows of any shape, as a new array. One that is missing is zeros."""
        if name in self.portioned:
            return self.own(name).take(self.placed(name, rows).rows)
        return taken(self.field(name), rows)

    def gather_runs(self, name: str, rows: Array, broken: Array) -> Array:
        """Gather rows shaped [n, count] faster, given that all but the `broken` of the n are consecutive."""
        reader = self.field(name)
        values = reader.take_runs(rows) if isinstance(reader, RawReader) else None
        if values is None:
            return self.gather(name, rows)
        values[broken] = self.gather(name, rows[broken])
        return values

    def row_mask(self, name: str, rows: Array) -> Array:
        """Return what is real of a field that has a mask. A ragged one's is shaped [*rows.shape, most rows]."""
        if name in self.portioned:
            return self.own(name).mask(self.placed(name, rows))
        lengths = self.array(lengths_of(name)).take(rows.reshape(-1)).reshape(rows.shape)
        mask: Array = np.arange(self.signature[name].shape[0]) < lengths[..., None]
        return mask

    def blocks(self, array: str, record: Record) -> Iterator[StoredRows]:
        """Yield an episode's part of an array as it is stored, unchecked, a bounded amount at a time."""
        return self.rows_unchecked(array, *extent(array, self.commit.arrays[array].field, record))

    def rows_unchecked(self, array: str, start: int, stop: int) -> Iterator[StoredRows]:
        """Yield rows as they are stored, a bounded amount at a time, for a caller that checks them itself."""
        reader = self.array(array)
        for part in steps_of(start, stop, reader.layout.row_bytes):
            yield reader.stored(*part)

    def checksum(self, array: str, record: Record) -> int:
        """Read an episode's part of an array, and return its CRC."""
        crc = 0
        for rows in self.blocks(array, record):
            crc = checksum(rows, crc)
        return crc

    def check(self, record: Record, checksums: list[int]) -> None:
        """Read a whole episode, and raise unless each array has the CRC that the ledger gives it."""
        for array, expected in zip(payload_arrays(self.signature), checksums):
            self.check_array(array, record, expected)

    def check_array(self, array: str, record: Record, expected: int) -> None:
        if self.checksum(array, record) != expected:
            raise self.fails_checksum(array, record)

    def fails_checksum(self, array: str, record: Record) -> CorruptStoreError:
        return fails_checksum(self.folder.path, array, record.id)

    def sealed(self, array: str, start: int, stop: int) -> Array:
        """Return rows of the table or the ledger, checked."""
        reader = self.array(array)
        assert isinstance(reader, RawReader)
        shard_rows = reader.layout.shard_rows
        joined = reader.joined if stop - start > shard_rows else None
        if joined is None:
            rows = reader.read(start, stop)
        else:
            first = reader.layout.shards.start * shard_rows
            rows = joined[start - first : stop - first]
        intact = table.intact(rows, start)
        if not intact.all():
            raise self.corrupt(f"record {start + intact.argmin()} of {array} is damaged")
        return rows

    @functools.cached_property
    def history(self) -> Array:
        """Every record that is not retired, in the order written."""
        if not self.signature:
            return np.empty((0, len(table.COLUMNS)), np.int64)
        layout = self.commit.arrays[TABLE]
        return self.sealed(TABLE, layout.start, layout.stop)

    @functools.cached_property
    def places(self) -> Array:
        """Where in `history` each live record is."""
        return table.live(self.history, self.commit.first_id)

    @functools.cached_property
    def records(self) -> Array:
        """The live records in order of id. Every row that they point at is committed."""
        in_order = len(self.places) == len(self.history) and (self.places[1:] > self.places[:-1]).all()
        records = self.history if in_order else self.history[self.places]
        for at in range(0, len(records), _BLOCK_RECORDS):
            inside = in_bounds(self.commit, records[at : at + _BLOCK_RECORDS])
            if not inside.all():
                raise self.corrupt(f"episode {records[at + inside.argmin(), table.ID]} points outside the store")
        return records

    def record(self, position: int) -> Record:
        """Return the live record at this position."""
        return table.record_from(self.records[position], self.portioned)

    def ledger(self) -> Array:
        """Return the records of `history`, each with its checksums after the fixed columns."""
        layout = self.commit.arrays[LEDGER]
        return self.sealed(LEDGER, layout.start, layout.stop)

    def checksums(self, position: int) -> list[int]:
        """Return the CRCs of the live episode at this position, one for each payload array."""
        row = self.commit.arrays[LEDGER].start + int(self.places[position])
        checksums: list[int] = self.sealed(LEDGER, row, row + 1)[0, table.checksum_columns(self.portioned)].tolist()
        return checksums

    def texts(self, array: str, start: int, stop: int) -> list[str]:
        """Return consecutive tasks, keys or attrs."""
        texts: list[str] = []
        try:
            for at in range(start, stop, _BLOCK_TEXTS):
                for chunk in self.array(array).stored(at, min(at + _BLOCK_TEXTS, stop)):
                    texts.append(CheckedText.text(chunk or b""))
        except ValueError as error:
            raise self.corrupt(f"row {start + len(texts)} of {array} is damaged ({error})") from None
        return texts

    def text(self, array: str, row: int) -> str | None:
        """Return one task, key or attrs, or None for the row -1."""
        return None if row < 0 else self.texts(array, int(row), int(row) + 1)[0]

    @functools.cached_property
    def tasks(self) -> list[str]:
        return self.texts(TASKS, 0, self.commit.arrays[TASKS].stop) if self.signature else []

    def key(self, row: int) -> str:
        """Return the key that a record points at, which must have one."""
        return self.texts(KEYS, row, row + 1)[0]

    def attrs_text(self, row: int) -> str | None:
        """Return the text that holds a record's attrs and segments."""
        return self.text(ATTRS, row)

    def attrs(self, row: int) -> Attrs:
        """Return the attrs that a record points at."""
        return parse_attrs(self.attrs_text(row))[0]

    def segments(self, row: int) -> Segments:
        """Return the segments that are stored with those attrs."""
        return parse_attrs(self.attrs_text(row))[1] if self.commit.labels else {}

    def about(self) -> Attrs:
        """Return the store's own attrs."""
        return dict(json.loads(self.text(ABOUT, self.commit.arrays[ABOUT].stop - 1) or "{}"))

    def corrupt(self, problem: str) -> CorruptStoreError:
        return corrupt_store(self.folder.path, problem, "run `episodestore verify`, then `repair`")


def _restore(folder: Folder, commit: bytes) -> Snapshot:
    return Snapshot(folder, Commit.from_bytes(commit, folder.path, as_stored=False))
