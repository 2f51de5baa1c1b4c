"""Floats may narrow to a field's dtype, but not so far that consecutive steps become one value, as clock times do."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, describe
from episodestore.fields.signature import Signature

#: Consecutive values that differ by this much must stay apart.
RESOLUTION = 0.001
#: Values below these sizes narrow unchecked. In float32 none of them can be at fault. In float16 nearly any can,
#: and whoever declares it has accepted three digits.
UNCHECKED_BELOW = {np.dtype("float32"): 16384.0, np.dtype("float16"): 256.0}


def _is_at_risk(field: Field, stored: Array) -> bool:
    limit = UNCHECKED_BELOW.get(field.dtype)
    return limit is not None and bool(np.count_nonzero(np.abs(stored) >= limit))  # Quicker than `any`.


def _first_merged(field: Field, given: Array, stored: Array) -> tuple[int, ...] | None:
    """Return the index of the first value that narrowing made equal to the one a step before it."""
    with np.errstate(invalid="ignore"):
        apart = np.abs(given[1:] - given[:-1]) >= RESOLUTION
    merged = apart & (stored[1:] == stored[:-1]) & (np.abs(stored[1:]) >= UNCHECKED_BELOW[field.dtype])
    if not merged.any():
        return None
    step, *entry = np.argwhere(merged)[0].tolist()
    return (step + 1, *entry)


def _error(name: str, field: Field, given: Array, index: tuple[int, ...], place: str) -> SignatureError:
    before = given[(index[0] - 1, *index[1:])]
    return SignatureError(
        f"{place}: {name!r} must be {describe(field)}, which would make one value of {float(before)!r} and the "
        f"next step's {float(given[index])!r}; declare it float64, or subtract an offset such as the start time"
    )


def check_steps(name: str, field: Field, given: Array, stored: Array, place: str) -> None:
    """Raise if casting consecutive steps, shaped [T, ...], from `given` to `stored` has merged two of them."""
    if given.dtype.kind != "f" or given.itemsize <= stored.itemsize or not _is_at_risk(field, stored):
        return
    index = _first_merged(field, given, stored)
    if index is not None:
        raise _error(name, field, given, index, f"{place}, step {index[0]}")


class NarrowingOfMany:
    """The same check for episodes whose steps come side by side. Each has a *lane*: a small number of its own."""

    def __init__(self) -> None:
        #: By field and lane, the last step's values as they were given. A field is here once any were large.
        self._previous: dict[str, Array] = {}

    def check(self, name: str, field: Field, given: Array, lanes: Array, goes_on: Array, envs: Array) -> None:
        """Raise if the next steps of these lanes, named by `envs`, merge with the last. Only some lanes go on."""
        if name not in self._previous:
            return
        pair = np.stack([self._room_for(name, field, lanes)[lanes], given])
        pair[0, ~goes_on] = np.nan
        index = _first_merged(field, pair, pair.astype(field.dtype))
        if index is not None:
            raise _error(name, field, pair, index, f"env {envs[index[1]]}")

    def remember(self, name: str, field: Field, given: Array, lanes: Array) -> None:
        if name in self._previous or _is_at_risk(field, given):
            self._room_for(name, field, lanes)[lanes] = given

    def _room_for(self, name: str, field: Field, lanes: Array) -> Array:
        previous = self._previous.get(name, np.empty((0, *field.shape)))
        lacking = lanes.max() + 1 - len(previous)
        if lacking > 0:
            previous = np.concatenate([previous, np.full((lacking, *field.shape), np.nan)])
        self._previous[name] = previous
        return previous


class Narrowing:
    """The same check for one episode whose steps come one at a time."""

    def __init__(self, signature: Signature) -> None:
        self._fields = {name: field for name, field in signature.items() if field.dtype in UNCHECKED_BELOW}
        #: The last step's values as they were given, for the fields where they were large.
        self._previous: dict[str, Array] = {}

    def check(self, given: Mapping[str, object], stored: Mapping[str, Array | bytes | None], place: str) -> None:
        """Take the next step, by field name, before and after `conform`. One that is refused is not remembered.

        `stored` may leave out fields whose values had the right dtype, or were below `UNCHECKED_BELOW`.
        """
        large = {}
        for name, value in stored.items():
            field = self._fields.get(name)
            if field is None or not isinstance(value, np.ndarray):
                continue
            was_cast = getattr(given[name], "dtype", None) is not value.dtype
            if not was_cast or not _is_at_risk(field, value):
                continue
            large[name] = np.array(given[name], np.float64)
            previous = self._previous.get(name)
            if previous is None or previous.shape != value.shape:
                continue
            pair = np.stack([previous, large[name]])
            index = _first_merged(field, pair, pair.astype(field.dtype))
            if index is not None:
                raise _error(name, field, pair, index, place)
        self._previous = large
