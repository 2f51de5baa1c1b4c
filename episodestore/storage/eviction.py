"""Dropping a run's oldest episodes, and freeing the rows that only they need."""

import numpy as np

from episodestore.aliases import Array
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.extent import axis_of, episode_rows
from episodestore.storage.names import ATTRS, KEYS, LEDGER, TABLE, payload_arrays
from episodestore.storage.runs import Run


def first_to_keep(sizes: Array, capacity: float) -> int:
    """Return the position from which episodes of these sizes, oldest first, fit in a capacity.

    This is the rule of every buffer: the oldest go, and go whole.
    """
    fitting = np.count_nonzero(sizes[::-1].cumsum() <= capacity)
    return len(sizes) - int(fitting)


def in_row_order(records: Array, chosen: Array) -> Array:
    """Return the positions of the episodes that the mask `chosen` picks, in the order of their rows."""
    positions = np.flatnonzero(chosen)
    ordered: Array = positions[records[positions, table.START].argsort(kind="stable")]
    return ordered


def newest(records: Array, chosen: Array, steps: float) -> Array:
    """Return the end of `in_row_order`: the episodes that together have at most `steps`."""
    order = in_row_order(records, chosen)
    return order[first_to_keep(records[order, table.LENGTH], steps) :]


def live_records(change: Change) -> Array:
    """Return `change.base.records`, without the check of each that would slow every commit of a buffer."""
    records: Array = change.base.history[change.base.places]
    return records


def evict(change: Change, run: Run, steps: float, lowest_id: int) -> None:
    """Keep at most `steps` of a run's episodes committed before this change. Ids from `lowest_id` stay usable."""
    records = live_records(change)
    own = run.owns(records)
    kept = ~own
    kept[newest(records, own, steps)] = True
    keep_only(change, kept, lowest_id)


def keep_only(change: Change, kept: Array, lowest_id: int) -> None:
    """Delete the episodes, of those committed before this change, that the mask `kept` leaves out."""
    if kept.all():
        return
    base = change.base
    arrays = change.arrays
    records = live_records(change)
    arrays.forget_untagged()
    lowest_kept = int(records[kept, table.ID].min(initial=lowest_id))
    arrays.first_id = max(arrays.first_id, lowest_kept)
    retire_before(change, records[kept], base.places[kept])
    # A record that comes after one that is kept is out of retiring's reach.
    lingering = base.commit.arrays[TABLE].start + base.places >= arrays.arrays[TABLE].start
    still_live = lingering & (records[:, table.ID] >= arrays.first_id)
    for position in np.flatnonzero(still_live & ~kept).tolist():
        record = table.record_from(records[position], base.portioned)
        change.put(record._replace(deleted=1), base.checksums(position))


def retire_before(change: Change, records: Array, places: Array) -> None:
    """Give up each array's rows before the first that these records, at these places in the history, need."""
    layouts = change.base.commit.arrays
    needed = {
        TABLE: layouts[TABLE].start + places,
        LEDGER: layouts[LEDGER].start + places,
        KEYS: records[records[:, table.KEY] >= 0, table.KEY],
        ATTRS: records[records[:, table.ATTRS] >= 0, table.ATTRS],
    }
    signature = change.base.signature
    for array, field in payload_arrays(signature).items():
        starts, stops = episode_rows(signature, axis_of(array, field), records.T)
        needed[array] = starts[starts < stops]
    for array, rows in needed.items():
        change.arrays.retire(array, int(rows.min(initial=layouts[array].stop)))
