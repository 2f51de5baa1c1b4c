"""What a compaction keeps: which versions, which of their records, and which rows of each array."""

import dataclasses
import itertools
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_sequential
from episodestore.storage import table
from episodestore.storage.commit import Commit
from episodestore.storage.extent import EPISODES, STEPS, Axis, axis_of, episode_rows, extents
from episodestore.storage.history import History
from episodestore.storage.names import ABOUT, ATTRS, KEYS, TABLE, all_arrays, array_of, payload_arrays
from episodestore.storage.row_sets import RowSet
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.versions import Entry

_DAY = 24 * 60 * 60


def recent_entries(history: History, keep_days: float) -> list[Entry]:
    """Return the versions that were current at any time in the last days, oldest first."""
    entries = [entry for entry in history if entry.version in history.recent]
    now = time.time()
    times = np.array([entry.time for entry in entries], float)
    # A version that seems older than one before it was made under a wrong clock, such as a robot's that has lost its
    # battery. All that is known is that it came before the next with a plausible time, or else before now.
    times[times < np.maximum.accumulate(times)] = np.inf
    times = np.minimum.accumulate(times[::-1])[::-1]
    made_since = iter(np.flatnonzero(times >= now - keep_days * _DAY).tolist() if keep_days else ())
    # The version before the first of those was current until that one was made.
    return entries[max(0, next(made_since, len(entries)) - 1) :]


@dataclasses.dataclass
class Era:
    """Kept versions whose tables start at the same record, so that each is the last one's up to some point."""

    #: As of the last of them.
    snapshot: Snapshot
    #: The ledger's rows that stay, in order. They are those that count in some version, and those that say only what
    #: an episode with a key was before, or that it was deleted.
    rows: Array
    #: Which of `rows` count as an episode in some version.
    counts: Array
    #: Each version's entry, with how many of `rows` it has.
    versions: list[tuple[Entry, int]]

    @property
    def columns(self) -> Array:
        """The records that count, with a row for each column."""
        columns: Array = self.rows[self.counts].T
        return columns


def span_of(history: History, entry: Entry, array: str) -> tuple[int, int]:
    """Return the start and the stop that an array had in a version: (0, 0) if it was not there yet."""
    spans = dict(zip(all_arrays(history.schema(entry).signature), entry.rows))
    start, stop = spans.get(array, (0, 0))
    return start, stop


def eras_of(history: History, entries: Iterable[Entry]) -> list[Era]:
    """Group distinct versions, which are given oldest first."""
    groups = itertools.groupby(entries, lambda entry: table_of(history, entry))
    return [_era(history, list(group)) for _, group in groups]


def table_of(history: History, entry: Entry) -> tuple[object, ...]:
    """Return what the versions of one era share."""
    return history.schema(entry).uids, span_of(history, entry, TABLE)[0], entry.first_id


def _era(history: History, entries: list[Entry]) -> Era:
    snapshot = history.snapshot(entries[-1])
    ledger = snapshot.ledger() if snapshot.signature else np.empty((0, len(table.COLUMNS)), np.int64)
    sizes = np.array([stop - start for start, stop in (span_of(history, entry, TABLE) for entry in entries)])
    return era_from(snapshot, ledger, entries, sizes)


def era_from(snapshot: Snapshot, ledger: Array, entries: list[Entry], sizes: Array) -> Era:
    """Return the era of versions that each have the first `sizes` of these rows of the ledger."""
    # A record is the last of its id in each version that has it, but not the one that follows.
    following = table.next_of_same_id(ledger)
    is_last = sizes.searchsorted(following, "right") > sizes.searchsorted(np.arange(len(ledger)), "right")
    is_last &= ledger[:, table.ID] >= snapshot.commit.first_id
    counts = is_last & (ledger[:, table.DELETED] == 0)
    stays = is_last & np.isin(ledger[:, table.ID], ledger[counts, table.ID])
    rows = ledger.copy()
    # What does not count points at nothing that would have to be kept for it.
    earlier, successors = table.worth_remembering(ledger, counts)
    rows[earlier] = ledger[successors]
    rows[earlier, table.LENGTH] = ledger[earlier, table.LENGTH]
    rows[earlier, table.DIGEST] = ledger[earlier, table.DIGEST]
    stays[earlier] = True
    deletions = ledger[:, table.DELETED] == 1
    for column in (table.START, table.SLOT, table.TASK):
        rows[deletions, column] = 0
    rows[deletions, table.ATTRS] = -1
    if not any(map(is_sequential, snapshot.signature.values())):
        rows[:, table.LEAD] = 0
    kept_before = np.append(0, stays.cumsum())
    versions = list(zip(entries, kept_before[sizes].tolist()))
    return Era(snapshot=snapshot, rows=rows[stays], counts=counts[stays], versions=versions)


#: An axis in all versions. That of a field which may be missing goes by the uid of its values, as its name can change.
LastingAxis = Axis | int


def lasting_axis(commit: Commit, axis: Axis) -> LastingAxis:
    return axis if axis in (STEPS, EPISODES) else commit.arrays[array_of(axis, commit.signature[axis])].uid


class Needs(NamedTuple):
    """The rows that the kept versions need."""

    #: Of each axis, whose arrays share their row numbers.
    shared: dict[LastingAxis, RowSet]
    #: The axis of each payload array, by uid.
    axes: dict[int, LastingAxis]
    #: Of each payload array, by uid.
    payload: dict[int, RowSet]
    #: Of the keys, the attrs and the store's own attrs.
    texts: dict[str, RowSet]
    tasks: set[int]


def needs_of(history: History, eras: list[Era]) -> Needs:
    shared: dict[LastingAxis, list[tuple[Array, Array]]] = {STEPS: [], EPISODES: []}
    axes: dict[int, LastingAxis] = {}
    payload: dict[int, list[tuple[Array, Array]]] = {}
    for era in eras:
        columns = era.columns
        commit = era.snapshot.commit
        arrays = payload_arrays(commit.signature)
        for axis in set(itertools.starmap(axis_of, arrays.items())):
            shared.setdefault(lasting_axis(commit, axis), []).append(episode_rows(commit.signature, axis, columns))
        for array, field in arrays.items():
            uid = commit.arrays[array].uid
            axes[uid] = lasting_axis(commit, axis_of(array, field))
            payload.setdefault(uid, []).append(extents(commit.signature, array, field, columns))
    abouts = np.array([span_of(history, entry, ABOUT)[1] - 1 for era in eras for entry, _ in era.versions])
    texts = {
        KEYS: RowSet.of_rows(era.rows[:, table.KEY] for era in eras),
        ATTRS: RowSet.of_rows(era.rows[:, table.ATTRS] for era in eras),
        ABOUT: RowSet.of_rows([abouts]),
    }
    return Needs(
        shared={axis: RowSet.of(ranges) for axis, ranges in shared.items()},
        axes=axes,
        payload={uid: RowSet.of(ranges) for uid, ranges in payload.items()},
        texts=texts,
        tasks={task for era in eras for task in np.unique(era.columns[table.TASK]).tolist()},
    )
