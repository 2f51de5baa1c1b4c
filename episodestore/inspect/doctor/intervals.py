"""What is usual for the intervals between a stream's readings, or between steps, with their jitter and bursts."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.storage.times import SECOND

#: A step or a clock that takes this many usual steps has skipped one.
LONGEST_TICK = 1.9
#: Hiccups up to these are ordinary for a program on a busy computer.
_SHORTEST_STEP_GAP = SECOND // 100
_SHORTEST_STREAM_GAP = SECOND // 20
#: A gap is also this many interquartile ranges beyond the upper quartile, so that jitter is none.
_STEP_SPREADS = 5
_STREAM_SPREADS = 12
_INTERVALS_IN_A_GAP = 3
#: Up to this many of the longest intervals are never the usual ones, however much of the time they take.
_RARE = 4
_UNEVENNESS_OF_BURSTS = 1.5
#: A rate is measured in so many equal pieces of an episode, each of at least three usual intervals.
_PIECES = 12


class Pace(NamedTuple):
    """A stream's intervals in one episode, without its gaps. Times are in nanoseconds."""

    mean: float
    #: By what share of `mean` the pieces of the episode differ by chance.
    noise: float
    #: The mean interval in each quarter of the episode, or none if that is too short.
    quarters: tuple[float, ...]


def longest_step(intervals: Array) -> float:
    """Return the longest interval between these steps that is no gap."""
    return max(longest_tick(intervals), _SHORTEST_STEP_GAP)


def longest_tick(intervals: Array) -> float:
    """Return the same for a clock whose unit is not known."""
    return max(LONGEST_TICK * float(np.median(intervals)), _fence(intervals, _STEP_SPREADS))


def longest_silence(intervals: Array) -> float:
    """Return the longest interval between these readings that is no gap."""
    usual = _usual(intervals)
    limit = _limit(intervals, usual)
    pauses = np.flatnonzero(intervals > limit)
    if len(pauses) > _RARE:  # Pauses that come evenly all through the episode lie between bursts.
        ends = intervals.cumsum()
        spacings = np.diff(ends[pauses])
        short, long = np.quantile(spacings, [0.1, 0.9])
        if long <= _UNEVENNESS_OF_BURSTS * short and spacings.sum() + 3 * long >= ends[-1]:
            return _limit(intervals, float(np.median(intervals[pauses])))
    return limit


def _usual(intervals: Array) -> float:
    """Return the interval that the median moment lies in. For a stream in bursts, that is the pause between two."""
    ordered = np.sort(intervals)[: len(intervals) - min(_RARE, len(intervals) // 4)]
    totals = ordered.cumsum()
    return float(ordered[totals.searchsorted(totals[-1] / 2)])


def _limit(intervals: Array, usual: float) -> float:
    between_bursts = intervals[intervals >= usual / 4]
    return max(_INTERVALS_IN_A_GAP * usual, _fence(between_bursts, _STREAM_SPREADS), _SHORTEST_STREAM_GAP)


def _fence(intervals: Array, spreads: int) -> float:
    low, high = np.quantile(intervals, [0.25, 0.75], method="lower").tolist()
    return float(high + spreads * (high - low))


def pace_of(intervals: Array) -> Pace | None:
    """Measure intervals that are no gaps, unless they take no time."""
    times = np.append(0, intervals.cumsum())
    if not times[-1]:
        return None
    mean = float(intervals.mean())
    edges = times.searchsorted(np.linspace(0, times[-1], _PIECES + 1).astype(np.int64))
    if times[-1] < 3 * _PIECES * _usual(intervals) or not np.diff(edges).all():
        return Pace(mean=mean, noise=2 * float(intervals.std() / mean / np.sqrt(len(intervals))), quarters=())
    pieces = np.diff(times[edges]) / np.diff(edges)
    changes = np.diff(pieces)
    # A steady change is drift, and no noise.
    noise = float(np.median(np.abs(changes - np.median(changes)))) / mean
    return Pace(mean=mean, noise=noise, quarters=tuple(np.median(pieces.reshape(4, -1), axis=1).tolist()))
