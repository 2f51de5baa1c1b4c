"""Prioritized replay: a priority for each step, kept at the leaf that the episode index gives it."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import fraction
from episodestore.errors import UsageError
from episodestore.replay.index import EpisodeIndex
from episodestore.replay.priority_log import PriorityLog
from episodestore.replay.ranges import ranges
from episodestore.replay.sum_tree import SumTree

_DEFAULTS = {"alpha": 0.6, "beta": 0.4, "epsilon": 1e-6}


def priority_settings(given: bool | Mapping[str, float]) -> dict[str, float]:
    """Return what the argument `prioritized` stands for."""
    changes = {} if given is True else given
    if not isinstance(changes, Mapping) or changes.keys() - _DEFAULTS.keys():
        raise UsageError(f"prioritized is True, or a dict like {_DEFAULTS}; got {given!r:.60}")
    return {name: fraction(value, name) for name, value in {**_DEFAULTS, **changes}.items()}


class Priorities:
    """Each step's (|error| + epsilon) ** alpha. A step gets the largest that there has been when it becomes an anchor.

    Nothing is read or laid out before the first draw, so a buffer that only adds pays nothing.
    """

    def __init__(self, settings: Mapping[str, float], log: PriorityLog) -> None:
        self.log = log
        self._alpha = settings["alpha"]
        self._beta = settings["beta"]
        self._epsilon = settings["epsilon"]
        self._index: EpisodeIndex | None = None
        #: By the leaves of that index. A step that has no priority yet has 0.
        self._values = np.empty(0)
        self._largest = 1.0

    def of(self, index: EpisodeIndex, leaves: Array) -> Array:
        """Return the priorities of steps that become anchors."""
        values = self._laid_out(index).take(leaves)
        values[values == 0] = self._largest
        self._values[leaves] = values
        return values

    def move(self, index: EpisodeIndex, old_entries: Array, new_entries: Array) -> None:
        """Follow open episodes to their later entries."""
        if index is self._index:
            values = self._laid_out(index)
            leaves = index.columns["leaf"]
            lengths = index.columns["length"][old_entries]
            values[ranges(leaves[new_entries], lengths)] = values[ranges(leaves[old_entries], lengths)]

    def weights(self, tree: SumTree, leaves: Array, beta: float | None) -> Array:
        """Return importance weights, scaled so that the largest in the whole tree is 1."""
        power = self._beta if beta is None else fraction(beta, "beta")
        ratios = tree.least() / tree.leaves.take(leaves)
        weights: Array = (ratios**power).astype(np.float32)
        return weights

    def from_errors(self, errors: Array) -> Array:
        sizes = np.abs(errors)
        largest = sizes.max(initial=0)
        if not largest < 1e100:
            raise UsageError(f"errors must be finite numbers, got {largest}; no priority was changed")
        values: Array = (sizes + max(self._epsilon, 1e-100)) ** self._alpha  # At 0, a step could never be drawn again.
        return values

    def set(self, index: EpisodeIndex, entries: Array, steps: Array, values: Array) -> None:
        """Set and save the priorities of steps that the index holds."""
        everything = self._laid_out(index)
        largest = float(values.max(initial=self._largest))
        if self.log.claim():
            if self.log.is_due():
                self.log.begin(index, everything, alpha=self._alpha, largest=self._largest)
            elif largest > self._largest:  # A step that the log lacks comes back with the largest.
                self.log.add_new_episodes(index, everything)
            self.log.add(index.columns["identity"].take(entries), steps, values)
        everything[index.columns["leaf"].take(entries) + steps] = values
        self._largest = largest

    def _laid_out(self, index: EpisodeIndex) -> Array:
        """Return the values by the leaves of this index."""
        if index is not self._index:
            values = np.zeros(index.leaf_count)
            if self._index is None:
                self._largest = self.log.read(index, values, self._alpha)
            else:
                self._carry(self._index, index, values)
            self._values = values
            self._index = index
        if len(self._values) < index.leaf_count:
            self._values = np.pad(self._values, (0, index.leaf_count * 9 // 8 - len(self._values)))
        return self._values

    def _carry(self, old: EpisodeIndex, new: EpisodeIndex, values: Array) -> None:
        """Give each episode's priorities their new leaves. One that was trimmed meanwhile starts anew."""
        entries = new.held()
        old_entries = old.find(new.columns["identity"][entries])
        lengths = new.columns["length"][entries]
        old_lengths = old.columns["length"][old_entries]
        is_same = old.columns["open"][old_entries] | (lengths == old_lengths)
        counts = np.minimum(lengths, old_lengths) * is_same
        old_values = self._laid_out(old).take(ranges(old.columns["leaf"][old_entries], counts))
        values[ranges(new.columns["leaf"][entries], counts)] = old_values
