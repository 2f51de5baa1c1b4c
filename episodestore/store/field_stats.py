"""Statistics of a stored field."""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import lookup
from episodestore.stats.moments import BLOCK_BYTES, Stats, pooled
from episodestore.storage.selection import Selection

_INDEX_BYTES = 32


def field_stats(episodes: Selection, name: str) -> Stats:
    field = lookup(episodes.signature, name)
    names = None if is_picture(field) else field.names
    return Stats(functools.partial(_real_values, episodes, name), f"{name!r} in {episodes.place}", names)


def _real_values(episodes: Selection, name: str) -> Iterator[Array]:
    """Yield the field's values in blocks, without final observations, padding or the rows of other episodes."""
    field = episodes.signature[name]
    counts = np.ones(len(episodes), np.int64) if field.per_episode else episodes.column("length")
    ends = counts.cumsum()
    total = int(counts.sum())
    block = max(1, BLOCK_BYTES // (_INDEX_BYTES + row_bytes(field)))
    for first in range(0, total, block):
        numbers = np.arange(first, min(first + block, total))
        positions = ends.searchsorted(numbers, "right")
        steps = numbers - ends[positions] + counts[positions]
        rows = episodes.rows(name, positions, steps)
        values = episodes.snapshot.gather(name, rows)
        if field.ragged:
            values = values[episodes.snapshot.row_mask(name, rows)]
        yield pooled(field, values)
