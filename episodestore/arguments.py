"""Checks of the plain arguments that many calls take."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError


def integers(values: Any, what: str) -> Array:
    """Return whole numbers, or an iterable of them, as an int64 array. Bools and floats are refused."""
    plain = list(values) if isinstance(values, Iterable) and not hasattr(values, "__array__") else values
    try:
        array = np.asarray(plain)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{what} must be whole numbers that make an array, got {values!r:.60} ({error})") from None
    if array.size and (array.dtype.kind not in "iu" or (array.dtype == np.uint64 and array.max() >> 63)):
        raise UsageError(f"{what} must be whole numbers, got {values!r:.60}")
    return array.astype(np.int64, copy=False)


def whole_number(value: Any, what: str, least: int = 0, bits: int = 62) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= int(value) < 1 << bits:
        raise UsageError(f"{what} must be a whole number of at least {least} and below 2**{bits}, got {value!r}")
    return int(value)


def seed_of(value: Any) -> int:
    return whole_number(value, "seed", bits=128)
