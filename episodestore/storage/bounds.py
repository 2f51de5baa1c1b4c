"""Whether records point only at rows that are committed. After this check, no read needs one."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import may_be_missing
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.commit import Commit
from episodestore.storage.extent import extents, portions_of
from episodestore.storage.names import ATTRS, KEYS, TASKS, payload_arrays, portioned

_NUMBER_LIMIT = 1 << 53


def in_bounds(commit: Commit, records: Array) -> Array:
    """Say for each row of the table or the ledger whether it is sane and all that it points at is committed."""
    columns = np.ascontiguousarray(records.T)
    arrays = commit.arrays
    numbers = columns[: table.DIGEST]
    inside = np.asarray(((numbers >= -1) & (numbers < _NUMBER_LIMIT)).all(axis=0))
    inside &= (columns[table.LENGTH] > 0) & (columns[table.LEAD] >= 0) & (columns[table.TASK] >= 0)
    inside &= (columns[table.FINAL] >> 1 == 0) & (columns[table.ID] < commit.next_id)
    inside &= (columns[table.ENDING] >= table.UNFINISHED) & (columns[table.ENDING] <= table.TRUNCATED)
    for name in portioned(commit.signature):
        inside &= _has_sane_portion(commit.signature, name, columns)
    for array, field in payload_arrays(commit.signature).items():
        starts, stops = extents(commit.signature, array, field, columns)
        is_committed = (starts >= arrays[array].start) & (stops <= arrays[array].stop)
        inside &= is_committed | (stops == 0) if may_be_missing(field) else is_committed
    for column, array in ((table.TASK, TASKS), (table.KEY, KEYS), (table.ATTRS, ATTRS)):
        rows = columns[column]
        inside &= (rows == -1) | ((rows >= arrays[array].start) & (rows < arrays[array].stop))
    return inside


def _has_sane_portion(signature: Signature, name: str, columns: Array) -> Array:
    field = signature[name]
    portions = portions_of(signature, name, columns)
    rows = np.stack([portions.start, portions.length, portions.lead, portions.skipped])
    is_sane = np.asarray(((rows >= 0) & (rows < _NUMBER_LIMIT)).all(axis=0))
    if field.stream or field.per_episode:
        return is_sane
    needed = columns[table.LENGTH] + (columns[table.FINAL] if field.observation else 0)
    is_sane &= (portions.length == 0) | (portions.length >= needed)
    return is_sane
