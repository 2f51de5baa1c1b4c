"""The episode table: records of int64 columns, of which the last for an id counts."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import GOLDEN, bits_at, mix

ENDINGS = ("none", "terminated", "truncated")
UNFINISHED, TERMINATED, TRUNCATED = range(3)


class Record(NamedTuple):
    """A row of the table, without its check."""

    id: int
    #: The row of step 0.
    start: int
    length: int
    #: 1 if the row after the last step holds the final observation.
    final: int
    #: A position in ENDINGS.
    ending: int
    #: These three are rows of the text arrays; -1 is no key, or no attrs.
    task: int
    key: int
    attrs: int
    #: The row in the per-episode fields.
    slot: int
    #: How many rows before `start` a video field needs, after a trim.
    lead: int
    #: A hash of the content, which copies keep.
    digest: int
    #: Where the episode came from: 0, a crash log's number (positive), a merge or a replay buffer (negative).
    origin: int
    deleted: int = 0


COLUMNS = (*Record._fields, "check")
ID, START, LENGTH, FINAL, ENDING, TASK, KEY, ATTRS, SLOT, LEAD, DIGEST, ORIGIN, DELETED, CHECK = range(len(COLUMNS))

#: A merged episode's origin is this plus its first id. Replay buffers have the negative numbers from -2**62 up.
_MERGED = -(1 << 63)
_BLOCK = 2048  # Records checked at once: they stay in the processor's cache.


def record_from(row: Array) -> Record:
    """Return a row of the table or the ledger by column name."""
    return Record._make(row[:CHECK].tolist())


def merged_origin(first_id: int) -> int:
    return _MERGED + first_id


def first_ids(records: Array) -> Array:
    """Return the id that each episode had in the store where it was first written, before any merge."""
    origins = records[..., ORIGIN]
    is_merged = origins < -(1 << 62)
    return np.where(is_merged, origins & ~_MERGED, records[..., ID])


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
    never_edited = (ids[1:] > ids[:-1]).all()
    if never_edited:
        return np.flatnonzero(counts)
    _, places_from_end = np.unique(ids[::-1], return_index=True)
    places = len(ids) - 1 - places_from_end
    return places.compress(counts[places])
