"""Whether a rate that the user gives is the one at which the steps were taken."""

import math
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.fields.rates import as_rate, has_own_times
from episodestore.storage.times import SECOND

#: The steps from which a rate is measured.
MEASURED_STEPS = 256
#: A real clock jitters, so a measured rate may be this far from the nominal one.
_JITTER = 0.1
#: Steps are steady if this share of their intervals is this near the usual one.
_STEADY_SHARE = 0.9
_STEADY_SPREAD = 0.25
#: A measured rate this near a whole number is that number.
_ROUNDING = 0.01
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)


def check_fps(fps: float | None) -> None:
    if fps is not None and (isinstance(fps, str) or as_rate(float(fps)) is None):
        raise UsageError(f"fps must be a positive number below a million, got {fps!r}")


def clock_name(signature: Mapping[str, Field]) -> str | None:
    """Return the field of numbers that holds each step's time, if there is one."""
    if not has_own_times(signature):
        return None
    clocks = (name for name, field in signature.items() if has_own_times({name: field}) and field.dtype.kind in "iuf")
    return next(clocks, None)


def measured_rate(times: Array, near: float) -> float | None:
    """Return the steps a second, in whichever unit of time comes closest to `near`.

    A step counter has none, nor has a column that goes back.
    """
    gaps = np.diff(times).astype(float)
    if (times[1:] < times[:-1]).any():
        return None
    gaps = gaps[gaps > 0]
    if len(gaps) < 2 or (gaps == 1).all():
        return None
    rates = [ticks / float(np.median(gaps)) for ticks in _TICKS_A_SECOND]
    return min(rates, key=lambda rate: max(rate / near, near / rate))


def steady_rate(times_ns: Array) -> float | None:
    """Return the steps a second of two or more steps, or None if they are uneven or pause."""
    gaps = np.diff(times_ns) / SECOND
    median = float(np.median(gaps))
    usual = gaps[np.abs(gaps - median) <= _STEADY_SPREAD * median]
    if not median or len(usual) < _STEADY_SHARE * len(gaps) or not fits_measured(float(gaps.mean()), median):
        return None
    rate = 1 / float(usual.mean())
    return as_rate(round(rate) if math.isclose(rate, round(rate), rel_tol=_ROUNDING) else float(f"{rate:.4g}"))


def fits_measured(measured: float, fps: float) -> bool:
    return math.isclose(measured, fps, rel_tol=_JITTER)


def plain_rate(rate: float) -> float:
    """Return a whole rate as an int, which is how other formats write it."""
    return int(rate) if rate == int(rate) else float(rate)
