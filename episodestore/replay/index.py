"""The episodes that a buffer draws from: its run's in a snapshot, oldest first, any others there, then the pending."""

import numpy as np

from episodestore.aliases import Array
from episodestore.replay.priorities import Priorities
from episodestore.sampling.index import Located
from episodestore.sampling.plan import Anchors
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage import table

Columns = dict[str, Array]


def anchor_columns(records: Array) -> Columns:
    """Return what `Anchors` tell of these episodes."""
    columns = table.columns(records, ("id", "start", "length", "slot", "task"))
    columns["final"] = records[:, table.FINAL] == 1
    columns["terminated"] = records[:, table.ENDING] == table.TERMINATED
    columns["truncated"] = records[:, table.ENDING] == table.TRUNCATED
    columns["open"] = np.zeros(len(records), bool)
    return columns


def valid_steps(spec: TransitionSpec, columns: Columns, entries: int | slice) -> Array:
    """Return how many steps of these ended episodes can be drawn."""
    length = columns["length"][entries]
    counts = spec.stops(length, columns["final"][entries], columns["terminated"][entries])
    if spec.horizon and spec.pad == "drop":
        counts = np.clip(length - spec.horizon + 1, 0, counts)
    return counts


class _EntriesById:
    """A table from `lowest_id` on, and a search for older ids. It gives 0 for an id that it does not know.

    Demos keep their ids for ever, so a table that began at theirs would grow with every episode evicted.
    """

    def __init__(self, ids: Array, lowest_id: int) -> None:
        entries = np.arange(1, len(ids) + 1)
        is_old = ids < lowest_id
        order = ids[is_old].argsort()
        self._old_ids = ids[is_old][order]
        self._old_entries = entries[is_old][order]
        # The table's first and last cells stand for every id that is out of its range.
        self._offset = lowest_id - 1
        self._table = np.zeros(int(ids.max(initial=lowest_id)) - self._offset + 2, np.int64)
        self._table[ids[~is_old] - self._offset] = entries[~is_old]

    def __setitem__(self, id_: int, entry: int) -> None:
        cell = id_ - self._offset
        if cell + 1 >= len(self._table):
            self._table = np.append(self._table, np.zeros(cell + 2, np.int64))
        self._table[cell] = entry

    def __getitem__(self, ids: Array) -> Array:
        entries = self._table.take(ids - self._offset, mode="clip")
        if not len(self._old_ids):
            return entries
        nearest = self._old_ids.searchsorted(ids)
        is_old = self._old_ids.take(nearest, mode="clip") == ids
        return np.where(is_old, self._old_entries.take(nearest, mode="clip"), entries)


class EpisodeIndex:
    """Columns with an *entry* for each episode, whose first `count` steps are valid.

    Valid steps are numbered twice. An *index*, from the episode's `first` to its `end`, has no gaps, so it shifts as
    episodes grow and go. A *leaf*, the episode's `leaf` plus the step, stays where it is, and holds a priority.
    """

    def __init__(self, columns: Columns, counts: Array, lowest_id: int) -> None:
        self._entries = _EntriesById(columns["id"], lowest_id)
        # Entry 0 has no valid step, and stands for every unknown id.
        columns = {name: np.insert(column, 0, 0) for name, column in (columns | {"count": counts}).items()}
        counts = columns["count"]
        ends = counts.cumsum()
        self.columns = columns | {"first": ends - counts, "end": ends, "leaf": ends - counts}
        self.priorities: Priorities | None = None
        #: The entries below this are evicted.
        self.oldest = 1
        self._size = len(counts)
        self._stored_leaves = int(counts.sum())
        #: The valid steps lie between these values of "first" and "end".
        self._first = 0
        self._end = self._stored_leaves
        #: From this entry on, "first" and "end" are out of date.
        self._stale = self._size

    def take_priorities(self, priorities: Priorities, old: "EpisodeIndex") -> None:
        """Keep the priorities in step from now on. An episode that the old index had in full keeps its own."""
        counts = self.columns["count"][: self._size]
        before = old.anchors_of(self.columns["id"][: self._size], counts)
        priorities.rearrange(self.columns["leaf"][: self._size], counts, before["leaf"], before["count"] == counts)
        self.priorities = priorities

    def append(self, id_: int, start: int, pending_row: int) -> int:
        """Add an entry with no valid step yet, in the place of any other of this id, and return it.

        `pending_row` is where the row `start` lies among the pending ones.
        """
        entry = self._size
        if entry == len(self.columns["id"]):
            room = max(64, entry // 4)
            self.columns = {name: np.append(old, np.zeros(room, old.dtype)) for name, old in self.columns.items()}
        columns = self.columns
        columns["id"][entry] = id_
        columns["start"][entry] = start
        columns["slot"][entry] = start
        columns["open"][entry] = True
        columns["leaf"][entry] = self._stored_leaves + pending_row
        self._entries[id_] = entry
        self._size += 1
        return entry

    def set_count(self, entry: int, count: int) -> None:
        counts = self.columns["count"]
        if self.priorities and count != counts.item(entry):
            self.priorities.resize(self.columns["leaf"].item(entry), counts.item(entry), count)
        counts[entry] = count
        self._stale = min(self._stale, entry)

    def move(self, old_entry: int, new_entry: int) -> None:
        """Hand an entry's valid steps and their priorities to a later one."""
        counts = self.columns["count"]
        count = counts.item(old_entry)
        counts[old_entry] = 0
        counts[new_entry] = count
        self._stale = min(self._stale, old_entry)
        if self.priorities:
            leaves = self.columns["leaf"]
            self.priorities.move(leaves.item(old_entry), leaves.item(new_entry), count)

    def remove(self, entry: int) -> None:
        self.set_count(entry, 0)
        self._entries[self.columns["id"].item(entry)] = 0

    def evict_oldest(self) -> int:
        """Drop the oldest episode, which must be one of the snapshot's, and return its length."""
        columns = self.columns
        entry = self.oldest
        if self.priorities:
            self.priorities.resize(columns["leaf"].item(entry), columns["count"].item(entry), 0)
        self._first = columns["end"].item(entry)
        columns["count"][entry] = 0
        self.oldest += 1
        return int(columns["length"].item(entry))

    def renumber(self) -> int:
        """Bring the indices up to date with the counts, and return the number of valid steps."""
        stale = self._stale
        size = self._size
        if stale < size:
            counts = self.columns["count"]
            firsts = self.columns["first"]
            ends = self.columns["end"]
            before = ends.item(stale - 1)
            if stale == size - 1:  # The usual case with one env, and much faster than slices.
                firsts[stale] = before
                ends[stale] = before + counts.item(stale)
            else:
                ends[stale:size] = counts[stale:size].cumsum() + before
                firsts[stale:size] = ends[stale:size] - counts[stale:size]
            self._stale = size
            self._end = ends.item(size - 1)
        return self._end - self._first

    def anchors_at(self, indices: Array) -> Anchors:
        """Locate valid steps. `renumber` must have been called since the last change."""
        numbers = indices + self._first
        entries = self.columns["end"][: self._size].searchsorted(numbers, "right")
        return Located(self.columns, entries, numbers - self.columns["first"].take(entries))

    def anchors_of(self, ids: Array, steps: Array) -> Anchors:
        """Locate steps of these episodes. One that is unknown or evicted has a "count" of 0."""
        return Located(self.columns, self._entries[ids], steps)

    def anchors_at_leaves(self, leaves: Array, order: Array) -> Anchors:
        """Locate `leaves[order]`. The search is fastest while the leaves ascend."""
        firsts = self.columns["leaf"][: self._size]
        entries = firsts.searchsorted(leaves, "right") - 1
        steps = leaves - firsts.take(entries)
        return Located(self.columns, entries.take(order), steps.take(order))

    def indices_of(self, anchors: Anchors) -> Array:
        indices: Array = anchors["first"] + anchors["step"] - self._first
        return indices

    def episodes(self) -> Columns:
        """Return a copy of the columns, for the episodes that are there."""
        entries = np.arange(self.oldest, self._size)
        entries = entries[self._entries[self.columns["id"][entries]] == entries]
        return {name: column[entries] for name, column in self.columns.items()}
