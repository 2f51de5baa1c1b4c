"""The row that is marked is_last. RLDS defines it as only an observation, and all else in it as invalid."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.formats.importing.source import Ending
from episodestore.formats.rlds.columns import Column, Row

FLAGS = ("is_first", "is_last", "is_terminal")
#: A value with more entries than this is too large for an attr.
MOST_ATTR_ENTRIES = 64


def is_observation(name: str) -> bool:
    return name.split("/")[0] == "obs"


def is_marked(flags: Mapping[str, Array]) -> bool:
    return any(flags[name][-1] for name in ("is_last", "is_terminal") if name in flags)


def ending(flags: Mapping[str, Array]) -> Ending:
    if "is_terminal" not in flags:
        return None
    return "terminated" if flags["is_terminal"][-1] else "truncated"


def misplaced(flags: Mapping[str, Array]) -> dict[str, list[int]]:
    """Return the rows of each flag that is set anywhere but at its own end of the episode."""
    found = {}
    for name, marks in flags.items():
        rows = np.flatnonzero(marks).tolist()
        proper = 0 if name == "is_first" else len(marks) - 1
        if rows not in ([], [proper]):
            found[name] = rows
    return found


def extras(columns: Mapping[str, Column]) -> dict[str, Row]:
    """Return what the last row holds beside its observation, without blanks and repeats of the row before."""
    found = {}
    for name, column in columns.items():
        if is_observation(name):
            continue
        last = column.rows[-1]
        is_repeat = name != "reward" and len(column.rows) > 1 and np.array_equal(last, column.rows[-2])
        if not is_repeat and (isinstance(last, bytes) or np.any(np.asarray(last, bool))):
            found[name] = last
    return found


def as_attr(values: Mapping[str, Row]) -> Attrs:
    """Return those of the values that are small enough for an attr."""
    small = (name for name, value in values.items() if not isinstance(value, bytes))
    return {name: np.asarray(values[name]).tolist() for name in small if np.size(values[name]) <= MOST_ATTR_ENTRIES}
