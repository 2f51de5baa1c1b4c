"""A store as of one commit: its arrays, its live records and its text."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.encoded import EncodedReader
from episodestore.arrays.layout import Layout, Rows, checksum
from episodestore.arrays.raw import RawReader
from episodestore.arrays.reader import Reader
from episodestore.codecs.text import CheckedText
from episodestore.errors import CorruptStoreError, FormatError, StaleSnapshotError
from episodestore.fields.field import Field
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.commit import (
    ABOUT,
    ATTRS,
    KEYS,
    LEDGER,
    TABLE,
    TASKS,
    Commit,
    array_of,
    payload_arrays,
    read_commit,
)

_BLOCK_BYTES = 16 << 20


def extent(field: Field, start: Any, length: Any, final: Any, slot: Any, lead: Any) -> tuple[Any, Any]:
    """Return the range of an array's rows that belong to an episode, or to many. Its checksum covers these."""
    if field.per_episode:
        return slot, slot + 1
    return start - lead * (field.codec == "video"), start + length + final * bool(field.observation)


def rows_of(field: Field, record: Array) -> tuple[int, int]:
    return extent(field, *record[[table.START, table.LENGTH, table.FINAL, table.SLOT, table.LEAD]].tolist())


def _retired(folder: Folder, layout: Layout, shard: int) -> bool:
    try:
        arrays = read_commit(folder).arrays.values()
    except (FormatError, CorruptStoreError) as error:
        return isinstance(error, FormatError)
    return not any((a.uid, a.path) == (layout.uid, layout.path) and shard >= a.shards.start for a in arrays)


class Snapshot:
    """Files are opened on first use, and kept."""

    def __init__(self, folder: Folder, commit: Commit, salvage: bool = False) -> None:
        self.folder, self.commit, self.signature, self._salvage = folder, commit, commit.signature, salvage
        self._readers: dict[str, Reader[Any]] = {}

    @classmethod
    def latest(cls, folder: Folder) -> "Snapshot":
        """Return the current state with its table loaded, trying again if a compaction gets in between."""
        for attempts_left in range(20, -1, -1):
            snapshot = cls(folder, read_commit(folder))
            try:
                snapshot.records  # noqa: B018
                break
            except StaleSnapshotError:
                if not attempts_left:
                    raise
        return snapshot

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.folder, self.commit.to_bytes())

    def array(self, name: str) -> Reader[Any]:
        if name not in self._readers:
            layout = self.commit.arrays[name]
            retired = functools.partial(_retired, self.folder, layout)
            kind: type[Reader[Any]] = RawReader if layout.raw else EncodedReader
            if self.folder.remote:
                from episodestore.arrays.ranged import reader_for

                kind = reader_for(self.folder, layout)
            self._readers[name] = kind(self.folder, layout, retired, self._salvage)
        return self._readers[name]

    def field(self, name: str) -> Reader[Any]:
        return self.array(array_of(name, self.signature[name]))

    def gather(self, name: str, rows: Array) -> Array:
        """Return a field's values at rows of any shape, as a new array."""
        return self.field(name).take(rows.reshape(-1)).reshape(rows.shape + self.signature[name].shape)

    def gather_runs(self, name: str, rows: Array, broken: Array) -> Array:
        """Gather rows shaped [n, count] faster, given that all but the `broken` of the n are consecutive."""
        reader = self.field(name)
        values = reader.take_runs(rows[:, 0], rows.shape[1]) if isinstance(reader, RawReader) else None
        if values is None:
            return self.gather(name, rows)
        values[broken] = self.gather(name, rows[broken])
        return values

    def row_mask(self, name: str, rows: Array) -> Array:
        """Return which rows of a ragged field's blocks are real, shaped [*rows.shape, most rows]."""
        lengths = self.array(f"lengths/{name}").take(rows.reshape(-1)).reshape(rows.shape)
        mask: Array = np.arange(self.signature[name].shape[0]) < lengths[..., None]
        return mask

    def blocks(self, array: str, start: int, stop: int) -> Iterator[Rows]:
        """Yield consecutive rows as they are stored, a bounded amount at a time."""
        reader = self.array(array)
        step = max(1, _BLOCK_BYTES // max(16, reader.layout.row_bytes))
        for at in range(start, stop, step):
            yield reader.stored(at, min(at + step, stop))

    def checksum(self, array: str, record: Array) -> int:
        """Read an episode's part of an array, and return its CRC."""
        crc = 0
        for rows in self.blocks(array, *rows_of(self.commit.arrays[array].field, record)):
            crc = checksum(rows, crc)
        return crc

    def check(self, array: str, record: Array, expected: int) -> None:
        if self.checksum(array, record) != expected:
            raise self.corrupt(f"episode {record[table.ID]}: {array.partition('/')[2]!r} fails its checksum")

    def sealed(self, array: str, start: int, stop: int) -> Array:
        """Return rows of the table or the ledger, checked."""
        reader = self.array(array)
        assert isinstance(reader, RawReader)
        size = reader.layout.shard_rows
        if stop - start > size and (joined := reader.joined) is not None:
            first = reader.layout.shards.start * size
            rows = joined[start - first : stop - first]
        else:
            rows = reader.read(start, stop)
        if not (intact := table.intact(rows, start)).all():
            raise self.corrupt(f"record {start + intact.argmin()} of {array} is damaged")
        return rows

    @functools.cached_property
    def history(self) -> Array:
        """Every record that is not retired, in the order written."""
        if not self.signature:
            return np.empty((0, len(table.COLUMNS)), np.int64)
        return self.sealed(TABLE, self.commit.arrays[TABLE].start, self.commit.arrays[TABLE].stop)

    @functools.cached_property
    def places(self) -> Array:
        """Where in `history` each live record is."""
        return table.live(self.history, self.commit.first_id)

    @functools.cached_property
    def records(self) -> Array:
        """The live records in order of id. Every row that they point at is committed."""
        in_order = len(self.places) == len(self.history) and (self.places[1:] > self.places[:-1]).all()
        records = self.history if in_order else self.history[self.places]
        for at in range(0, len(records), 1 << 14):
            if not (inside := self.in_bounds(records[at : at + (1 << 14)])).all():
                raise self.corrupt(f"episode {records[at + inside.argmin(), table.ID]} points outside the store")
        return records

    def in_bounds(self, records: Array) -> Array:
        """Say for each record whether it is sane and all that it points at is committed."""
        columns, arrays = np.ascontiguousarray(records.T), self.commit.arrays
        inside = np.asarray(((columns[: table.DIGEST] >= -1) & (columns[: table.DIGEST] < 1 << 53)).all(axis=0))
        inside &= (columns[table.LENGTH] > 0) & (columns[table.LEAD] >= 0) & (columns[table.TASK] >= 0)
        inside &= (columns[table.FINAL] >> 1 == 0) & (columns[table.ID] < self.commit.next_id)
        inside &= (columns[table.ENDING] >= table.UNFINISHED) & (columns[table.ENDING] <= table.TRUNCATED)
        spans = columns[[table.START, table.LENGTH, table.FINAL, table.SLOT, table.LEAD]]
        for array, field in payload_arrays(self.signature).items():
            start, stop = extent(field, *spans)
            inside &= (start >= arrays[array].start) & (stop <= arrays[array].stop)
        for column, array in ((table.TASK, TASKS), (table.KEY, KEYS), (table.ATTRS, ATTRS)):
            rows = columns[column]
            inside &= (rows == -1) | ((rows >= arrays[array].start) & (rows < arrays[array].stop))
        return inside

    def ledger(self) -> Array:
        """Return the records of `history`, each with its checksums before the last column."""
        return self.sealed(LEDGER, self.commit.arrays[LEDGER].start, self.commit.arrays[LEDGER].stop)

    def checksums(self, position: int) -> list[int]:
        """Return the CRCs of the live episode at this position, one for each payload array."""
        row = self.commit.arrays[LEDGER].start + int(self.places[position])
        sums: list[int] = self.sealed(LEDGER, row, row + 1)[0, table.CHECK : -1].tolist()
        return sums

    def texts(self, array: str, start: int, stop: int) -> list[str]:
        """Return consecutive tasks, keys or attrs."""
        texts: list[str] = []
        try:
            for at in range(start, stop, 4096):
                chunks = self.array(array).stored(at, min(at + 4096, stop))
                texts += (CheckedText.text(chunk or b"") for chunk in chunks)
        except ValueError as error:
            raise self.corrupt(f"row {start + len(texts)} of {array} is damaged ({error})") from None
        return texts

    def text(self, array: str, row: int) -> str | None:
        return None if row < 0 else self.texts(array, int(row), int(row) + 1)[0]

    @functools.cached_property
    def tasks(self) -> list[str]:
        return self.texts(TASKS, 0, self.commit.arrays[TASKS].stop) if self.signature else []

    def attrs(self, row: int) -> dict[str, Any]:
        return dict(json.loads(self.text(ATTRS, row) or "{}"))

    def about(self) -> dict[str, Any]:
        return dict(json.loads(self.text(ABOUT, self.commit.arrays[ABOUT].stop - 1) or "{}"))

    def corrupt(self, problem: str) -> CorruptStoreError:
        return CorruptStoreError(f"{self.folder.path}: {problem}; run `episodestore verify`, then `repair`")


def _restore(folder: Folder, commit: bytes) -> Snapshot:
    return Snapshot(folder, Commit.from_bytes(commit, folder.path))
