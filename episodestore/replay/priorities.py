"""Prioritized replay: a priority for each valid step, kept at the leaf that the episode index gives it."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import fraction
from episodestore.errors import UsageError
from episodestore.replay.sum_tree import SumTree

_DEFAULTS = {"alpha": 0.6, "beta": 0.4, "epsilon": 1e-6}


class Priorities:
    """Each valid step's (|error| + epsilon) ** alpha. A new step gets the largest that there has been."""

    def __init__(self, settings: bool | Mapping[str, float]) -> None:
        given = {} if settings is True else settings
        if not isinstance(given, Mapping) or given.keys() - _DEFAULTS.keys():
            raise UsageError(f"prioritized is True, or a dict like {_DEFAULTS}; got {settings!r:.60}")
        chosen = {**_DEFAULTS, **given}
        self._alpha = fraction(chosen["alpha"], "alpha")
        self._beta = fraction(chosen["beta"], "beta")
        self._epsilon = fraction(chosen["epsilon"], "epsilon")
        self.tree = SumTree(np.empty(0), 0)
        self._largest = 1.0

    def resize(self, first: int, old_count: int, new_count: int) -> None:
        """Follow an episode, with leaves from `first`, whose count of valid steps changes."""
        if first + new_count > len(self.tree.leaves):
            self.tree = _with_spare_room(self.tree.leaves, first + new_count)
        if new_count > old_count:
            self.tree.set(np.arange(first + old_count, first + new_count), self._largest)
        else:
            self.tree.set(np.arange(first + new_count, first + old_count), 0.0)

    def move(self, old_first: int, new_first: int, count: int) -> None:
        values = self.tree.leaves[old_first : old_first + count].copy()
        self.resize(old_first, count, 0)
        self.resize(new_first, 0, count)
        self.tree.set(np.arange(new_first, new_first + count), values)

    def rearrange(self, firsts: Array, counts: Array, old_firsts: Array, kept: Array) -> None:
        """Lay the tree out anew, for episodes of `counts` steps. Those that are `kept` bring their priorities along."""
        size = int((firsts + counts).max(initial=0))
        leaves = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
        old_values = self.tree.leaves.take(leaves + np.repeat(old_firsts - firsts, counts), mode="clip")
        values = np.zeros(size)
        values[leaves] = np.where(np.repeat(kept, counts), old_values, self._largest)
        self.tree = _with_spare_room(values, size)

    def weights(self, leaves: Array, beta: float | None) -> Array:
        """Return importance weights, scaled so that the largest in the whole buffer is 1."""
        power = self._beta if beta is None else fraction(beta, "beta")
        ratios = self.tree.least() / self.tree.leaves.take(leaves)
        weights: Array = (ratios**power).astype(np.float32)
        return weights

    def update(self, leaves: Array, errors: Array, present: Array) -> None:
        """Set the priorities of the leaves that the mask `present` picks. All errors are checked."""
        sizes = np.abs(errors)
        largest = sizes.max(initial=0)
        if not largest < 1e100:
            raise UsageError(f"errors must be finite numbers, got {largest}; no priority was changed")
        values = (sizes + max(self._epsilon, 1e-100)) ** self._alpha  # At 0, a step could never be drawn again.
        if not present.all():
            leaves = leaves[present]
            values = values[present]
        self.tree.set(leaves, values)
        self._largest = float(values.max(initial=self._largest))


def _with_spare_room(values: Array, size: int) -> SumTree:
    return SumTree(values, size * 9 // 8)
