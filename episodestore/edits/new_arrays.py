"""Giving a field new arrays, with rows for the episodes that are stored. No other field's are written."""

from collections.abc import Callable

import numpy as np

from episodestore.edits.copying import FieldRows
from episodestore.edits.fields import Written
from episodestore.fields.field import Field, may_be_missing
from episodestore.storage import table
from episodestore.storage.change import Change, placed_at
from episodestore.storage.extent import EPISODES, STEPS, axis_of, in_slots
from episodestore.storage.names import array_of, payload_arrays


def create_arrays(change: Change, name: str, field: Field) -> None:
    """Put empty arrays in the place of any that the field has. They start where the others of their axis do."""
    base = change.base
    for array in payload_arrays({name: base.signature[name]}) if name in base.signature else ():
        change.arrays.set_aside(array)
    starts = _shared_starts(change)
    for array, array_field in payload_arrays({name: field}).items():
        change.arrays.create(array, array_field, starts.get(axis_of(array, array_field), 0))


def _shared_starts(change: Change) -> dict[str, int]:
    base = change.base
    layouts = base.commit.arrays
    starts = {axis_of(array, field): layouts[array].start for array, field in payload_arrays(base.signature).items()}
    return {axis: start for axis, start in starts.items() if axis in (STEPS, EPISODES)}


def write_field(change: Change, name: str, field: Field, rows_at: Callable[[int], FieldRows]) -> Written:
    """Fill new arrays of a field with the rows that `rows_at` gives for the episode at each position."""
    base = change.base
    count = len(base.records)
    create_arrays(change, name, field)
    arrays = payload_arrays({name: field})
    # The first per-episode field has no peer to share its row numbers with, and gives each episode a slot.
    new_slots = in_slots(field) and EPISODES not in _shared_starts(change)
    written = Written(
        checksums={array: np.zeros(count, np.int64) for array in arrays},
        portions=[table.NOTHING] * count,
        new_slots=new_slots,
    )
    # A replay buffer numbers episodes as they start, so the order of ids need not be that of the rows.
    rows_in_use = base.records[:, table.SLOT if in_slots(field) else table.START]
    for position in range(count) if new_slots else np.argsort(rows_in_use).tolist():
        rows = rows_at(position)
        record = base.record(position)
        if new_slots:
            record = record._replace(slot=position)
        if may_be_missing(field):
            written.portions[position] = placed_at(rows.portion, change.arrays.stop(array_of(name, field)))
            record = record._replace(portions={name: written.portions[position]})
        for array, crc in change.write_rows(arrays, rows.parts, record).items():
            written.checksums[array][position] = crc
    return written
