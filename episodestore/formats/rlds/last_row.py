"""The row that is marked is_last.

RLDS defines it as only an observation, and pads the rest with zeros. Yet much of Open X-Embodiment has a real action
there, and an episode's only reward.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.formats.rlds.columns import Column, Row, is_readable
from episodestore.formats.rlds.example import Example
from episodestore.formats.rlds.features import Feature
from episodestore.formats.source import Ending

FLAGS = ("is_first", "is_last", "is_terminal")
#: A value with more entries than this is too large for an attr.
MOST_ATTR_ENTRIES = 64


def is_observation(name: str) -> bool:
    return name.split("/")[0] == "obs"


def read_flags(features: Sequence[Feature], example: Example, length: int) -> dict[str, Array]:
    flags = (feature for feature in features if feature.in_steps and feature.name in FLAGS and is_readable(feature))
    return {flag.name: np.asarray(example.items(flag, length), bool).reshape(length) for flag in flags}


def has_action_or_reward(features: Sequence[Feature], example: Example, length: int) -> bool:
    """Say whether the last row has an action or a reward other than padding, which is zeros or NaN."""
    for feature in features:
        is_numbers = feature.kind == "tensor" and feature.dtype != "object" and is_readable(feature)
        if feature.in_steps and feature.name.startswith(("action", "reward")) and is_numbers and example.has(feature):
            items = example.items(feature, None if feature.is_nested else length)
            own = int(example.row_lengths(feature)[-1:].sum()) if feature.is_nested else 1
            if any(np.nan_to_num(items[index]).any() for index in range(max(len(items) - own, 0), len(items))):
                return True
    return False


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
        if not is_repeat and not _is_blank(last):
            found[name] = last
    return found


def _is_blank(value: Row) -> bool:
    return not isinstance(value, bytes) and not np.asarray(np.nan_to_num(value), bool).any()


def as_attr(values: Mapping[str, Row]) -> Attrs:
    """Return those of the values that are small enough for an attr."""
    small = (name for name, value in values.items() if not isinstance(value, bytes))
    return {name: np.asarray(values[name]).tolist() for name in small if np.size(values[name]) <= MOST_ATTR_ENTRIES}
