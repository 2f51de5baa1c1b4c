"""A ring's priorities, in a mapped file, so that DataLoader workers draw by what the learner has set."""

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.adapters._ring import Ring
from episodestore.adapters._view import View, generator
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.io import files
from episodestore.replay.priorities import Tree, numbers

#: Each index takes 8 bytes of the file from the start.
MOST_CAPACITY = 100_000_000


def _checked(priorities: ArrayLike, count: int) -> Array:
    values = numbers(priorities, "priorities")
    if len(values) != count:
        raise UsageError(f"give one priority for each of the {count:,} indices, got {len(values):,}")
    if (wrong := ~((values >= 0) & (values < 1e38))).any():
        raise UsageError(f"priorities must be finite and not negative, got {values[wrong][0]}; none was changed")
    return values


class RingPriorities:
    """One for each index, used as it is. A step that is given none gets the largest that there has been."""

    def __init__(self, ring: Ring) -> None:
        if ring.capacity > MOST_CAPACITY:
            raise UsageError(
                f"with priorities, replay_capacity may be at most {MOST_CAPACITY:,}, got {ring.capacity:,}; "
                "give a smaller one, or use UniformReplayBuffer"
            )
        self._ring, self._path, self._largest = ring, os.path.join(ring.scratch.path, "priorities"), 1.0
        # The last cell counts the changes. Writing the file out now keeps a full disk from being a SIGBUS later.
        files.put(self._path, bytes(8 * (ring.capacity + 1)))
        self._entered = 0
        self._waiting: dict[str, list[float]] = {}
        self._held: tuple[int, Array] | None = None
        self._tree, self._state = Tree(np.empty(0), 0), (-1, -1.0)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_held": None, "_tree": Tree(np.empty(0), 0), "_state": (-1, -1.0)}
        return {name: value for name, value in state.items() if name != "_cells"}

    @functools.cached_property
    def _cells(self) -> Array:
        return np.asarray(np.memmap(self._path, np.float64, "r+"))

    def initial(self, priority: float | None) -> float:
        return self._largest if priority is None else float(_checked(priority, 1)[0])

    def wait(self, task: str, priority: float) -> None:
        """Note the priority of the newest step of the task's open episode."""
        self._waiting.setdefault(task, []).append(priority)
        self._largest = max(self._largest, priority)

    def enter(self, task: str | None = None) -> None:
        """Give priorities to the ring's new indices: those of the task's episode, or the largest."""
        first, self._entered = self._entered, self._ring.view().end
        indices = np.arange(first, self._entered)[-self._ring.capacity :] % self._ring.capacity
        values = np.full(len(indices), self._largest)
        if task is not None:
            given = self._waiting.pop(task)
            values[: len(given)] = given
        self._cells[indices] = values
        self._cells[-1] += 1

    def of(self, drawn: Array) -> Array:
        """Return the priorities of steps that were just drawn. They are not 0 if one has been evicted since."""
        return self._cells[drawn]

    def get(self, indices: ArrayLike) -> Array:
        """Return the priorities, and 0 for an index that is no step."""
        view = self._ring.view()
        *places, valid = view.find(indices)
        values = np.zeros(len(valid), np.float32)
        values[valid] = self._cells[view.indices(*(part[valid] for part in places))]
        return values

    def set(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Steps that have left the ring since they were drawn are passed over."""
        view = self._ring.view()
        *places, valid = view.find(indices)
        values, leaves = _checked(priorities, len(valid))[valid], view.indices(*(part[valid] for part in places))
        current = self._state == (view.size, self._cells[-1])
        self._cells[leaves], self._largest = values, float(values.max(initial=self._largest))
        self._cells[-1] += 1
        if current:
            self._tree.set(leaves, values)
            self._state = view.size, self._cells[-1]

    def draw(self, view: View, count: int) -> tuple[Array, Array]:
        """Draw places in proportion to their priorities."""
        view.check_filled()
        if (state := (view.size, self._cells[-1])) != self._state:
            if self._held is None or self._held[0] != view.size:
                self._held = view.size, np.bincount(view.all_indices()) > 0
            held = self._held[1]
            self._tree, self._state = Tree(self._cells[: len(held)] * held, len(held)), state
        tree, rng = self._tree, generator()
        if not tree.least():
            raise NoSamplesError("every step has the priority 0; call set_priority")
        leaves = tree.draw(whole_number(count, "batch_size", 1), rng)
        return view.locate(rng.permutation(leaves), count)
