"""The public `Readings` and `Seconds`: offsets that do not count steps."""

import itertools
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.errors import UsageError
from episodestore.sampling.limits import MOST_STEPS

#: Offsets stay below this, so that adding one to a row's number cannot overflow.
_OFFSET_LIMIT = 1 << 53
#: The same for adding one to a time: 30 years.
_MOST_SECONDS = 1e9


class Readings:
    """Offsets for `Windows` that count a stream's own readings. 0 is the latest at or before the anchor.

    `Readings(range(-49, 1))` is the last 50, oldest first. Before the episode's first reading and after its last,
    `pad` applies, but nothing from after the anchor ever stands in for an offset of 0 or less. If the latest reading is
    stale, so are all before it.

    Args:
        offsets: A sequence of whole numbers, which gives `[B, len, ...]`, or one, which gives `[B, ...]`.
    """

    def __init__(self, offsets: int | Iterable[int]) -> None:
        self.offsets = whole_offsets(offsets, "Readings")

    def __repr__(self) -> str:
        return f"Readings({self.offsets.tolist()})"


class Seconds:
    """Offsets for `Windows` in seconds from the anchor, so that episodes of different rates give the same windows.

    A field of the steps gives its nearest step, by the steps' times or else by the episode's `fps`. A stream gives its
    latest reading at or before that time, which is masked if it is stale by then. An offset of 0 or less never reads
    past the anchor. Before the first step and after the last, `pad` applies, unless a stream has readings there.

    Args:
        offsets: A sequence of numbers, which gives `[B, len, ...]`, or one, which gives `[B, ...]`.
        interpolate: Give a float field's values on the line between the two around each time. It is not done across
            a value that is missing or stale, nor toward one after the anchor for an offset of 0 or less. Leave it off
            for what does not lie on a line, such as quaternions and angles that wrap.
    """

    def __init__(self, offsets: ArrayLike | Iterable[float], *, interpolate: bool = False) -> None:
        seconds = np.array(_listed(offsets))
        if seconds.dtype.kind not in "iuf" or not (np.abs(seconds) < _MOST_SECONDS).all():
            raise UsageError(f"Seconds takes finite numbers, such as [0, 0.1, 0.2]; got {offsets!r:.60}")
        _check_shape(seconds, offsets, "Seconds")
        self.offsets = seconds.astype(np.float64)
        self.interpolate = bool(interpolate)

    def __repr__(self) -> str:
        return f"Seconds({self.offsets.tolist()}{', interpolate=True' if self.interpolate else ''})"


def whole_offsets(given: object, what: str) -> Array:
    """Return offsets that count steps or readings as a new array."""
    offsets = integers(_listed(given), f"the offsets of {what}")
    _check_shape(offsets, given, what)
    if max(int(offsets.max()), -int(offsets.min())) >= _OFFSET_LIMIT:
        raise _not_flat(given, what)
    return offsets.copy()


def _listed(given: object) -> object:
    """Spell out a range, but no further than shows that it is too long."""
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "__array__"):
        return list(itertools.islice(given, MOST_STEPS + 1))
    return given


def _check_shape(offsets: Array, given: object, what: str) -> None:
    if offsets.size > MOST_STEPS:
        raise UsageError(f"the window of {what} may have at most {MOST_STEPS:,} offsets, and has more; shorten it")
    if offsets.ndim > 1 or not offsets.size:
        raise _not_flat(given, what)


def _not_flat(given: object, what: str) -> UsageError:
    return UsageError(f"the offsets of {what} must be a number or a flat sequence of some, got {given!r:.60}")
