"""A buffer's episodes, from their first step to their eviction."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.evict import others_hold_too_much
from episodestore.errors import SignatureError, StaleSnapshotError, UsageError
from episodestore.fields.compare import differences
from episodestore.fields.signature import Signature
from episodestore.replay.commits import RunCommits
from episodestore.replay.index import NONE, EpisodeIndex
from episodestore.replay.open_episodes import Beginnings, OpenEpisodes
from episodestore.replay.priorities import Priorities
from episodestore.replay.steps import Checked, Columns
from episodestore.storage import runs, table
from episodestore.storage.bundle import Bundle
from episodestore.storage.eviction import in_row_order, newest
from episodestore.storage.snapshot import Snapshot

T = TypeVar("T")

#: Ended episodes stay pending up to this size, since a new snapshot starts with cold page tables.
_MOST_ENDED_BYTES = 16 << 20
_MOST_ENDED_STEPS = 1 << 17


class Endings(NamedTuple):
    """How the episodes of some lanes end."""

    lanes: Array
    #: Positions in `table.ENDINGS`.
    kinds: Array
    #: As JSON.
    attrs: list[str | None]
    #: Those of the lanes that are given a final observation now, and those observations.
    lanes_with_final: Array
    finals: Columns


class LiveBuffer:
    """Keeps the open episodes, the index and the store in step. It takes values that are checked already."""

    def __init__(
        self, commits: RunCommits, signature: Signature, capacity: float, priorities: Priorities | None
    ) -> None:
        snapshot = Snapshot.latest(commits.folder)
        self.commits = commits
        self.signature = signature
        self.capacity = capacity
        self.priorities = priorities
        self.open = OpenEpisodes(commits, snapshot, priorities)
        self._most_ended_steps = min(_MOST_ENDED_BYTES / self.open.pending.step_bytes, _MOST_ENDED_STEPS, capacity / 8)
        #: By identity, the length at which an episode was to be stored when that raised.
        self._tried: dict[int, int] = {}
        #: After a reload, the index that the last batch was drawn from. Its ids may since have gone to other episodes.
        self.index_of_last_batch: EpisodeIndex | None = None
        self._load(snapshot)
        self.index_of_last_batch = None

    @property
    def num_steps(self) -> int:
        return self._ended_steps + self.open.steps + self._other_steps

    def add(self, lane: int, step: Checked, after: Checked | None, new: Beginnings | None) -> None:
        """Add a step. With `after`, the observation that follows, it can be drawn one call sooner."""
        if new:
            self.open.begin(new)
        self.open.put(lane, step, after)
        if self.capacity < math.inf:
            self._keep_to_capacity(lane)

    def add_batch(
        self, lanes: Array, steps: Columns, after: Columns | None, new: Beginnings | None, endings: Endings | None
    ) -> None:
        """Add a step to each lane, and end some of their episodes. If those cannot be stored, nothing is added."""
        if new:
            self.open.begin(new)
        finals_before = self.open.index.columns["final"].take(self.open.lanes.entries.take(lanes))
        self.open.put_many(lanes, steps, after)
        if endings:
            try:
                self._end(endings)
            except Exception:
                self.open.take_back(lanes, finals_before)
                raise
        if self.capacity < math.inf:
            self._keep_to_capacity(lanes)
        self._reload_if_due()

    def check_room(self, count: int, what: str) -> None:
        """Raise unless this many more episodes can be open. One cannot be cut to less than a step."""
        if self.open.count + count > self.capacity:
            raise UsageError(
                f"capacity={self.capacity:,} has no room for {what} beside {self.open.count:,} open episodes; "
                "end some, or give a capacity of at least twice the number of envs times the longest episode"
            )

    def end(self, endings: Endings) -> Array:
        """Store the episodes of lanes that have one, and return their ids. After an error they are still open."""
        ids = self._end(endings)
        self._reload_if_due()
        return ids

    def end_all(self) -> None:
        """Store the open episodes as they are, with no ending, and commit."""
        with self.commits.together():
            entries = self.open.lanes.open_entries()
            entries = entries[self.open.index.columns["length"][entries] > 0]
            if len(entries) and not self.is_torn:
                self._store(entries, np.full(len(entries), table.UNFINISHED), [None] * len(entries))

    def discard(self, lane: int) -> None:
        entries = self.open.lanes.entries[[lane]]
        steps_before = self.open.steps
        self.open.drop(entries[entries > 0])
        self._pending_steps += steps_before - self.open.steps
        self._reload_if_due()

    def clear(self) -> None:
        """Delete the run's episodes."""
        self.open.drop(self.open.lanes.open_entries())
        self.commits.flush()
        self.commits.room = 0
        self.commits.flush(always=True)
        self.reload()

    def reload(self, *, always: bool = False) -> None:
        """Commit what has ended, and go on from the store as it is now, with only the open episodes pending."""
        commits = self.commits
        commits.room = self.capacity - self.open.steps
        commits.flush(always=always)
        snapshot = Snapshot.latest(commits.folder)
        found = differences(snapshot.signature, self.signature)
        if found:
            raise SignatureError(f"the fields of {commits.folder.path} have changed: {found[0]}; open a new buffer")
        if self.capacity < math.inf and others_hold_too_much(snapshot, commits.run):
            commits.make_room()
            snapshot = Snapshot.latest(commits.folder)
        self._load(snapshot)

    def reading(self, read: Callable[[], T]) -> T:
        """Return what `read` does. If someone else has compacted the store or evicted from it, reload and ask again."""
        try:
            return read()
        except StaleSnapshotError:
            self.reload(always=True)
            return read()

    def _end(self, endings: Endings) -> Array:
        entries = self.open.lanes.entries
        if endings.finals:
            self.open.put_finals(entries[endings.lanes_with_final], endings.finals)
        return self._store(entries[endings.lanes], endings.kinds, endings.attrs)

    def _keep_to_capacity(self, grown: Array | int) -> None:
        """Open episodes may fill half of the capacity, and the rest of one that was cut an eighth."""
        excess = self.open.steps - self.capacity // 2 - 1
        if excess > 0:
            entries = self.open.lanes.open_entries()
            gains = self.open.index.columns["length"][entries] - 1
            longest = (-gains).argsort(kind="stable")
            self._cut(entries[longest[: gains[longest].cumsum().searchsorted(excess) + 1]])
        elif self._has_cut:
            columns = self.open.index.columns
            entries = np.atleast_1d(self.open.lanes.entries[grown])
            is_long = columns["length"][entries] * 8 > self.capacity + 8
            self._cut(entries[is_long & (columns["continues"][entries] != NONE)])
        while self._ended_steps + self.open.steps > self.capacity:
            freed = self.open.index.evict(self._ended_steps + self.open.steps - self.capacity)
            self._ended_steps -= freed
            if not freed:  # The oldest episode is pending, and only the snapshot's can be evicted.
                self.reload()

    def _cut(self, entries: Array) -> None:
        """Store all but their last steps as truncated parts, whose final observations are those steps'."""
        index = self.open.index
        entries = entries[index.columns["length"][entries] > 1]
        if not len(entries):
            return
        before = index.of_open(entries)
        kinds = np.full(len(entries), table.TRUNCATED)
        stored_ids = self._store(entries, kinds, [None] * len(entries), is_cut=True)
        self.open.continue_from(before, index.columns["start"][entries], stored_ids)
        self._has_cut = True
        self._reload_if_due()

    def _store(self, entries: Array, kinds: Array, attrs: list[str | None], *, is_cut: bool = False) -> Array:
        """Hand open episodes to the store, in one commit, and return their ids."""
        columns = self.open.index.columns
        pending = self.open.pending
        lengths = columns["length"][entries] - is_cut
        finals = columns["final"][entries] | is_cut
        tasks = columns["text"][entries].tolist()
        identities = self._identities(entries, lengths)
        bundle = Bundle(
            signature=self.signature,
            parts=pending.parts(columns["start"][entries], columns["slot"][entries], lengths, finals),
            ids=columns["id"][entries],
            lengths=lengths,
            finals=finals,
            endings=kinds,
            origins=identities | runs.CUT if is_cut else identities,
            tasks=tasks,
            attrs=list(map(_with_link, attrs, columns["continues"][entries].tolist())) if self._has_cut else attrs,
        )
        steps = int(lengths.sum())
        # A slot counts as the steps that would take as much memory.
        size = steps + len(entries) * pending.values.cell_bytes / pending.step_bytes
        columns["task"][entries] = list(map(self.commits.task_position, tasks))
        self.commits.room = self.capacity - self.open.steps + steps
        try:
            self.commits.add(bundle, may_wait=self._pending_steps + size <= self._most_pending_steps())
        except BaseException:
            self._tried |= dict(zip(identities.tolist(), lengths.tolist()))
            raise
        self.open.close(entries)
        columns["length"][entries] = lengths
        columns["final"][entries] = finals
        columns["cut"][entries] = is_cut
        columns["terminated"][entries] = kinds == table.TERMINATED
        columns["truncated"][entries] = kinds == table.TRUNCATED
        self._ended_steps += steps
        self._pending_steps += size
        return bundle.ids

    def _identities(self, entries: Array, lengths: Array) -> Array:
        """Return the episodes' marks. A second try is recognised by them, unless steps were added since."""
        identities = self.open.index.columns["identity"]
        if self._tried:
            for entry, length in zip(entries.tolist(), lengths.tolist()):
                if self._tried.pop(identities.item(entry), length) != length:
                    [identities[entry]] = self.open.new_marks(1)
        return identities[entries]

    def _most_pending_steps(self) -> float:
        """A reload takes time for each open step, so with many of those it must be rarer."""
        return max(self._most_ended_steps, self.open.steps / 4)

    def _reload_if_due(self) -> None:
        if self._pending_steps > self._most_pending_steps() or self.commits.store_changed:
            self.reload()

    def _load(self, snapshot: Snapshot) -> None:
        """Index the run's newest episodes that fit the capacity, the others that it draws, and the open ones."""
        commits = self.commits
        commits.go_on_from(snapshot)
        self.is_torn = True  # Only Ctrl-C or a lack of memory can leave it so.
        records = snapshot.records
        is_own = commits.run.owns(records)
        own = newest(records, is_own, self.capacity - self.open.steps)
        others = in_row_order(records, commits.run.draws(records) & ~is_own)
        lowest_id = int(records[own, table.ID].min(initial=commits.lowest_id()))
        self.index_of_last_batch = self.index_of_last_batch or self.open.index
        self.open.move_to(snapshot, EpisodeIndex(records[np.concatenate([own, others])], len(own), lowest_id))
        #: The capacity applies to the steps of the run's ended episodes, and to the open ones.
        self._ended_steps = int(records[own, table.LENGTH].sum())
        self._other_steps = int(records[others, table.LENGTH].sum())
        #: The steps that take pending rows, and are not open.
        self._pending_steps = 0.0
        self._has_cut = bool((self.open.index.columns["continues"][self.open.lanes.open_entries()] != NONE).any())
        self.is_torn = False


def _with_link(attrs: str | None, continues: int) -> str | None:
    if continues == NONE:
        return attrs
    return json.dumps({runs.CONTINUES: continues} | json.loads(attrs or "{}"), ensure_ascii=False)
