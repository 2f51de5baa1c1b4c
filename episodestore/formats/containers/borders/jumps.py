"""Episodes of one length that nothing marks, but whose observations jump where the environment was reset."""

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.columns import BLOCK_BYTES, Columns, count, row_size, under

_SHORTEST = 20
_FEWEST_EPISODES = 5


def period(columns: Columns, rows: int) -> int | None:
    """Return the number of steps after which most entries of the observation jump, time after time."""
    for name, column in columns.items():
        is_vector = len(column.shape) == 2 and column.shape[1] > 1 and column.dtype.kind == "f"
        if under(name, "obs") and is_vector and count(column) == rows >= _SHORTEST * _FEWEST_EPISODES:
            moves = _moves(np.asarray(column[: 4 * BLOCK_BYTES // row_size(column)], np.float64))
            return _period_of(moves, rows)
    return None


def _period_of(moves: Array, rows: int) -> int | None:
    """Return the length after whose multiples most moves stand out, if few others are as large."""
    is_peak = moves > 2 * np.maximum(np.roll(moves, 1), np.roll(moves, -1))
    lengths = np.arange(_SHORTEST, (len(moves) + 1) // _FEWEST_EPISODES + 1)
    for length in lengths[rows % lengths == 0].tolist():
        borders = slice(length - 1, None, length)
        is_large = moves >= np.median(moves[borders])
        if is_peak[borders].mean() >= 0.7 and is_large[borders].sum() > 0.8 * is_large.sum():
            return int(length)
    return None


def _moves(seen: Array) -> Array:
    """Return how far the median entry moves at each step, against its own spread."""
    seen = np.nan_to_num(seen, posinf=0, neginf=0)
    spread = seen.std(axis=0)
    if np.count_nonzero(spread) < 2:
        return np.zeros(len(seen) - 1)
    return np.asarray(np.quantile(np.abs(np.diff(seen, axis=0))[:, spread > 0] / spread[spread > 0], 0.4, axis=1))
