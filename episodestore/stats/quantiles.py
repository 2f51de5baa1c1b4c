"""Quantiles of many columns in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from episodestore.aliases import Array

#: One column's values in ascending order, and how many of the originals lie at or before each.
Ranking = tuple[Array, Array]
#: Runs shaped [columns, n], each with its level: a value of it stands for 2**level of the originals.
Sketch = list[tuple[int, Array]]

#: How many columns are ranked in one reading. It keeps a run at least 4,096 values long.
WIDEST = 256
_RUN_VALUES = 1 << 20


def sketch(blocks: Iterable[Array]) -> Sketch:
    """Sum up float blocks shaped [columns, n]. Up to 2**21 values are all kept.

    Beyond that, two sorted runs are merged and every other value is kept at twice the weight (Munro and
    Paterson's method). Each level of this moves a rank by at most one part in twice the length of a run.
    """
    levels: dict[int, Array] = {}
    waiting: list[Array] = []
    held = merges = 0
    for block in blocks:
        waiting.append(block)
        held, pair = held + block.shape[1], 2 * (_RUN_VALUES // len(block))
        while held > pair:
            run = np.concatenate(waiting, axis=1)
            run, waiting, held, level = run[:, :pair], [run[:, pair:].copy()], held - pair, 0
            while True:
                run.sort(axis=1)
                # Keeping the odd and the even ones in turn lets the errors cancel.
                run, level = run[:, merges >> level & 1 :: 2].copy(), level + 1
                if level not in levels:
                    break
                run = np.concatenate([run, levels.pop(level)], axis=1)
            levels[level], merges = run, merges + 1
    return [(0, np.concatenate(waiting, axis=1)), *levels.items()]


def rankings(runs: Sketch) -> Iterator[Ranking]:
    """Yield each column's ranking, without NaN."""
    weights = np.repeat([1 << level for level, _ in runs], [run.shape[1] for _, run in runs])
    for column in range(len(runs[0][1])):
        values = np.concatenate([run[column] for _, run in runs])
        order = values.argsort()[: np.count_nonzero(values == values)]
        yield values[order], weights[order].cumsum()


def quantile(ranking: Ranking, q: Array) -> Array:
    """Return quantiles by linear interpolation between the two nearest ranks, as NumPy does."""
    values, ends = ranking
    if not len(values):
        return np.full(q.shape, np.nan)
    rank = q * (ends[-1] - 1)
    low, high = (values[ends.searchsorted(at(rank), "right")].astype(np.float64) for at in (np.floor, np.ceil))
    result: Array = low + (high - low) * (rank % 1)
    return result
