"""Which rows of an array belong to an episode. Its checksum covers these, and a copy takes these."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_sequential
from episodestore.storage import table
from episodestore.storage.table import Record


def extent(field: Field, record: Record) -> tuple[int, int]:
    """Return the first row, and the row after the last."""
    if field.per_episode:
        return record.slot, record.slot + 1
    start = record.start - record.lead if is_sequential(field) else record.start
    return start, record.start + rows_from_start(field, record)


def rows_from_start(field: Field, record: Record) -> int:
    """Return the number of an episode's steps, and one more if the field has a final value."""
    return record.length + record.final if field.observation else record.length


def episode_rows(columns: Array, *, per_episode: bool) -> tuple[Array, Array]:
    """Return the starts and stops of the rows that episodes take in every array of a kind, with their filler."""
    if per_episode:
        return columns[table.SLOT], columns[table.SLOT] + 1
    starts = columns[table.START]
    return starts - columns[table.LEAD], starts + columns[table.LENGTH] + columns[table.FINAL]


def extents(field: Field, columns: Array) -> tuple[Array, Array]:
    """Return `extent` for many records at once, which are given with a row for each column."""
    if field.per_episode:
        return episode_rows(columns, per_episode=True)
    starts = columns[table.START]
    stops = np.add(starts, columns[table.LENGTH])
    if field.observation:
        stops += columns[table.FINAL]
    if is_sequential(field):
        starts = starts - columns[table.LEAD]
    return starts, stops
