"""The rule of an undo: what the edit changed goes back, unless something later has changed it again."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from episodestore.aliases import Attrs
from episodestore.fields.field import Field, Kind
from episodestore.storage.change import Change
from episodestore.storage.names import ATTRS, payload_arrays
from episodestore.storage.segments import attrs_text
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record

T = TypeVar("T")

#: The columns of a record that change together, by what a message calls them.
_ASPECTS = {
    "steps": ("start", "length", "final", "lead"),
    "ending": ("ending",),
    "task": ("task",),
    "key": ("key",),
    "values": ("slot",),
    "origin": ("origin",),
}


class ConflictError(Exception):
    """A later commit depends on the edit. The text says how."""


def taken_back(before: Mapping[str, T], after: Mapping[str, T], now: Mapping[str, T], what: str) -> dict[str, T]:
    """Return `now` without the change from `before` to `after`. `what` has a {} for a name."""
    if list(now.items()) == list(after.items()):
        return dict(before)
    result = dict(now)
    for name in {**before, **after}:
        if before.get(name) in (after.get(name), now.get(name)):
            continue
        if now.get(name) != after.get(name):
            raise ConflictError(f"{what.format(name)} changed since")
        if name in before:
            result[name] = before[name]
        else:
            del result[name]
    return result


def attrs_taken_back(before: Attrs, after: Attrs, now: Attrs, owner: str) -> Attrs:
    # As JSON, NaN equals itself and True is not 1.
    texts = ({name: json.dumps(value) for name, value in attrs.items()} for attrs in (before, after, now))
    merged = taken_back(next(texts), next(texts), next(texts), f"the attr {{!r}} of {owner}")
    return {name: json.loads(text) for name, text in merged.items()}


class StoredField(NamedTuple):
    """A field with the uids of its arrays. Fields that differ only in their kind are equal, so that stands apart."""

    field: Field
    kind: Kind | None
    uids: tuple[int, ...]


def stored_fields(snapshot: Snapshot) -> dict[str, StoredField]:
    fields = {}
    for name, field in snapshot.signature.items():
        uids = tuple(snapshot.commit.arrays[array].uid for array in payload_arrays({name: field}))
        fields[name] = StoredField(field=field, kind=field.kind, uids=uids)
    return fields


Fields = dict[str, StoredField]


def updated_twice(before: Fields, after: Fields, now: Fields) -> set[str]:
    """Return the fields that got other values in the edit, and others again since. They go back episode by episode."""
    shared = before.keys() & after.keys() & now.keys()
    same = (name for name in shared if before[name].field == after[name].field == now[name].field)
    return {name for name in same if len({fields[name].uids for fields in (before, after, now)}) == 3}


def fields_taken_back(before: Fields, after: Fields, now: Fields) -> Fields:
    before = before | {name: after[name] for name in updated_twice(before, after, now)}
    names_after = {stored.uids: name for name, stored in after.items()}
    for name, stored in before.items():
        new_name = names_after.get(stored.uids, name)
        if new_name not in now and new_name != name and now.get(name) != stored:
            raise ConflictError(f"the field {new_name!r} was dropped or renamed since")
    fields = taken_back(before, after, now, "the field {!r}")
    # Where a field was renamed since, the old name is free, but its arrays are not.
    owners: dict[int, str] = {}
    for name, stored in fields.items():
        if any(owners.setdefault(uid, name) != name for uid in stored.uids):
            raise ConflictError(f"the field {name!r} has another name since")
    gone = [stored.uids for name, stored in after.items() if name not in before and name not in now]
    if any(uids[0] in owners and uids not in (stored.uids for stored in before.values()) for uids in gone):
        raise ConflictError("the field that it added was renamed since")
    return fields


def record_taken_back(change: Change, before: Record, after: Record, now: Record) -> Record:
    """Return an episode's record, with the digest that it has now. New attrs are written if they are needed."""
    owner = f"episode {now.id}"
    merged = taken_back(_aspects(before), _aspects(after), _aspects(now), f"the {{}} of {owner}")
    columns: dict[str, Any] = {
        column: value for aspect, values in merged.items() for column, value in zip(_ASPECTS[aspect], values)
    }
    if now.attrs == after.attrs and steps_of(now) == steps_of(after):
        return now._replace(**columns, attrs=before.attrs)
    base = change.base
    was, became, labels = (base.segments(record.attrs) for record in (before, after, now))
    # Labels count from the first step, so neither can go back under a later change to the other.
    if steps_of(before) != steps_of(after) and labels != became:
        raise ConflictError(f"the labels of {owner} changed since")
    if was != became and steps_of(now) != steps_of(after):
        raise ConflictError(f"the steps of {owner} changed since")
    if before.attrs == after.attrs:
        return now._replace(**columns)
    attrs = attrs_taken_back(base.attrs(before.attrs), base.attrs(after.attrs), base.attrs(now.attrs), owner)
    labels = taken_back(was, became, labels, f"the {{!r}} labels of {owner}")
    return now._replace(**columns, attrs=change.text(ATTRS, attrs_text(attrs, labels, owner)))


def _aspects(record: Record) -> dict[str, tuple[int, ...]]:
    return {aspect: tuple(getattr(record, column) for column in columns) for aspect, columns in _ASPECTS.items()}


def steps_of(record: Record) -> tuple[int, ...]:
    return record.start, record.length, record.final, record.lead
