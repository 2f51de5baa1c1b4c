"""Splitting episodes in two by a seed, so that adding, deleting and merging barely move an episode's side."""

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import bits_at, key_of
from episodestore.storage import table
from episodestore.storage.selection import Selection

_STREAM = 1 << 31  # Keeps a split's random bits apart from those of an epoch's order.


def split_positions(episodes: Selection, fraction: float, seed: int, by_task: bool) -> tuple[Array, Array]:
    """Return the ascending positions of about `fraction` of the episodes, and of the rest."""
    key = key_of(seed, _STREAM)
    ranks = bits_at(key, table.first_ids(episodes.records))
    tie_breaks = bits_at(key, episodes.column("id"))  # Episodes from different stores can share a first id.
    groups = episodes.column("task") if by_task else np.zeros(len(episodes), np.int64)
    order = np.lexsort((tie_breaks, ranks, groups))
    _, group_starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    taken = np.clip(np.round(sizes * fraction), 1, np.maximum(sizes - 1, 1))
    is_first = np.arange(len(episodes)) < np.repeat(group_starts + taken, sizes)
    return np.sort(order[is_first]), np.sort(order[~is_first])
