"""Episodes of one or more stores under the indices of a ring buffer, as RoboBase and YARR number their steps."""

import dataclasses
import functools
import json
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import integers, whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.io.folder import Folder
from episodestore.replay.priorities import plain
from episodestore.sampling.index import Index
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.weights import drawing
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store

_COLUMNS = ("source", "task", "id", "first", "length", "terminated")


def generator() -> np.random.Generator:
    """Follow `np.random.seed`, as the originals do, but differ between workers however they were seeded."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return np.random.default_rng([*np.random.randint(1 << 31, size=3), worker.id + 1 if worker else 0])


@dataclasses.dataclass
class View:
    """The episodes in the ring, oldest first, as of one size of the ledger. A step's index is its `first` plus
    the step, modulo the capacity. A *place* is an episode's position here, with a step."""

    capacity: int
    options: dict[str, Any]
    size: int = 0
    #: The number that the next episode's first step gets.
    end: int = 0
    paths: list[str] = dataclasses.field(default_factory=list)
    tasks: list[str] = dataclasses.field(default_factory=list)
    rows: Array = dataclasses.field(default_factory=lambda: np.empty((0, len(_COLUMNS)), np.int64))
    opened: dict[int, tuple[Transitions, Array]] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def episodes(self) -> dict[str, Array]:
        return dict(zip(_COLUMNS, np.ascontiguousarray(self.rows.T)))

    def extended(self, lines: bytes, gap: int) -> "View":
        paths, tasks = ({name: at for at, name in enumerate(names)} for names in (self.paths, self.tasks))
        added, end = [], self.end
        for path, task, id_, length, terminated in map(json.loads, lines.splitlines()):
            source = paths.setdefault(path, len(paths))
            added.append([source, tasks.setdefault(task, len(tasks)), id_, end, length, terminated])
            end += length + gap
        rows, changed = np.concatenate([self.rows, added]), {row[0] for row in added}
        rows = rows[rows[:, _COLUMNS.index("first")] >= end - self.capacity]
        opened = {source: samples for source, samples in list(self.opened.items()) if source not in changed}
        return View(self.capacity, self.options, self.size + len(lines), end, list(paths), list(tasks), rows, opened)

    def indices(self, episodes: Array, steps: Array) -> Array:
        indices: Array = (self.episodes["first"][episodes] + steps) % self.capacity
        return indices

    def indices_beyond(self, episodes: Array, steps: Array) -> Array:
        """Number places that may lie past their episode's last step, where a window can end.

        RoboBase counts on from that step, into indices that are another episode's. That is kept only where they
        are free. Otherwise each row further adds the capacity.
        """
        further = np.maximum(steps - self.episodes["length"][episodes] + 1, 0)
        lasts = self.indices(episodes, steps - further)
        free = (lasts == self.end - 1) & (lasts + further < self.capacity)
        indices: Array = lasts + further * np.where(free, 1, self.capacity)
        return indices

    def all_indices(self) -> Array:
        """Return the index of every step, oldest first."""
        index = self._index(self.episodes["length"])
        return self.indices(*index.locate(np.arange(index.size)))

    def find(self, indices: ArrayLike) -> tuple[Array, Array, Array]:
        """Return the places of these indices, and which of them are steps that the ring has."""
        given, firsts = integers(plain(indices), "indices").reshape(-1), self.episodes["first"]
        if not len(self):
            return given, given, np.zeros(len(given), bool)
        numbers = firsts[0] + (given - firsts[0]) % self.capacity
        episodes = firsts.searchsorted(numbers, "right") - 1
        steps = numbers - firsts[episodes]
        return episodes, steps, (given >= 0) & (given < self.capacity) & (steps < self.episodes["length"][episodes])

    def locate(self, indices: ArrayLike, count: int | None, beyond: int = 0) -> tuple[Array, Array]:
        """Return the places of `count` indices, or raise for the first that is no step, nor up to `beyond` past one."""
        laps, given = np.divmod(integers(plain(indices), "indices").reshape(-1), self.capacity)
        episodes, steps, valid = self.find(lasts := np.minimum(given, self.end - 1))
        further = laps + given - lasts
        if len(self):
            valid &= (laps >= 0) & (further <= beyond * (steps + 1 == self.episodes["length"][episodes]))
        if not len(valid) or count not in (None, len(valid)):
            raise UsageError(f"got {len(valid):,} indices for a batch size of {count}; give one for each sample")
        if not valid.all():
            wrong = np.reshape(plain(indices), -1)[~valid][0]
            raise UsageError(f"index {wrong} is not a step of an episode that add_final has ended and the buffer holds")
        return episodes, steps + further

    def draw(self, count: int, weights: str | None, counts: Array | None = None) -> tuple[Array, Array]:
        """Draw places with replacement, among the first `counts` steps of each episode or among all."""
        self.check_filled()
        counts = self.episodes["length"] if counts is None else counts
        bits = generator().bit_generator.random_raw(whole_number(count, "batch_size", 1))
        return self._index(counts).locate(drawing(weights, self, counts)(bits))

    def check_filled(self) -> None:
        if not len(self):
            raise NoSamplesError("the buffer has no episode yet; an episode is drawn once add_final has ended it")

    def _index(self, counts: Array) -> Index:
        return Index(np.arange(len(self)), np.zeros(len(self), np.int64), counts)

    def samples(self, source: int) -> tuple[Transitions, Array]:
        """Return a store's transitions, and the index among them at which each of its episodes starts."""
        if source not in self.opened:
            samples = Transitions(Store(Snapshot.latest(Folder(self.paths[source]))), **self.options)
            self.opened[source] = samples, (counts := reader_of(samples).episode_counts()).cumsum() - counts
        return self.opened[source]

    def transitions(self, episodes: Array, steps: Array) -> Batch:
        sources, ids = self.episodes["source"][episodes], self.episodes["id"][episodes]
        batch: Batch = {}
        for source in np.unique(sources).tolist():
            (samples, firsts), mine = self.samples(source), sources == source
            part = samples[firsts[samples.store._positions(ids[mine])] + steps[mine]]
            if mine.all():
                return part
            batch = batch or {key: np.empty((len(ids), *v.shape[1:]), v.dtype) for key, v in part.items()}
            for key, values in part.items():
                batch[key][mine] = values
        return batch
