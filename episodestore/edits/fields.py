"""Changes to the signature: dropping and renaming fields, and setting their kind. No row is written."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from episodestore.aliases import Array
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import has_observations, has_step_fields, without_clock
from episodestore.fields.field import KINDS, Field, Kind
from episodestore.fields.signature import Signature, lookup, resolve
from episodestore.storage.change import Change
from episodestore.storage.draft import Earlier, digest_of
from episodestore.storage.labels import label
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import array_of, field_name, payload_arrays, portioned
from episodestore.storage.segments import clashing
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.step_labels import names_in
from episodestore.storage.table import NOTHING, Portion
from episodestore.wording import listing


def _check_new(signature: Signature, name: str) -> None:
    if label(name, "a field's name") in signature:
        raise SignatureError(f"there is a field {name!r} already; drop or rename it first")


def with_field(signature: Signature, name: str, field: Field) -> Signature:
    if not signature:
        raise UsageError("the store has no signature yet; give the field in the Writer's signature")
    _check_new(signature, name)
    if not isinstance(field, Field):
        raise SignatureError(f"{name!r} must be one episodestore.Field(shape, dtype), got {field!r:.60}")
    return resolve(signature | {name: field})


def without_field(signature: Signature, name: str) -> Signature:
    lookup(without_clock(signature), name)
    rest = {other: field for other, field in signature.items() if other != name}
    if not has_step_fields(rest):
        raise SignatureError(f"{name!r} is the only field of the steps, and cannot be dropped")
    return rest


def with_name(signature: Signature, name: str, new_name: str) -> Signature:
    lookup(without_clock(signature), name)
    _check_new(signature, new_name)
    return resolve({new_name if other == name else other: field for other, field in signature.items()})


def with_kind(signature: Signature, name: str, kind: Kind) -> Signature:
    if kind not in KINDS:
        raise UsageError(f"a kind is one of {listing(KINDS)}, got {kind!r:.60}")
    return signature | {name: dataclasses.replace(lookup(without_clock(signature), name), kind=kind)}


def check_labels_stay(base: Snapshot, signature: Signature, renamed: str | None = None) -> None:
    """Raise if, under the new signature, labels would be hidden or would no longer override the field `renamed`."""
    at_risk = clashing(signature, base.commit.labels) + [name for name in base.commit.labels if name == renamed]
    used = [name for name in names_in(Selection(base)) if name in at_risk] if at_risk else []
    if not used:
        return
    name = used[0]
    removal = f"remove the labels with annotate(id, {name!r}, None, None, None)"
    if name == renamed:
        raise SignatureError(
            f"{name!r} has labels, which would not follow it; {removal}, or copy the text with its labels: "
            f"add_field(new_name, field, lambda episode: episode.with_final({name!r}))"
        )
    raise SignatureError(
        f"{base.folder.path} has labels named {name!r}, which this field would hide: they can override only a text "
        f"for each step. Give the field another name, or first {removal}"
    )


def drop_field(change: Change, name: str) -> None:
    signature = without_field(change.base.signature, name)
    change.begin_edit(f"drop the field {name!r}")
    renew_records(change, signature, {})


def rename_field(change: Change, name: str, new_name: str) -> None:
    signature = with_name(change.base.signature, name, new_name)
    check_labels_stay(change.base, signature, renamed=name)
    field = signature[new_name]
    change.begin_edit(f"rename the field {name!r} to {new_name!r}")
    for before, after in zip(payload_arrays({name: field}), payload_arrays({new_name: field})):
        change.arrays.rename(before, after)
    renew_records(change, signature, {})


def set_kind(change: Change, name: str, kind: Kind) -> None:
    signature = with_kind(change.base.signature, name, kind)
    change.begin_edit(f"set the kind of {name!r} to {kind}")
    change.arrays.declare(signature)


class Written(NamedTuple):
    """What each episode has in a field's new arrays, by position."""

    checksums: dict[str, Array]
    portions: list[Portion]
    #: Whether each episode's slot is now its position.
    new_slots: bool


def renew_records(
    change: Change, signature: Signature, written: Mapping[str, Written], *, same_content: bool = False
) -> None:
    """Set the signature, and put every episode again with a checksum for each of its arrays.

    `written` has the fields whose arrays are new, but for those that no episode has. With `same_content`, no episode's
    digest changes.
    """
    ledger = Ledger(change.base)
    uids = {array: change.arrays.arrays[array].uid for array in payload_arrays(signature)}
    new_checksums = {array: column for rows in written.values() for array, column in rows.checksums.items()}
    new_slots = any(rows.new_slots for rows in written.values())
    old_names = {uid: field_name(array) for array, uid in ledger.uids.items()}
    was_named = {name: old_names.get(uids[array_of(name, signature[name])], "") for name in portioned(signature)}
    keeps_final = has_observations(signature)
    change.restart_table(signature)
    for position, line in enumerate(ledger):
        old = line.record
        checksums = [
            int(new_checksums[array][position]) if array in new_checksums else line.checksums.get(uid, 0)
            for array, uid in uids.items()
        ]
        portions = {
            name: written[name].portions[position] if name in written else old.portions.get(old_name, NOTHING)
            for name, old_name in was_named.items()
        }
        is_same = same_content or (list(uids) == list(ledger.uids) and checksums == list(line.checksums.values()))
        renewed = old._replace(
            digest=old.digest if is_same else digest_of(uids, checksums),  # Merging and resuming know content by this.
            final=old.final if keeps_final else 0,
            slot=position if new_slots else old.slot,
            portions=portions,
        )
        as_it_came = [Earlier(length=old.length, digest=old.digest)] if old.key >= 0 else []
        change.put(renewed, checksums, line.earlier or as_it_came)
