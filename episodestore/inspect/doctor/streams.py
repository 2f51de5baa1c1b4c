"""The checks of when a stream's readings come. All are warnings.

- `stream-gap`: no reading for three usual intervals, for 50 ms, and for longer than its jitter, its bursts or its
  `max_age` allow.
- `late-start`, `early-stop`: as long a silence, and of over two steps, at an end of the episode. It is mended by `trim`
  if that keeps three quarters of the episode.
- `drift`: a rate that changes by over 2% and by more than its jitter, through an episode or against the other episodes;
  a stream that lies as far off the steps at both ends, and so has another clock; or one that runs away from them.

A stream that holds is left alone: one whose `max_age` is infinite, or that has too few readings to show a rate. But
readings that come at the rate of the other episodes, and then no more, are of a sensor that has stopped.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.timing import interval_text, rate_text, step_times
from episodestore.fields.rates import TOLERANCE
from episodestore.inspect.doctor.cutting import worth_keeping
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Finding, Steps, Trim, stretches
from episodestore.inspect.doctor.intervals import Pace, longest_silence, longest_step, pace_of
from episodestore.storage.selection import Selection
from episodestore.storage.times import SECOND, usual_interval

_FEWEST_READINGS = 10
#: A few readings are a sensor's last ones if the usual rate would have given this many.
_EXPECTED_READINGS = 50
#: A rate has changed if it differs by this many times its noise: between quarters of an episode, and between episodes.
_NOISES_WITHIN = 10
_NOISES_BETWEEN = 3
#: Two lengths of time have one cause if they differ by less than this share.
_ALIKE = 0.25


class _Take(NamedTuple):
    """The times of one episode's steps, and of its readings of the stream `name`."""

    id: int
    name: str
    steps: Array
    readings: Array

    def finding(self, check: str, message: str, steps: Steps | None = None, remedy: Trim | None = None) -> Finding:
        return Finding(check, message, episode=self.id, field=self.name, steps=steps, remedy=remedy)


class _Timing(NamedTuple):
    #: The longest silence that is no gap.
    limit: float
    pace: Pace | None


def streams(given: DoctorInput) -> Iterator[Finding]:
    for name, field in given.signature.items():
        if field.stream and field.max_age != math.inf:
            yield from _stream(given.episodes, name, declared_age=(field.max_age or 0) * SECOND)


def _stream(episodes: Selection, name: str, declared_age: float) -> Iterator[Finding]:
    timings = {take.id: _timing(take, declared_age) for take in _takes(episodes, name, _FEWEST_READINGS)}
    usual = _usual_timing(list(timings.values()))
    for take in _takes(episodes, name, fewest=2):
        if take.id in timings:
            timing = timings[take.id]
            yield from _gaps(take, timing.limit)
            yield from _other_clock(take, timing, usual) or [*_ends(take, timing.limit), *_rates(take, timing, usual)]
        elif usual and _has_died(take, usual):
            yield from _ends(take, usual.limit)


def _takes(episodes: Selection, name: str, fewest: int) -> Iterator[_Take]:
    snapshot = episodes.snapshot
    for position in range(len(episodes)):
        record = episodes.record(position)
        portion = record.portions[name]
        steps = step_times(snapshot, record) if portion.length >= fewest else None
        if steps is not None:
            yield _Take(record.id, name, steps, snapshot.own(name).times.read(portion.start, portion.stop))


def _timing(take: _Take, declared_age: float) -> _Timing:
    intervals = np.diff(take.readings)
    limit = longest_silence(intervals)
    return _Timing(limit=max(limit, declared_age), pace=pace_of(intervals[intervals <= limit]))


def _usual_timing(timings: list[_Timing]) -> _Timing | None:
    """Return that of the episode with the median rate."""
    paced = sorted((timing for timing in timings if timing.pace), key=lambda timing: timing.pace or ())
    return paced[(len(paced) - 1) // 2] if paced else None


def _has_died(take: _Take, usual: _Timing) -> bool:
    if not usual.pace or take.steps[-1] - take.steps[0] < _EXPECTED_READINGS * usual.pace.mean:
        return False
    return bool(np.diff(take.readings).max() <= 2 * usual.pace.mean)


def _gaps(take: _Take, limit: float) -> Iterator[Finding]:
    """Only the time counts during which steps were taken: a pause of the whole rig is one gap, that of the steps."""
    lengths = np.diff(take.readings)
    silences = np.diff(_time_stepping(take.steps, take.readings))
    gaps = np.flatnonzero(silences > limit)
    if not len(gaps):
        return
    firsts = take.steps.searchsorted(take.readings[gaps], "right")
    stops = np.maximum(take.steps.searchsorted(take.readings[gaps + 1]), firsts + 1)
    ranges = stretches(np.unique(np.concatenate(list(map(np.arange, firsts, stops)))))
    longest = interval_text(lengths[gaps].max())
    message = f"no reading for {longest}" if len(gaps) == 1 else f"{len(gaps):,} gaps, of up to {longest}"
    steps = Steps(first=ranges[0].first, last=ranges[-1].last)
    yield Finding("stream-gap", message, episode=take.id, field=take.name, steps=steps, ranges=ranges)


def _time_stepping(steps: Array, times: Array) -> Array:
    """Return for how long steps have been taken by each of these times, without their own gaps."""
    intervals = np.diff(steps)
    if len(intervals):
        intervals = np.where(intervals > longest_step(intervals), usual_interval(steps), intervals)
    return np.asarray(np.interp(times - steps[0], steps - steps[0], np.append(0, intervals.cumsum())))


def _leeway(take: _Take, limit: float) -> float:
    """Return how far a stream's ends may lie from the steps'."""
    return max(limit, 2 * usual_interval(take.steps))


def _ends(take: _Take, limit: float) -> Iterator[Finding]:
    length = len(take.steps)
    late = int(take.readings[0] - take.steps[0])
    early = int(take.steps[-1] - take.readings[-1])
    if late > _leeway(take, limit):
        start = int(take.steps.searchsorted(take.readings[0]))
        message = f"starts {interval_text(late)} after the first step"
        yield take.finding("late-start", message, Steps(0, start - 1), worth_keeping(Trim(start, length), length))
    if early > _leeway(take, limit):
        stop = int(take.steps.searchsorted(take.readings[-1], "right"))
        message = f"stops {interval_text(early)} before the last step"
        yield take.finding("early-stop", message, Steps(stop, length - 1), worth_keeping(Trim(0, stop), length))


def _other_clock(take: _Take, timing: _Timing, usual: _Timing | None) -> list[Finding]:
    """Return a finding if a clock that is shifted, or runs at another speed, explains where the stream's ends lie."""
    leeway = _leeway(take, timing.limit)
    at_start = int(take.readings[0] - take.steps[0])
    at_end = int(take.readings[-1] - take.steps[-1])
    if min(abs(at_start), abs(at_end)) > leeway and _are_alike(at_start, at_end):
        how = "after" if at_start > 0 else "before"
        message = f"starts and stops {interval_text(abs(at_start))} {how} the steps do, as if its clock were shifted"
        return [take.finding("drift", message)]
    gained = at_end - at_start
    duration = int(take.steps[-1] - take.steps[0])
    if abs(gained) <= leeway or not duration or not timing.pace or not usual or not usual.pace:
        return []
    # Under a true clock these readings would just have filled the episode, at the usual rate or at one for each step.
    explanations = [usual.pace.mean]
    if abs(len(take.readings) - len(take.steps)) <= 1:
        explanations.append(usual_interval(take.steps))
    if not any(true and _are_alike(gained, (timing.pace.mean / true - 1) * duration) for true in explanations):
        return []
    how = "gains" if gained > 0 else "loses"
    message = f"{how} {interval_text(abs(gained))} on the steps in {interval_text(duration)}, as if its clock drifted"
    return [take.finding("drift", message)]


def _are_alike(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ALIKE)


def _rates(take: _Take, timing: _Timing, usual: _Timing | None) -> Iterator[Finding]:
    pace = timing.pace
    if pace is None or usual is None or usual.pace is None:
        return
    quarters = pace.quarters
    if quarters and np.ptp(quarters) > pace.mean * max(TOLERANCE, _NOISES_WITHIN * pace.noise):
        earlier, later = sorted([min(quarters), max(quarters)], key=quarters.index)
        yield take.finding("drift", f"its rate goes from {_rate(earlier)} to {_rate(later)}")
        return
    tolerance = max(TOLERANCE, _NOISES_BETWEEN * (pace.noise + usual.pace.noise))
    if abs(math.log(pace.mean / usual.pace.mean)) > tolerance:
        yield take.finding("drift", f"comes at {_rate(pace.mean)}; {_rate(usual.pace.mean)} is usual")


def _rate(interval: float) -> str:
    return rate_text(SECOND / interval)
