"""Splitting episodes in two by a seed, so that adding, deleting and merging barely move an episode's side."""

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import bits_at, key_of
from episodestore.storage import origins
from episodestore.storage.selection import Selection

_STREAM = 1 << 31  # Keeps a split's random bits apart from those of an epoch's order.


def split_positions(episodes: Selection, fraction: float, seed: int, by_task: bool) -> tuple[Array, Array]:
    """Return the ascending positions of about `fraction` of the episodes, and of the rest."""
    first_ids = origins.first_ids(episodes.records)
    # The segments and the parts of one take count as one, under their first.
    takes = np.where(origins.is_part(episodes.column("origin")), -1 - first_ids, episodes.column("id"))
    _, firsts, take_of = np.unique(takes, return_index=True, return_inverse=True)
    key = key_of(seed, _STREAM)
    ranks = bits_at(key, first_ids[firsts])
    tie_breaks = bits_at(key, episodes.column("id")[firsts])  # Episodes from different stores can share a first id.
    groups = _rarest_tasks(episodes.column("task"), take_of) if by_task else np.zeros(len(firsts), np.int64)
    order = np.lexsort((tie_breaks, ranks, groups))
    _, group_starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    taken = np.clip(np.round(sizes * fraction), 1, np.maximum(sizes - 1, 1))
    is_first = np.empty(len(firsts), bool)
    is_first[order] = np.arange(len(firsts)) < np.repeat(group_starts + taken, sizes)
    return np.flatnonzero(is_first[take_of]), np.flatnonzero(~is_first[take_of])


def _rarest_tasks(tasks: Array, take_of: Array) -> Array:
    """Return the rarest task of each take, so that even such a task comes to both sides."""
    order = np.lexsort((np.bincount(tasks)[tasks], take_of))
    _, firsts = np.unique(take_of[order], return_index=True)
    return np.asarray(tasks[order[firsts]])
