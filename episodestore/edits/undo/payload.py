"""Finding each episode's values for the version that an undo makes.

Nearly always they are in place. But `update_field` gives a field new arrays, so the values can be spread over two
versions of it. Those that were recorded since are then appended, and otherwise that one field is written anew.
"""

from collections.abc import Collection
from typing import NamedTuple

from episodestore.edits.undo.merging import ConflictError, steps_of
from episodestore.fields.field import Field, is_sequential
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.extent import extent
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger, Line
from episodestore.storage.names import array_of, payload_arrays
from episodestore.storage.table import Record


class States(NamedTuple):
    """The store around the edit, and now."""

    before: Ledger
    after: Ledger
    now: Ledger


class Lines(NamedTuple):
    """An episode as it is to be, and as it was before the edit and is now."""

    record: Record
    before: Line | None
    now: Line | None


class Source(NamedTuple):
    """An episode as it is to be, and the version, the line and the array that have its values."""

    record: Record
    ledger: Ledger
    line: Line
    uid: int


class Payload:
    """`touched` are the episodes that the edit changed. The fields in `updated_twice` were updated by it, and since."""

    def __init__(self, change: Change, states: States, touched: Collection[int], updated_twice: set[str]) -> None:
        self._change = change
        self._states = states
        self._touched = touched
        self._updated_twice = updated_twice
        self._independent: set[str] = set()
        self._splits_checked: set[str] = set()

    def sources(self, signature: Signature, uids: dict[str, int], episodes: list[Lines]) -> dict[str, list[Source]]:
        """Return where each episode's rows of each array are, or raise if some are nowhere."""
        return {
            array: [self._source(name, field, array, uids[array], lines) for lines in episodes]
            for name, field in signature.items()
            for array in payload_arrays({name: field})
        }

    def _source(self, name: str, field: Field, array: str, uid: int, lines: Lines) -> Source:
        states = self._states
        id_ = lines.record.id
        if name not in self._updated_twice or not self._edit_changed(name, id_):
            choices = [(states.before, lines.before), (states.now, lines.now)]
            if lines.now and _rows_of(lines.now.record) == _rows_of(lines.record):
                choices.reverse()  # Its checksum is known without reading.
            for ledger, line in choices:
                if line and uid in line.checksums and _covers(field, line.record, lines.record):
                    return Source(record=lines.record, ledger=ledger, line=line, uid=uid)
        is_from_before = lines.before is not None and self._edit_changed(name, id_)
        ledger = states.before if is_from_before else states.now
        line = lines.before if is_from_before else lines.now
        if line is None or ledger.snapshot.signature.get(name) != field:
            raise ConflictError(f"episode {id_} would lack {name!r}")
        if not _covers(field, line.record, lines.record):
            raise ConflictError(f"episode {id_} was trimmed since")
        if is_from_before:
            self._check_independent(name)
        elif table.is_part(lines.record.origin):
            self._check_not_split(name)
        return Source(record=lines.record, ledger=ledger, line=line, uid=ledger.uids[array])

    def _edit_changed(self, name: str, id_: int) -> bool:
        return id_ in self._touched and _values(self._states.before, name, id_) != _values(
            self._states.after, name, id_
        )

    def _check_independent(self, name: str) -> None:
        """Raise unless the field was since updated only in chosen episodes, none of which the edit changed."""
        if name in self._independent:
            return
        _, after, now = self._states
        history = History(now.snapshot)
        array = array_of(name, self._states.before.snapshot.signature[name])
        uid = after.uids.get(array)
        for entry in history:
            if entry.version > after.snapshot.commit.version and history.schema(entry).uids.get(array) != uid:
                if not entry.partial:
                    raise ConflictError(f"the field {name!r} changed since")
                uid = history.schema(entry).uids.get(array)
        for id_ in self._touched:
            if now.get(id_) and self._edit_changed(name, id_) and _values(now, name, id_) != _values(after, name, id_):
                raise ConflictError(f"{name!r} of episode {id_} changed since")
        self._independent.add(name)

    def _check_not_split(self, name: str) -> None:
        """Raise if values that the edit wrote may have been copied into the parts of a split."""
        if name in self._splits_checked:
            return
        for id_ in self._touched:
            after = self._states.after.get(id_)
            now = self._states.now.get(id_)
            if after is None or not self._edit_changed(name, id_):
                continue
            if now is None or (table.is_part(now.record.origin) and steps_of(now.record) != steps_of(after.record)):
                raise ConflictError(f"episode {id_} was split or deleted since")
        self._splits_checked.add(name)

    def absent(self, array: str, sources: list[Source]) -> set[int]:
        """Return the positions of the episodes whose rows are not in their place in the array of this name."""
        layout = self._change.arrays.arrays[array]
        return {
            position
            for position, source in enumerate(sources)
            if source.uid != layout.uid or (layout.field.per_episode and source.line.record.slot != source.record.slot)
        }

    def place(self, array: str, sources: list[Source]) -> list[int]:
        """Have these episodes' rows in the array of this name, and return their checksums."""
        arrays = self._change.arrays
        layout = arrays.arrays[array]
        starts = [extent(layout.field, source.record)[0] for source in sources]
        absent = self.absent(array, sources)
        if any(starts[position] < layout.stop for position in absent):
            arrays.set_aside(array)
            arrays.create(array, layout.field, min(layout.start, *starts))
            absent = set(range(len(sources)))
        checksums = [0] * len(sources)
        for position in sorted(range(len(sources)), key=starts.__getitem__):
            checksums[position] = self._checksum(array, sources[position], copy=position in absent)
        return checksums

    def _checksum(self, array: str, source: Source, *, copy: bool) -> int:
        record = source.record
        field = self._change.arrays.arrays[array].field
        whole = source.line.record
        wanted = record._replace(slot=whole.slot)
        if not copy and extent(field, wanted) == extent(field, whole):
            return source.line.checksums[source.uid]
        snapshot = source.ledger.snapshot
        its_name = next(name for name, uid in source.ledger.uids.items() if uid == source.uid)
        snapshot.check_array(its_name, whole, source.line.checksums[source.uid])  # A new checksum would hide damage.
        if not copy:
            return snapshot.checksum(its_name, wanted)
        appender = self._change.arrays.appender(array)
        gap = extent(field, record)[0] - appender.stop
        if gap < 0:
            raise ConflictError(f"the place of episode {record.id} in {array} was taken since")
        appender.skip(gap)
        crc = 0
        for rows in snapshot.blocks(its_name, wanted):
            crc = self._change.write(array, rows, crc)
        return crc


def _rows_of(record: Record) -> tuple[int, ...]:
    return *steps_of(record), record.slot


def _covers(field: Field, whole: Record, record: Record) -> bool:
    """Say whether an episode's rows are among those that it had. A video must begin where it did, for its keyframes."""
    if field.per_episode or steps_of(whole) == steps_of(record):
        return True
    start, stop = extent(field, record)
    first, last = extent(field, whole)
    if is_sequential(field) and (start != first or record.start < whole.start):
        return False
    return first <= start <= stop <= last


def _values(ledger: Ledger, name: str, id_: int) -> list[int] | None:
    """Return what tells an episode's values of a field from others, if that version has both."""
    line = ledger.get(id_)
    field = ledger.snapshot.signature.get(name)
    if line is None or field is None:
        return None
    checksums = [line.checksums[ledger.uids[array]] for array in payload_arrays({name: field})]
    return [*checksums, line.record.start] if is_sequential(field) else checksums  # A trim can leave a video's rows.
