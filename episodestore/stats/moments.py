"""Statistics for each dimension, gathered a block at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.roles import channels_last, has_channels_first, is_picture
from episodestore.stats import quantiles

#: Gives the values anew at each call, shaped [n, *dimensions]. A masked array leaves some out.
Blocks = Callable[[], Iterator[Array]]

BLOCK_BYTES = 4 << 20
_PIECE_VALUES, _MOST_BINS = 1 << 17, 1 << 19


class Stats:
    """`mean`, `std` (ddof 0), `min` and `max` are float64, and broadcast against the values that they describe.

    `count` is the number of steps, ragged rows or pixels. NaN and infinities are left out, and `finite` says
    how many values each dimension has without them; with none, its statistics are NaN. `constant` is True
    where all are equal. `names` are those of the last axis, if it has any.
    """

    def __init__(self, blocks: Blocks, what: str, names: tuple[str, ...] | None = None) -> None:
        self.names = names
        rest = (block for block in blocks() if len(block))
        if (first := next(rest, None)) is None:
            raise NoSamplesError(f"{what} has no real values, so it has no statistics")
        if first.dtype.kind not in "biuf":
            kind = "complex numbers" if first.dtype.kind == "c" else "text"
            raise UsageError(f"{what} holds {kind}; only real numbers and bools have statistics")
        self._blocks, self._shape, self._width = blocks, first.shape[1:], math.prod(first.shape[1:])
        self._rankings: list[quantiles.Ranking] | None = None
        self._sketch: quantiles.Sketch | None = None
        self.count = 0
        pieces = self._pieces(itertools.chain([first], rest), counted=True)
        few_values = first.dtype.kind in "bu" and self._width * 256**first.itemsize <= _MOST_BINS
        with np.errstate(all="ignore"):
            finite, mean, squares, low, high = self._tally(pieces, first.itemsize) if few_values else self._sum(pieces)
            constant = low == high
            mean, std = np.where(constant, low, mean), np.where(constant, 0, np.sqrt(squares / finite))
        self.finite, self.constant = self._shaped(finite), self._shaped(constant)
        self.mean, self.std, self.min, self.max = (
            self._shaped(np.where(finite > 0, values, np.nan)) for values in (mean, std, low, high)
        )

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=16, suppress=True):
            parts = ", ".join(f"{name} {np.asarray(getattr(self, name))}" for name in ("mean", "std", "min", "max"))
        return f"<Stats of {self.count:,}: {parts}>"

    def quantile(self, q: ArrayLike) -> Any:
        """Return the quantiles at `q`, from 0 to 1, shaped [*q.shape, *dimensions]. It may read the values again.

        They equal `np.quantile` up to 8,192 steps or two million values, and for stored images. Beyond, the rank is
        off by less than 0.01% of `count` for up to 8 dimensions, and 0.25% for any number.
        """
        at = np.asarray(q)
        if at.dtype.kind not in "iuf" or not ((at >= 0) & (at <= 1)).all():
            raise UsageError(f"a quantile is a number from 0 to 1, or an array of some; got {q!r:.60}")
        flat = at.reshape(-1).astype(np.float64)
        found = np.empty((len(flat), self._width))
        for column, ranking in enumerate(self._ranked()):
            found[:, column] = quantiles.quantile(ranking, flat)
        found[flat == 0], found[flat == 1] = np.ravel(self.min), np.ravel(self.max)
        return found.reshape(at.shape + self._shape)[()]

    def _shaped(self, values: Array) -> Any:
        return values.reshape(self._shape)[()]

    def _pieces(self, blocks: Iterator[Array], counted: bool = False) -> Iterator[Array]:
        """Yield [dimensions, n] views that fit the processor's cache."""
        step = max(1, _PIECE_VALUES // max(1, self._width))
        for block in blocks:
            self.count += len(block) * counted
            rows = block.reshape(len(block), self._width)
            yield from (rows[at : at + step].T for at in range(0, len(rows), step))

    def _sum(self, pieces: Iterator[Array]) -> tuple[Array, ...]:
        """Join the pieces' means and squared deviations (Chan's method), so a large offset costs no digits."""
        finite, (mean, squares) = np.zeros(self._width, np.int64), np.zeros((2, self._width))
        low, high = np.full((2, self._width), np.nan)
        for piece in pieces:
            values = _floats(piece, np.float64)
            low, high = np.fmin(low, np.fmin.reduce(values, 1)), np.fmax(high, np.fmax.reduce(values, 1))
            absent = np.isnan(values)
            count = values.shape[1] - (absent.sum(1) if absent.any() else 0)
            values[absent] = 0
            own = values.sum(1) / np.maximum(count, 1)
            values -= own[:, None]
            values[absent] = 0
            gap, share = own - mean, count / np.maximum(finite + count, 1)
            squares += np.einsum("ij,ij->i", values, values) + gap * (finite * share) * gap
            mean += gap * share
            finite += count
        return finite, mean, squares, low, high

    def _tally(self, pieces: Iterator[Array], itemsize: int) -> tuple[Array, ...]:
        """Count each of the few possible values, which is faster for images and makes their quantiles exact."""
        counts = np.zeros((self._width, 256**itemsize), np.int64)
        for piece in pieces:
            for tally, values in zip(counts, piece):
                tally += np.bincount(np.ma.compressed(values), minlength=len(tally))
        self._rankings = [(np.flatnonzero(tally), tally[tally > 0].cumsum()) for tally in counts]
        levels, finite = np.arange(counts.shape[1], dtype=np.float64), counts.sum(1)
        mean = (counts * levels).sum(1) / finite
        squares = (counts * (levels - mean[:, None]) ** 2).sum(1)
        return finite, mean, squares, (counts > 0).argmax(1), levels[-1] - (counts[:, ::-1] > 0).argmax(1)

    def _ranked(self) -> Iterator[quantiles.Ranking]:
        if self._rankings is not None:
            yield from self._rankings
            return
        for first in range(0, self._width, quantiles.WIDEST):
            if self._sketch is None or self._width > quantiles.WIDEST:
                parts = (b.reshape(len(b), self._width).T[first:][: quantiles.WIDEST] for b in self._blocks())
                self._sketch = quantiles.sketch(_floats(p, np.result_type(p.dtype, np.float32)) for p in parts)
            yield from quantiles.rankings(self._sketch)


def _floats(piece: Array, dtype: Any) -> Array:
    """Return a copy in which whatever is left out is NaN."""
    # NumPy's loops are fastest along the longer axis.
    values: Array = np.ma.getdata(piece).astype(dtype, order="C" if len(piece) <= piece.shape[1] else "K")
    values[np.isinf(values) | np.ma.getmask(piece)] = np.nan
    return values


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
