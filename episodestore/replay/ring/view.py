"""The episodes that a ring holds at one moment: their ring indices, draws among them, and their transitions."""

import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.io.folder import Folder
from episodestore.replay.arguments import flat_integers
from episodestore.replay.index import anchor_columns
from episodestore.sampling.index import Index
from episodestore.sampling.plan import Batch
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import drawing
from episodestore.storage.eviction import first_to_keep
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store, selection_of


class LedgerLine(NamedTuple):
    """An episode that has entered the ring."""

    path: str
    task: str
    id: int
    length: int
    terminated: bool


class _Row(NamedTuple):
    #: These two are positions in a view's `paths` and `tasks`.
    source: int
    task: int
    id: int
    #: The number of its first step. Numbers count on for ever; an index is a number modulo the capacity.
    first: int
    length: int
    terminated: int


class Places(NamedTuple):
    """Steps, each of the episode at a position in a view."""

    episodes: Array
    steps: Array


def global_generator() -> np.random.Generator:
    """Follow `np.random.seed`, as the originals do, but differ between workers however they were seeded."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return np.random.default_rng([*np.random.randint(1 << 31, size=3), worker.id + 1 if worker else 0])


@dataclasses.dataclass
class RingView:
    """The episodes in the ring, oldest first, as of the first `ledger_bytes` of its ledger."""

    capacity: int
    #: How many indices each episode takes beyond its steps.
    gap: int
    ledger_bytes: int = 0
    #: The number that the next episode's first step gets.
    end: int = 0
    paths: list[str] = dataclasses.field(default_factory=list)
    tasks: list[str] = dataclasses.field(default_factory=list)
    rows: Array = dataclasses.field(default_factory=lambda: np.empty((0, len(_Row._fields)), np.int64))
    #: The stores that have been read, by position in `paths`.
    opened: dict[int, Store] = dataclasses.field(default_factory=dict)
    #: Those that have changed since, until they are opened anew: what they have checked is not checked again.
    outdated: dict[int, Store] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def episodes(self) -> dict[str, Array]:
        """The columns of `_Row`."""
        return dict(zip(_Row._fields, np.ascontiguousarray(self.rows.T)))

    def extended(self, lines: Iterable[LedgerLine], ledger_bytes: int) -> "RingView":
        """Return the view after more episodes have entered, and have pushed the oldest out."""
        paths = {path: position for position, path in enumerate(self.paths)}
        tasks = {task: position for position, task in enumerate(self.tasks)}
        added = []
        end = self.end
        for line in lines:
            row = _Row(
                source=paths.setdefault(line.path, len(paths)),
                task=tasks.setdefault(line.task, len(tasks)),
                id=line.id,
                first=end,
                length=line.length,
                terminated=line.terminated,
            )
            added.append(row)
            end += line.length + self.gap
        rows = np.concatenate([self.rows, added])
        sizes = rows[:, _Row._fields.index("length")] + self.gap
        changed = {row.source for row in added}
        return dataclasses.replace(
            self,
            ledger_bytes=ledger_bytes,
            end=end,
            paths=list(paths),
            tasks=list(tasks),
            rows=rows[first_to_keep(sizes, self.capacity) :],
            opened={source: store for source, store in list(self.opened.items()) if source not in changed},
            outdated=self.outdated | self.opened,
        )

    def indices(self, places: Places) -> Array:
        indices: Array = (self.episodes["first"][places.episodes] + places.steps) % self.capacity
        return indices

    def indices_beyond(self, places: Places) -> Array:
        """Number places that may lie past their episode's last step, where a window can end.

        RoboBase counts on from that step, into indices that are another episode's. That is kept only where they
        are free. Otherwise each row further adds the capacity.
        """
        further = np.maximum(places.steps - self.episodes["length"][places.episodes] + 1, 0)
        lasts = self.indices(Places(places.episodes, places.steps - further))
        is_free = (lasts == self.end - 1) & (lasts + further < self.capacity)
        indices: Array = lasts + further * np.where(is_free, 1, self.capacity)
        return indices

    def all_indices(self) -> Array:
        """Return the index of every step, oldest first."""
        lengths = self.episodes["length"]
        return self.indices(self._nth_steps(lengths, np.arange(lengths.sum())))

    def holds(self, indices: Array) -> Array:
        """Say for each index whether it is a step that the ring has."""
        return self._find(indices)[1]

    def locate(self, indices: ArrayLike, count: int | None, beyond: int = 0) -> Places:
        """Return the places of `count` indices, or raise for the first that is no step, nor up to `beyond` past one.

        It is the inverse of `indices_beyond`.
        """
        given = flat_integers(indices, "indices")
        if not len(given) or count not in (None, len(given)):
            raise UsageError(f"got {len(given):,} indices for a batch size of {count}; give one for each sample")
        laps, wrapped = np.divmod(given, self.capacity)
        lasts = np.minimum(wrapped, self.end - 1)
        further = laps + wrapped - lasts
        places, valid = self._find(lasts)
        if len(self):
            ends_episode = places.steps + 1 == self.episodes["length"][places.episodes]
            valid &= (laps >= 0) & (further <= np.where(ends_episode, beyond, 0))
        if not valid.all():
            wrong = given[~valid][0]
            raise UsageError(f"index {wrong} is not a step of an episode that add_final has ended and the buffer holds")
        return Places(places.episodes, places.steps + further)

    def draw(self, count: int, weights: str | None, counts: Array | None = None) -> Places:
        """Draw places with replacement, among the first `counts` steps of each episode or among all."""
        self.check_filled()
        counts = self.episodes["length"] if counts is None else counts
        bits = global_generator().bit_generator.random_raw(whole_number(count, "batch_size", 1))
        return self._nth_steps(counts, drawing(weights, self, counts)(bits))

    def windows(self, ends: Places, length: int) -> Places:
        """Return the rows, shaped [B, length], up to each end. After a final observation comes the next episode."""
        lengths = self.episodes["length"]
        rows = np.maximum(ends.steps[:, None] + np.arange(1 - length, 1), 0)
        episodes = np.repeat(ends.episodes[:, None], length, axis=1)
        while (beyond := rows > lengths[episodes]).any():
            rows[beyond] -= lengths[episodes[beyond]] + 1
            episodes[beyond] = (episodes[beyond] + 1) % len(self)
        return Places(episodes, rows)

    def check_filled(self) -> None:
        if not len(self):
            raise NoSamplesError("the buffer has no episode yet; an episode is drawn once add_final has ended it")

    def store(self, source: int) -> Store:
        if source not in self.opened:
            snapshot = Snapshot.latest(Folder(self.paths[source]))
            older = self.outdated.pop(source, None)
            if older is not None:
                snapshot.inherit_checks(selection_of(older).snapshot)
            self.opened[source] = Store(Selection(snapshot))
        return self.opened[source]

    def transitions(self, spec: TransitionSpec, places: Places) -> Batch:
        sources = self.episodes["source"][places.episodes]
        ids = self.episodes["id"][places.episodes]
        batch: Batch = {}
        for source in np.unique(sources).tolist():
            chosen = sources == source
            part = _read(selection_of(self.store(source)), spec, ids[chosen], places.steps[chosen])
            if chosen.all():
                return part
            for key, values in part.items():
                if key not in batch:
                    batch[key] = np.empty((len(ids), *values.shape[1:]), values.dtype)
                batch[key][chosen] = values
        return batch

    def _find(self, indices: Array) -> tuple[Places, Array]:
        """Return the places of these indices, and which of them are steps that the ring has."""
        if not len(self):
            return Places(indices, indices), np.zeros(len(indices), bool)
        firsts = self.episodes["first"]
        numbers = firsts[0] + (indices - firsts[0]) % self.capacity
        episodes = firsts.searchsorted(numbers, "right") - 1
        steps = numbers - firsts[episodes]
        valid = (indices >= 0) & (indices < self.capacity) & (steps < self.episodes["length"][episodes])
        return Places(episodes, steps), valid

    def _nth_steps(self, counts: Array, numbers: Array) -> Places:
        """Locate steps that are numbered through the first `counts` of each episode. No count may be 0."""
        index = Index(np.arange(len(self)), np.zeros(len(self), np.int64), counts)
        return Places(*index.locate(numbers))


def _read(selection: Selection, spec: TransitionSpec, ids: Array, steps: Array) -> Batch:
    anchors = anchor_columns(selection.records[selection.positions_of(ids)]) | {"step": steps}
    is_gone = steps >= anchors["length"]
    if is_gone.any():
        raise UsageError(f"episode {ids[is_gone][0]} of {selection.place} was trimmed under its buffer; make a new one")
    finish = spec.plan(anchors, selection.snapshot).start(selection.snapshot)
    return finish()
