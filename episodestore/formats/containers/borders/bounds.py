"""The bounds that one array gives, for each kind of mark that it may be read as."""

from typing import get_args

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.borders.names import ListMark, RowMark

LIST_KINDS: tuple[ListMark, ...] = get_args(ListMark)
ROW_KINDS: tuple[RowMark, ...] = ("last_flags", "first_flags", "continues", "ids", "steps")
MEANINGS = {
    "starts": "holds each episode's first row",
    "starts_from_1": "holds each episode's first row, counted from 1",
    "starts_of_obs": "holds each episode's first row among the observations, which have one more for each",
    "ends": "holds the row after each episode",
    "last_rows": "holds each episode's last row",
    "lengths": "holds each episode's length",
    "last_flags": "is set on an episode's last row",
    "first_flags": "is set on an episode's first row",
    "continues": "is 0 on an episode's last row",
    "ids": "changes with the episode",
    "steps": "starts again with each episode",
}


def are_flags(values: Array) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def are_whole(values: Array) -> bool:
    if values.dtype.kind == "f":
        return bool((np.isfinite(values) & (values == np.round(values))).all())
    return values.dtype.kind in "iu"


def stay_set(flags: Array) -> bool:
    """Say whether a flag is set on neighbouring rows, as one that tells of success is."""
    return bool(np.logical_and(flags[1:], flags[:-1]).any())


def may_be_inverted(ends: int, rows: int) -> bool:
    """Say whether a flag that ends so many episodes may hold 1 - done: it is set on most of many rows."""
    return rows >= 20 and ends >= 0.75 * rows


def bounds_at(cuts: Array, rows: int) -> Array:
    return np.unique(np.concatenate([[0, rows], cuts]).astype(np.int64))


def row_bounds(kind: str, values: Array) -> Array:
    """Return the bounds that an array with a value for each row gives."""
    if kind == "last_flags":
        cuts = np.flatnonzero(values) + 1
    elif kind == "first_flags":
        cuts = np.flatnonzero(values)
    elif kind == "continues":
        cuts = np.flatnonzero(values == 0) + 1
    elif kind == "ids":
        cuts = np.flatnonzero(values[1:] != values[:-1]) + 1
    else:
        cuts = np.flatnonzero(values[1:] < values[:-1]) + 1
    return bounds_at(cuts, len(values))


def list_cuts(kind: str, values: Array) -> Array:
    """Return the rows at which a list says that an episode starts or has ended. They may lie outside the table."""
    numbers = values.astype(np.int64)
    if kind == "lengths":
        return np.cumsum(numbers)
    if kind == "starts_of_obs":
        return numbers - np.arange(len(numbers))
    return numbers + {"last_rows": 1, "starts_from_1": -1}.get(kind, 0)


def list_bounds(kind: str, values: Array, rows: int) -> Array | None:
    """Return the bounds that a list gives, or None if it does not fit the rows."""
    cuts = list_cuts(kind, values)
    if not len(cuts) or cuts[0] < 0 or cuts[-1] > rows or (np.diff(cuts) < 0).any():
        return None
    return bounds_at(cuts, rows)


def covers(kind: str, values: Array, rows: int) -> bool:
    """Say whether a list, read this way, accounts for the table from its first row or to its last."""
    if list_bounds(kind, values, rows) is None:
        return False
    cuts = list_cuts(kind, values)
    return bool(cuts[0] == 0 if kind.startswith("starts") else cuts[-1] == rows)


def likely_row_kinds(values: Array) -> list[RowMark]:
    """Return the ways in which an array of no known name looks as if it marked episodes."""
    if are_flags(values):
        if stay_set(values) and values[0] and not stay_set(values == 0):
            return ["continues"]
        if stay_set(values):
            return ["ids"] if values[0] == 0 and (values[1:] >= values[:-1]).all() else []
        kinds: list[RowMark] = ["first_flags"] if values[0] else []
        return kinds if values[0] and not values[-1] else [*kinds, "last_flags"]
    if not are_whole(values):
        return []
    changes = np.diff(values.astype(np.int64))
    if ((changes == 0) | (changes == 1)).all() and np.count_nonzero(changes) <= len(values) // 2:
        return ["ids"]
    restarts = values[1:][changes != 1]
    return ["steps"] if (restarts == values[0]).all() and len(restarts) < len(values) // 2 else []
