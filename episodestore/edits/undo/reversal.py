"""Writing the version in which an edit is taken back."""

from typing import NamedTuple

import numpy as np

from episodestore.edits.copying import copy_rows
from episodestore.edits.restore import bring_back, even_out
from episodestore.edits.undo.choice import choose
from episodestore.edits.undo.merging import (
    ConflictError,
    attrs_taken_back,
    record_taken_back,
    steps_of,
    stored_fields,
    taken_back,
)
from episodestore.errors import UsageError
from episodestore.fields.field import Field, is_sequential
from episodestore.fields.signature import resolve
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.commit import payload_arrays
from episodestore.storage.draft import digest_of
from episodestore.storage.extent import extent
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger, Line
from episodestore.storage.table import Record
from episodestore.storage.versions import Entry
from episodestore.wording import shell_word


def undo(change: Change, version: int | None) -> Entry:
    """Take back the edit that made this version, or else the newest, and return the entry of its last version."""
    history = History(change.base)
    target = choose(history, version)
    entry = target.entry
    change.begin_edit(f"undo version {entry.version} ({entry.summary:.200})", undoes=entry.edit)
    reversal = _Reversal(change)
    try:
        for before, after in target.spans:
            reversal.take_back(*(Ledger(history.snapshot(history.entry(number))) for number in (before, after)))
        reversal.write()
    except ConflictError as conflict:
        path = change.base.folder.path
        raise UsageError(
            f"version {entry.version} of {path} ({entry.summary}) cannot be taken back alone: {conflict}. Undo the "
            f"later edits first, or go back as a whole with `episodestore restore {shell_word(path)} {entry.edit - 1}` "
            f"or writer.restore({entry.edit - 1}), which forgets nothing"
        ) from None
    return entry


class _Outcome(NamedTuple):
    """What becomes of an episode that the edit touched. `record` is None if it goes."""

    record: Record | None
    before: Line | None


class _Reversal:
    """The current state, from which each span of the edit is taken back in memory before anything is written."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._now = Ledger(change.base)
        self._fields = stored_fields(change.base)
        self._about = change.base.about()
        self._outcomes: dict[int, _Outcome] = {}
        #: The versions around the span that changed fields, which are all that can have the arrays to bring back.
        self._before = self._now
        self._after = self._now

    def take_back(self, before: Ledger, after: Ledger) -> None:
        self._about = attrs_taken_back(before.snapshot.about(), after.snapshot.about(), self._about, "the store")
        was, became = stored_fields(before.snapshot), stored_fields(after.snapshot)
        changed_fields = bool(was) and was != became  # A store never goes back to having no fields.
        if changed_fields:
            self._fields = taken_back(was, became, self._fields, "the field {!r}")
            self._before = before
            self._after = after
        ids = before.differing_ids(after)
        only_added = not np.isin(before.ids, ids).any()
        for id_ in ids:
            self._take_back_episode(id_, before.get(id_), after.get(id_), may_be_gone=only_added or changed_fields)

    def _take_back_episode(self, id_: int, before: Line | None, after: Line | None, *, may_be_gone: bool) -> None:
        now = self._record_now(id_)
        if now is None:
            if after is None and before is not None:
                self._outcomes[id_] = _Outcome(record=before.record, before=before)
            elif not may_be_gone:
                raise ConflictError(f"episode {id_} was deleted since")
        elif before is not None and after is not None:
            record = record_taken_back(self._change, before.record, after.record, now)
            self._outcomes[id_] = _Outcome(record=record, before=before)
        elif after is not None:
            if not self._is_as_added(now, after.record):
                raise ConflictError(f"episode {id_}, which it added, was edited since")
            self._outcomes[id_] = _Outcome(record=None, before=None)

    def _is_as_added(self, now: Record, added: Record) -> bool:
        """Fields that were added or dropped since do not count."""
        same_labels = (now.task, now.ending) == (added.task, added.ending) and self._same_attrs(now, added)
        return same_labels and (now.start, now.length) == (added.start, added.length)

    def _same_attrs(self, one: Record, other: Record) -> bool:
        base = self._change.base
        return one.attrs == other.attrs or base.attrs_text(one.attrs) == base.attrs_text(other.attrs)

    def _record_now(self, id_: int) -> Record | None:
        if id_ in self._outcomes:
            return self._outcomes[id_].record
        line = self._now.get(id_)
        return None if line is None else line.record

    def write(self) -> None:
        change = self._change
        change.set_about(self._about)
        if not change.base.signature:
            return
        signature = resolve({name: stored.field for name, stored in self._fields.items()})
        payload = payload_arrays(signature)
        uids = dict(zip(payload, (uid for stored in self._fields.values() for uid in stored.uids)))
        self._check_keys()
        if list(uids.items()) == list(self._now.uids.items()):
            change.arrays.declare(signature)
            change.shorten_table()
            self._delete()
            ids = set(self._outcomes)
        else:
            self._check_nothing_newer_is_dropped(uids)
            bring_back(change.arrays, signature, uids)
            change.restart_table(signature)
            ids = set(self._outcomes).union(self._now.ids.tolist())
        records = [record for record in map(self._record_now, ids) if record is not None]
        for record in sorted(records, key=lambda record: record.start):
            self._put(record, payload, uids)
        even_out(change.arrays, signature)

    def _delete(self) -> None:
        for id_, outcome in self._outcomes.items():
            line = self._now.get(id_)
            if outcome.record is None and line is not None:
                self._change.put(line.record._replace(deleted=1), list(line.checksums.values()))

    def _check_keys(self) -> None:
        """Refuse to bring back an episode whose key another has taken."""
        base = self._change.base
        for id_, outcome in self._outcomes.items():
            if outcome.record is not None and outcome.record.key >= 0 and self._now.get(id_) is None:
                holder = self._change.holder(base.key(outcome.record.key))
                if holder is not None and self._record_now(holder) is not None:
                    raise ConflictError(f"episode {holder} has taken the key of episode {id_} since")

    def _check_nothing_newer_is_dropped(self, uids: dict[str, int]) -> None:
        dropped = [array for array, uid in self._now.uids.items() if array not in uids and uid not in uids.values()]
        newer = np.setdiff1d(self._now.ids, self._after.ids)
        if dropped and len(newer):
            raise ConflictError(f"episode {newer[0]} was added since, with its own {_field_name(dropped[0])!r}")

    def _put(self, record: Record, payload: dict[str, Field], uids: dict[str, int]) -> None:
        outcome = self._outcomes.get(record.id)
        before = outcome.before if outcome else self._before.get(record.id)
        known = [line for line in (before, self._now.get(record.id)) if line is not None]
        checksums = [self._checksum(record, known, array, field, uids[array]) for array, field in payload.items()]
        # A copy's digest is its source's, so it is worked out only for content that no version has had.
        same = (line for line in known if _has_content(line, record, dict(zip(uids.values(), checksums))))
        unchanged = next(same, None) if list(uids) in (list(self._before.uids), list(self._now.uids)) else None
        digest = unchanged.record.digest if unchanged else digest_of(payload, checksums)
        self._change.put(record._replace(digest=digest), checksums, known[0].earlier)

    def _checksum(self, record: Record, known: list[Line], array: str, field: Field, uid: int) -> int:
        """Return the CRC of an episode's rows in the array with this uid. If it is newer than that, copy them in."""
        start, stop = extent(field, record)
        having = [line for line in known if uid in line.checksums]
        for line in having:
            if extent(field, line.record) == (start, stop):
                return line.checksums[uid]
        if having:
            return self._checksum_after_trim(record, having[0], field, uid)
        is_recorded_since = self._after.get(record.id) is None and self._now.get(record.id) is not None
        can_copy = array in self._now.uids and start >= self._change.arrays.stop(array)
        if not is_recorded_since or not can_copy or table.is_part(record.origin):
            raise ConflictError(f"episode {record.id} would lack {_field_name(array)!r}")
        return copy_rows(self._change, array, record, known[-1].checksums[self._now.uids[array]])

    def _checksum_after_trim(self, record: Record, whole: Line, field: Field, uid: int) -> int:
        source = self._before.snapshot
        array = source.commit.names_by_uid().get(uid)
        start, stop = extent(field, record)
        first, last = extent(field, whole.record)
        if array is None or is_sequential(field) or not first <= start <= stop <= last:
            raise ConflictError(f"episode {record.id} was trimmed since")
        source.check_array(array, whole.record, whole.checksums[uid])
        return source.checksum(array, record)


def _has_content(line: Line, record: Record, checksums: dict[int, int]) -> bool:
    return line.checksums == checksums and steps_of(line.record) == steps_of(record)


def _field_name(array: str) -> str:
    return array.partition("/")[2]
