"""The valid anchors of a sample set, as runs of steps: its memory follows the episodes, not the steps."""

import numpy as np

from episodestore.aliases import Array


class Index:
    """Run i holds `counts[i]` anchors of the episode at `episodes[i]`, `stride` apart from step `firsts[i]`."""

    def __init__(self, episodes: Array, firsts: Array, counts: Array, stride: int = 1) -> None:
        used = slice(None) if (counts > 0).all() else counts > 0
        self.episodes, self.counts, self._stride = episodes[used], counts[used], stride
        self._ends = self.counts.cumsum()
        self._origins = (self._ends - self.counts) * stride - firsts[used]
        self.size = int(self.counts.sum())
        # A binary search mispredicts a branch at every level. Instead, a table gives the run in which
        # each bucket of indices starts, and buckets are small enough that one step forward mostly ends it.
        typical = self.size // max(1, len(self.counts))
        shortest = int(self.counts.min(initial=typical))
        self._shift = max(0, max(shortest, typical // 2).bit_length() - 1)
        self._one_step = shortest >= 1 << self._shift
        self._buckets = self._ends.searchsorted(np.arange(0, self.size, 1 << self._shift), "right")

    def locate(self, indices: Array) -> tuple[Array, Array]:
        """Return the run and the step of each index, which must be valid."""
        runs = self._buckets.take(indices >> self._shift, mode="clip")
        runs += indices >= self._ends.take(runs, mode="clip")
        if not self._one_step:
            behind = np.flatnonzero(indices >= self._ends.take(runs, mode="clip"))
            runs[behind] = self._ends.searchsorted(indices[behind], "right")
        scaled = indices if self._stride == 1 else indices * self._stride
        return runs, scaled - self._origins.take(runs, mode="clip")


class Located(dict[str, Array]):
    """Looks up each column for the samples when it is first asked for."""

    def __init__(self, columns: dict[str, Array], runs: Array, steps: Array) -> None:
        self._columns, self._runs, self["step"] = columns, runs, steps

    def __missing__(self, name: str) -> Array:
        values = self[name] = self._columns[name].take(self._runs, mode="clip")
        return values
