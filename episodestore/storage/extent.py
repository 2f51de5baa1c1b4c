"""Which rows of an array belong to an episode. Its checksum covers these, and a copy takes these.

An array's *axis* says whose row numbers it shares: the steps', the episodes', or those of one field that may be
missing. An episode that lacks such a field has no rows in any of its arrays.
"""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_sequential, may_be_missing
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.names import field_name, payload_arrays, portioned
from episodestore.storage.table import Portions, Record

#: One of these two, which no field can be named, or else a field's name.
Axis = str
STEPS: Axis = "sample/steps"
EPISODES: Axis = "sample/episodes"


def axis_of(array: str, field: Field) -> Axis:
    if may_be_missing(field):
        return field_name(array)
    return EPISODES if field.per_episode else STEPS


def arrays_on(axis: Axis, signature: Signature) -> list[str]:
    return [array for array, field in payload_arrays(signature).items() if axis_of(array, field) == axis]


def extent(array: str, field: Field, record: Record) -> tuple[int, int]:
    """Return the first row, and the row after the last."""
    if may_be_missing(field):
        portion = record.portions[field_name(array)]
        return portion.start - portion.lead if is_sequential(field) else portion.start, portion.stop
    if field.per_episode:
        return record.slot, record.slot + 1
    if record.portions and record.portions.get(field_name(array)) == table.NOTHING:
        return record.start, record.start
    return step_extent(field, record)


def step_extent(field: Field, record: Record) -> tuple[int, int]:
    """Return the `extent` of an array of the steps that the episode has."""
    start = record.start - record.lead if is_sequential(field) else record.start
    return start, record.start + rows_from_start(field, record)


def rows_from_start(field: Field, record: Record) -> int:
    """Return the number of an episode's steps, and one more if the field has a final value."""
    return record.length + record.final if field.observation else record.length


def in_slots(field: Field) -> bool:
    """Say whether a field's values are asked for by an episode's slot. All others are by the rows of its steps."""
    return field.per_episode and not field.optional


def first_row(field: Field, record: Record) -> int:
    """Return the row by which a snapshot is asked for an episode's first value of a field."""
    return record.slot if in_slots(field) else record.start


def portions_of(signature: Signature, name: str, columns: Array) -> Portions:
    """Return one field's portions of many records, which are given with a row for each column."""
    return Portions(*columns[table.portion_columns(portioned(signature), name)])


def episode_rows(signature: Signature, axis: Axis, columns: Array) -> tuple[Array, Array]:
    """Return the starts and stops of the rows that episodes take in every array of an axis, with their filler."""
    if axis == EPISODES:
        return columns[table.SLOT], columns[table.SLOT] + 1
    if axis == STEPS:
        starts = columns[table.START]
        return starts - columns[table.LEAD], starts + columns[table.LENGTH] + columns[table.FINAL]
    portions = portions_of(signature, axis, columns)
    return portions.start - portions.lead, portions.start + portions.length


def extents(signature: Signature, array: str, field: Field, columns: Array) -> tuple[Array, Array]:
    """Return `extent` for many records at once."""
    name = field_name(array)
    if may_be_missing(field):
        portions = portions_of(signature, name, columns)
        starts = portions.start - portions.lead if is_sequential(field) else portions.start
        return starts, portions.start + portions.length
    if field.per_episode:
        return episode_rows(signature, EPISODES, columns)
    starts = columns[table.START]
    stops = np.add(starts, columns[table.LENGTH])
    if field.observation:
        stops += columns[table.FINAL]
    if may_be_missing(signature[name]):
        stops = np.where(portions_of(signature, name, columns).length > 0, stops, starts)
    if is_sequential(field):
        starts = starts - columns[table.LEAD]
    return starts, stops
