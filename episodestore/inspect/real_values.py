"""Comparing two versions of a field that may be missing. A trim or a copy changes its checksums, so values are read."""

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import real_entries
from episodestore.fields.field import row_bytes
from episodestore.inspect.series import rows_per_block
from episodestore.storage.extent import first_row, rows_from_start
from episodestore.storage.portions import cut_portion
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record


def real_values_differ(old: Snapshot, new: Snapshot, name: str, was: Record, now: Record) -> bool:
    """Say whether an episode has other values, masks or readings on the steps that both versions have."""
    field = new.signature[name]
    if field.per_episode:
        old_row = first_row(old.signature[name], was)
        return _steps_differ(old, new, name, np.array([old_row]), np.array([first_row(field, now)]))
    start = max(was.start, now.start)
    stop = min(was.start + was.length, now.start + now.length)
    if start >= stop:
        return False
    stop_with_final = min(record.start + rows_from_start(field, record) for record in (was, now))
    rows = np.arange(start, stop_with_final)
    if field.stream:
        shared = now._replace(start=start, length=stop - start, final=0)
        has_same_masks = np.array_equal(real_entries(old, name, rows), real_entries(new, name, rows))
        return not has_same_masks or _readings_differ(old, new, name, shared)
    return any(_steps_differ(old, new, name, block, block) for block in _blocks(rows, row_bytes(field)))


def _steps_differ(old: Snapshot, new: Snapshot, name: str, old_rows: Array, new_rows: Array) -> bool:
    if (real_entries(old, name, old_rows) != real_entries(new, name, new_rows)).any():
        return True
    if new.signature[name].ragged and _differ(old.row_mask(name, old_rows), new.row_mask(name, new_rows)):
        return True
    return _differ(old.gather(name, old_rows), new.gather(name, new_rows))


def _readings_differ(old: Snapshot, new: Snapshot, name: str, shared: Record) -> bool:
    was = cut_portion(old, name, shared)
    now = cut_portion(new, name, shared)
    if was.length != now.length:
        return True
    before = old.own(name)
    after = new.own(name)
    for numbers in _blocks(np.arange(now.length), row_bytes(after.field)):
        old_rows = was.start + numbers
        new_rows = now.start + numbers
        if _differ(before.times.take(old_rows), after.times.take(new_rows)):
            return True
        if after.field.ragged and _differ(before.row_mask(old_rows), after.row_mask(new_rows)):
            return True
        if _differ(before.take(old_rows), after.take(new_rows)):
            return True
    return False


def _blocks(rows: Array, bytes_per_row: int) -> list[Array]:
    count = rows_per_block(bytes_per_row)
    return [rows[start : start + count] for start in range(0, len(rows), count)]


def _differ(before: Array, after: Array) -> bool:
    return not np.array_equal(before, after, equal_nan=before.dtype.kind in "fc")
