"""Statistics for each dimension, gathered a block at a time, and what counts as a field's dimensions."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array, Dtype
from episodestore.errors import NoSamplesError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.roles import channels_last, has_channels_first, is_picture
from episodestore.stats import quantiles
from episodestore.stats.totals import Sums, Tally, as_floats

#: Gives the values anew at each call, shaped [n, *dimensions]. A masked array leaves some out.
Blocks = Callable[[], Iterator[Array]]

BLOCK_BYTES = 4 << 20
#: A piece of this many values fits the processor's cache.
_PIECE_VALUES = 1 << 17


class Stats:
    """The statistics of a field or a key, for each of its dimensions. `store.stats` and `samples.stats` make them.

    The dimensions are the field's shape, one row of a ragged field, or the channels of a picture, so the arrays here
    broadcast against the values that they describe. A picture with its channels first has [channels, 1, 1].

    NaN and infinities are left out. A dimension with no other value has NaN for its statistics.

    Attributes:
        mean: As float64, like `std`, `min` and `max`.
        std: The standard deviation, with ddof 0.
        min: The least value.
        max: The greatest value.
        constant: True for a dimension whose values are all equal.
        count: The number of steps; for a ragged field rows, for a picture pixels, for a per-episode field episodes.
        finite: How many values of each dimension were used, so `count - finite` were left out.
        names: Those of the last axis, or None.
    """

    def __init__(
        self, blocks: Blocks, what: str, names: tuple[str, ...] | None = None, *, summed: "Running | None" = None
    ) -> None:
        """If the values are `summed` already, the blocks are read only for quantiles."""
        summed = summed or _summed(blocks, what)
        if summed is None or not summed.count:
            raise NoSamplesError(f"{what} has no real values, so it has no statistics")
        self.names = names
        self.count = summed.count
        self._blocks = blocks
        self._shape = summed.shape
        # Inside, the dimensions are flat, and each is a column.
        self._columns = math.prod(self._shape)

        running = summed.totals
        with np.errstate(all="ignore"):
            totals = running.totals()
            constant = totals.low == totals.high
            # Rounding must not give a constant any spread.
            mean = np.where(constant, totals.low, totals.mean)
            std = np.where(constant, 0, np.sqrt(totals.squares / totals.finite))
        known = totals.finite > 0
        self.finite = self._shaped(totals.finite)
        self.constant = self._shaped(constant)
        self.mean = self._shaped(np.where(known, mean, np.nan))
        self.std = self._shaped(np.where(known, std, np.nan))
        self.min = self._shaped(np.where(known, totals.low, np.nan))
        self.max = self._shaped(np.where(known, totals.high, np.nan))
        self._exact_rankings = running.rankings() if isinstance(running, Tally) else None
        self._sketch: quantiles.Sketch | None = None

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=16, suppress=True):
            parts = ", ".join(f"{name} {np.asarray(getattr(self, name))}" for name in ("mean", "std", "min", "max"))
        return f"<Stats of {self.count:,}: {parts}>"

    def quantile(self, q: ArrayLike) -> Array:
        """Return quantiles of all steps together, never an average over episodes, shaped [*q.shape, *dimensions].

        They equal `np.quantile` up to 8,192 steps or two million values, and for stored images. Beyond, the rank is
        off by less than 0.01% of `count` for up to 8 dimensions, and 0.25% for any number.

        The first call may read the values again. Beyond 256 dimensions, every call reads them once for each 256, so
        ask for all the quantiles at once.

        Args:
            q: A number from 0 to 1, or an array of some.
        """
        wanted = np.asarray(q)
        if wanted.dtype.kind not in "iuf" or not ((wanted >= 0) & (wanted <= 1)).all():
            raise UsageError(f"a quantile is a number from 0 to 1, or an array of some; got {q!r:.60}")
        flat = wanted.reshape(-1).astype(np.float64)
        found = np.empty((len(flat), self._columns))
        for column, ranking in enumerate(self._rankings()):
            found[:, column] = quantiles.quantile(ranking, flat)
        # A sketch may have dropped the extremes.
        found[flat == 0] = np.ravel(self.min)
        found[flat == 1] = np.ravel(self.max)
        return self._shaped(found, wanted.shape)

    def _shaped(self, values: Array, leading: tuple[int, ...] = ()) -> Array:
        """Give columns the dimensions' shape. A result of no axes is a NumPy scalar."""
        shaped: Array = values.reshape(leading + self._shape)[()]
        return shaped

    def _rankings(self) -> Iterator[quantiles.Ranking]:
        if self._exact_rankings is not None:
            yield from self._exact_rankings
            return
        for first in range(0, self._columns, quantiles.WIDEST):
            # Only one sketch is kept, so it serves again only if it has all the columns.
            if self._sketch is None or self._columns > quantiles.WIDEST:
                self._sketch = quantiles.sketch(self._floats(slice(first, first + quantiles.WIDEST)))
            yield from quantiles.rankings(self._sketch)

    def _floats(self, columns: slice) -> Iterator[Array]:
        """Read the values again, and yield some columns of each block, shaped [columns, n]."""
        for block in self._blocks():
            piece = block.reshape(len(block), self._columns).T[columns]
            yield as_floats(piece, np.result_type(piece.dtype, np.float32))


class Running:
    """The totals of blocks that are shaped [n, *shape], and their `count` of rows. A `dtype` may make it faster."""

    def __init__(self, shape: tuple[int, ...], dtype: Dtype | None = None) -> None:
        self.shape = shape
        self.count = 0
        self._columns = math.prod(shape)
        self.totals: Sums | Tally = Sums(self._columns)
        if dtype is not None and Tally.suits(self._columns, dtype):
            self.totals = Tally(self._columns, dtype)

    def add(self, block: Array) -> None:
        """Add a block, a piece at a time."""
        piece_rows = max(1, _PIECE_VALUES // max(1, self._columns))
        rows = block.reshape(len(block), self._columns)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), piece_rows):
                self.totals.add(rows[start : start + piece_rows].T)
        self.count += len(block)

    def join(self, other: "Running") -> None:
        """Add what another has. This one must have been given no dtype."""
        assert isinstance(self.totals, Sums)
        with np.errstate(all="ignore"):
            self.totals.join(other.totals.totals())
        self.count += other.count


def check_numbers(dtype: Dtype, what: str) -> None:
    if dtype.kind not in "biuf":
        kind = "complex numbers" if dtype.kind == "c" else "text"
        raise UsageError(f"{what} holds {kind}; only real numbers and bools have statistics")


def _summed(blocks: Blocks, what: str) -> Running | None:
    running = None
    for block in filter(len, blocks()):
        if running is None:
            check_numbers(block.dtype, what)
            running = Running(block.shape[1:], block.dtype)
        running.add(block)
    return running


def dimensions(field: Field) -> tuple[int, ...]:
    """Return the shape of a field's statistics: a picture's channels, a ragged field's row, or else its own."""
    if is_picture(field):
        return (field.shape[0], 1, 1) if has_channels_first(field) else field.shape[2:]
    return field.shape[1:] if field.ragged else field.shape


def pooled(field: Field, values: Array) -> Array:
    """Return a field's real values, or its real rows if it is ragged, as [n, *dimensions]. Pixels count alike."""
    if not is_picture(field):
        return values
    return channels_last(field, values).reshape(-1, *dimensions(field))
