"""Writing the version in which an edit is taken back."""

import numpy as np

from episodestore.aliases import Attrs
from episodestore.edits.restore import bring_back, even_out
from episodestore.edits.undo.choice import choose
from episodestore.edits.undo.merging import (
    ConflictError,
    attrs_taken_back,
    fields_taken_back,
    record_taken_back,
    steps_of,
    stored_fields,
    updated_twice,
)
from episodestore.edits.undo.payload import Lines, Payload, Source, States
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import CLOCK, has_observations, has_step_fields
from episodestore.fields.rates import rate_of, same_rate
from episodestore.fields.signature import Signature, resolve
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.draft import Earlier, digest_of
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger, Line
from episodestore.storage.names import ATTRS, array_of, field_name, payload_arrays, portioned
from episodestore.storage.segments import clashing
from episodestore.storage.table import Record
from episodestore.storage.versions import Entry
from episodestore.wording import shell_word


def undo(change: Change, version: int | None) -> Entry:
    """Take back the edit that made this version, or else the newest, and return the entry of its last version."""
    history = History(change.base)
    target = choose(history, version)
    entry = target.entry
    reversal = _Reversal(change, is_import=entry.summary.startswith("import"))
    try:
        for before, after in target.spans:
            reversal.take_back(*(Ledger(history.snapshot(history.entry(number))) for number in (before, after)))
        # Values that a deleted episode still has from the edit must not come back with it, so that undo is refused.
        is_partial = _keeps_arrays(history, entry) or (bool(entry.partial) and not reversal.missed_an_episode)
        change.begin_edit(f"undo version {entry.version} ({entry.summary:.200})", undoes=entry.edit, partial=is_partial)
        reversal.write()
    except ConflictError as conflict:
        path = change.base.folder.path
        raise UsageError(
            f"version {entry.version} of {path} ({entry.summary}) cannot be taken back alone: {conflict}. Undo the "
            f"later edits first, or go back as a whole with `episodestore restore {shell_word(path)} {entry.edit - 1}` "
            f"or writer.restore({entry.edit - 1}), which forgets nothing"
        ) from None
    return entry


def _keeps_arrays(history: History, entry: Entry) -> bool:
    """Say whether an edit left every field with the arrays that it had."""
    first = history.schema(history.entry(entry.edit - 1))
    last = history.schema(entry)
    return all(first.uids[array] == last.uids.get(array) for array in payload_arrays(first.signature))


def _with_portions(
    episodes: list[Lines], signature: Signature, payload: Payload, sources: dict[str, list[Source]]
) -> list[Lines]:
    arrays = {name: array_of(name, signature[name]) for name in portioned(signature)}
    columns = {name: payload.portions(array, sources[array]) for name, array in arrays.items()}
    records = (
        lines.record._replace(portions={name: column[position] for name, column in columns.items()})
        for position, lines in enumerate(episodes)
    )
    return [lines._replace(record=record) for lines, record in zip(episodes, records)]


class _Reversal:
    """The current state, from which each span of the edit is taken back in memory before anything is written."""

    def __init__(self, change: Change, *, is_import: bool) -> None:
        self._change = change
        self._is_import = is_import
        self._now = Ledger(change.base)
        self._fields = stored_fields(change.base)
        self._updated_twice: set[str] = set()
        self._about = change.base.about()
        #: Whether an episode that the edit changed has been deleted since.
        self.missed_an_episode = False
        #: What becomes of each episode that the edit touched: None if it goes.
        self._outcomes: dict[int, Record | None] = {}
        #: Around the span that changed fields or episodes. An edit's other spans can only have added episodes.
        self._states = States(before=self._now, after=self._now, now=self._now)

    def take_back(self, before: Ledger, after: Ledger) -> None:
        was = stored_fields(before.snapshot)
        became = stored_fields(after.snapshot)
        changed_fields = bool(was) and was != became  # A store never goes back to having no fields.
        ids = before.differing_ids(after)
        if changed_fields and self._is_import and self._newer_than(after):
            # It only widened the fields, and the episodes that were recorded since are stored under those.
            changed_fields = False
            ids = np.setdiff1d(after.ids, before.ids).tolist()
        if changed_fields:
            self._updated_twice = updated_twice(was, became, self._fields)
            clock = {name: stored for name, stored in self._fields.items() if name == CLOCK}
            self._fields = fields_taken_back(was, became, self._fields) | clock  # Episodes since may have times too.
        only_added = not np.isin(before.ids, ids).any()
        if changed_fields or not only_added:
            self._states = States(before=before, after=after, now=self._now)
        for id_ in ids:
            self._take_back_episode(id_, before.get(id_), after.get(id_), may_be_gone=only_added or changed_fields)
        about = attrs_taken_back(before.snapshot.about(), after.snapshot.about(), self._about, "the store")
        # An import can bring attrs, such as the rate, which are then those of the episodes recorded since as well.
        if ids and only_added and self._newer_than(after):
            about = self._about | about
        self._check_rate(about, after)
        self._about = about

    def _newer_than(self, after: Ledger) -> list[int]:
        newer = self._now.ids[self._now.ids >= after.snapshot.commit.next_id]
        return [id_ for id_ in newer.tolist() if id_ not in self._outcomes]

    def _check_rate(self, about: Attrs, after: Ledger) -> None:
        """Refuse to put another rate on the episodes that were recorded under the edit's."""
        rate = rate_of(self._about)
        earlier = rate_of(about)
        if not rate or not earlier or same_rate(rate, earlier):
            return
        for record in filter(None, map(self._now.record, self._newer_than(after))):
            if not rate_of(self._change.base.attrs(record.attrs)):
                raise ConflictError(
                    f"episode {record.id} was recorded since, at {rate:g} fps (if {earlier:g} is right for it too, "
                    f"use `set-attrs` with fps={earlier:g})"
                )

    def _take_back_episode(self, id_: int, before: Line | None, after: Line | None, *, may_be_gone: bool) -> None:
        now = self._record_now(id_)
        if now is None:
            if after is None and before is not None:
                self._outcomes[id_] = before.record
            elif not may_be_gone:
                raise ConflictError(f"episode {id_} was deleted since")
            else:
                self._outcomes[id_] = None
                self.missed_an_episode = True
        elif before is not None and after is not None:
            self._outcomes[id_] = record_taken_back(self._change, before.record, after.record, now)
        elif after is not None:
            if not self._is_as_added(now, after.record):
                raise ConflictError(f"episode {id_}, which it added, was edited since")
            self._outcomes[id_] = None

    def _is_as_added(self, now: Record, added: Record) -> bool:
        """Fields that were added or dropped since do not count."""
        same_labels = (now.task, now.ending) == (added.task, added.ending) and self._same_attrs(now, added)
        return same_labels and (now.start, now.length) == (added.start, added.length)

    def _same_attrs(self, one: Record, other: Record) -> bool:
        base = self._change.base
        return one.attrs == other.attrs or base.attrs_text(one.attrs) == base.attrs_text(other.attrs)

    def _record_now(self, id_: int) -> Record | None:
        return self._outcomes[id_] if id_ in self._outcomes else self._now.record(id_)

    def write(self) -> None:
        change = self._change
        change.set_about(self._about)
        if not change.base.signature:
            return
        signature = self._signature()
        uids = dict(zip(payload_arrays(signature), (uid for stored in self._fields.values() for uid in stored.uids)))
        self._check_keys()
        self._check_labels(signature)
        self._check_nothing_newer_is_dropped(uids)
        keeps_arrays = list(uids.items()) == list(self._now.uids.items())
        payload = Payload(change, self._states, self._outcomes, self._updated_twice)
        episodes = self._episodes(signature, everyone=not keeps_arrays)
        sources = payload.sources(signature, uids, episodes)
        if keeps_arrays and any(payload.absent(array, found) for array, found in sources.items()):
            keeps_arrays = False
            episodes = self._episodes(signature, everyone=True)
            sources = payload.sources(signature, uids, episodes)
        bring_back(change.arrays, signature, uids)
        episodes = _with_portions(episodes, signature, payload, sources)
        columns = [
            payload.place(array, [source._replace(record=lines.record) for source, lines in zip(found, episodes)])
            for array, found in sources.items()
        ]
        even_out(change.arrays, signature)
        if keeps_arrays:
            change.arrays.declare(signature)
            change.shorten_table()
            self._delete()
        else:
            change.restart_table(signature)
        for lines, checksums in zip(episodes, zip(*columns)):
            self._put(lines, dict(zip(uids, checksums)))

    def _signature(self) -> Signature:
        fields = {name: stored.field for name, stored in self._fields.items()}
        if not has_step_fields(fields):
            raise ConflictError("every other field of the steps was dropped since")
        try:
            return resolve(fields)
        except SignatureError as error:
            raise ConflictError(f"its fields do not go with those added since ({error})") from None

    def _episodes(self, signature: Signature, *, everyone: bool) -> list[Lines]:
        """Return the episodes that stay, of those that the edit touched or of all, in order of id."""
        ids = set(self._outcomes).union(self._now.ids.tolist() if everyone else ())
        keeps_final = has_observations(signature)
        episodes = []
        for record in filter(None, map(self._record_now, sorted(ids))):
            record = record if keeps_final else record._replace(final=0)
            episodes.append(Lines(record, self._states.before.get(record.id), self._now.get(record.id)))
        return episodes

    def _delete(self) -> None:
        for id_, record in self._outcomes.items():
            line = self._now.get(id_) if record is None else None
            if line is not None:
                self._change.put(line.record._replace(deleted=1), list(line.checksums.values()))

    def _check_keys(self) -> None:
        """Refuse to bring back an episode whose key another has taken."""
        base = self._change.base
        for id_, record in self._outcomes.items():
            if record is not None and record.key >= 0 and self._now.record(id_) is None:
                holder = self._change.holder(base.key(record.key))
                if holder is not None and self._record_now(holder) is not None:
                    raise ConflictError(f"episode {holder} has taken the key of episode {id_} since")

    def _check_labels(self, signature: Signature) -> None:
        """Refuse to bring back labels under a field that would hide them, or such a field over labels."""
        base = self._change.base
        hidden = set(clashing(signature, base.commit.labels))
        for id_ in set(self._outcomes).union(self._now.ids.tolist()) if hidden else ():
            record = self._record_now(id_)
            # Attrs that this change wrote were checked then.
            if record is not None and record.attrs < base.commit.arrays[ATTRS].stop:
                for name in hidden.intersection(base.segments(record.attrs)):
                    raise ConflictError(f"a field would hide the labels {name!r} of episode {id_}")

    def _check_nothing_newer_is_dropped(self, uids: dict[str, int]) -> None:
        dropped = [array for array, uid in self._now.uids.items() if array not in uids and uid not in uids.values()]
        kept = {field_name(array) for array in uids}
        names = [name for name in map(field_name, dropped) if name not in kept]
        for id_ in np.setdiff1d(self._now.ids, self._states.after.ids).tolist() if names else ():
            record = self._now.record(id_)
            for name in names:
                if record and record.portions.get(name) != table.NOTHING:
                    raise ConflictError(f"episode {id_} was added since, with its own {name!r}")

    def _put(self, lines: Lines, checksums: dict[str, int]) -> None:
        """A copy's digest is its source's, so it is worked out only for content that no version has had."""
        record = lines.record
        known = [
            (ledger, line) for ledger, line in ((self._states.before, lines.before), (self._now, lines.now)) if line
        ]
        for ledger, line in known:
            if dict(zip(ledger.uids, line.checksums.values())) == checksums and steps_of(line.record) == steps_of(
                record
            ):
                digest = line.record.digest
                break
        else:
            digest = digest_of(checksums, list(checksums.values()))
        _, oldest = known[0]
        as_it_came = [Earlier(length=oldest.record.length, digest=oldest.record.digest)] if record.key >= 0 else []
        self._change.put(record._replace(digest=digest), list(checksums.values()), oldest.earlier or as_it_came)
