"""Dropping a store's oldest episodes, and the rows that only they need."""

import numpy as np

from episodestore.aliases import Array
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.commit import ATTRS, KEYS, LEDGER, TABLE, payload_arrays


def newest(records: Array, steps: float) -> Array:
    """Return the places of the newest episodes that together have at most `steps`, in the order of their rows."""
    order: Array = records[:, table.START].argsort(kind="stable")[::-1]
    return order.compress(records[order, table.LENGTH].cumsum() <= steps)[::-1]


def evict(change: Change, steps: float, lowest_id: int) -> None:
    """Keep at most `steps` of the episodes committed before this change. Ids from `lowest_id` stay usable."""
    base, arrays = change.base, change.arrays
    records = base.history[base.places]
    places = newest(records, steps)
    if len(places) == len(records):
        return
    kept, layouts = records[places], base.commit.arrays
    arrays.first_id = max(arrays.first_id, int(kept[:, table.ID].min(initial=lowest_id)))
    needed = {array: kept[kept[:, column] >= 0, column] for array, column in ((KEYS, table.KEY), (ATTRS, table.ATTRS))}
    needed[TABLE] = needed[LEDGER] = layouts[TABLE].start + base.places[places]
    for array, field in payload_arrays(base.signature).items():
        needed[array] = kept[:, table.SLOT] if field.per_episode else kept[:, table.START] - kept[:, table.LEAD]
    for array, rows in needed.items():
        arrays.retire(array, int(rows.min(initial=layouts[array].stop)))
    # An edit puts an old episode's record after those of newer ones, where retiring does not reach it.
    lingering = layouts[TABLE].start + base.places >= arrays.arrays[TABLE].start
    lingering[places] = False
    for place in np.flatnonzero(lingering & (records[:, table.ID] >= arrays.first_id)).tolist():
        change.put([*records[place, : table.DELETED].tolist(), 1], base.checksums(place))
