"""Adding, dropping and renaming fields. The other fields' rows stay where they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, lookup, resolve
from episodestore.storage import table
from episodestore.storage.change import Change, digest_of
from episodestore.storage.commit import LEDGER, all_arrays, payload_arrays
from episodestore.storage.conform import conform, conform_steps, count_steps, label
from episodestore.storage.draft import encode
from episodestore.storage.snapshot import rows_of
from episodestore.store.episode import Episode


def _check_new(signature: Signature, name: str) -> None:
    if label(name, "a field's name") in signature:
        raise SignatureError(f"there is a field {name!r} already; drop or rename it first")


def with_field(signature: Signature, name: str, field: Field) -> Signature:
    """Return the signature after `add_field`, or raise. The next two do the same for dropping and renaming."""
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


def add_field(change: Change, name: str, field: Field, fn: Callable[[Episode], Any]) -> None:
    base = change.base
    signature = with_field(base.signature, name, field)
    if not callable(fn):
        raise UsageError(f"fn must be a function from an episode to its values, got a {type(fn).__name__}")
    field = signature[name]
    # The new arrays share their row numbers with the others of their kind.
    peers = [layout for array, layout in base.commit.arrays.items() if array in payload_arrays(base.signature)]
    peer = next((layout for layout in peers if layout.field.per_episode == field.per_episode), None)
    arrays = payload_arrays({name: field})
    for array, spec in arrays.items():
        change.arrays.create(array, spec, peer.start if peer else 0)
    sums = {array: np.zeros(len(base.history), np.int64) for array in arrays}
    # A replay buffer numbers episodes as they start, so the order of ids need not be that of the rows.
    order = np.argsort(base.records[:, table.SLOT if field.per_episode else table.START]).tolist()
    for position in order if peer else range(len(order)):
        record = base.records[position]
        if peer is None:  # The first per-episode field gives each episode a slot.
            record = record.copy()
            record[table.SLOT] = position
        for array, rows in computed(name, field, fn, Episode(base, base.records[position])):
            appender, (start, stop) = change.arrays.appender(array), rows_of(arrays[array], record)
            appender.skip(start - appender.stop)
            if isinstance(rows, list):
                rows = [*[None] * (stop - start - len(rows)), *rows]  # A video's lead.
            sums[array][base.places[position]] = change.write(array, rows, 0)
    for array in arrays:
        change.arrays.appender(array).skip((peer.stop if peer else 0) - change.arrays.appender(array).stop)
    _redeclare(change, signature, sums, new_slots=peer is None)


def computed(name: str, field: Field, fn: Callable[[Episode], Any], episode: Episode) -> list[Any]:
    place, values = f"episode {episode.id}", fn(episode)
    if field.per_episode:
        return encode(name, field, [conform(name, field, values, place)], place)
    wanted = len(episode) + int(episode._record[table.FINAL] and bool(field.observation))
    if (got := count_steps({name: values}, place)) != wanted:
        why = " (the last for its final observation; or declare observation=False)" * (wanted > len(episode))
        raise SignatureError(f"{place}: {name!r} needs {wanted} values{why}, got {got}")
    return encode(name, field, conform_steps(name, field, values, place), place)


def drop_field(change: Change, name: str) -> None:
    _redeclare(change, without_field(change.base.signature, name), {})


def _redeclare(change: Change, signature: Signature, new_sums: dict[str, Array], new_slots: bool = False) -> None:
    """Set the signature, give the ledger a checksum column for each of its arrays, and renew the records.

    `new_sums` has the columns of added arrays. The others are known by their uid, which a rename keeps.
    """
    base, layout, old = change.base, change.base.commit.arrays[LEDGER], change.base.ledger()
    uids = (base.commit.arrays[array].uid for array in payload_arrays(base.signature))
    kept, arrays = dict(zip(uids, old[:, table.CHECK : -1].T)), payload_arrays(signature)
    sums = (new_sums[array] if array in new_sums else kept[change.arrays.arrays[array].uid] for array in arrays)
    ledger = np.column_stack([old[:, : table.CHECK], *sums, old[:, -1]])
    change.arrays.create(LEDGER, all_arrays(signature)[LEDGER], layout.start)
    change.arrays.appender(LEDGER).append(table.seal(ledger := np.ascontiguousarray(ledger), layout.start))
    change.arrays.declare(signature)
    observed = any(field.observation for field in signature.values())
    for position, place in enumerate(base.places.tolist()):
        row = ledger[place].tolist()
        row[table.DIGEST] = digest_of(arrays, row[table.CHECK : -1])  # Merging and resuming know content by this.
        row[table.FINAL] *= observed
        if new_slots:
            row[table.SLOT] = position
        change.put(row, row[table.CHECK : -1])


def rename_field(change: Change, name: str, new_name: str) -> None:
    signature = with_name(change.base.signature, name, new_name)
    field = signature[new_name]
    for before, after in zip(payload_arrays({name: field}), payload_arrays({new_name: field})):
        change.arrays.arrays[after] = change.arrays.arrays.pop(before)
    _redeclare(change, signature, {})
