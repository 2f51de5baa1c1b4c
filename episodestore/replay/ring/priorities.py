"""A ring's priorities, in a mapped file, so that DataLoader workers draw by what the learner has set."""

import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.io import files
from episodestore.replay.arguments import flat_floats, flat_integers
from episodestore.replay.ring.buffer import Ring
from episodestore.replay.ring.view import Places, RingView, global_generator
from episodestore.replay.sum_tree import SumTree

#: Each index takes 8 bytes of the file from the start.
MOST_CAPACITY = 100_000_000
#: The file's last cell counts the changes to the others.
_CHANGES = -1


class _Drawable(NamedTuple):
    """One process's tree, and what it was made from."""

    tree: SumTree
    #: Which indices are steps, as of this size of the ledger.
    is_step: Array
    ledger_bytes: int
    changes: float


def _checked(priorities: ArrayLike, count: int) -> Array:
    values = flat_floats(priorities, "priorities")
    if len(values) != count:
        raise UsageError(f"give one priority for each of the {count:,} indices, got {len(values):,}")
    wrong = values[~((values >= 0) & (values < 1e38))]
    if len(wrong):
        raise UsageError(f"priorities must be finite and not negative, got {wrong[0]}; none was changed")
    return values


class RingPriorities:
    """One for each index, used as it is. A step that is given none gets the largest that there has been."""

    def __init__(self, ring: Ring) -> None:
        if ring.capacity > MOST_CAPACITY:
            raise UsageError(
                f"with priorities, replay_capacity may be at most {MOST_CAPACITY:,}, got {ring.capacity:,}; "
                "give a smaller one, or use UniformReplayBuffer"
            )
        self._ring = ring
        self._path = os.path.join(ring.scratch.path, "priorities")
        # Writing the file out now keeps a full disk from being a SIGBUS later.
        files.put(self._path, bytes(8 * (ring.capacity + 1)))
        self._largest = 1.0
        #: The ring's `end` up to which priorities are in the file.
        self._entered = 0
        #: Those of each task's open episode.
        self._waiting: dict[str, list[float]] = {}
        self._drawable: _Drawable | None = None

    def __getstate__(self) -> dict[str, object]:
        state: dict[str, object] = vars(self) | {"_drawable": None, "_waiting": {}}
        state.pop("_cells", None)
        return state

    @functools.cached_property
    def _cells(self) -> Array:
        return np.asarray(np.memmap(self._path, np.float64, "r+"))

    def initial(self, priority: float | None) -> float:
        """Return the priority of a step that is about to be added with this one."""
        return self._largest if priority is None else float(_checked(priority, 1)[0])

    def wait(self, task: str, priority: float) -> None:
        """Note the priority of the newest step of the task's open episode."""
        self._waiting.setdefault(task, []).append(priority)
        self._largest = max(self._largest, priority)

    def enter(self, task: str | None = None) -> None:
        """Give priorities to the ring's new indices: those of the task's episode, or the largest."""
        capacity = self._ring.capacity
        end = self._ring.view().end
        indices = np.arange(max(self._entered, end - capacity), end) % capacity
        self._entered = end
        values = np.full(len(indices), self._largest)
        if task is not None:
            given = self._waiting.pop(task)
            values[: len(given)] = given
        self._cells[indices] = values
        self._cells[_CHANGES] += 1

    def of_drawn(self, indices: Array) -> Array:
        """Return the priorities of steps that were just drawn. They are not 0 if one has been evicted since."""
        return self._cells[indices]

    def get(self, indices: ArrayLike) -> Array:
        """Return the priorities, and 0 for an index that is no step."""
        given = flat_integers(indices, "indices")
        held = self._ring.view().holds(given)
        values = np.zeros(len(given), np.float32)
        values[held] = self._cells[given[held]]
        for position, waiting, step in self._open_steps(given, held):
            values[position] = waiting[step]
        return values

    def set(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Steps that have left the ring since they were drawn are passed over."""
        view = self._ring.view()
        given = flat_integers(indices, "indices")
        held = view.holds(given)
        values = _checked(priorities, len(given))
        for position, waiting, step in self._open_steps(given, held):
            waiting[step] = float(values[position])
            self._largest = max(self._largest, waiting[step])
        values = values[held]
        leaves = given[held]
        changes_before = self._cells[_CHANGES]
        self._cells[leaves] = values
        self._cells[_CHANGES] += 1
        self._largest = float(values.max(initial=self._largest))
        drawable = self._drawable
        if drawable and drawable.ledger_bytes == view.ledger_bytes and drawable.changes == changes_before:
            drawable.tree.set(leaves, values)
            self._drawable = drawable._replace(changes=self._cells[_CHANGES])

    def draw(self, view: RingView, count: int) -> Places:
        """Draw places in proportion to their priorities."""
        view.check_filled()
        tree = self._tree_for(view)
        rng = global_generator()
        if not tree.least():
            raise NoSamplesError("every step has the priority 0; call set_priority")
        leaves = tree.draw(whole_number(count, "batch_size", 1), rng)
        return view.locate(rng.permutation(leaves), count)

    def _open_steps(self, indices: Array, held: Array) -> Iterator[tuple[int, list[float], int]]:
        """Yield the position, the episode's priorities and the step, for each index that an open episode will take.

        An index that is still `held` means the older step, which can be drawn. With several episodes open, none has
        its indices yet.
        """
        if len(self._waiting) != 1:
            return
        (waiting,) = self._waiting.values()
        capacity = self._ring.capacity
        steps = (indices - self._ring.view().end) % capacity
        is_open = ~held & (indices >= 0) & (indices < capacity) & (steps < len(waiting))
        for position in np.flatnonzero(is_open).tolist():
            yield position, waiting, int(steps[position])

    def _tree_for(self, view: RingView) -> SumTree:
        old = self._drawable
        changes = self._cells[_CHANGES]
        if old is None or old.ledger_bytes != view.ledger_bytes:
            is_step = np.bincount(view.all_indices()) > 0
        elif old.changes != changes:
            is_step = old.is_step
        else:
            return old.tree
        tree = SumTree(np.where(is_step, self._cells[: len(is_step)], 0), len(is_step))
        self._drawable = _Drawable(tree=tree, is_step=is_step, ledger_bytes=view.ledger_bytes, changes=changes)
        return tree
