"""Adding, dropping and renaming fields, and setting their kind. The other fields' rows stay where they are.

Each edit has a function that returns the signature after it, or raises; a dry run calls only that.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import KINDS, Field, Kind
from episodestore.fields.signature import Signature, lookup, resolve
from episodestore.storage import held_back, table
from episodestore.storage.change import Change
from episodestore.storage.commit import LEDGER, all_arrays, payload_arrays
from episodestore.storage.conform import conform, conform_steps, count_steps
from episodestore.storage.draft import Part, digest_of, encode
from episodestore.storage.extent import extent, rows_from_start
from episodestore.storage.labels import label
from episodestore.store.episode import Episode, record_of
from episodestore.wording import listing

ValuesOf = Callable[[Episode], object]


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
    lookup(signature, name)
    rest = {other: field for other, field in signature.items() if other != name}
    if all(field.per_episode for field in rest.values()):
        raise SignatureError(f"{name!r} is the only field of the steps, and cannot be dropped")
    return rest


def with_name(signature: Signature, name: str, new_name: str) -> Signature:
    lookup(signature, name)
    _check_new(signature, new_name)
    return resolve({new_name if other == name else other: field for other, field in signature.items()})


def with_kind(signature: Signature, name: str, kind: Kind) -> Signature:
    if kind not in KINDS:
        raise UsageError(f"a kind is one of {listing(KINDS)}, got {kind!r:.60}")
    return signature | {name: dataclasses.replace(lookup(signature, name), kind=kind)}


def add_field(change: Change, name: str, field: Field, fn: ValuesOf) -> None:
    base = change.base
    signature = with_field(base.signature, name, field)
    if not callable(fn):
        raise UsageError(f"fn must be a function from an episode to its values, got a {type(fn).__name__}")
    field = signature[name]
    # The new arrays share their row numbers with the others of their kind. The first per-episode field has no such
    # peer, and gives each episode a slot.
    layouts = [base.commit.arrays[array] for array in payload_arrays(base.signature)]
    peer = next((layout for layout in layouts if layout.field.per_episode == field.per_episode), None)
    arrays = payload_arrays({name: field})
    for array, array_field in arrays.items():
        change.arrays.create(array, array_field, peer.start if peer else 0)
    with held_back.paused(base.folder):
        checksums = _fill(change, name, field, fn, new_slots=peer is None)
    for array in arrays:
        appender = change.arrays.appender(array)
        appender.skip((peer.stop if peer else 0) - appender.stop)
    _redeclare(change, signature, checksums, new_slots=peer is None)


def _fill(change: Change, name: str, field: Field, fn: ValuesOf, *, new_slots: bool) -> dict[str, Array]:
    """Write a new field's values for every episode. Return each of its arrays' column of the ledger."""
    base = change.base
    arrays = payload_arrays({name: field})
    checksums = {array: np.zeros(len(base.history), np.int64) for array in arrays}
    # A replay buffer numbers episodes as they start, so the order of ids need not be that of the rows.
    rows_in_use = base.records[:, table.SLOT if field.per_episode else table.START]
    positions = range(len(base.records)) if new_slots else np.argsort(rows_in_use).tolist()
    for position in positions:
        record = base.record(position)
        parts = computed(name, field, fn, Episode(base, base.records[position]))
        if new_slots:
            record = record._replace(slot=position)
        for array, rows in parts:
            start, stop = extent(arrays[array], record)
            appender = change.arrays.appender(array)
            appender.skip(start - appender.stop)
            if isinstance(rows, list):
                lead = [None] * (stop - start - len(rows))  # A video's, in a trimmed episode.
                rows = [*lead, *rows]
            checksums[array][base.places[position]] = change.write(array, rows, 0)
    return checksums


def computed(name: str, field: Field, fn: ValuesOf, episode: Episode) -> list[Part]:
    """Return a new field's values for one episode, checked and encoded."""
    place = f"episode {episode.id}"
    values = fn(episode)
    if field.per_episode:
        return encode(name, field, [conform(name, field, values, place)], place)
    wanted = rows_from_start(field, record_of(episode))
    got = count_steps({name: values}, place)
    if got != wanted:
        why = " (the last for its final observation; or declare observation=False)" if wanted > len(episode) else ""
        raise SignatureError(f"{place}: {name!r} needs {wanted} values{why}, got {got}")
    return encode(name, field, conform_steps(name, field, values, place), place)


def drop_field(change: Change, name: str) -> None:
    _redeclare(change, without_field(change.base.signature, name), {})


def rename_field(change: Change, name: str, new_name: str) -> None:
    signature = with_name(change.base.signature, name, new_name)
    field = signature[new_name]
    for before, after in zip(payload_arrays({name: field}), payload_arrays({new_name: field})):
        change.arrays.arrays[after] = change.arrays.arrays.pop(before)
    _redeclare(change, signature, {})


def set_kind(change: Change, name: str, kind: Kind) -> None:
    change.arrays.declare(with_kind(change.base.signature, name, kind))


def _redeclare(change: Change, signature: Signature, added: dict[str, Array], new_slots: bool = False) -> None:
    """Set the signature, give the ledger a checksum column for each of its arrays, and renew the records.

    `added` has the columns of new arrays. The others are known by their uid, which a rename keeps.
    """
    base = change.base
    old = base.ledger()
    old_uids = [base.commit.arrays[array].uid for array in payload_arrays(base.signature)]
    kept = dict(zip(old_uids, old[:, table.CHECK : -1].T))
    arrays = payload_arrays(signature)
    columns = [added[array] if array in added else kept[change.arrays.arrays[array].uid] for array in arrays]
    ledger = np.ascontiguousarray(np.column_stack([old[:, : table.CHECK], *columns, old[:, -1]]))
    first_row = base.commit.arrays[LEDGER].start
    change.arrays.create(LEDGER, all_arrays(signature)[LEDGER], first_row)
    change.arrays.appender(LEDGER).append(table.seal(ledger, first_row))
    change.arrays.declare(signature)
    has_observations = any(field.observation for field in signature.values())
    for position, place in enumerate(base.places.tolist()):
        record = table.record_from(ledger[place])
        checksums = ledger[place, table.CHECK : -1].tolist()
        renewed = record._replace(
            digest=digest_of(arrays, checksums),  # Merging and resuming know content by this.
            final=record.final if has_observations else 0,
            slot=position if new_slots else record.slot,
        )
        change.put(renewed, checksums)
