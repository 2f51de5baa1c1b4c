"""How much room a store takes, and how much of that the current version does not need."""

import numpy as np

from episodestore.arrays.layout import Layout
from episodestore.storage.commit import KEPT, payload_arrays
from episodestore.storage.extent import episode_rows
from episodestore.storage.row_sets import RowSet
from episodestore.storage.snapshot import Snapshot


def stored_bytes(snapshot: Snapshot) -> int:
    """Return the size of all of the store's shards."""
    return sum(_file_bytes(snapshot, layout) for layout in snapshot.commit.parts())


def history_bytes(snapshot: Snapshot) -> int:
    """Return the bytes of steps and values that are in no episode of this version, which must be the current one."""
    commit = snapshot.commit
    kept = [layout for name, layout in commit.arrays.items() if name.startswith(KEPT)]
    total = sum(_file_bytes(snapshot, part) for layout in kept for part in layout.parts())
    if not commit.signature:
        return total
    columns = snapshot.records.T
    live = {per_episode: RowSet.of([episode_rows(columns, per_episode=per_episode)]) for per_episode in (False, True)}
    for name, field in payload_arrays(commit.signature).items():
        layout = commit.arrays[name]
        total += sum(_file_bytes(snapshot, part) for part in layout.parts()[:-1])
        total += _row_bytes(snapshot, name, live[field.per_episode].outside(layout.start, layout.stop))
    return total


def _file_bytes(snapshot: Snapshot, layout: Layout) -> int:
    if layout.raw:
        return sum(layout.raw_size(layout.rows_in(shard)) for shard in layout.shards)
    reader = snapshot.array(snapshot.commit.names_by_uid()[layout.uid])
    return sum(reader.file(shard).size for shard in layout.shards)


def _row_bytes(snapshot: Snapshot, array: str, rows: RowSet) -> int:
    reader = snapshot.array(array)
    layout = reader.layout
    if layout.raw or not layout.row_bytes:
        return rows.size * layout.row_bytes
    total = 0
    for start, stop in rows.runs():
        for shard in layout.as_of(start, stop).shards:
            first = shard * layout.shard_rows
            sizes = reader.shard(shard).content[max(start - first, 0) : stop - first, 1]
            total += int(np.maximum(sizes, 0).sum())
    return total
