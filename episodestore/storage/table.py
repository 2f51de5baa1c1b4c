"""The episode table: records of int64 columns, of which the last for an id counts."""

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import GOLDEN, bits_at, mix

COLUMNS = (
    "id",
    "start",  # The row of step 0.
    "length",
    "final",  # 1 if the row after the last step holds the final observation.
    "ending",
    "task",  # These three are rows of the text arrays; -1 is no key, or no attrs.
    "key",
    "attrs",
    "slot",  # The row in the per-episode fields.
    "lead",  # How many rows before `start` a video field needs, after a trim.
    "digest",  # A hash of the content, which copies keep.
    "origin",  # The spool that it came from, or 0.
    "deleted",
    "check",
)
ID, START, LENGTH, FINAL, ENDING, TASK, KEY, ATTRS, SLOT, LEAD, DIGEST, ORIGIN, DELETED, CHECK = range(14)
ENDINGS = ("none", "terminated", "truncated")
UNFINISHED, TERMINATED, TRUNCATED = range(3)

_BLOCK = 2048  # Records checked at once: they stay in the processor's cache.


def _checks(rows: Array, position: int) -> Array:
    """Hash each row's other columns and its position. Any change to one column changes the result."""
    checks = np.empty(len(rows), np.uint64)
    factors = bits_at(GOLDEN, np.arange(rows.shape[1] - 1)) | np.uint64(1)
    for at in range(0, len(rows), _BLOCK):
        cells = rows[at : at + _BLOCK, :-1].view(np.uint64)
        checks[at : at + _BLOCK] = (cells ^ cells >> np.uint64(32)) @ factors
    checks += bits_at(GOLDEN, np.arange(position, position + len(rows)))
    return mix(checks).view(np.int64)


def seal(rows: Array, position: int) -> Array:
    """Set the last column of rows that will be stored from `position` on, and return them."""
    rows[:, -1] = _checks(rows, position)
    return rows


def intact(rows: Array, position: int) -> Array:
    """Say for each row, stored from `position` on, whether it is as it was sealed."""
    whole: Array = rows[:, -1] == _checks(rows, position)
    return whole


def columns(records: Array, names: tuple[str, ...]) -> dict[str, Array]:
    """Return contiguous columns, in one pass: taking each alone would read the whole table from memory again."""
    found = np.empty((len(names), len(records)), np.int64)
    for at in range(0, len(records), _BLOCK):
        for column, name in zip(found, names):
            column[at : at + _BLOCK] = records[at : at + _BLOCK, COLUMNS.index(name)]
    return dict(zip(names, found))


def live(records: Array, first_id: int) -> Array:
    """Return the places of the records that count, in order of id."""
    ids, deleted = columns(records, ("id", "deleted")).values()
    counts = (ids >= first_id) & (deleted == 0)
    if (ids[1:] > ids[:-1]).all():
        return np.flatnonzero(counts)
    places = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
    return places.compress(counts[places])
