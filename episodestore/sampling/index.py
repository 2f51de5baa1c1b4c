"""The valid anchors of a sample set, as runs of steps: its memory follows the episodes, not the steps.

Here and elsewhere on a batch's path, `take(..., mode="clip")` is for speed: it skips NumPy's check of valid positions.
"""

import numpy as np

from episodestore.aliases import Array


class Index:
    """Run i holds `counts[i]` anchors of the episode at `episodes[i]`, `stride` apart from step `firsts[i]`.

    The anchors are numbered from 0 to `size`, run after run. Runs with no anchor are dropped.
    """

    def __init__(self, episodes: Array, firsts: Array, counts: Array, stride: int = 1) -> None:
        used = slice(None) if (counts > 0).all() else counts > 0
        self.episodes = episodes[used]
        self.counts = counts[used]
        self.size = int(self.counts.sum())
        self._stride = stride
        self._ends = self.counts.cumsum()
        #: For each run, what to take from `index * stride` to get the step.
        self._origins = (self._ends - self.counts) * stride - firsts[used]

        # A binary search mispredicts a branch at every level. Instead, a table gives the run in which
        # each bucket of indices starts, and buckets are small enough that one step forward mostly ends it.
        typical = self.size // max(1, len(self.counts))
        shortest = int(self.counts.min(initial=typical))
        self._bucket_bits = max(0, max(shortest, typical // 2).bit_length() - 1)
        bucket_size = 1 << self._bucket_bits
        self._one_step_is_enough = shortest >= bucket_size
        self._first_runs = self._ends.searchsorted(np.arange(0, self.size, bucket_size), "right")

    def locate(self, indices: Array) -> tuple[Array, Array]:
        """Return the run and the step of each index, which must be valid."""
        runs = self._first_runs.take(indices >> self._bucket_bits, mode="clip")
        runs += indices >= self._ends.take(runs, mode="clip")
        if not self._one_step_is_enough:
            behind = np.flatnonzero(indices >= self._ends.take(runs, mode="clip"))
            runs[behind] = self._ends.searchsorted(indices[behind], "right")
        scaled = indices if self._stride == 1 else indices * self._stride
        return runs, scaled - self._origins.take(runs, mode="clip")


class Located(dict[str, Array]):
    """Anchors whose columns are looked up when they are first asked for. `columns` has a value for each run."""

    def __init__(self, columns: dict[str, Array], runs: Array, steps: Array) -> None:
        self._columns = columns
        self.runs = runs
        self["step"] = steps

    def __missing__(self, name: str) -> Array:
        values = self._columns[name].take(self.runs, mode="clip")
        self[name] = values
        return values

    def onward(self, count: int) -> "Located":
        """Return `count` steps from each anchor on. After an episode come those of the run in its column `follower`."""
        steps = self["step"][:, None] + np.arange(count)
        runs = self.runs[:, None].repeat(count, axis=1)
        lengths = self._columns["length"]
        beyond = steps >= self["length"][:, None]
        while beyond.any():
            steps[beyond] -= lengths[runs[beyond]]
            runs[beyond] = self._columns["follower"][runs[beyond]]
            beyond = steps >= lengths[runs]
        return Located(self._columns, runs, steps)
