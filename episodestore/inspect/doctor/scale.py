"""What is usual for each dimension of a numeric field, against which the checks measure."""

import math
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import real_entries
from episodestore.fields.field import may_be_missing, row_bytes
from episodestore.storage.extent import portions_of
from episodestore.storage.selection import Selection

_FEWEST_SAMPLED = 64
_MOST_SAMPLED = 20_000
_SAMPLE_BYTES = 8 << 20
#: A value of so many times the field's usual size is garbage.
_WILD = 10_000


class _Sample(NamedTuple):
    """Flattened values, and flags that broadcast against them."""

    values: Array
    real: Array


class Scale:
    """One number for each flattened dimension, from an even sample of steps, or of readings, and their successors.

    Attributes:
        count: How many of the sample have a real value.
        high: The top of the range, which holds 98% of the values.
        width: The size of the range.
        usual_change: The median change from a step to the next.
        large_change: The change that 99% of the steps stay below.
    """

    def __init__(self, episodes: Selection, name: str, *, of_readings: bool) -> None:
        field = episodes.signature[name]
        fitting = _SAMPLE_BYTES // (8 * row_bytes(field))
        most = min(_MOST_SAMPLED, max(_FEWEST_SAMPLED, fitting))
        before, after = _reading_pairs(episodes, name, most) if of_readings else _step_pairs(episodes, name, most)
        values = np.where(before.real, before.values.astype(np.float64), np.nan)
        changes = np.where(before.real & after.real, np.abs(change(before.values, after.values)), np.nan)
        self.count = int(before.real.any(axis=1).sum())

        # Garbage may be common, as in each episode's first step, but it is not usual.
        wild = _WILD * np.fmax.reduce(quantile(np.abs(values), 0.9), initial=1)
        values[np.abs(values) > wild] = np.nan
        changes[changes > wild] = np.nan

        self.high = quantile(values, 0.99, spared=2)
        low = -quantile(-values, 0.99, spared=2)
        self.width = self.high - low
        self.usual_change = quantile(changes, 0.5)
        self.large_change = quantile(changes, 0.99, spared=4)


def change(before: Array, after: Array) -> Array:
    """Subtract, in float64. Nanosecond clocks are subtracted first, since they have more digits than a float."""
    if before.dtype.kind in "iu":
        return np.asarray(after.astype(np.int64) - before.astype(np.int64), np.float64)
    return np.asarray(after.astype(np.float64) - before)


def _step_pairs(episodes: Selection, name: str, most: int) -> tuple[_Sample, _Sample]:
    snapshot = episodes.snapshot
    field = episodes.signature[name]
    lengths = episodes.column("length")
    if may_be_missing(field):
        lengths = np.where(portions_of(snapshot.signature, name, episodes.records.T).length > 0, lengths, 0)

    def sample_at(rows: Array) -> _Sample:
        shape = (len(rows), math.prod(field.shape))
        values = snapshot.gather(name, rows).reshape(shape) if len(rows) else np.empty(shape)
        return _Sample(values=values, real=real_entries(snapshot, name, rows))

    rows = _rows_with_successors(episodes.column("start"), lengths, most)
    return sample_at(rows), sample_at(rows + 1)


def _reading_pairs(episodes: Selection, name: str, most: int) -> tuple[_Sample, _Sample]:
    own = episodes.snapshot.own(name)
    portions = portions_of(episodes.snapshot.signature, name, episodes.records.T)

    def sample_at(rows: Array) -> _Sample:
        values = own.take(rows).reshape(len(rows), math.prod(own.field.shape))
        return _Sample(values=values, real=np.ones((len(rows), 1), bool))

    rows = _rows_with_successors(portions.start, portions.length, most)
    return sample_at(rows), sample_at(rows + 1)


def _rows_with_successors(starts: Array, lengths: Array, most: int) -> Array:
    """Return the rows of all values that are not their episode's last, or of a random `most` of them."""
    counts = np.maximum(lengths - 1, 0)
    ends = np.cumsum(counts)
    total = int(ends[-1])
    picks = np.arange(total) if total <= most else np.random.default_rng(0).integers(0, total, most)
    positions = ends.searchsorted(picks, "right")
    steps = picks - (ends - counts)[positions]
    return np.asarray(starts[positions] + steps)


def quantile(values: Array, share: float, spared: int = 0) -> Array:
    """Return a quantile of each column's finite values, with at least `spared` of them above it, or else NaN."""
    columns = values.shape[1]
    finite = np.isfinite(values)
    padded = np.vstack([np.where(finite, values, np.nan), np.full(columns, np.nan)])  # So that no column is empty.
    ordered = np.sort(padded, axis=0)
    last = finite.sum(axis=0) - 1
    highest_allowed = np.maximum(last - spared, last / 2)
    ranks = np.minimum(last * share, highest_allowed).astype(np.int64)
    return np.asarray(ordered[np.maximum(ranks, 0), np.arange(columns)])
