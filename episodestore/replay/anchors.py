"""The valid steps of a buffer for one kind of sample, numbered as the buffer changes, and draws among them."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.replay.index import NONE, EpisodeIndex
from episodestore.replay.priorities import Priorities
from episodestore.replay.ranges import ranges
from episodestore.replay.sum_tree import SumTree
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.index import Located
from episodestore.sampling.weights import Weights, drawing


@dataclasses.dataclass
class _Episodes:
    """What a weighted draw needs of a store."""

    episodes: dict[str, Array]
    tasks: list[str]


class LiveAnchors:
    """Each entry of the episode index has a count of anchors. Their *indices* have no gaps, so they shift.

    Call `update` before anything else. With `priorities`, it keeps a tree of those of its anchors.
    """

    def __init__(self, rule: AnchorRule, priorities: Priorities | None, task_position: Callable[[str], int]) -> None:
        self.rule = rule
        self.size: int = 0
        #: The index that it has last followed.
        self.index: EpisodeIndex | None = None
        self._priorities = priorities
        self._task_position = task_position
        self._is_plain = not (rule.first or rule.stride > 1 or rule.across_episodes or priorities)
        self._forget()

    def _forget(self) -> None:
        #: By entry: the count, and the numbers of the first anchor and of the one after the last.
        self._counts: Array = np.zeros(1, np.int64)
        self._firsts: Array = np.zeros(1, np.int64)
        self._ends: Array = np.zeros(1, np.int64)
        self._followers: dict[str, Array] = {}
        self._changes = -1
        self._oldest = 1
        #: The entries below this had ended at the last update.
        self._stale = 1
        self.tree = SumTree(np.empty(0), 0)

    def update(self, index: EpisodeIndex) -> int:
        """Follow the index, and return the number of anchors. Only the entries that can have changed are looked at."""
        if index is not self.index:
            self._forget()
            self.index = index
        if index.changes == self._changes:
            return self.size
        lacking = len(index.columns["id"]) - len(self._counts)
        if lacking:
            self._counts = np.pad(self._counts, (0, lacking))
            self._firsts = np.pad(self._firsts, (0, lacking))
            self._ends = np.pad(self._ends, (0, lacking))
        if self._oldest < index.oldest and self._priorities:
            self._set_leaves(index, self._oldest, np.zeros(index.oldest - self._oldest, np.int64))
        self._oldest = index.oldest
        if self._stale == index.size - 1 and self._is_plain and index.columns["open"].item(self._stale):
            self._count_last(index.columns, self._stale)
        elif self._stale < index.size:
            self._count_from(index, self._stale)
        self._columns = index.columns | self._followers
        self._first = self._ends.item(index.oldest - 1)
        self._entry_count = index.size
        self._changes = index.changes
        self.size = int(self._ends.item(index.size - 1) - self._first)
        return self.size

    def at(self, indices: Array) -> Located:
        numbers = indices + self._first
        entries = self._ends[: self._entry_count].searchsorted(numbers, "right")
        steps = numbers - self._firsts.take(entries)
        rule = self.rule
        return Located(self._columns, entries, steps if self._is_plain else rule.first + steps * rule.stride)

    def indices_of(self, anchors: Located) -> Array:
        numbers = anchors["step"] if self._is_plain else (anchors["step"] - self.rule.first) // self.rule.stride
        indices: Array = self._firsts.take(anchors.runs) + numbers - self._first
        return indices

    def draw(self, count: int, rng: np.random.Generator, weights: Weights, tasks: Iterable[str]) -> Located:
        """Choose anchors with replacement: by priority if there are any, or else by `weights`."""
        if self._priorities and count:
            leaves = self.tree.draw(count, rng)
            firsts = self._columns["leaf"][: self._entry_count]
            entries = firsts.searchsorted(leaves, "right") - 1  # It is fastest while the leaves ascend.
            steps = leaves - firsts.take(entries)
            order = rng.permutation(count)  # A part of a batch must be a fair draw too.
            return Located(self._columns, entries.take(order), steps.take(order))
        if weights is not None and count:
            held = np.flatnonzero(self._columns["held"][: self._entry_count])
            episodes = _Episodes({"task": np.maximum(self._columns["task"][held], 0)}, list(tasks))
            return self.at(drawing(weights, episodes, self._counts[held])(rng.bit_generator.random_raw(count)))
        return self.at((rng.random(count) * self.size).astype(np.int64))

    def reweigh(self, entries: Array, steps: Array, values: Array) -> None:
        """Take new priorities of steps that the buffer holds, for those that are anchors."""
        leaves = self._columns["leaf"].take(entries) + steps
        is_anchor = self.tree.leaves.take(leaves, mode="clip") > 0
        if not is_anchor.all():
            leaves = leaves[is_anchor]
            values = values[is_anchor]
        self.tree.set(leaves, values)

    def _count_last(self, columns: dict[str, Array], entry: int) -> None:
        """Do `_count_from` for one open episode, as with one env, in a fifth of the time."""
        length = columns["length"].item(entry)
        observed = length + columns["final"].item(entry)
        count = max(0, min(observed - self.rule.observations_ahead, length - self.rule.steps_ahead))
        if count and columns["task"].item(entry) == NONE:
            columns["task"][entry] = self._task_position(columns["text"].item(entry))
        before = self._ends.item(entry - 1)
        self._counts[entry] = count
        self._firsts[entry] = before
        self._ends[entry] = before + count

    def _count_from(self, index: EpisodeIndex, first: int) -> None:
        rule = self.rule
        part = slice(first, index.size)
        columns = {name: column[part] for name, column in index.columns.items()}
        length = columns["length"]
        open_stops = np.minimum(length + columns["final"] - rule.observations_ahead, length - rule.steps_ahead)
        stops = rule.stops(length, columns["final"], columns["terminated"])
        if rule.across_episodes:
            readable = np.where(columns["open"], np.maximum(open_stops + rule.steps_ahead, 0), length)
            followers, following = _followers(columns["lane"], readable * columns["held"])
            self._followers = {"follower": np.insert(followers + first, 0, 0)}
            stops = np.minimum(stops, length + following - rule.steps_ahead)
        stops = np.where(columns["open"], open_stops, stops)
        counts = np.maximum(stops - (rule.first - rule.stride + 1), 0) // rule.stride * columns["held"]
        for entry in np.flatnonzero((counts > 0) & (columns["task"] == NONE)).tolist():
            columns["task"][entry] = self._task_position(columns["text"].item(entry))
        if self._priorities:
            self._set_leaves(index, first, counts)
        self._counts[part] = counts
        self._ends[part] = counts.cumsum() + self._ends.item(first - 1)
        self._firsts[part] = self._ends[part] - counts
        if not rule.across_episodes:
            self._stale = first + int(np.append(columns["open"], True).argmax())

    def _set_leaves(self, index: EpisodeIndex, first: int, counts: Array) -> None:
        """Bring the tree in line with new counts of the entries from `first` on."""
        assert self._priorities
        part = slice(first, first + len(counts))
        old = self._counts[part]
        changed = np.flatnonzero(counts != old)
        gains = (counts - old)[changed]
        kept = np.minimum(counts, old)[changed]
        starts = index.columns["leaf"][part][changed] + self.rule.first + kept * self.rule.stride
        leaves = ranges(starts, np.abs(gains), self.rule.stride)
        is_gained = (gains > 0).repeat(np.abs(gains))
        values = np.zeros(len(leaves))
        values[is_gained] = self._priorities.of(index, leaves[is_gained])
        self._counts[part] = counts
        if index.leaf_count < len(self.tree.leaves) and len(leaves) * 16 < len(self.tree.leaves):
            self.tree.set(leaves, values)
            return
        everything = np.zeros(index.leaf_count)
        kept_leaves = self.tree.leaves[: index.leaf_count]
        everything[: len(kept_leaves)] = kept_leaves
        everything[leaves] = values
        self.tree = SumTree(everything, index.leaf_count * 9 // 8 + 1)


def _followers(lanes: Array, steps: Array) -> tuple[Array, Array]:
    """Return the position of the next episode of each one's lane, and how many steps all later ones there have."""
    having = np.flatnonzero(steps)
    order = having[lanes[having].argsort(kind="stable")]
    sums = steps[order].cumsum()
    lasts = lanes[order].searchsorted(lanes[order], "right") - 1
    followers = np.zeros(len(lanes), np.int64)
    followers[order[:-1]] = order[1:]
    following = np.zeros(len(lanes), np.int64)
    following[order] = sums[lasts] - sums
    return followers, following
