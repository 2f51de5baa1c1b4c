"""The running totals behind a mean and a deviation, for many columns at once.

`Sums` takes any real numbers. `Tally` takes those with few possible values, such as pixels, and is faster.
Both are given pieces shaped [columns, n], of which a masked array leaves some values out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from episodestore.aliases import Array, Dtype
from episodestore.stats.quantiles import Ranking

_MOST_BINS = 1 << 19


class Totals(NamedTuple):
    """One number for each column. Where `finite` is 0, the others mean nothing."""

    finite: Array
    mean: Array
    #: The sum of the squared deviations from the mean.
    squares: Array
    low: Array
    high: Array


class Sums:
    """Joins the pieces' means and squared deviations (Chan's method), so that a large offset costs no digits."""

    def __init__(self, columns: int) -> None:
        self._finite = np.zeros(columns, np.int64)
        self._mean = np.zeros(columns)
        self._squares = np.zeros(columns)
        self._low = np.full(columns, np.nan)
        self._high = np.full(columns, np.nan)

    def add(self, piece: Array) -> None:
        values = as_floats(piece, np.float64)
        low = np.fmin.reduce(values, axis=1)
        high = np.fmax.reduce(values, axis=1)
        absent = np.isnan(values)
        count = values.shape[1] - (absent.sum(axis=1) if absent.any() else 0)
        values[absent] = 0
        mean = values.sum(axis=1) / np.maximum(count, 1)
        values -= mean[:, None]
        values[absent] = 0
        squares = np.einsum("ij,ij->i", values, values)
        self.join(Totals(finite=np.asarray(count), mean=mean, squares=squares, low=low, high=high))

    def join(self, other: Totals) -> None:
        """Add the values that these totals are of."""
        count, mean, squares, low, high = other
        np.fmin(self._low, low, out=self._low)
        np.fmax(self._high, high, out=self._high)
        gap = mean - self._mean
        share = count / np.maximum(self._finite + count, 1)
        self._squares += squares + gap * (self._finite * share) * gap
        self._mean += gap * share
        self._finite += count

    def totals(self) -> Totals:
        return Totals(finite=self._finite, mean=self._mean, squares=self._squares, low=self._low, high=self._high)


class Tally:
    """Counts how often each possible value comes, which also makes quantiles exact."""

    def __init__(self, columns: int, dtype: Dtype) -> None:
        self._counts = np.zeros((columns, 256**dtype.itemsize), np.int64)

    @staticmethod
    def suits(columns: int, dtype: Dtype) -> bool:
        """Say whether the possible values are few enough."""
        bins: int = columns * 256**dtype.itemsize
        return dtype.kind in "bu" and bins <= _MOST_BINS

    def add(self, piece: Array) -> None:
        for counts, values in zip(self._counts, piece):
            counts += np.bincount(np.ma.compressed(values), minlength=len(counts))

    def totals(self) -> Totals:
        counts = self._counts
        levels = np.arange(counts.shape[1], dtype=np.float64)
        finite = counts.sum(axis=1)
        mean = (counts * levels).sum(axis=1) / finite
        squares = (counts * (levels - mean[:, None]) ** 2).sum(axis=1)
        seen = counts > 0
        low = seen.argmax(axis=1)
        high = levels[-1] - seen[:, ::-1].argmax(axis=1)
        return Totals(finite=finite, mean=mean, squares=squares, low=low, high=high)

    def rankings(self) -> list[Ranking]:
        return [Ranking(values=np.flatnonzero(counts), ends=counts[counts > 0].cumsum()) for counts in self._counts]


def as_floats(piece: Array, dtype: DTypeLike) -> Array:
    """Return a copy of a piece, in which masked values and infinities are NaN."""
    columns, length = piece.shape
    # NumPy's loops are fastest along the longer axis.
    values: Array = np.ma.getdata(piece).astype(dtype, order="C" if columns <= length else "K")
    values[np.isinf(values) | np.ma.getmask(piece)] = np.nan
    return values
