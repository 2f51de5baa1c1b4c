"""The counts of dropped and of frozen frames. Each is that of an episode's worst clock or camera.

- `dropped_frames`: how many would have fitted into the gaps in the steps' times, in a clock, or in a camera that is a
  stream; or how many steps lack an optional camera between two that have it.
- `frozen_frames`: those that the doctor finds frozen, and each exact repeat across which the robot moves briskly.
"""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.timing import has_times
from episodestore.fields.clock import CLOCK
from episodestore.inspect.doctor.cameras import frozen_runs, holds, judged_frames
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.intervals import LONGEST_TICK, longest_step, longest_tick
from episodestore.inspect.doctor.parts import Part, ReadingsPart, numbers_at
from episodestore.inspect.doctor.scale import change

#: It takes this many times to say what interval is usual.
_FEWEST_TIMES = 6


def dropped(given: DoctorInput) -> Array:
    return _worst(given, _dropped(given))


def frozen(given: DoctorInput) -> Array:
    return _worst(given, _frozen(given))


def _worst(given: DoctorInput, counted: Iterator[tuple[Part, Array]]) -> Array:
    """Join counts for the episodes of parts. One that no part has a place for gets NaN."""
    worst = np.full(len(given.episodes), np.nan)
    for part, counts in counted:
        positions = given.episodes.positions_of(part.ids)
        worst[positions] = np.fmax(worst[positions], np.where(part.counts, counts, np.nan))
    return worst


def _dropped(given: DoctorInput) -> Iterator[tuple[Part, Array]]:
    for part in Part.all_steps(given.episodes.subset(np.flatnonzero(has_times(given.episodes)))):
        yield part, _skipped(part, part.read(CLOCK, slice(None)), in_nanoseconds=True)
    for name in given.clocks:
        for part in () if given.signature[name].stream else given.parts_of(name):
            yield part, _skipped(part, part.read(name, slice(None)).reshape(-1), in_nanoseconds=False)
    for name in given.cameras:
        field = given.signature[name]
        for part in given.parts_of(name) if field.stream or field.optional else ():
            if isinstance(part, ReadingsPart):
                is_held = [holds(part, name, position) for position in range(len(part.ids))]
                yield part, np.where(is_held, np.nan, _skipped(part, part.times(), in_nanoseconds=True))
            else:
                lacking = np.where(part.follows, np.diff(part.step, prepend=0) - 1, 0)
                yield part, np.bincount(part.episode, lacking, len(part.ids))


def _skipped(part: Part, times: Array, *, in_nanoseconds: bool) -> Array:
    """Return for each episode how many usual intervals fit into the gaps between the times of its places."""
    steps_apart = 1 if isinstance(part, ReadingsPart) else np.diff(part.step, prepend=0)  # A clock may be optional.
    intervals = np.where(part.follows, change(np.roll(times, 1), times) / steps_apart, np.nan)
    counts = np.where(part.counts >= _FEWEST_TIMES, 0.0, np.nan)
    having = np.flatnonzero(part.counts)
    firsts = part.firsts[having]
    is_uneven = np.fmax.reduceat(intervals, firsts) > LONGEST_TICK * np.fmin.reduceat(intervals, firsts)
    for position in having[is_uneven & (counts[having] == 0)].tolist():
        own = intervals[part.firsts[position] :][: part.counts[position]]
        own = own[np.isfinite(own)]
        usual = np.median(own) if len(own) else 0
        if usual <= 0:  # A clock that mostly stands is coarser than the steps, and says nothing of them.
            counts[position] = np.nan
            continue
        gaps = own[own > (longest_step(own) if in_nanoseconds else longest_tick(own))]
        counts[position] = (np.round(gaps / usual) - 1).sum()
    return counts


def _frozen(given: DoctorInput) -> Iterator[tuple[Part, Array]]:
    for name in given.cameras:
        for part in given.parts_of(name):
            black, repeated, exact = judged_frames(given, part, name)
            is_held = np.array([holds(part, name, position) for position in range(len(part.ids))])
            is_frozen = frozen_runs(given, part, name, repeated & ~black)
            is_frozen |= _moves_briskly(given, part, exact & ~black & ~is_held[part.episode])
            yield part, np.bincount(part.episode, is_frozen, len(part.ids))


def _moves_briskly(given: DoctorInput, part: Part, asked: Array) -> Array:
    """Say for the places asked about whether a state has moved by half a large step since the place before."""
    moves = np.zeros(len(asked), bool)
    snapshot = part.episodes.snapshot
    for name, limit in given.motion_limits(given.states, of_width=1, of_change=1 / 2).items():
        for span in part.spans(name):
            places = span.start + np.flatnonzero(asked[span])
            if len(places):
                moved = numbers_at(snapshot, name, part.rows[places]) - numbers_at(
                    snapshot, name, part.rows[places - 1]
                )
                moves[places] |= ((np.abs(moved) > limit) & (limit > 0)).any(axis=1)
    return moves
