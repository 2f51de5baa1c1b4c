"""A buffer's open episodes: beginning them, and putting their steps into the pending rows."""

import itertools
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.replay.commits import RunCommits
from episodestore.replay.index import NONE, EpisodeIndex
from episodestore.replay.lanes import Lanes
from episodestore.replay.pending import PendingRows
from episodestore.replay.priorities import Priorities
from episodestore.replay.steps import Checked, Columns
from episodestore.storage.snapshot import Snapshot

#: The limits on the row numbers that an episode begins with.
_LEAST_ROOM = 32
_MOST_ROOM = 4096


class Beginnings(NamedTuple):
    """What some episodes get with their first step."""

    lanes: Array
    tasks: list[str]
    #: The per-episode fields.
    values: Columns


class OpenEpisodes:
    """They are entries of `index`, found through `lanes`. All values are checked already."""

    def __init__(self, commits: RunCommits, snapshot: Snapshot, priorities: Priorities | None) -> None:
        self.pending = PendingRows(snapshot)
        self.index = EpisodeIndex(snapshot.records[:0], 0, 0)
        self.lanes = Lanes()
        #: How many are open, and how many steps they have.
        self.count = 0
        self.steps = 0
        self._commits = commits
        self._priorities = priorities
        self._marks = commits.run.marks()
        self._first_room = _LEAST_ROOM

    def begin(self, new: Beginnings) -> None:
        count = len(new.lanes)
        slots = self.pending.new_slots(count, new.values)
        self._enter(new.lanes, np.full(count, self._first_room), slot=slots, text=new.tasks, continues=NONE)

    def put(self, lane: int, step: Checked, after: Checked | None) -> None:
        """Add a step to a lane's episode, and the observation after it if that is known."""
        entry = self.lanes.entries.item(lane)
        columns = self.index.columns
        length = columns["length"].item(entry)
        if length + 2 > columns["room"].item(entry):
            entry = self._double_rooms(np.array([entry])).item()
            columns = self.index.columns
        row = columns["start"].item(entry) + length
        self.pending.put(row, step, is_new=not columns["final"].item(entry))
        if after:
            self.pending.put(row + 1, after, is_new=True)
        columns["final"][entry] = bool(after)
        columns["length"][entry] = length + 1
        self.steps += 1
        self.index.changes += 1

    def put_many(self, lanes: Array, steps: Columns, after: Columns | None) -> None:
        entries = self.lanes.entries.take(lanes)
        lengths = self.index.columns["length"].take(entries)
        is_full = lengths + 2 > self.index.columns["room"].take(entries)
        if is_full.any():
            entries[is_full] = self._double_rooms(entries[is_full])
        columns = self.index.columns
        rows = columns["start"].take(entries) + lengths
        self.pending.put_many(rows, steps, is_new=~columns["final"].take(entries))
        if after:
            self.pending.put_many(rows + 1, after, is_new=np.ones(len(rows), bool))
        columns["final"][entries] = bool(after)
        columns["length"][entries] = lengths + 1
        self.steps += len(lanes)
        self.index.changes += 1

    def take_back(self, lanes: Array, finals_before: Array) -> None:
        """Undo `put_many`. An episode that it began goes too."""
        entries = self.lanes.entries[lanes]
        columns = self.index.columns
        columns["length"][entries] -= 1
        columns["final"][entries] = finals_before
        self.steps -= len(lanes)
        self.drop(entries[columns["length"][entries] == 0])

    def put_finals(self, entries: Array, finals: Columns) -> None:
        """Give the observations after these episodes' last steps. Another step may replace one."""
        columns = self.index.columns
        rows = columns["start"][entries] + columns["length"][entries]
        self.pending.put_many(rows, finals, is_new=~columns["final"][entries])
        columns["final"][entries] = True
        self.index.changes += 1

    def drop(self, entries: Array) -> None:
        """Forget these episodes, and give up their ids."""
        self._commits.release_ids(self.index.columns["id"][entries])
        self.close(entries)
        self.index.remove(entries)

    def close(self, entries: Array) -> None:
        """Free the lanes of these episodes. Later ones begin with about as much room as these needed."""
        columns = self.index.columns
        steps = int(columns["length"][entries].sum())
        self.lanes.entries[columns["lane"][entries]] = 0
        columns["open"][entries] = False
        self.count -= len(entries)
        self.steps -= steps
        self.index.changes += 1
        self._first_room = min(max(_LEAST_ROOM, steps // max(1, len(entries)) + 2), _MOST_ROOM)

    def continue_from(self, old: dict[str, Array], starts: Array, stored_ids: Array) -> None:
        """Begin episodes with the last step of those that were cut, which had these columns and starts."""
        count = len(starts)
        kept = {name: old[name] for name in ("final", "slot", "text")}
        rooms = np.full(count, _LEAST_ROOM)
        entries = self._enter(old["lane"], rooms, length=1, continues=stored_ids, is_rest=True, **kept)
        self.pending.lead(self.index.columns["start"][entries], starts + old["length"] - 1, old["final"] + 1)
        self.steps += count

    def new_marks(self, count: int) -> list[int]:
        return list(itertools.islice(self._marks, count))

    def move_to(self, snapshot: Snapshot, index: EpisodeIndex) -> None:
        """Go on from a newer snapshot, and this index of its episodes."""
        old = self.index
        entries = self.lanes.open_entries()
        kept = old.of_open(entries)
        ids = old.columns["id"][entries]
        is_taken = ids < self._commits.taken_below
        ids[is_taken] = self._commits.reserve_ids(int(is_taken.sum()))
        rooms = old.columns["room"][entries]
        counts = kept["length"] + kept["final"]
        starts = self.pending.restart(snapshot, old.columns["start"][entries], counts, rooms, kept["slot"])
        were = old.find(index.columns["identity"])
        for name in ("lane", "is_rest"):
            index.columns[name][were > 0] = old.columns[name][were[were > 0]]
        self.lanes.entries[kept["lane"]] = index.append(ids, starts, rooms, **kept)
        self.lanes.forget_idle()
        self.index = index

    def _enter(self, lanes: Array, rooms: Array, **columns: Array | list[str] | int) -> Array:
        """Give these lanes new episodes, and return their entries."""
        count = len(lanes)
        ids = self._commits.reserve_ids(count)
        starts = self.pending.place(rooms)
        entries = self.index.append(ids, starts, rooms, identity=self.new_marks(count), lane=lanes, **columns)
        self.lanes.entries[lanes] = entries
        self.count += count
        return entries

    def _double_rooms(self, entries: Array) -> Array:
        """Give these episodes other row numbers, and return their new entries."""
        index = self.index
        kept = index.of_open(entries)
        rooms = 2 * index.columns["room"][entries]
        starts = self.pending.place(rooms)
        self.pending.lead(starts, index.columns["start"][entries], kept["length"] + kept["final"])
        moved = index.append(index.columns["id"][entries], starts, rooms, **kept)
        self.lanes.entries[kept["lane"]] = moved
        index.remove(entries)
        if self._priorities:
            self._priorities.move(index, entries, moved)
        return moved
