"""A buffer's episodes, from their first step to their eviction."""

import dataclasses
import itertools
import json
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.evict import in_row_order, newest, others_hold_too_much
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import differences
from episodestore.replay.journal import Entry, Journal
from episodestore.replay.priorities import Priorities
from episodestore.replay.roster import Roster, columns_of
from episodestore.replay.tray import TRAY, Tray
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage import table
from episodestore.storage.commit import payload_arrays
from episodestore.storage.draft import Draft, to_rows
from episodestore.storage.narrowing import Narrowing
from episodestore.storage.snapshot import Snapshot

#: Finished episodes stay in the tray up to this size, since a new snapshot starts with cold page tables.
_TRAY_BYTES, _TRAY_STEPS = 16 << 20, 1 << 17


@dataclasses.dataclass(eq=False, slots=True)
class Live:
    """An episode in the tray. It has `room` rows from `start`, and `final` says that one follows its steps."""

    id: int
    env: Hashable
    task: str
    values: dict[str, Array]
    room: int
    start: int = 0
    entry: int = 0
    length: int = 0
    final: bool = False
    #: None while the episode is open.
    ending: int | None = None
    #: The id of the part before, if this is the rest of an episode that was cut.
    continues: int | None = None
    #: Its mark, by the length at which it was to be stored: a second try is recognised, unless steps were added.
    origins: dict[int, int] = dataclasses.field(default_factory=dict)
    #: None unless the last step had values that were cast.
    narrowing: Narrowing | None = None


class Pool:
    """Keeps the tray, the roster, the priorities and the store in step. Values come checked, by array.

    `steps` counts the run's own steps, to which the capacity applies, and `other_steps` the rest that it draws.
    """

    def __init__(
        self, snapshot: Snapshot, journal: Journal, rule: TransitionSpec, capacity: float, priorities: Priorities | None
    ) -> None:
        self._marks = journal.run.marks()
        self.journal, self.rule, self.capacity, self.priorities = journal, rule, capacity, priorities
        self._folder, self._fields = snapshot.folder, payload_arrays(snapshot.signature)
        self.tray, self.roster = Tray(snapshot), Roster(columns_of(snapshot.records[:0]), np.zeros(0, np.int64), 0)
        self.open: dict[Hashable, Live] = {}
        self._changed: dict[Live, None] = {}
        self._open_steps, self._room = 0, 32
        self._most_bytes = min(_TRAY_BYTES, self._step_bytes(min(_TRAY_STEPS, capacity / 8)))
        #: How many rows of an open episode must follow a step before its target and its chunk are whole.
        self.lag = rule.n_step
        self._load(snapshot)

    def _step_bytes(self, steps: float) -> float:
        return steps * max(1, self.tray.step_bytes)

    def task(self, task: str) -> int:
        """Return a task's position, which it will have in the store too."""
        if task not in self._tasks:
            self._tasks[task] = len(self._tasks)
            self.journal.tasks.append(task)
        return self._tasks[task]

    @property
    def tasks(self) -> list[str]:
        return list(self._tasks)

    def begin(self, env: Hashable, task: str, values: dict[str, Array]) -> Live:
        if len(self.open) >= self.capacity:  # An open episode cannot be cut to less than a step.
            raise UsageError(
                f"capacity={self.capacity:,} has no room for env {env!r} beside {len(self.open):,} open episodes; "
                "end some, or give a capacity of at least twice the number of envs times the longest episode"
            )
        episode = Live(self.journal.reserve(), env, task, values, self._room)
        self._enter(episode, self.tray.place(episode.room))
        self.open[env] = episode
        return episode

    def add(self, episode: Live, step: dict[str, Any], final: dict[str, Any] | None) -> None:
        if episode.length + 2 > episode.room:
            self._move(episode)
        self.tray.put(episode.start + episode.length, step)
        if final:
            self.tray.put(episode.start + episode.length + 1, final)
        episode.length, episode.final = episode.length + 1, bool(final)
        self._changed[episode] = None
        self.steps += 1
        self._open_steps += 1
        if self._open_steps * 2 > self.capacity + 2:
            self._cut(max(self.open.values(), key=lambda other: other.length))
        elif episode.continues is not None and episode.length * 8 > self.capacity + 8:
            self._cut(episode)
        while self.steps > self.capacity:
            if self.roster.head <= self._own_episodes:
                self._evict()
            else:  # The oldest episode is in the tray, where it cannot be evicted.
                self.reload()

    def foresee(self, episode: Live, final: dict[str, Any]) -> None:
        """Give the observation after the last step. Another step may still replace it."""
        self.tray.put(episode.start + episode.length, final)
        episode.final = True
        self._changed[episode] = None

    def finish(self, episode: Live, ending: int, attrs: str | None = None) -> int:
        """Store an episode and return its id. After an error it is still open."""
        id_ = self._store(episode, episode.length, episode.final, ending, attrs)
        self._room = min(max(32, episode.length + 2), 4096)
        self._tidy()
        return id_

    def finish_all(self) -> None:
        """Store the open episodes as they are, with no ending, and commit."""
        with self.journal.together():
            for episode in list(self.open.values()):
                if episode.length and not self.torn:
                    self.finish(episode, table.UNFINISHED)

    def discard(self, episode: Live) -> None:
        self._recount(episode.entry, 0)
        self.roster.forget(episode.id)
        self._changed.pop(episode, None)
        self.journal.release(episode.id)
        self.steps -= episode.length
        self._close(episode, self._step_bytes(episode.length))
        self._tidy()

    def clear(self) -> None:
        """Delete the run's episodes."""
        for episode in list(self.open.values()):
            self.discard(episode)
        self.journal.flush()
        self.journal.room = 0
        self.journal.flush(always=True)
        self.reload()

    def _cut(self, episode: Live) -> None:
        """Store all but the last step as a truncated part, whose final observation is that step's."""
        if length := episode.length - 1:
            rows, final = episode.start + length, episode.final
            id_ = self._store(episode, length, True, table.TRUNCATED, None)
            rest = self.open[episode.env] = Live(self.journal.reserve(), episode.env, episode.task, episode.values, 32)
            rest.length, rest.final, rest.continues = 1, final, id_
            rest.narrowing = episode.narrowing
            self._open_steps += 1
            self._enter(rest, self.tray.place(rest.room, rows, 1 + final))
            self._tidy()

    def _store(self, episode: Live, length: int, final: bool, ending: int, attrs: str | None) -> int:
        if episode.continues is not None:
            attrs = json.dumps({"continues": episode.continues} | json.loads(attrs or "{}"), ensure_ascii=False)
        values = [(array, to_rows(self._fields[array], rows, None)) for array, rows in episode.values.items()]
        parts = itertools.chain(self.tray.parts(episode.start, length, final), values)
        draft = Draft(self.rule.signature, parts, length, final, ending, episode.task, None, attrs)
        draft.origin = episode.origins.setdefault(length, next(self._marks))
        size = self._step_bytes(length) + sum(rows.nbytes for rows in episode.values.values())
        self.task(episode.task)
        self.journal.room = self.capacity - self._open_steps + length
        self.journal.add(entry := Entry(episode.id, draft), small=self._spent + size <= self._most_bytes)
        self._close(episode, size)
        episode.length, episode.final, episode.ending = length, final, ending
        self.tray.values[episode.start] = episode.values
        self._changed[episode] = None
        return entry.id

    def _close(self, episode: Live, size: float) -> None:
        del self.open[episode.env]
        self._open_steps -= episode.length
        self._spent += size

    def _tidy(self) -> None:
        if self._spent > self._most_bytes or self.journal.foreign:
            self.reload()

    def _enter(self, episode: Live, start: int) -> None:
        leaf = self.roster.stored_leaves + start - TRAY
        episode.start, episode.entry = start, self.roster.append(episode.id, start=start, slot=start, leaf=leaf)
        self.tray.values[start] = episode.values
        self._changed[episode] = None

    def _move(self, episode: Live) -> None:
        """Give an episode twice the room."""
        old, episode.room = episode.entry, episode.room * 2
        self._enter(episode, self.tray.place(episode.room, episode.start, episode.length + 1))
        leaves, count = self.roster.columns["leaf"], self.roster.columns["count"].item(old)
        self.roster.recount(old, 0)
        self.roster.recount(episode.entry, count)
        if self.priorities:
            self.priorities.move(leaves.item(old), leaves.item(episode.entry), count)

    def _evict(self) -> None:
        columns, head = self.roster.columns, self.roster.head
        if self.priorities:
            self.priorities.resize(columns["leaf"].item(head), columns["count"].item(head), 0)
        self.steps -= columns["length"].item(head)
        self.roster.evict()

    def _recount(self, entry: int, count: int) -> None:
        columns = self.roster.columns
        if self.priorities and count != columns["count"].item(entry):
            self.priorities.resize(columns["leaf"].item(entry), columns["count"].item(entry), count)
        self.roster.recount(entry, count)

    def _valid(self, length: Any, final: Any, terminated: Any) -> Any:
        stops, rule = self.rule.stops(length, final, terminated), self.rule
        return np.clip(length - rule.horizon + 1, 0, stops) if rule.horizon and rule.pad == "drop" else stops

    def settle(self) -> int:
        """Enter the steps that were added into the roster, and return the number of valid ones."""
        columns, horizon = self.roster.columns, self.rule.horizon or 1
        for episode in self._changed:
            entry, length, final = episode.entry, episode.length, episode.final
            if episode.ending is None:
                count = max(0, min(length + final - self.lag, length + 1 - horizon))
            else:
                terminated = columns["terminated"][entry] = np.bool_(episode.ending == table.TERMINATED)
                columns["truncated"][entry] = episode.ending == table.TRUNCATED
                count = int(self._valid(length, np.bool_(final), terminated))
            columns["length"][entry], columns["final"][entry] = length, final
            if count:
                columns["task"][entry] = self.task(episode.task)
            self._recount(entry, count)
        self._changed.clear()
        return len(self.roster)

    def reload(self, always: bool = False) -> None:
        """Commit what is finished, and go on from the store as it is now, with only open episodes in the tray."""
        self.journal.room = self.capacity - self._open_steps
        self.journal.flush(always=always)
        snapshot = Snapshot.latest(self._folder)
        if found := differences(snapshot.signature, self.rule.signature):
            raise SignatureError(f"the fields of {self._folder.path} have changed: {found[0]}; open a new buffer")
        self.settle()
        if self.capacity < math.inf and others_hold_too_much(snapshot, self.journal.run):
            self.journal.make_room()
            snapshot = Snapshot.latest(self._folder)
        self._load(snapshot)

    def _load(self, snapshot: Snapshot) -> None:
        journal, episodes, old = self.journal, sorted(self.open.values(), key=lambda e: e.entry), self.roster
        journal.foreign = False
        for episode in episodes:
            episode.id = journal.reserve() if episode.id < journal.void else episode.id
        self._tasks = {task: position for position, task in enumerate(snapshot.tasks)}
        waiting, journal.tasks = journal.tasks, []
        for task in waiting:
            self.task(task)
        records = snapshot.records
        owned = journal.run.owns(records)
        own = newest(records, owned, self.capacity - self._open_steps)
        others = in_row_order(records, journal.run.draws(records) & ~owned)
        columns = columns_of(records[np.concatenate([own, others])])
        counts = self._valid(columns["length"], columns["final"], columns["terminated"])
        self.roster = Roster(columns, counts, int(records[own, table.ID].min(initial=journal.lowest_id())))
        self._own_episodes = len(own)
        self.steps = int(records[own, table.LENGTH].sum()) + self._open_steps
        self.other_steps = int(records[others, table.LENGTH].sum())
        self._spent = 0.0
        self.torn = True  # Only Ctrl-C or a lack of memory can leave it so.
        starts = self.tray.restart(snapshot, [(episode.start, episode.room) for episode in episodes])
        for episode, start in zip(episodes, starts):
            count = old.columns["count"].item(episode.entry)
            self._enter(episode, start)
            self.roster.recount(episode.entry, count)
        if self.priorities:
            self.priorities.carry(old, self.roster)
        self.torn = False
