"""The episode table: records of int64 columns, of which the last for an id counts."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import GOLDEN, bits_at, mix

ENDINGS = ("none", "terminated", "truncated")
UNFINISHED, TERMINATED, TRUNCATED = range(3)


class Portion(NamedTuple):
    """An episode's rows of a field that may be missing. An optional one has a row for every step, or for none."""

    start: int = 0
    length: int = 0
    #: How many rows before `start` a video needs, after a trim.
    lead: int = 0
    #: How many of a stream's first readings were trimmed away.
    skipped: int = 0
    #: The nanoseconds after which a reading is stale.
    max_age: int = 0

    @property
    def stop(self) -> int:
        return self.start + self.length


#: The portion of an episode that lacks the field.
NOTHING = Portion()
PORTION_WIDTH = len(NOTHING)


class Portions(NamedTuple):
    """The columns of a `Portion` for many episodes."""

    start: Array
    length: Array
    lead: Array
    skipped: Array
    max_age: Array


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
    #: Where the episode came from: 0, a crash log's number (positive), or a negative one of `origins` or `runs`.
    origin: int
    deleted: int = 0
    #: By the name of each field that may be missing. They are the columns before the check, in table and ledger alike.
    portions: Mapping[str, Portion] = MappingProxyType({})


#: Those of a store in which no field may be missing. CHECK is also where the ledger's checksums begin.
COLUMNS = (*Record._fields[:-1], "check")
ID, START, LENGTH, FINAL, ENDING, TASK, KEY, ATTRS, SLOT, LEAD, DIGEST, ORIGIN, DELETED, CHECK = range(len(COLUMNS))

_BLOCK = 2048  # Records checked at once: they stay in the processor's cache.


def record_from(row: Array, portioned: Sequence[str]) -> Record:
    """Return a row of the table or the ledger by column name. `portioned` names the fields that have a portion."""
    cells = row.tolist()
    first = len(cells) - 1 - PORTION_WIDTH * len(portioned)
    starts = range(first, len(cells) - 1, PORTION_WIDTH)
    portions = {name: Portion._make(cells[at : at + PORTION_WIDTH]) for name, at in zip(portioned, starts)}
    return Record._make([*cells[:CHECK], portions])


def fixed_cells(record: Record) -> tuple[int, ...]:
    """Return a record's columns before CHECK."""
    return record[:-1]


def portion_columns(portioned: Sequence[str], name: str) -> slice:
    """Return where a field's portion lies in a row of the table or the ledger."""
    start = -1 - PORTION_WIDTH * (len(portioned) - portioned.index(name))
    return slice(start, start + PORTION_WIDTH)


def checksum_columns(portioned: Sequence[str]) -> slice:
    """Return where the checksums lie in a row of the ledger."""
    return slice(CHECK, -1 - PORTION_WIDTH * len(portioned))


def without_checksums(ledger_rows: Array, portioned: Sequence[str]) -> Array:
    """Return a copy of rows of the ledger as the table has them, but for their check."""
    return np.ascontiguousarray(np.delete(ledger_rows, checksum_columns(portioned), axis=1))


@functools.cache
def _factors(columns: int) -> Array:
    return bits_at(GOLDEN, np.arange(columns)) | np.uint64(1)


def _checks(rows: Array, position: int) -> Array:
    """Hash each row's other columns and its position. Any change to one column changes the result."""
    checks = np.empty(len(rows), np.uint64)
    factors = _factors(rows.shape[1] - 1)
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


def next_of_same_id(records: Array) -> Array:
    """Return the place of the record that supersedes each, or the number of records if none does."""
    order = records[:, ID].argsort(kind="stable")
    is_followed = records[order[1:], ID] == records[order[:-1], ID]
    following = np.full(len(records), len(records))
    following[order[:-1][is_followed]] = order[1:][is_followed]
    return following


def worth_remembering(records: Array, counts: Array) -> tuple[Array, Array]:
    """Return the places of the superseded records by whose digests a key's episode is still to be recognised.

    They are the first of an id, and any from before a trim. With them come the places of the records that stand for
    them: the next of the same id among those that the mask `counts` picks.
    """
    if counts.all():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    order = records[:, ID].argsort(kind="stable")
    ids = records[order, ID]
    counting = np.flatnonzero(counts[order])
    if not len(counting):
        return counting, counting
    successors = order[counting.take(counting.searchsorted(np.arange(len(order))), mode="clip")]
    is_first = np.append(True, ids[1:] != ids[:-1])
    worth = (records[successors, ID] == ids) & (successors > order)
    worth &= (records[order, KEY] >= 0) & (records[order, DELETED] == 0)
    worth &= records[order, DIGEST] != records[successors, DIGEST]
    worth &= is_first | (records[order, LENGTH] > records[successors, LENGTH])
    return order[worth], successors[worth]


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
