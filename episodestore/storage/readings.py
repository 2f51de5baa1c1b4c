"""A stream's readings on their way into a store: their times, and which of them each step has."""

import math

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field, is_sequential
from episodestore.storage import times as clock
from episodestore.storage.conform import Given, conform_steps
from episodestore.storage.draft import Draft, Part, encode
from episodestore.storage.names import STEP_TIMES, latest_of, present_of, times_of
from episodestore.storage.table import Portion

#: The `max_age` of a value that holds until the next.
HOLDS = clock.LIMIT
#: Fewer readings than this show no rate.
_LEAST_FOR_RATE = 10
_INTERVALS_UNTIL_STALE = 3


def max_age_of(field: Field, times: Array, step_times: Array) -> int:
    """Return the nanoseconds after which a reading of this episode is stale."""
    if field.max_age is not None:
        return HOLDS if math.isinf(field.max_age) else min(round(field.max_age * clock.SECOND), HOLDS)
    if len(times) < _LEAST_FOR_RATE:
        return HOLDS
    by_rate = round(_INTERVALS_UNTIL_STALE * float(np.percentile(np.diff(times), 90)))
    return min(max(by_rate, clock.usual_interval(step_times)), HOLDS)


class Timeline:
    """The times of a draft's steps, with that of its final observation, against which its streams are laid.

    Its methods set the draft's portions, and return the parts that go with those.
    """

    def __init__(self, draft: Draft, step_times: Array) -> None:
        needs_final = draft.final and len(step_times) == draft.length
        self._draft = draft
        self._times = clock.with_final_time(step_times) if needs_final else step_times

    def step_parts(self) -> list[Part]:
        self._draft.portions[CLOCK] = Portion(length=len(self._times))
        return [(STEP_TIMES, self._times)]

    def stream_parts(self, name: str, times: Array, max_age: int | None = None) -> list[Part]:
        """Return all but the values of a stream whose readings have these ascending times, and maybe a `max_age`."""
        if not len(times):
            return []
        field = self._draft.signature[name]
        step_times = self._times[: self._draft.length]
        if max_age is None:
            max_age = max_age_of(field, times, step_times)
        self._draft.portions[name] = Portion(length=len(times), max_age=max_age)
        ticks = self._times if field.observation else step_times
        heard = times.searchsorted(ticks, "right").astype(np.int64)
        is_fresh = (heard > 0) & (ticks - times[heard - 1] <= max_age)
        return [(times_of(name), times), (latest_of(name), heard), (present_of(name), is_fresh)]

    def given_parts(self, name: str, given: object, *, in_seconds: bool, place: str) -> list[Part]:
        """Check and encode a caller's `(times, values)`, which may be in any order."""
        field = self._draft.signature[name]
        times, values = _checked_pair(name, given, in_seconds, place)
        if not len(times):
            return []
        checked = conform_steps(name, field, values, place)
        if (np.diff(times) < 0).any():
            order = times.argsort(kind="stable")
            times = times[order]
            checked = _reordered(name, field, checked, order, place)
        self._check_clock(times, f"{place}: {name!r}")
        return self.stream_parts(name, times) + encode(name, field, checked, place)

    def _check_clock(self, times: Array, place: str) -> None:
        first = int(self._times[0])
        last = int(self._times[-1])
        before = np.append(times[times < first], first)
        after = np.append(last, times[times > last])
        for outside, farthest, nearest in ((before, before[0], first), (after, after[-1], last)):
            if (np.diff(outside) > clock.MOST_APART).any():
                raise clock.other_clock(int(farthest), nearest, place)


def _checked_pair(name: str, given: object, in_seconds: bool, place: str) -> tuple[Array, Given]:
    if given is None:
        return np.empty(0, np.int64), []
    if not isinstance(given, tuple | list) or len(given) != 2 or not hasattr(given[1], "__len__"):
        raise SignatureError(f"{place}: the stream {name!r} is a pair (times, values), with a time for each reading")
    times = clock.as_nanoseconds(given[0], in_seconds=in_seconds, place=f"{place}: {name!r}")
    values = given[1]
    if times.shape != (len(values),):
        raise SignatureError(
            f"{place}: the stream {name!r} has {len(values):,} values, and times shaped {times.shape}; give one each"
        )
    return times, values


def _reordered(name: str, field: Field, values: Given, order: Array, place: str) -> Given:
    if isinstance(values, np.ndarray):
        return values[order]
    if is_sequential(field) and any(isinstance(value, bytes) for value in values):
        raise SignatureError(f"{place}: the video packets of {name!r} are not in the order of their times")
    return [values[number] for number in order.tolist()]


def checked_step_times(given: object, *, in_seconds: bool, draft: Draft, place: str) -> Array:
    """Return a caller's times of a draft's steps, which may have one more for its final observation."""
    times = clock.as_nanoseconds(given, in_seconds=in_seconds, place=place)
    if times.shape not in ((draft.length,), (draft.length + draft.final,)):
        raise SignatureError(f"{place} has {draft.length:,} steps, and times shaped {times.shape}; give one for each")
    for step in np.flatnonzero(np.diff(times) < 0)[:1].tolist():
        raise clock.jumps_back(int(times[step + 1]), int(times[step]), f"{place}, step {step + 1}")
    return times
