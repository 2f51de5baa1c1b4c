"""Statistics of a stored field."""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import may_be_missing, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import lookup
from episodestore.stats.moments import BLOCK_BYTES, Stats, pooled
from episodestore.storage.extent import portions_of
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.portions import cut_portion
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot

_INDEX_BYTES = 32


def field_stats(episodes: Selection, name: str) -> Stats:
    field = lookup(episodes.signature, name)
    names = None if is_picture(field) else field.names
    return Stats(functools.partial(_real_values, episodes, name), f"{name!r} in {episodes.place}", names)


def _real_values(episodes: Selection, name: str) -> Iterator[Array]:
    """Yield the field's values in blocks, without final observations, padding or the rows of other episodes."""
    field = episodes.signature[name]
    snapshot = episodes.snapshot
    if field.stream:
        starts, counts = _readings(episodes, name)
    else:
        starts = episodes.rows(name, np.arange(len(episodes)), np.zeros(len(episodes), np.int64))
        counts = np.ones(len(episodes), np.int64) if field.per_episode else episodes.column("length")
    ends = counts.cumsum()
    total = int(counts.sum())
    block = max(1, BLOCK_BYTES // (_INDEX_BYTES + row_bytes(field)))
    for first in range(0, total, block):
        numbers = np.arange(first, min(first + block, total))
        positions = ends.searchsorted(numbers, "right")
        rows = starts[positions] + numbers - ends[positions] + counts[positions]
        values = _own_values(snapshot, name, rows) if may_be_missing(field) else _values(snapshot, name, rows)
        yield values if isinstance(values, np.ma.MaskedArray) else pooled(field, values)


def _readings(episodes: Selection, name: str) -> tuple[Array, Array]:
    """Return the first row and the number of each episode's or segment's readings."""
    if episodes.whole is episodes:
        portions = portions_of(episodes.snapshot.signature, name, episodes.records.T)
        return portions.start, portions.length
    cut = [cut_portion(episodes.snapshot, name, episodes.record(position)) for position in range(len(episodes))]
    return np.array([one.start for one in cut], np.int64), np.array([one.length for one in cut], np.int64)


def _values(snapshot: Snapshot, name: str, rows: Array) -> Array:
    values = snapshot.gather(name, rows)
    return values[snapshot.row_mask(name, rows)] if snapshot.signature[name].ragged else values


def _own_values(snapshot: Snapshot, name: str, rows: Array) -> Array:
    """`rows` are a stream's own, or else those of the steps."""
    own = snapshot.own(name)
    if not own.field.stream:
        placed = snapshot.placed(name, rows)
        has_value = placed.rows != NO_ROW
        rows = placed.rows[has_value]
        if own.field.optional == "entries":
            return np.ma.MaskedArray(own.take(rows), ~placed.present[has_value])
    return own.take(rows)[own.row_mask(rows)] if own.field.ragged else own.take(rows)
