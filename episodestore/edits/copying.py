"""Stored episodes as drafts, for merging, splitting and repair. Rows are copied as they are, and checked."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows
from episodestore.fields.field import Field, is_sequential, may_be_missing, row_bytes
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.draft import Draft, Part, RowEncoder, to_rows
from episodestore.storage.extent import first_row, rows_from_start
from episodestore.storage.ledger import earlier_of
from episodestore.storage.names import ATTRS, KEYS, array_of, payload_arrays, present_of
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Portion, Record

_RECODED_BYTES = 64 << 20


class FieldRows(NamedTuple):
    """All that one episode has of one field. The portion counts only if the field may be missing."""

    parts: Iterable[Part] = ()
    portion: Portion = table.NOTHING


def copy_of(
    source: Snapshot, record: Record, checksums: list[int], signature: Signature, recode: Collection[str] = ()
) -> Draft:
    """Return an episode as a draft of `signature`, without its text. The fields in `recode` are encoded anew."""
    targets = {name: signature[name] for name in source.signature}
    keeps_video = any(
        is_sequential(field) and name not in recode and not may_be_missing(field) for name, field in targets.items()
    )
    lead = record.lead if keeps_video else 0
    fields = {
        name: FieldCopy(source, name, record, target).rows(recode=name in recode, lead=lead)
        for name, target in targets.items()
    }

    def parts() -> Iterator[Part]:
        for rows in fields.values():
            yield from rows.parts
        source.check(record, checksums)  # Copying gives the rows new checksums, which would hide any damage.

    return Draft(
        signature=signature,
        parts=parts(),
        length=record.length,
        final=bool(record.final),
        ending=record.ending,
        lead=lead,
        digest=record.digest,
        origin=record.origin,
        portions={name: rows.portion for name, rows in fields.items() if rows.portion.length},
    )


class FieldCopy:
    """One episode's values of a field, on their way to `target`, which may have another codec or be optional."""

    def __init__(self, source: Snapshot, name: str, record: Record, target: Field) -> None:
        self._source = source
        self._name = name
        self._record = record
        self._field = source.signature[name]
        self._target = target

    def rows(self, *, recode: bool = False, lead: int = 0) -> FieldRows:
        """Return the rows, unchecked. `lead` is the copy's, which a video that is encoded anew must leave free."""
        if not may_be_missing(self._target):
            return FieldRows(parts=self._parts(recode, lead))
        portion = self._portion()
        if not portion.length:
            return FieldRows()
        return FieldRows(parts=self._parts(recode, lead=0), portion=portion._replace(lead=0) if recode else portion)

    def _portion(self) -> Portion:
        if may_be_missing(self._field):
            return self._record.portions[self._name]
        if self._field.per_episode:
            return Portion(length=1)
        lead = self._record.lead if is_sequential(self._field) else 0
        return Portion(length=rows_from_start(self._field, self._record), lead=lead)

    def _parts(self, recode: bool, lead: int) -> Iterator[Part]:
        name = self._name
        for array, field in payload_arrays({name: self._target}).items():
            blocks: Iterable[StoredRows]
            if array == array_of(name, self._target):
                values = array_of(name, self._field)
                blocks = self._recoded(lead) if recode else self._source.blocks(values, self._record)
            elif array == present_of(name) and self._field.optional != self._target.optional:
                blocks = [self._presence(field.shape)]
            else:
                blocks = self._source.blocks(array, self._record)
            yield from ((array, rows) for rows in blocks)

    def _presence(self, shape: tuple[int, ...]) -> Array:
        """Return the flags of a field that has become optional, or optional by entry."""
        rows = self._record.start + np.arange(rows_from_start(self._field, self._record))
        present = np.ones((len(rows), *shape), bool)
        if self._field.optional:
            present[~self._source.row_mask(self._name, rows)] = False
        return present

    def _recoded(self, lead: int) -> Iterator[StoredRows]:
        if is_sequential(self._target):
            yield [None] * lead
        encoder = RowEncoder(self._target)
        field = self._field
        record = self._record
        if field.stream:
            start = record.portions[self._name].start
            stop = record.portions[self._name].stop
        else:
            start = first_row(field, record)
            stop = start + (1 if field.per_episode else rows_from_start(field, record))
        step = max(1, _RECODED_BYTES // row_bytes(self._target))
        for at in range(start, stop, step):
            yield to_rows(self._target, self._values(at, min(at + step, stop)), encoder)

    def _values(self, start: int, stop: int) -> Array | list[Array | None]:
        source = self._source
        if self._field.stream:
            return source.own(self._name).values.read(start, stop)
        values = source.read(self._name, start, stop)
        if not self._field.optional:
            return values
        rows = source.placed(self._name, np.arange(start, stop)).rows
        return [None if row == NO_ROW else values[at, ...] for at, row in enumerate(rows.tolist())]


def copies(episodes: Selection, signature: Signature, recode: Collection[str] = ()) -> Iterator[Draft]:
    """Yield each episode as a draft, with its task, key and attrs."""
    source = episodes.snapshot
    earlier = earlier_of(source)
    for position in episodes.snapshot_positions.tolist():
        record = source.record(position)
        draft = copy_of(source, record, source.checksums(position), signature, recode)
        draft.task = source.tasks[record.task]
        draft.key = source.text(KEYS, record.key)
        draft.attrs = source.text(ATTRS, record.attrs)
        draft.earlier = earlier.get(record.id, ())
        yield draft


def checked_copy(source: Snapshot, name: str, position: int, target: Field) -> FieldRows:
    """Return a live episode's rows of one field, for that field's successor in the same store."""
    record = source.record(position)
    checksums = dict(zip(payload_arrays(source.signature), source.checksums(position)))
    for array in payload_arrays({name: source.signature[name]}):
        source.check_array(array, record, checksums[array])
    return FieldCopy(source, name, record, target).rows()
