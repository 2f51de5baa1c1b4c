"""Which steps have a real value of a field. A stream has none before its first reading, or where that is stale."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import may_be_missing
from episodestore.storage.extent import first_row
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record


def real_entries(snapshot: Snapshot, name: str, rows: Array) -> Array:
    """Return flags that broadcast against the values at these rows, flattened to [rows, dimensions]."""
    if not may_be_missing(snapshot.signature[name]) or not len(rows):
        return np.ones((len(rows), 1), bool)
    return snapshot.placed(name, rows).present.reshape(len(rows), -1)


def has_value(snapshot: Snapshot, name: str, rows: Array) -> Array:
    """Say for each row whether any of its value is real."""
    return np.asarray(real_entries(snapshot, name, rows).any(axis=1))


def steps_with_value(snapshot: Snapshot, record: Record, name: str) -> Array:
    """Return the steps of an episode that have a value. A per-episode field has step 0, or none."""
    field = snapshot.signature[name]
    steps = np.arange(1 if field.per_episode else record.length)
    return np.asarray(steps[has_value(snapshot, name, first_row(field, record) + steps)])


def evenly(items: Array, most: int) -> Array:
    """Return up to `most` items, evenly spread from the first to the last."""
    return np.asarray(items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(np.int64)])
