"""Edits that move no payload. Each is one change, so it happens whole or not at all."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.arrays.encoded import EncodedReader
from episodestore.errors import UsageError
from episodestore.storage import table
from episodestore.storage.change import Change, digest_of
from episodestore.storage.commit import ATTRS, payload_arrays
from episodestore.storage.conform import attrs_to_json, label
from episodestore.store.store import Store
from episodestore.wording import listing


def _chosen(change: Change, ids: int | Iterable[int]) -> list[tuple[Array, list[int]]]:
    """Return a copy of each episode's record, with its checksums."""
    positions = Store(change.base)._positions(np.unique(integers(ids, "ids")))
    return [(change.base.records[at].copy(), change.base.checksums(at)) for at in positions.tolist()]


def delete(change: Change, ids: int | Iterable[int]) -> None:
    for record, checksums in _chosen(change, ids):
        record[table.DELETED] = 1
        change.put(record.tolist(), checksums)


def checked_labels(task: str | None, attrs: Mapping[str, Any] | None, ending: str | None) -> dict[str, Any]:
    """Check `relabel`'s arguments, and return the attrs as they will be stored."""
    if task is None and attrs is None and ending is None:
        raise UsageError("relabel needs task=, attrs= or ending=")
    if ending is not None and ending not in table.ENDINGS:
        raise UsageError(f"an ending is one of {listing(table.ENDINGS)}, got {ending!r:.60}")
    label("" if task is None else task, "the task")
    return dict(json.loads(attrs_to_json(attrs, "relabel") or "{}"))


def relabel(
    change: Change,
    ids: int | Iterable[int],
    task: str | None,
    attrs: Mapping[str, Any] | None,
    ending: str | None = None,
) -> None:
    updates = checked_labels(task, attrs, ending)
    for record, checksums in _chosen(change, ids):
        if task is not None:
            record[table.TASK] = change.task(task)
        if ending is not None:
            record[table.ENDING] = table.ENDINGS.index(ending)
        if updates:
            merged = change.base.attrs(record[table.ATTRS]) | updates
            kept = {name: value for name, value in merged.items() if updates.get(name, True) is not None}
            record[table.ATTRS] = change.text(ATTRS, attrs_to_json(kept, f"episode {record[table.ID]}"))
        change.put(record.tolist(), checksums)


def trim_range(id_: int, length: int, start: int | None, stop: int | None) -> tuple[int, int]:
    """Return the steps that a trim keeps, with no negative numbers, or raise."""
    edges = integers([0 if start is None else start, length if stop is None else stop], "start and stop")
    first, last = np.where(edges < 0, edges + length, edges).tolist()
    if not 0 <= first < last <= length:
        inside = min(first, last) >= 0 and max(first, last) <= length
        remedy = "keep at least one of its steps, or delete it" if inside else f"stay between -{length} and {length}"
        raise UsageError(f"episode {id_} has {length} steps, and cannot be trimmed to {start}:{stop}; {remedy}")
    return first, last


def trim(change: Change, ids: int | Iterable[int], start: int | None, stop: int | None) -> None:
    for record, checksums in _chosen(change, ids):
        _trim(change, record, checksums, start, stop)


def _trim(change: Change, record: Array, checksums: list[int], start: int | None, stop: int | None) -> None:
    base, length = change.base, int(record[table.LENGTH])
    first, last = trim_range(int(record[table.ID]), length, start, stop)
    if last - first == length:
        return
    arrays = payload_arrays(base.signature)
    for array, expected in zip(arrays, checksums):
        base.check(array, record, expected)  # New checksums over damaged rows would hide the damage.
    row = int(record[table.START]) + first
    readers = [base.array(array) for array, field in arrays.items() if field.codec == "video"]
    keyframes = [reader.keyframe_before(row) for reader in readers if isinstance(reader, EncodedReader)]
    record[[table.START, table.LENGTH, table.LEAD]] = row, last - first, row - min(keyframes, default=row)
    if last < length:
        record[table.FINAL] = any(field.observation for field in arrays.values())
        if record[table.ENDING] == table.TERMINATED:
            record[table.ENDING] = table.UNFINISHED
    checksums = [base.checksum(array, record) for array in arrays]
    record[table.DIGEST] = digest_of(arrays, checksums)
    change.put(record.tolist(), checksums)
