"""Finding each episode's values for the version that an undo makes.

Nearly always they are in place. But `update_field` gives a field new arrays, so the values can be spread over two
versions of it. Those that were recorded since are then appended, and otherwise that one field is written anew.
"""

from collections.abc import Collection
from typing import NamedTuple

from episodestore.edits.undo.merging import ConflictError, steps_of
from episodestore.fields.field import Field, is_sequential, may_be_missing
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.change import Change, placed_at
from episodestore.storage.extent import extent, in_slots, step_extent
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger, Line
from episodestore.storage.names import array_of, field_name, payload_arrays
from episodestore.storage.origins import is_part
from episodestore.storage.table import Portion, Record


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
    #: None if it is to lack a field that may be missing.
    uid: int | None

    @property
    def array(self) -> str:
        """The array's name in that version."""
        return next(name for name, uid in self.ledger.uids.items() if uid == self.uid)

    @property
    def portion(self) -> Portion:
        return table.NOTHING if self.uid is None else self.line.record.portions[field_name(self.array)]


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
        found = {}
        for name, field in signature.items():
            arrays = payload_arrays({name: field})
            if not may_be_missing(field):
                for array in arrays:
                    found[array] = [self._source(name, field, array, uids[array], lines) for lines in episodes]
                continue
            of_values = [self._optional_source(signature, uids, name, lines) for lines in episodes]
            for place, array in enumerate(arrays):
                found[array] = [_sibling(source, place) for source in of_values]
        return found

    def _optional_source(self, signature: Signature, uids: dict[str, int], name: str, lines: Lines) -> Source:
        """Return the source of a field's values. An episode that never had the field goes on lacking it."""
        array = array_of(name, signature[name])
        try:
            source = self._source(name, signature[name], array, uids[array], lines)
        except ConflictError:
            pairs = ((self._states.before, lines.before), (self._states.now, lines.now))
            known = [(ledger, line) for ledger, line in pairs if line]
            if not all(_has_only_others(ledger, line, uids, name) for ledger, line in known):
                raise
            return Source(record=lines.record, ledger=known[0][0], line=known[0][1], uid=None)
        return source if source.portion.length else source._replace(uid=None)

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
        elif is_part(lines.record.origin):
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
            if now is None or (is_part(now.record.origin) and steps_of(now.record) != steps_of(after.record)):
                raise ConflictError(f"episode {id_} was split or deleted since")
        self._splits_checked.add(name)

    def absent(self, array: str, sources: list[Source]) -> set[int]:
        """Return the positions of the episodes whose rows are not in their place in the array of this name."""
        layout = self._change.arrays.arrays[array]
        return {
            position
            for position, source in enumerate(sources)
            if source.uid is not None
            and (source.uid != layout.uid or (in_slots(layout.field) and source.line.record.slot != source.record.slot))
        }

    def portions(self, array: str, sources: list[Source]) -> list[Portion]:
        """Return where each episode's values will be in a field's own array: where they are, or else at its end."""
        next_row = self._change.arrays.stop(array)
        portions = [source.portion for source in sources]
        for position in sorted(self.absent(array, sources)):
            portions[position] = placed_at(portions[position], next_row)
            next_row = portions[position].stop
        return portions

    def place(self, array: str, sources: list[Source]) -> list[int]:
        """Have these episodes' rows in the array of this name, and return their checksums."""
        arrays = self._change.arrays
        layout = arrays.arrays[array]
        starts = [extent(array, layout.field, source.record)[0] for source in sources]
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
        if source.uid is None:
            return 0
        record = source.record
        field = self._change.arrays.arrays[array].field
        whole = source.line.record
        wanted = record._replace(slot=whole.slot, portions=whole.portions)
        its_name = source.array
        if not copy and extent(its_name, field, wanted) == extent(its_name, field, whole):
            return source.line.checksums[source.uid]
        snapshot = source.ledger.snapshot
        snapshot.check_array(its_name, whole, source.line.checksums[source.uid])  # A new checksum would hide damage.
        if not copy:
            return snapshot.checksum(its_name, wanted)
        appender = self._change.arrays.appender(array)
        gap = extent(array, field, record)[0] - appender.stop
        if gap < 0:
            raise ConflictError(f"the place of episode {record.id} in {array} was taken since")
        appender.skip(gap)
        crc = 0
        for rows in snapshot.blocks(its_name, wanted):
            crc = self._change.write(array, rows, crc)
        return crc


def _sibling(source: Source, place: int) -> Source:
    """Return the source of the array at this place among a field's, given that of its values."""
    if source.uid is None:
        return source
    name = field_name(source.array)
    arrays = list(payload_arrays({name: source.ledger.snapshot.signature[name]}))
    return source._replace(uid=source.ledger.uids[arrays[place]])


def _has_only_others(ledger: Ledger, line: Line, uids: dict[str, int], name: str) -> bool:
    """Say whether all that an episode has in a version is known to belong to other fields, of those with `uids`."""
    others = {array: uid for array, uid in uids.items() if field_name(array) != name}
    for array, uid in ledger.uids.items():
        has_it = line.record.portions.get(field_name(array)) != table.NOTHING
        if has_it and array not in others and uid not in others.values():
            return False
    return True


def _rows_of(record: Record) -> tuple[int, ...]:
    return *steps_of(record), record.slot


def _covers(field: Field, whole: Record, record: Record) -> bool:
    """Say whether an episode's rows are among those that it had. A video must begin where it did, for its keyframes."""
    if field.per_episode or steps_of(whole) == steps_of(record):
        return True
    if may_be_missing(field):
        return False
    start, stop = step_extent(field, record)
    first, last = step_extent(field, whole)
    if is_sequential(field) and (start != first or record.start < whole.start):
        return False
    return first <= start <= stop <= last


def _values(ledger: Ledger, name: str, id_: int) -> list[int] | None:
    """Return what tells an episode's values of a field from others, if that version has both."""
    line = ledger.get(id_)
    field = ledger.snapshot.signature.get(name)
    if line is None or field is None or line.record.portions.get(name) == table.NOTHING:
        return None
    checksums = [line.checksums[ledger.uids[array]] for array in payload_arrays({name: field})]
    return [*checksums, line.record.start] if is_sequential(field) else checksums  # A trim can leave a video's rows.
