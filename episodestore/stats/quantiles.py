"""Quantiles of many columns in bounded memory: blocks become a sketch, and that a ranking for each column."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array

#: How many columns are ranked in one reading. It keeps a run at least 4,096 values long.
WIDEST = 256
_RUN_VALUES = 1 << 20

#: Runs shaped [columns, n], by their level. A value of a run stands for 2**level of the originals.
Sketch = dict[int, Array]


class Ranking(NamedTuple):
    """One column's values in ascending order, and how many of the originals lie at or before each."""

    values: Array
    ends: Array


def sketch(blocks: Iterable[Array]) -> Sketch:
    """Sum up float blocks shaped [columns, n]. Up to 2**21 values are all kept.

    Beyond that, two sorted runs are merged and every other value is kept at twice the weight (Munro and
    Paterson's method). Each level of this moves a rank by at most one part in twice the length of a run.
    """
    merged: Sketch = {}
    pairs_merged = 0
    waiting: list[Array] = []
    waiting_length = 0
    for block in blocks:
        waiting.append(block)
        waiting_length += block.shape[1]
        pair_length = 2 * (_RUN_VALUES // len(block))
        while waiting_length > pair_length:
            values = np.concatenate(waiting, axis=1)
            waiting = [values[:, pair_length:].copy()]
            waiting_length -= pair_length
            _merge(merged, values[:, :pair_length], pairs_merged)
            pairs_merged += 1
    return {0: np.concatenate(waiting, axis=1), **merged}


def _merge(runs: Sketch, pair: Array, pairs_before: int) -> None:
    """Halve two runs' worth of originals, and go on halving, as a binary counter carries, up to a free level."""
    level = 0
    while True:
        pair.sort(axis=1)
        first_kept = (pairs_before >> level) & 1  # Keeping the odd and the even ones in turn lets the errors cancel.
        run = pair[:, first_kept::2].copy()
        level += 1
        if level not in runs:
            runs[level] = run
            return
        pair = np.concatenate([run, runs.pop(level)], axis=1)


def rankings(runs: Sketch) -> Iterator[Ranking]:
    """Yield each column's ranking, without NaN."""
    weights = np.repeat([1 << level for level in runs], [run.shape[1] for run in runs.values()])
    for parts in zip(*runs.values()):
        values = np.concatenate(parts)
        count = np.count_nonzero(~np.isnan(values))
        order = values.argsort()[:count]  # NaN sorts last.
        yield Ranking(values=values[order], ends=weights[order].cumsum())


def quantile(ranking: Ranking, q: Array) -> Array:
    """Return quantiles by linear interpolation between the two nearest ranks, as NumPy does."""
    if not len(ranking.values):
        return np.full(q.shape, np.nan)
    ranks = q * (ranking.ends[-1] - 1)
    below = _values_at(ranking, np.floor(ranks))
    above = _values_at(ranking, np.ceil(ranks))
    result: Array = below + (above - below) * (ranks % 1)
    return result


def _values_at(ranking: Ranking, ranks: Array) -> Array:
    values: Array = ranking.values[ranking.ends.searchsorted(ranks, "right")]
    return values.astype(np.float64)
