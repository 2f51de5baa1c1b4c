"""Prioritized replay: a sum tree that is wide and shallow, since its cost is the NumPy calls at each level."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.replay.roster import Roster
from episodestore.sampling.plan import Anchors

_SHIFT, _WIDTH, _TOP = 4, 16, 8192
# Products with these give a row's running sums and its sum, several times faster than cumsum and sum do.
_RUNNING, _ONES = np.triu(np.ones((_WIDTH, _WIDTH))), np.ones(_WIDTH)
_DEFAULTS = {"alpha": 0.6, "beta": 0.4, "epsilon": 1e-6}


def fraction(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value <= 1:
        raise UsageError(f"{what} must be from 0 to 1, got {value!r:.60}")
    return float(value)


def plain(values: Any) -> Any:
    """NumPy cannot read a tensor that has a gradient, is on a GPU or is bfloat16."""
    return values.tolist() if hasattr(values, "detach") else values


def numbers(values: Any, what: str) -> Array:
    try:
        return np.asarray(plain(values)).astype(np.float64).reshape(-1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{what} must make an array of numbers: {error}") from None


class Tree:
    """Draws leaves in proportion to their values. Sums are always taken afresh, so no error builds up."""

    def __init__(self, values: Array, size: int) -> None:
        depth = 0
        while size >> _SHIFT * depth > _TOP:
            depth += 1
        self.leaves = np.zeros(((size >> _SHIFT * depth) + 1) << _SHIFT * depth)
        self.leaves[: len(values)] = values
        self._levels = [self.leaves]
        for _ in range(depth):
            self._levels.append(self._levels[-1].reshape(-1, _WIDTH) @ _ONES)
        self._rows = [level.reshape(-1, _WIDTH) for level in self._levels[:-1]]
        self._least, self._witness = -1.0, 0

    def set(self, leaves: Array, values: Array | float) -> None:
        self.leaves[leaves] = values
        if len(leaves):
            witness = leaves.item(self.leaves.take(leaves).argmin())
            if 0 < (least := self.leaves.item(witness)) <= self._least:
                self._least, self._witness = least, witness
        for rows, parents in zip(self._rows, self._levels[1:]):
            leaves = leaves >> _SHIFT
            parents[leaves] = rows.take(leaves, 0).dot(_ONES)

    def least(self) -> float:
        """Return the smallest value above 0. It is searched for only when the leaf that had it has changed."""
        if not self._least or self.leaves.item(self._witness) != self._least:
            self._witness = int(np.where(self.leaves > 0, self.leaves, np.inf).argmin())
            self._least = self.leaves.item(self._witness)
        return self._least

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return leaves, one from each of `count` equal parts of the total, nearly in ascending order."""
        chances, edges = rng.random((len(self._levels), count)), self._levels[-1].cumsum()
        scale = edges.item(-1) / count * (1 - 1e-15)
        nodes: Array = edges.searchsorted((chances[0] + np.arange(count)) * scale, "right")
        for rows, chance in zip(self._rows[::-1], chances[1:]):
            running = rows.take(nodes, 0).dot(_RUNNING)
            nodes <<= _SHIFT
            nodes += (running > (chance * running[:, -1])[:, None]).argmax(1)
        # Rounding can land on an empty leaf, very rarely.
        return nodes if self.leaves.take(nodes).all() else self.draw(count, rng)


class Priorities:
    """Each valid step's (|error| + epsilon) ** alpha. A new step gets the largest that there has been."""

    def __init__(self, settings: Any) -> None:
        given = {} if settings is True else settings
        if not isinstance(given, Mapping) or given.keys() - _DEFAULTS.keys():
            raise UsageError(f"prioritized is True, or a dict like {_DEFAULTS}; got {settings!r:.60}")
        self.alpha, self.beta, self.epsilon = (fraction(given.get(key, _DEFAULTS[key]), key) for key in _DEFAULTS)
        self.tree, self._largest = Tree(np.empty(0), 0), 1.0

    def resize(self, first: int, old: int, new: int) -> None:
        """Follow an episode, with leaves from `first`, whose count of valid steps goes from `old` to `new`."""
        if first + new > len(self.tree.leaves):
            self.tree = Tree(self.tree.leaves, (first + new) * 9 // 8)
        self.tree.set(np.arange(first + min(old, new), first + max(old, new)), self._largest * (new > old))

    def move(self, old: int, new: int, count: int) -> None:
        values = self.tree.leaves[old : old + count].copy()
        self.resize(old, count, 0)
        self.resize(new, 0, count)
        self.tree.set(np.arange(new, new + count), values)

    def carry(self, old: Roster, new: Roster) -> None:
        """Lay the tree out for a new roster. An episode that the old one had in full keeps its priorities."""
        counts, firsts = new.columns["count"][: new.size], new.columns["leaf"][: new.size]
        before = old.at(old.find(new.columns["id"][: new.size]), counts)
        size = int((firsts + counts).max(initial=0))
        leaves = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
        known = self.tree.leaves.take(leaves + np.repeat(before["leaf"] - firsts, counts), mode="clip")
        values = np.zeros(size)
        values[leaves] = np.where(np.repeat(before["count"] == counts, counts), known, self._largest)
        self.tree = Tree(values, size * 9 // 8)

    def draw(self, roster: Roster, count: int, rng: np.random.Generator) -> Anchors:
        leaves = self.tree.draw(count, rng)
        firsts = roster.columns["leaf"][: roster.size]
        entries = firsts.searchsorted(leaves, "right") - 1
        order = rng.permutation(count)  # A part of a batch must be a fair draw too.
        return roster.at(entries.take(order), (leaves - firsts.take(entries)).take(order))

    def weights(self, at: Anchors, beta: float | None) -> Array:
        """Return importance weights, scaled so that the largest in the whole buffer is 1."""
        ratios = self.tree.least() / self.tree.leaves.take(at["leaf"] + at["step"])
        weights: Array = (ratios ** (self.beta if beta is None else fraction(beta, "beta"))).astype(np.float32)
        return weights

    def update(self, at: Anchors, errors: Array) -> None:
        """Set the priorities of those of these steps that are still there."""
        sizes = np.abs(errors)
        if not (largest := sizes.max(initial=0)) < 1e100:
            raise UsageError(f"errors must be finite numbers, got {largest}; no priority was changed")
        values = (sizes + max(self.epsilon, 1e-100)) ** self.alpha  # At 0, a step could never be drawn again.
        leaves, there = at["leaf"] + at["step"], at["step"].view(np.uint64) < at["count"].view(np.uint64)
        if not there.all():
            leaves, values = leaves[there], values[there]
        self.tree.set(leaves, values)
        self._largest = float(values.max(initial=self._largest))
