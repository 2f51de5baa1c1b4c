"""Discounted returns to an episode's end. Each episode's are worked out once, when it is first drawn."""

import threading

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.plan import Anchors, RowSource

#: Beyond this many steps, what was worked out is forgotten.
_MOST_STEPS = 1 << 25


class Returns(threading.local):
    """Those of the field `reward`. Each thread has its own, and knows an episode by its first row."""

    def __init__(self, reward: str, gamma: float) -> None:
        self._reward = reward
        self._gamma = gamma
        self._forget()

    def _forget(self) -> None:
        self._values = np.empty(0, np.float32)
        self._used = 0
        #: The known episodes' first rows, ascending, and where their returns start. The last is past every row.
        self._starts = np.array([np.iinfo(np.int64).max])
        self._offsets = np.zeros(1, np.int64)

    def at(self, at: Anchors, source: RowSource) -> Array:
        """Return the returns from these anchors on, and 0 in an episode that is open."""
        if self._used > _MOST_STEPS:
            self._forget()
        ended = (~at["open"]).nonzero()[0]
        starts = at["start"][ended]
        is_new = self._starts[self._starts.searchsorted(starts)] != starts
        if is_new.any():
            new_starts, places = np.unique(starts[is_new], return_index=True)
            self._learn(new_starts, at["length"][ended][is_new][places], source)
        returns = np.zeros(len(at["step"]), np.float32)
        returns[ended] = self._values[self._offsets[self._starts.searchsorted(starts)] + at["step"][ended]]
        return returns

    def _learn(self, starts: Array, lengths: Array, source: RowSource) -> None:
        firsts = lengths.cumsum() - lengths
        steps = np.arange(lengths.sum()) - firsts.repeat(lengths)
        rewards = source.gather(self._reward, starts.repeat(lengths) + steps).reshape(-1)
        values = _summed(rewards, lengths.repeat(lengths) - steps, self._gamma)
        used = self._used + len(values)
        if used > len(self._values):
            self._values = np.concatenate([self._values[: self._used], np.empty(used, np.float32)])
        self._values[self._used : used] = values
        places = self._starts.searchsorted(starts)
        self._starts = np.insert(self._starts, places, starts)
        self._offsets = np.insert(self._offsets, places, self._used + firsts)
        self._used = used


def _summed(rewards: Array, steps_left: Array, gamma: float) -> Array:
    """Sum each reward with those after it in its episode. Each pass doubles the steps that a sum covers."""
    sums = rewards.astype(np.float64)
    reach = 1
    while reach < steps_left.max():
        sums[:-reach] += np.where(steps_left[:-reach] > reach, gamma**reach * sums[reach:], 0)
        reach *= 2
    return sums
