"""Sets of an array's rows, such as those that some episodes need."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array


class RowSet(NamedTuple):
    """Ascending runs of rows, of which none touch."""

    starts: Array
    stops: Array

    @classmethod
    def of(cls, ranges: Iterable[tuple[Array, Array]]) -> "RowSet":
        """Return the union of ranges, which are given as pairs of arrays: their starts and their stops."""
        nothing = np.empty(0, np.int64)
        all_starts, all_stops = zip((nothing, nothing), *ranges)
        starts = np.concatenate(all_starts)
        stops = np.concatenate(all_stops)
        order = starts.argsort()
        order = order[stops[order] > starts[order]]
        starts = starts[order]
        reach = np.maximum.accumulate(stops[order])
        opens_run = np.ones(len(starts), bool)
        opens_run[1:] = starts[1:] > reach[:-1]
        return cls(starts=starts[opens_run], stops=reach[np.roll(opens_run, -1)])

    @classmethod
    def of_rows(cls, rows: Iterable[Array]) -> "RowSet":
        """Return the set of single rows. A negative number is no row."""
        real = [some[some >= 0] for some in rows]
        return cls.of((some, some + 1) for some in real)

    @property
    def size(self) -> int:
        return int((self.stops - self.starts).sum())

    def runs(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.stops.tolist())

    def outside(self, start: int, stop: int) -> "RowSet":
        """Return the rows from `start` to `stop` that are not in the set."""
        starts = np.maximum(np.append(start, self.stops), start)
        stops = np.minimum(np.append(self.starts, stop), stop)
        return RowSet(starts=starts[starts < stops], stops=stops[starts < stops])

    def packed(self, rows: Array) -> Array:
        """Return the numbers that rows of the set get once its runs lie end to end.

        A negative number stays, and any other row gets some number that is not.
        """
        if not len(self.starts):
            return np.minimum(rows, 0)
        sizes = self.stops - self.starts
        run = np.maximum(self.starts.searchsorted(rows, "right") - 1, 0)
        packed = (sizes.cumsum() - sizes)[run] + np.maximum(rows - self.starts[run], 0)
        return np.where(rows < 0, rows, packed)
