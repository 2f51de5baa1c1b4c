"""What differs between two versions of a store. The attributes of these records are the keys of `diff --json`.

Both versions must come from one `History`. Then a row's number and an array's uid mean the same in either, whatever
was compacted between them, and an array that both have holds the same values in both.
"""

import dataclasses
import itertools
import json
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs, Json
from episodestore.arrays.rows import checksum
from episodestore.fields.field import Field
from episodestore.inspect.real_values import real_values_differ
from episodestore.storage import table
from episodestore.storage.extent import step_extent
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import TASKS, array_of, payload_arrays
from episodestore.storage.segments import within
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record

_COMPARED = [table.START, table.LENGTH, table.FINAL, table.ENDING, table.TASK, table.ATTRS]


@dataclasses.dataclass
class Changed:
    before: Json
    after: Json


@dataclasses.dataclass
class NamedChange:
    """An attr's values, of which None is absent, or a field's descriptions."""

    name: str
    before: Json
    after: Json


@dataclasses.dataclass
class StepsChange:
    """The lengths, and the number that step 0 of the second version has in the first."""

    before: int
    after: int
    shift: int


@dataclasses.dataclass
class EpisodeChange:
    """`values` and `labels` name those that differ on the steps that both versions have."""

    id: int
    steps: StepsChange | None
    values: list[str]
    task: Changed | None
    ending: Changed | None
    attrs: list[NamedChange]
    labels: list[str]

    def __bool__(self) -> bool:
        return any((self.steps, self.values, self.task, self.ending, self.attrs, self.labels))


@dataclasses.dataclass
class EpisodeChanges:
    added: list[int]
    removed: list[int]
    changed: list[EpisodeChange]


@dataclasses.dataclass
class FieldChanges:
    """`changed` has the fields with another type, codec or kind, and `updated` those with other values."""

    added: list[str]
    dropped: list[str]
    renamed: list[Changed]
    changed: list[NamedChange]
    updated: list[str]


@dataclasses.dataclass
class Diff:
    """It is false if the two versions hold the same."""

    before: int
    after: int
    episodes: EpisodeChanges
    fields: FieldChanges
    attrs: list[NamedChange]

    def __bool__(self) -> bool:
        return any([*vars(self.episodes).values(), *vars(self.fields).values(), self.attrs])


class _Rewritten(NamedTuple):
    """An array of a field that both versions have, under one name but not with the same rows."""

    name: str
    array: str
    field: Field
    #: Its name in the first version. A field that has been made optional had no flags there.
    old_array: str | None


def compare(before: Selection, after: Selection) -> Diff:
    """Compare two versions, or views of them. Values are read only where checksums cannot tell."""
    before.check_whole()
    after.check_whole()
    old = before.snapshot
    new = after.snapshot
    old_names = _old_names(old, new)
    comparison = _EpisodeComparison(old, new, _rewritten(old, new, old_names))
    old_ids = before.column("id")
    new_ids = after.column("id")
    changed = comparison.changes(np.intersect1d(old_ids, new_ids))
    episodes = EpisodeChanges(
        added=np.setdiff1d(new_ids, old_ids).tolist(), removed=np.setdiff1d(old_ids, new_ids).tolist(), changed=changed
    )
    updated = {name for change in changed for name in change.values}
    fields = FieldChanges(
        added=[name for name in new.fields if name not in old_names],
        dropped=[name for name in old.fields if name not in old_names.values()],
        renamed=[Changed(before=old_name, after=name) for name, old_name in old_names.items() if name != old_name],
        changed=_redefined(old, new, old_names),
        updated=[name for name in new.fields if name in updated],
    )
    attrs = _attr_changes(old.about(), new.about())
    return Diff(before=old.commit.version, after=new.commit.version, episodes=episodes, fields=fields, attrs=attrs)


def _uid(snapshot: Snapshot, name: str) -> int:
    return snapshot.commit.arrays[array_of(name, snapshot.signature[name])].uid


def _old_names(old: Snapshot, new: Snapshot) -> dict[str, str]:
    """Return the old name of each field that both versions have. A renamed one is known by its array."""
    by_uid = {_uid(old, name): name for name in old.fields}
    names = {name: by_uid[_uid(new, name)] for name in new.fields if _uid(new, name) in by_uid}
    unclaimed = old.fields.keys() - names.values()
    return {name: names.get(name, name) for name in new.fields if name in names or name in unclaimed}


def _redefined(old: Snapshot, new: Snapshot, old_names: dict[str, str]) -> list[NamedChange]:
    changes = []
    for name, old_name in old_names.items():
        was = old.signature[old_name]
        now = new.signature[name]
        if was != now:
            changes.append(NamedChange(name=name, before=repr(was), after=repr(now)))
        elif was.kind != now.kind:
            changes.append(NamedChange(name=name, before=f"kind {was.kind}", after=f"kind {now.kind}"))
    return changes


def _rewritten(old: Snapshot, new: Snapshot, old_names: dict[str, str]) -> list[_Rewritten]:
    arrays = []
    for name, old_name in old_names.items():
        field = new.signature[name]
        was = old.signature[old_name]
        if _uid(old, old_name) == _uid(new, name) or not _alike_but_for_optional(was, field):
            continue
        old_arrays = {array: array for array in payload_arrays({name: was})}
        old_arrays[array_of(name, field)] = array_of(name, was)
        for array, stored in payload_arrays({name: field}).items():
            arrays.append(_Rewritten(name=name, array=array, field=stored, old_array=old_arrays.get(array)))
    return arrays


def _alike_but_for_optional(was: Field, now: Field) -> bool:
    return dataclasses.replace(was, optional=False) == dataclasses.replace(now, optional=False)


def _attr_changes(before: Attrs, after: Attrs) -> list[NamedChange]:
    changes = []
    for name in before | after:
        # As JSON, NaN equals itself and True is not 1.
        texts = {json.dumps(attrs[name], sort_keys=True) if name in attrs else None for attrs in (before, after)}
        if len(texts) > 1:
            changes.append(NamedChange(name=name, before=before.get(name), after=after.get(name)))
    return changes


def _changed(before: Json, after: Json) -> Changed | None:
    return None if before == after else Changed(before=before, after=after)


class _EpisodeComparison:
    def __init__(self, old: Snapshot, new: Snapshot, rewritten: list[_Rewritten]) -> None:
        self._old = old
        self._new = new
        self._rewritten = rewritten

    def changes(self, ids: Array) -> list[EpisodeChange]:
        """Return the changes of these episodes, which both versions have."""
        old = Ledger(self._old)
        new = Ledger(self._new)
        old_positions = old.ids.searchsorted(ids)
        new_positions = new.ids.searchsorted(ids)
        other_crc = np.zeros((len(ids), len(self._rewritten)), bool)
        for column, rewritten in enumerate(self._rewritten):
            if rewritten.old_array is None:
                before = _checksums_if_all_present(rewritten.field, self._new.records[new_positions])
            else:
                before = _checksums(old, rewritten.old_array)[old_positions]
            other_crc[:, column] = before != _checksums(new, rewritten.array)[new_positions]
        other_record = self._old.records[:, _COMPARED][old_positions] != self._new.records[:, _COMPARED][new_positions]
        changes = []
        for at in np.flatnonzero(other_record.any(axis=1) | other_crc.any(axis=1)).tolist():
            suspects = [array for array, differs in zip(self._rewritten, other_crc[at]) if differs]
            changes.append(
                self._change(self._old.record(old_positions[at]), self._new.record(new_positions[at]), suspects)
            )
        return [change for change in changes if change]

    def _change(self, was: Record, now: Record, suspects: list[_Rewritten]) -> EpisodeChange:
        steps = StepsChange(before=was.length, after=now.length, shift=now.start - was.start)
        has_same_steps = (was.start, was.length) == (now.start, now.length)
        has_same_text = was.attrs == now.attrs
        task = None
        if was.task != now.task:
            task = _changed(self._old.text(TASKS, was.task), self._new.text(TASKS, now.task))
        return EpisodeChange(
            id=now.id,
            steps=None if has_same_steps else steps,
            values=self._other_values(suspects, was, now),
            task=task,
            ending=_changed(table.ENDINGS[was.ending], table.ENDINGS[now.ending]),
            attrs=[] if has_same_text else _attr_changes(self._old.attrs(was.attrs), self._new.attrs(now.attrs)),
            labels=[] if has_same_text else self._other_labels(was, now),
        )

    def _other_values(self, suspects: list[_Rewritten], was: Record, now: Record) -> list[str]:
        names = []
        for name, arrays in itertools.groupby(suspects, lambda suspect: suspect.name):
            if name in now.portions or name in was.portions:
                differs = real_values_differ(self._old, self._new, name, was, now)
            else:
                differs = any(self._has_other_values(suspect, was, now) for suspect in arrays)
            if differs:
                names.append(name)
        return names

    def _has_other_values(self, suspect: _Rewritten, was: Record, now: Record) -> bool:
        """Say whether an episode's checksums differ for more reason than that they cover other steps."""
        field = suspect.field
        if field.per_episode or step_extent(field, was) == step_extent(field, now):
            return True
        start = max(was.start, now.start)
        stop = min(step_extent(field, was)[1], step_extent(field, now)[1])
        shared = now._replace(start=start, length=max(0, stop - start), final=0, lead=0)
        return self._old.checksum(suspect.array, shared) != self._new.checksum(suspect.array, shared)

    def _other_labels(self, was: Record, now: Record) -> list[str]:
        start = max(was.start, now.start)
        stop = min(was.start + was.length, now.start + now.length)
        if start >= stop:
            return []
        before = within(self._old.segments(was.attrs), range(start - was.start, stop - was.start))
        after = within(self._new.segments(now.attrs), range(start - now.start, stop - now.start))
        return [name for name in before | after if before.get(name, []) != after.get(name, [])]


def _checksums_if_all_present(flags: Field, records: Array) -> Array:
    """Return the checksum that each episode's flags have if none of its steps lacks the field."""
    rows = records[:, table.LENGTH] + records[:, table.FINAL] * bool(flags.observation)
    counts, count_of_episode = np.unique(rows, return_inverse=True)
    found = [checksum(np.ones((count, *flags.shape), bool), 0) for count in counts.tolist()]
    return np.asarray(np.array(found, np.int64)[count_of_episode])


def _checksums(ledger: Ledger, array: str) -> Array:
    return ledger.checksums[:, list(ledger.uids).index(array)]
