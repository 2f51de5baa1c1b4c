"""Checks of the plain arguments that many calls take."""

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError

#: The most numbers that a range or an iterator may give. An array or a list is in memory already, and has no limit.
MOST_NUMBERS = 1 << 24


def untensored(value: Any) -> Any:
    """Return a PyTorch tensor as an array, which may share its memory, and anything else as it is.

    NumPy by itself cannot read one that has a gradient, is on a GPU or is bfloat16.
    """
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    readable = value.float() if value.dtype == torch.bfloat16 else value
    return readable.numpy(force=True)


def integers(values: object, what: str) -> Array:
    """Return whole numbers, or an iterable of them, as an int64 array. Bools and floats are refused."""
    plain = values
    if isinstance(values, Iterable) and not hasattr(values, "__array__") and not isinstance(values, list | tuple):
        plain = _listed(values, what)
    try:
        array = np.asarray(plain)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{what} must be whole numbers that make an array, got {values!r:.60} ({error})") from None
    if array.size and (array.dtype.kind not in "iu" or (array.dtype == np.uint64 and array.max() >> 63)):
        raise UsageError(f"{what} must be whole numbers, got {values!r:.60}")
    return array.astype(np.int64, copy=False)


def _listed(values: Iterable[object], what: str) -> list[object]:
    is_too_long = isinstance(values, range) and bool(values[MOST_NUMBERS:])
    listed = [] if is_too_long else list(itertools.islice(values, MOST_NUMBERS + 1))
    if is_too_long or len(listed) > MOST_NUMBERS:
        raise UsageError(
            f"{what} may be at most {MOST_NUMBERS:,} numbers, got {values!r:.60}; give those that you need"
        )
    return listed


def whole_number(value: object, what: str, least: int = 0, bits: int = 62) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= int(value) < 1 << bits:
        raise UsageError(f"{what} must be a whole number of at least {least} and below 2**{bits}, got {value!r}")
    return int(value)


def seed_of(value: object) -> int:
    return whole_number(value, "seed", bits=128)


def fraction(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value <= 1:
        raise UsageError(f"{what} must be from 0 to 1, got {value!r:.60}")
    return float(value)
