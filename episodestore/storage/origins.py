"""The table's `origin` of an episode that was merged or split: the top bit, three flags, and the id that it had first.

Replay buffers have the negative numbers from -2**62 up; see `runs`.
"""

import numpy as np

from episodestore.aliases import Array
from episodestore.storage import runs, table

_MERGED = np.int64(-(1 << 63))
_PAST_MERGED = -(1 << 62)
#: The flag of each part of an episode that was split, whose first id they share.
_PART = 1 << 61
#: The flag that takes over from `runs.CUT`.
_CUT = 1 << 60
#: The flag that takes over from a buffer's mark.
_OF_BUFFER = 1 << 59


def merged_origins(records: Array) -> Array:
    """Return the origin that each episode gets when it is merged into another store."""
    origins = records[..., table.ORIGIN]
    found = _MERGED + first_ids(records)
    found = np.where(is_part(origins), found | _PART, found)
    found = np.where(is_of_buffer(origins), found | _OF_BUFFER, found)
    return np.where(were_cut(origins), found | _CUT, found)


def part_origins(records: Array) -> Array:
    """Return the origin that the parts of each episode get."""
    return merged_origins(records) | _PART


def is_part(origins: Array | int) -> Array:
    """Say for each origin whether it is that of a part of a split episode."""
    return _has_flag(origins, _PART)


def were_cut(origins: Array) -> Array:
    """Say for each origin whether a replay buffer cut its episode off an open one, which goes on in another."""
    found: Array = runs.flagged_as_cut(origins) | _has_flag(origins, _CUT)
    return found


def is_of_buffer(origins: Array | int) -> Array:
    """Say for each origin whether its episode is a replay buffer's, or a copy of one."""
    found: Array = runs.are_marks(origins) | _has_flag(origins, _OF_BUFFER)
    return found


def first_ids(records: Array) -> Array:
    """Return the id that each episode had in the store where it was first written, before any merge."""
    origins = records[..., table.ORIGIN]
    return np.where(origins < _PAST_MERGED, origins & (_OF_BUFFER - 1), records[..., table.ID])


def _has_flag(origins: Array | int, flag: int) -> Array:
    return np.logical_and(origins < _PAST_MERGED, origins & flag)
