"""The checks of jumps from a step to the next. Both are mended by cutting.

- `spike` (warning): a signal of floats suddenly jumps to at least four ranges outside its range. The steps until it is
  back count too. A dimension that is much quieter than its field's others, or nearly constant, must jump further.
- `time-gap` (warning): a clock goes back, stands still, or advances by more than 1.9 usual steps. Or the steps' own
  times advance by as much, by 10 ms, and by more than their jitter.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.timing import has_times, interval_text, step_times
from episodestore.fields.field import may_be_missing
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Finding, Steps, cut_around, stretches
from episodestore.inspect.doctor.intervals import LONGEST_TICK, longest_step
from episodestore.inspect.doctor.parts import Part
from episodestore.inspect.doctor.scale import Scale, change
from episodestore.inspect.doctor.values import in_dimension
from episodestore.storage.times import usual_interval

#: A spike is this many ranges away; in a quiet dimension up to this many; in a flag, this many times its size.
_RANGES = 4
_QUIET_RANGES = 30
_FLAG_SIZES = 1000
#: A dimension is a flag if its size is this many times its range.
_FLAG_STEADINESS = 1e6
#: It takes this many steps to say what is usual for their times.
_FEWEST_TIMES = 6
_NO_DIMENSION = -1


def spikes(given: DoctorInput) -> Iterator[Finding]:
    for name in given.signals:
        field = given.signature[name]
        if field.dtype.kind != "f":
            continue
        scale = given.scale(name, of_readings=field.stream)
        changes = scale.count if may_be_missing(field) else given.num_steps - len(given.episodes)
        if changes >= 2 * given.shortest_pause:  # Fewer do not say what is usual.
            for part in given.parts_of(name, with_finals=True):
                yield from _spikes(part, name, scale)


def _spikes(part: Part, name: str, scale: Scale) -> Iterator[Finding]:
    judge = functools.partial(_wild_dimensions, part, name, scale)
    outside, spiking = part.verdicts(name, judge, reach=1).T
    # A sensor may stick at its wild value. With only the jumps marked, that stretch would be the one to keep.
    for run in part.runs(outside != _NO_DIMENSION):
        is_unmarked = spiking[run] == _NO_DIMENSION
        if not is_unmarked.all():
            spiking[run] = np.where(is_unmarked, outside[run], spiking[run])

    def describe(place: int) -> str:
        dimension = int(spiking[place])
        value = part.numbers(name, slice(place, place + 1))[0, dimension]
        high = scale.high[dimension]
        low = high - scale.width[dimension]
        return f"{value:.4g}{in_dimension(part.signature[name], dimension)}, which is mostly {low:.4g} to {high:.4g}"

    return part.findings("spike", name, spiking != _NO_DIMENSION, describe)


def _spike_distance(scale: Scale) -> Array:
    """Return for each dimension how far outside its range is a spike."""
    usual = _RANGES * np.fmax(scale.width, scale.large_change)
    # A quiet dimension, such as the speed of an object that is then touched, may move as far as the field's others.
    if_quiet = np.minimum(np.fmax.reduce(scale.width), _QUIET_RANGES * scale.width)
    # A dimension that is nearly always the same is a flag or a contact, which may jump to any likely size.
    size = np.maximum(np.abs(scale.high), 1)
    varies = scale.width > size / _FLAG_STEADINESS
    return np.where(varies, np.maximum(usual, if_quiet), size * _FLAG_SIZES)


def _wild_dimensions(part: Part, name: str, scale: Scale, span: slice) -> Array:
    """Return two columns: for each place a dimension that is far out, and one that also jumps there or back."""
    far = _spike_distance(scale)
    values = part.numbers(name, span)
    outside = (values > scale.high + far) | (values < scale.high - scale.width - far)
    if not outside.any():
        return np.full((len(values), 2), _NO_DIMENSION)
    is_later = part.follows[span, None]
    outside &= (values != 0) | is_later  # A reset leaves speeds at zero.
    sudden = (np.abs(np.diff(values, axis=0)) > far) & is_later[1:]
    arrives = np.pad(sudden, ((1, 0), (0, 0)))
    leaves = np.pad(sudden, ((0, 1), (0, 0)))
    return np.stack([_first_dimension(outside), _first_dimension(outside & (arrives | leaves))], axis=1)


def _first_dimension(marked: Array) -> Array:
    return np.where(marked.any(axis=1), marked.argmax(axis=1), _NO_DIMENSION)


def time_gaps(given: DoctorInput) -> Iterator[Finding]:
    yield from _gaps_in_step_times(given)
    for name in given.clocks:
        if given.signature[name].stream:  # It does not tick with the steps.
            continue
        usual = float(given.scale(name).usual_change[0])
        if usual > 0:  # A clock that mostly stands is coarser than the steps, and says nothing of them.
            for part in given.parts_of(name):
                yield from _time_gaps(part, name, usual)


def _gaps_in_step_times(given: DoctorInput) -> Iterator[Finding]:
    episodes = given.episodes
    for position in np.flatnonzero(has_times(episodes) & (episodes.column("length") >= _FEWEST_TIMES)).tolist():
        record = episodes.record(position)
        times = step_times(episodes.snapshot, record)
        assert times is not None
        intervals = np.diff(times)
        usual = usual_interval(times)
        late_steps = np.flatnonzero(intervals > longest_step(intervals)) + 1
        if not len(late_steps) or not usual:
            continue
        longest = interval_text(intervals.max())
        how = f"{len(late_steps):,} gaps between steps, of up to" if len(late_steps) > 1 else "no step for"
        yield Finding(
            "time-gap",
            f"{how} {longest}; {interval_text(usual)} is usual",
            episode=record.id,
            steps=Steps(first=int(late_steps[0]), last=int(late_steps[-1])),
            ranges=stretches(late_steps),
            remedy=cut_around(late_steps, record.length, is_observation=True),
        )


def _time_gaps(part: Part, name: str, usual: float) -> Iterator[Finding]:
    times = part.read(name, slice(None)).reshape(-1)
    elapsed = change(np.roll(times, 1), times) / usual
    steps_without = np.diff(part.step, prepend=0) - 1
    ticks = np.where(part.follows, elapsed / (1 + steps_without), 1)

    def describe(place: int) -> str:
        tick = ticks[place]
        if tick > 0:
            return f"jumps by {tick * usual:.4g}, {tick:.1f} times the usual step"
        return f"goes back by {-tick * usual:.4g}" if tick else "stands still"

    return part.findings("time-gap", name, (ticks > LONGEST_TICK) | (ticks <= 0), describe)
