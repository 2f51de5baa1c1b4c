"""Times as callers give them, checked and turned into nanoseconds."""

import math
import numbers

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError

SECOND = 10**9
#: Times stay below this, in the year 2116, so that the difference of any two fits an int64.
LIMIT = 1 << 62
#: Times of one episode that lie this much further apart than the time that has passed are taken for two clocks'.
MOST_APART = 3600 * SECOND
#: A float whose neighbours are further off than this many seconds has lost the time that it stood for.
_COARSEST = 1e-3


def one_time(seconds: object, nanoseconds: object, place: str) -> int | None:
    """Return a call's `time` or `time_ns` in nanoseconds, or None if it has neither."""
    if seconds is None and nanoseconds is None:
        return None
    # Sensors come here a thousand times a second, and NumPy would take longer than all the rest.
    if nanoseconds is None and isinstance(seconds, float) and abs(seconds) < LIMIT // SECOND:
        whole = math.floor(seconds)
        return whole * SECOND + round((seconds - whole) * SECOND)
    if seconds is None and isinstance(nanoseconds, numbers.Integral) and abs(int(nanoseconds)) < LIMIT:
        return int(nanoseconds)
    if seconds is not None and nanoseconds is not None:
        raise SignatureError(f"{place}: give time= or time_ns=, not both")
    given = nanoseconds if seconds is None else seconds
    times = as_nanoseconds(given, in_seconds=seconds is not None, place=place)
    if times.ndim:
        raise SignatureError(f"{place}: a time is one number, got {given!r:.60}")
    return int(times)


def as_nanoseconds(given: object, *, in_seconds: bool, place: str) -> Array:
    """Return times of any shape as int64."""
    try:
        times = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        times = np.array(None)
    if not times.size:
        return np.zeros(times.shape, np.int64)
    if times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise SignatureError(f"{place}: times are finite numbers, such as time.time() gives; got {given!r:.60}")
    largest = max(abs(times.min().item()), abs(times.max().item()))
    if not in_seconds:
        if times.dtype.kind == "f" or largest >= LIMIT:
            raise SignatureError(f"{place}: nanoseconds are integers below 2**62, got {given!r:.60}; or give seconds")
        return times.astype(np.int64)
    if largest >= LIMIT // SECOND:
        raise SignatureError(f"{place}: {largest:.0f} seconds is past the year 2116; give nanoseconds as time_ns")
    if times.dtype.kind == "f" and np.spacing(times.dtype.type(largest)) > _COARSEST:
        raise SignatureError(f"{place}: {times.dtype.name} is too coarse for a time of {largest:.0f} s; use float64")
    whole = np.floor(times.astype(np.float64))
    return np.asarray(whole.astype(np.int64) * SECOND + np.rint((times - whole) * SECOND).astype(np.int64))


def in_words(time: int) -> str:
    return f"{time / SECOND:,.6f} s"


def jumps_back(time: int, before: int, place: str) -> SignatureError:
    return SignatureError(
        f"{place}: its time, {in_words(time)}, is before the last step's, {in_words(before)}; "
        "use a clock that never jumps back, such as time.monotonic()"
    )


def other_clock(time: int, nearest: int, place: str) -> SignatureError:
    return SignatureError(
        f"{place}: the time {in_words(time)} is over an hour from the episode's others, near {in_words(nearest)}, "
        "so one of them is another clock's; give every add and push a time= of one clock, in one unit, or none at all. "
        "If the episode's first time was the wrong one, discard it and begin again"
    )


def usual_interval(step_times: Array) -> int:
    """Return the nanoseconds from one step to the next, or 0 if there is only one."""
    return int(np.median(np.diff(step_times))) if len(step_times) > 1 else 0


def with_final_time(step_times: Array) -> Array:
    """Return the times of the steps and then that of the final observation, which is taken to come one step later."""
    return np.append(step_times, step_times[-1] + usual_interval(step_times))
