"""A buffer's episodes, from their first step to their eviction."""

import json
import math
from collections.abc import Hashable, Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.evict import in_row_order, newest, others_hold_too_much
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import differences
from episodestore.replay.commits import RunCommits
from episodestore.replay.index import EpisodeIndex, anchor_columns, valid_steps
from episodestore.replay.journal import Ended
from episodestore.replay.pending import FIRST_ROW, PendingEpisode, PendingRows
from episodestore.replay.priorities import Priorities
from episodestore.replay.steps import Checker
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage import table
from episodestore.storage.conform import Given
from episodestore.storage.draft import Draft, flatten_final
from episodestore.storage.labels import label
from episodestore.storage.snapshot import Snapshot

#: Ended episodes stay pending up to this size, since a new snapshot starts with cold page tables.
_MOST_ENDED_BYTES = 16 << 20
_MOST_ENDED_STEPS = 1 << 17
#: The limits on the row numbers that an episode begins with.
_LEAST_ROOM = 32
_MOST_ROOM = 4096

Values = Mapping[str, Given]


class LiveBuffer:
    """Keeps the pending rows, the index and the store in step. `draws` samples it, and a `BufferHandle` guards it."""

    def __init__(
        self, commits: RunCommits, spec: TransitionSpec, capacity: float, priorities: Priorities | None
    ) -> None:
        snapshot = Snapshot.latest(commits.folder)
        self.commits = commits
        self.spec = spec
        self.capacity = capacity
        self.priorities = priorities
        self.pending = PendingRows(snapshot)
        self.index = EpisodeIndex(anchor_columns(snapshot.records[:0]), np.zeros(0, np.int64), 0)
        self.open: dict[Hashable, PendingEpisode] = {}
        #: How many rows of an open episode must follow a step before it is drawn.
        self.lag = spec.n_step
        self._marks = commits.run.marks()
        #: The episodes that the index is behind on, as an ordered set.
        self._changed: dict[PendingEpisode, None] = {}
        self._open_steps = 0
        self._first_room = _LEAST_ROOM
        self._most_ended_bytes = min(_MOST_ENDED_BYTES, min(_MOST_ENDED_STEPS, capacity / 8) * self.pending.step_bytes)
        fields = spec.signature
        self._steps = Checker(fields, [name for name, field in fields.items() if not field.per_episode], "the step")
        self._finals = Checker(fields, [name for name, field in fields.items() if field.observation], "final")
        self._values = Checker(fields, [name for name, field in fields.items() if field.per_episode], "values")
        self._load(snapshot)

    @property
    def num_steps(self) -> int:
        return self._own_steps + self._other_steps

    def add(
        self,
        env: Hashable,
        step: Values,
        next_obs: Values | None = None,
        task: str | None = None,
        values: Values | None = None,
    ) -> None:
        """Check and copy a step. With `next_obs`, the observation that follows, it can be drawn one call sooner."""
        episode = self.open.get(env)
        try:
            checked, narrowing = self._steps.check(step, episode.narrowing if episode else None)
            final = self._finals.check(next_obs)[0] if next_obs else None
            if episode is None:
                episode = self._begin(env, task, values)
        except SignatureError as error:
            raise SignatureError(f"env {env!r}, step {episode.length if episode else 0}: {error}") from None
        episode.narrowing = narrowing
        if episode.length + 2 > episode.room:
            self._double_room(episode)
        row = episode.start + episode.length
        self.pending.put(row, checked)
        if final:
            self.pending.put(row + 1, final)
        episode.length += 1
        episode.final = bool(final)
        self._changed[episode] = None
        self._own_steps += 1
        self._open_steps += 1
        # Open episodes may fill half of the capacity, and the rest of one that was cut an eighth.
        if self._open_steps * 2 > self.capacity + 2:
            self._cut(max(self.open.values(), key=lambda other: other.length))
        elif episode.continues is not None and episode.length * 8 > self.capacity + 8:
            self._cut(episode)
        while self._own_steps > self.capacity:
            if self.index.oldest <= self._own_stored_episodes:
                self._own_steps -= self.index.evict_oldest()
            else:  # The oldest episode is pending, and only the snapshot's can be evicted.
                self.reload()

    def set_final(self, episode: PendingEpisode, final: object) -> None:
        """Give the observation after the last step, in any form that `end` takes. Another step may replace it."""
        by_field = flatten_final(final, self.spec.signature, "the end")
        if by_field:
            self.pending.put(episode.start + episode.length, self._finals.check(by_field)[0])
            episode.final = True
            self._changed[episode] = None

    def end(
        self,
        env: Hashable,
        ending: int,
        *,
        final: object = None,
        task: str | None = None,
        attrs: str | None = None,
        values: Values | None = None,
    ) -> int | None:
        """Store the env's episode and return its id, or None if it has no steps. After an error it is still open."""
        episode = self.open.get(env)
        if episode is None or not episode.length:
            return None
        try:
            task = episode.task if task is None else label(task, "the task")
            rows = episode.values if values is None else self._values.as_rows(values)
            self.set_final(episode, final)
        except SignatureError as error:
            raise SignatureError(f"env {env!r}: {error}") from None
        episode.task = task
        episode.values = rows
        id_ = self._store(episode, length=episode.length, final=episode.final, ending=ending, attrs=attrs)
        self._first_room = min(max(_LEAST_ROOM, episode.length + 2), _MOST_ROOM)
        self._reload_if_due()
        return id_

    def end_all(self) -> None:
        """Store the open episodes as they are, with no ending, and commit."""
        with self.commits.together():
            for env in list(self.open):
                if not self.is_torn:
                    self.end(env, table.UNFINISHED)

    def discard(self, env: Hashable) -> None:
        episode = self.open.get(env)
        if episode is None:
            return
        self.index.remove(episode.entry)
        self._changed.pop(episode, None)
        self.commits.release_id(episode.id)
        self._own_steps -= episode.length
        self._close(episode, episode.length * self.pending.step_bytes)
        self._reload_if_due()

    def clear(self) -> None:
        """Delete the run's episodes."""
        for env in list(self.open):
            self.discard(env)
        self.commits.flush()
        self.commits.room = 0
        self.commits.flush(always=True)
        self.reload()

    def update_index(self) -> int:
        """Enter the steps that were added into the index, and return the number of valid ones."""
        columns = self.index.columns
        horizon = self.spec.horizon or 1
        for episode in self._changed:
            entry = episode.entry
            length = episode.length
            columns["length"][entry] = length
            columns["final"][entry] = episode.final
            if episode.ending is None:
                count = max(0, min(length + episode.final - self.lag, length + 1 - horizon))
            else:
                columns["open"][entry] = False
                columns["terminated"][entry] = episode.ending == table.TERMINATED
                columns["truncated"][entry] = episode.ending == table.TRUNCATED
                count = int(valid_steps(self.spec, columns, entry))
            if count:
                columns["task"][entry] = self.commits.task_position(episode.task)
            self.index.set_count(entry, count)
        self._changed.clear()
        return self.index.renumber()

    def reload(self, *, always: bool = False) -> None:
        """Commit what has ended, and go on from the store as it is now, with only the open episodes pending."""
        commits = self.commits
        commits.room = self.capacity - self._open_steps
        commits.flush(always=always)
        snapshot = Snapshot.latest(commits.folder)
        found = differences(snapshot.signature, self.spec.signature)
        if found:
            raise SignatureError(f"the fields of {commits.folder.path} have changed: {found[0]}; open a new buffer")
        self.update_index()
        if self.capacity < math.inf and others_hold_too_much(snapshot, commits.run):
            commits.make_room()
            snapshot = Snapshot.latest(commits.folder)
        self._load(snapshot)

    def _begin(self, env: Hashable, task: str | None, values: Values | None) -> PendingEpisode:
        task = label("" if task is None else task, "task")
        rows = self._values.as_rows({} if values is None else values)
        if len(self.open) >= self.capacity:  # An open episode cannot be cut to less than a step.
            raise UsageError(
                f"capacity={self.capacity:,} has no room for env {env!r} beside {len(self.open):,} open episodes; "
                "end some, or give a capacity of at least twice the number of envs times the longest episode"
            )
        episode = PendingEpisode(id=self.commits.reserve_id(), env=env, task=task, values=rows, room=self._first_room)
        self._enter(episode, self.pending.place(episode.room))
        self.open[env] = episode
        return episode

    def _enter(self, episode: PendingEpisode, start: int) -> None:
        """Give an episode these row numbers, and a new entry in the index."""
        episode.entry = self.index.append(episode.id, start, start - FIRST_ROW)
        episode.start = start
        self.pending.values[start] = episode.values
        self._changed[episode] = None

    def _double_room(self, episode: PendingEpisode) -> None:
        old_entry = episode.entry
        episode.room *= 2
        self._enter(episode, self.pending.place(episode.room, old_start=episode.start, kept=episode.length + 1))
        self.index.move(old_entry, episode.entry)

    def _cut(self, episode: PendingEpisode) -> None:
        """Store all but the last step as a truncated part, whose final observation is that step's."""
        length = episode.length - 1
        if not length:
            return
        has_final = episode.final
        stored_id = self._store(episode, length=length, final=True, ending=table.TRUNCATED, attrs=None)
        rest = PendingEpisode(
            id=self.commits.reserve_id(),
            env=episode.env,
            task=episode.task,
            values=episode.values,
            room=_LEAST_ROOM,
            length=1,
            final=has_final,
            continues=stored_id,
            narrowing=episode.narrowing,
        )
        self.open[episode.env] = rest
        self._open_steps += 1
        self._enter(rest, self.pending.place(rest.room, old_start=episode.start + length, kept=2 if has_final else 1))
        self._reload_if_due()

    def _store(self, episode: PendingEpisode, *, length: int, final: bool, ending: int, attrs: str | None) -> int:
        if episode.continues is not None:
            attrs = json.dumps({"continues": episode.continues} | json.loads(attrs or "{}"), ensure_ascii=False)
        draft = Draft(
            signature=self.spec.signature,
            parts=self.pending.parts(episode, length, final),
            length=length,
            final=final,
            ending=ending,
            task=episode.task,
            attrs=attrs,
            origin=episode.origins.setdefault(length, next(self._marks)),
        )
        ended = Ended(id=episode.id, draft=draft)
        size = length * self.pending.step_bytes + sum(rows.nbytes for rows in episode.values.values())
        self.commits.task_position(episode.task)
        self.commits.room = self.capacity - self._open_steps + length
        self.commits.add(ended, may_wait=self._ended_bytes + size <= self._most_ended_bytes)
        self._close(episode, size)
        episode.length = length
        episode.final = final
        episode.ending = ending
        self.pending.values[episode.start] = episode.values
        self._changed[episode] = None
        return ended.id

    def _close(self, episode: PendingEpisode, size: int) -> None:
        del self.open[episode.env]
        self._open_steps -= episode.length
        self._ended_bytes += size

    def _reload_if_due(self) -> None:
        if self._ended_bytes > self._most_ended_bytes or self.commits.store_changed:
            self.reload()

    def _load(self, snapshot: Snapshot) -> None:
        commits = self.commits
        old_index = self.index
        episodes = sorted(self.open.values(), key=lambda episode: episode.entry)
        commits.go_on_from(snapshot)
        for episode in episodes:
            if episode.id < commits.taken_below:
                episode.id = commits.reserve_id()
        self.is_torn = True  # Only Ctrl-C or a lack of memory can leave it so.
        self._index_stored(snapshot.records)
        self.spec.forget_returns()
        for episode, start in zip(episodes, self.pending.restart(snapshot, episodes)):
            count = old_index.columns["count"].item(episode.entry)
            self._enter(episode, start)
            self.index.set_count(episode.entry, count)
        if self.priorities:
            self.index.take_priorities(self.priorities, old_index)
        self._ended_bytes = 0
        self.is_torn = False

    def _index_stored(self, records: Array) -> None:
        """Start an index with the run's newest episodes that fit the capacity, and then the others that it draws."""
        run = self.commits.run
        is_own = run.owns(records)
        own = newest(records, is_own, self.capacity - self._open_steps)
        others = in_row_order(records, run.draws(records) & ~is_own)
        columns = anchor_columns(records[np.concatenate([own, others])])
        counts = valid_steps(self.spec, columns, slice(None))
        lowest_id = int(records[own, table.ID].min(initial=self.commits.lowest_id()))
        self.index = EpisodeIndex(columns, counts, lowest_id)
        self._own_stored_episodes = len(own)
        #: The capacity applies to the run's own steps, open ones included.
        self._own_steps = int(records[own, table.LENGTH].sum()) + self._open_steps
        self._other_steps = int(records[others, table.LENGTH].sum())
