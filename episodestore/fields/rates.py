"""Rates: the attribute "fps" of a store or an episode, and when two rates are one."""

import math
import re
from collections.abc import Mapping

from episodestore.aliases import Json
from episodestore.errors import SignatureError
from episodestore.fields.field import Field

#: Rates this close are one rate, such as 29.97 and 30.
TOLERANCE = 0.02
_WRITTEN = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:/\s*([1-9]\d*))?\s*(?:hz|fps)?\s*", re.IGNORECASE)
_CLOCK = re.compile(r"time(_?stamp)?(_[mun]?s)?", re.IGNORECASE)


def as_rate(value: Json) -> float | None:
    """Return steps a second from a number, or from text such as "25 Hz" or "30000/1001". Else return None."""
    if isinstance(value, str):
        written = _WRITTEN.fullmatch(value)
        value = float(written[1]) / float(written[2] or 1) if written else None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e6:
        return None
    return float(value)


def rate_of(store_attrs: Mapping[str, Json], episode_attrs: Mapping[str, Json] | None = None) -> float | None:
    """Return an episode's own rate, or else its store's, or None if neither has one."""
    own = as_rate((episode_attrs or {}).get("fps"))
    return own or as_rate(store_attrs.get("fps"))


def same_rate(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=TOLERANCE)


def has_own_times(signature: Mapping[str, Field]) -> bool:
    """Say whether each step has the time at which it was measured, so that a rate only describes it."""
    if "frame_index" in signature or "episode_index" in signature:
        return False  # LeRobot's "timestamp" is the step's number over the rate.
    scalars = (name for name, field in signature.items() if field.shape == () and not field.per_episode)
    return any(_CLOCK.fullmatch(name) for name in scalars)


def check_rate(stored: float | None, given: float | None, *, store: str, source: str) -> None:
    """Raise if `source` brings steps at another rate than the store's. A rate that is not known fits any."""
    if stored and given and not same_rate(stored, given):
        raise SignatureError(
            f"{store} has {stored:g} fps, but {source} brings {given:g} fps, so a window of steps would mean two "
            "lengths of time; use a store of its own, or pass mix_fps=True (--mix-fps), and each episode keeps its rate"
        )
