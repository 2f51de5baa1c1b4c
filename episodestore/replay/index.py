"""The episodes that a buffer draws from: its run's in a snapshot, oldest first, any others there, then the pending."""

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.replay.rows import FIRST_ROW
from episodestore.storage import runs, table
from episodestore.storage.origins import were_cut

#: The lane of an episode that no env of this buffer has played.
NO_LANE = -1
#: In the column "task": it has no position yet. In "continues": it is no rest of a cut episode.
NONE = -1


def anchor_columns(records: Array) -> dict[str, Array]:
    """Return what `Anchors` tell of these episodes."""
    columns = table.columns(records, ("id", "start", "length", "slot", "task"))
    columns["final"] = records[:, table.FINAL] == 1
    columns["terminated"] = records[:, table.ENDING] == table.TERMINATED
    columns["truncated"] = records[:, table.ENDING] == table.TRUNCATED
    columns["open"] = np.zeros(len(records), bool)
    columns["cut"] = were_cut(records[:, table.ORIGIN])
    columns["is_rest"] = np.zeros(len(records), bool)
    return columns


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

    def __setitem__(self, ids: Array, entries: Array) -> None:
        cells = ids - self._offset
        last = int(cells.max(initial=0))
        if last + 1 >= len(self._table):
            self._table = np.append(self._table, np.zeros(last + 2, np.int64))
        self._table[cells] = entries

    def __getitem__(self, ids: Array) -> Array:
        entries = self._table.take(ids - self._offset, mode="clip")
        if not len(self._old_ids):
            return entries
        nearest = self._old_ids.searchsorted(ids)
        is_old = self._old_ids.take(nearest, mode="clip") == ids
        return np.where(is_old, self._old_entries.take(nearest, mode="clip"), entries)


class EpisodeIndex:
    """Columns with an *entry* for each episode. Entry 0 is none, and only the entries of open episodes change.

    Beside those of `Anchors`, the columns are:

    - `held`: False once the episode is evicted or discarded, or has moved to a later entry.
    - `identity`: its run's mark, or else its id. An id can change before the commit, and a mark cannot.
    - `lane`: the number of the env that played it.
    - `leaf`: the number of its step 0 among all steps, under which a priority is kept. It rises with the entries.
    - `room`, `text` and `continues`, if it is pending: how many row numbers it has, its task, and the id of the part
      before it.
    """

    def __init__(self, records: Array, own_count: int, lowest_id: int) -> None:
        """The first `own_count` records are the run's, and can be evicted."""
        count = len(records)
        stored = anchor_columns(records)
        lengths = stored["length"]
        stored["held"] = np.ones(count, bool)
        stored["identity"] = np.where(runs.unmarked(records), stored["id"], records[:, table.ORIGIN] & ~runs.CUT)
        stored["lane"] = np.full(count, NO_LANE)
        stored["leaf"] = lengths.cumsum() - lengths
        stored["room"] = np.zeros(count, np.int64)
        stored["text"] = np.full(count, None)
        stored["continues"] = np.full(count, NONE)
        self.columns = {name: np.insert(column, 0, 0) for name, column in stored.items()}
        self.size = count + 1
        #: The entries below this are evicted.
        self.oldest = 1
        #: It rises with every change.
        self.changes = 0
        #: The leaves below this are in use, or set aside for a pending episode.
        self.leaf_count = int(lengths.sum())
        self._stored_leaves = self.leaf_count
        self._own_ends = self.columns["length"][: own_count + 1].cumsum()
        self.entries_by_id = _EntriesById(stored["id"], lowest_id)

    def append(self, ids: Array, starts: Array, rooms: Array, **others: ArrayLike) -> Array:
        """Add entries for open episodes, in the place of any others of these ids, and return them."""
        new = slice(self.size, self.size + len(ids))
        if new.stop > len(self.columns["id"]):
            room = max(64, len(ids), self.size // 4)
            self.columns = {name: np.append(old, np.zeros(room, old.dtype)) for name, old in self.columns.items()}
        leaves = starts - (FIRST_ROW - self._stored_leaves)
        given = {"id": ids, "start": starts, "room": rooms, "leaf": leaves, "task": NONE, "open": True, "held": True}
        for name, values in (given | others).items():
            self.columns[name][new] = values
        entries = np.arange(new.start, new.stop)
        self.entries_by_id[ids] = entries
        if len(ids):
            self.leaf_count = leaves.item(-1) + rooms.item(-1)
        self.size = new.stop
        self.changes += 1
        return entries

    def of_open(self, entries: Array) -> dict[str, Array]:
        """Return what `append` takes as `others`, to enter these open episodes again."""
        names = ("length", "final", "slot", "identity", "lane", "text", "continues", "is_rest")
        return {name: self.columns[name][entries] for name in names}

    def remove(self, entries: Array) -> None:
        self.columns["held"][entries] = False
        self.columns["open"][entries] = False
        self.changes += 1

    def evict(self, steps: float) -> int:
        """Drop the run's oldest stored episodes, as far as it has any, to free this many steps. Return how many."""
        ends = self._own_ends
        before = ends.item(self.oldest - 1)
        stop = min(int(ends.searchsorted(int(before + steps))) + 1, len(ends))
        self.columns["held"][self.oldest : stop] = False
        self.oldest = stop
        self.changes += 1
        return int(ends.item(stop - 1) - before)

    def held(self) -> Array:
        """Return the entries of the episodes that are there."""
        return np.flatnonzero(self.columns["held"][: self.size])

    def find(self, identities: Array) -> Array:
        """Return the entries of these episodes, and 0 for one that is not there."""
        held = self.held()
        if not len(held):
            return np.zeros(len(identities), np.int64)
        known = self.columns["identity"][held]
        order = known.argsort(kind="stable")
        nearest = order.take(known[order].searchsorted(identities), mode="clip")
        return np.where(known[nearest] == identities, held[nearest], 0)
