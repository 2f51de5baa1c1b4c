"""The episodes that a buffer draws from: its run's in a snapshot, oldest first, any others there, then the tray's."""

from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.index import Located
from episodestore.sampling.plan import Anchors
from episodestore.storage import table

_NUMBERS = {"id": table.ID, "start": table.START, "length": table.LENGTH, "slot": table.SLOT, "task": table.TASK}


def columns_of(records: Array) -> dict[str, Array]:
    columns = {name: records[:, column].copy() for name, column in _NUMBERS.items()}
    columns["final"] = records[:, table.FINAL] == 1
    columns["terminated"] = records[:, table.ENDING] == table.TERMINATED
    columns["truncated"] = records[:, table.ENDING] == table.TRUNCATED
    return columns


class Roster:
    """Columns with an entry for each episode, whose first `count` steps are valid.

    Valid steps are numbered twice. An *index* has no gaps, so it shifts as episodes grow and go. A *leaf*,
    the episode's `leaf` plus the step, stays where it is, so a priority can be kept there.
    """

    def __init__(self, columns: dict[str, Array], counts: Array, lowest_id: int) -> None:
        # Entry 0 has no valid step, and stands for every unknown id.
        columns = {name: np.insert(column, 0, 0) for name, column in (columns | {"count": counts}).items()}
        ids, counts = columns["id"][1:], columns["count"]
        ends = counts.cumsum()
        self.columns = columns | {"first": ends - counts, "end": ends, "leaf": ends - counts}
        #: The entries below `head` are evicted.
        self.head = 1
        self.size = len(counts)
        self.stored_leaves = self._end = int(counts.sum())
        self._first, self._stale = 0, self.size
        self._lowest_id = lowest_id
        # Demos keep their ids for ever, so a table that began at theirs would grow with every episode evicted.
        old = np.flatnonzero(ids < lowest_id)
        self._old_entries = old[ids[old].argsort()] + 1
        self._old_ids = columns["id"][self._old_entries]
        # The first and the last of these stand for every id that is out of their range.
        self._entries = np.zeros(int(ids.max(initial=lowest_id)) - self._lowest_id + 3, np.int64)
        recent = np.flatnonzero(ids >= lowest_id)
        self._entries[ids[recent] - lowest_id + 1] = recent + 1

    def _grow(self) -> None:
        room = max(64, self.size // 4)
        self.columns = {name: np.append(old, np.zeros(room, old.dtype)) for name, old in self.columns.items()}

    def append(self, id_: int, **values: Any) -> int:
        """Add an entry with no valid step yet, in the place of any other of this id, and return it."""
        entry, at = self.size, id_ - self._lowest_id + 1
        if entry == len(self.columns["id"]):
            self._grow()
        if at + 1 >= len(self._entries):
            self._entries = np.append(self._entries, np.zeros(at + 2, np.int64))
        for name, value in values.items():
            self.columns[name][entry] = value
        self.columns["id"][entry], self._entries[at], self.size = id_, entry, entry + 1
        return entry

    def forget(self, id_: int) -> None:
        self._entries[id_ - self._lowest_id + 1] = 0

    def recount(self, entry: int, count: int) -> None:
        self.columns["count"][entry] = count
        self._stale = min(self._stale, entry)

    def evict(self) -> None:
        """Drop the oldest episode, which must be one of the snapshot's."""
        self._first = self.columns["end"].item(self.head)
        self.columns["count"][self.head] = 0
        self.head += 1

    def __len__(self) -> int:
        """The number of valid steps."""
        stale, size = self._stale, self.size
        if stale < size:
            counts, firsts, ends = self.columns["count"], self.columns["first"], self.columns["end"]
            before = ends.item(stale - 1)
            if stale == size - 1:
                firsts[stale], ends[stale] = before, before + counts.item(stale)
            else:
                ends[stale:size] = counts[stale:size].cumsum() + before
                firsts[stale:size] = ends[stale:size] - counts[stale:size]
            self._stale, self._end = size, ends.item(size - 1)
        return self._end - self._first

    def at_indices(self, indices: Array) -> Anchors:
        """Locate indices below `len(self)`, which must have been asked since the last change."""
        numbers = indices + self._first
        entries = self.columns["end"][: self.size].searchsorted(numbers, "right")
        return self.at(entries, numbers - self.columns["first"].take(entries))

    def at(self, entries: Array, steps: Array) -> Anchors:
        return Located(self.columns, entries, steps)

    def indices(self, at: Anchors) -> Array:
        indices: Array = at["first"] + at["step"] - self._first
        return indices

    def find(self, ids: Array) -> Array:
        """Return the entries of these ids. That of an unknown or evicted episode has a count of 0."""
        entries = self._entries.take(ids - (self._lowest_id - 1), mode="clip")
        if not len(self._old_ids):
            return entries
        nearest = self._old_ids.searchsorted(ids)
        is_old = self._old_ids.take(nearest, mode="clip") == ids
        return np.where(is_old, self._old_entries.take(nearest, mode="clip"), entries)

    def episodes(self) -> dict[str, Array]:
        """Return a copy of the columns, for the episodes that are there."""
        entries = np.arange(self.head, self.size)
        entries = entries[self.find(self.columns["id"][entries]) == entries]
        return {name: column[entries] for name, column in self.columns.items()}
