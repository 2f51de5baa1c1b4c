"""How much room a store takes, and how much of that the current version does not need."""

from collections.abc import Callable, Sequence

import numpy as np

from episodestore.arrays.layout import Layout
from episodestore.io import threads
from episodestore.storage.extent import axis_of, episode_rows
from episodestore.storage.names import KEPT, payload_arrays
from episodestore.storage.row_sets import RowSet
from episodestore.storage.snapshot import Snapshot


def stored_bytes(snapshot: Snapshot) -> int:
    """Return the size of all of the store's shards."""
    return sum(_file_bytes(snapshot, layout) for layout in snapshot.commit.parts())


def history_bytes(snapshot: Snapshot) -> int:
    """Return the bytes of steps and values that are in no episode of this version, which must be the current one."""
    return sum(history_bytes_by_array(snapshot).values())


def history_bytes_by_array(snapshot: Snapshot) -> dict[str, int]:
    commit = snapshot.commit
    kept = {name: layout for name, layout in commit.arrays.items() if name.startswith(KEPT)}
    sizes = {name: sum(_file_bytes(snapshot, part) for part in layout.parts()) for name, layout in kept.items()}
    if not commit.signature:
        return sizes
    columns = snapshot.records.T
    axes = {name: axis_of(name, field) for name, field in payload_arrays(commit.signature).items()}
    live = {axis: RowSet.of([episode_rows(commit.signature, axis, columns)]) for axis in set(axes.values())}
    for name, axis in axes.items():
        layout = commit.arrays[name]
        held = sum(_file_bytes(snapshot, part) for part in layout.parts()[:-1])
        sizes[name] = held + bytes_of_rows(snapshot, name, live[axis].outside(layout.start, layout.stop))
    return sizes


def _file_bytes(snapshot: Snapshot, layout: Layout) -> int:
    if layout.raw:
        return sum(layout.raw_size(layout.rows_in(shard)) for shard in layout.shards)
    reader = snapshot.array(snapshot.commit.names_by_uid()[layout.uid])
    return _sum_over(snapshot, layout.shards, lambda shard: reader.file(shard).size)


def bytes_of_rows(snapshot: Snapshot, array: str, rows: RowSet) -> int:
    """Return the size of these rows as stored. Of an encoded array, it reads the index of the shards that have any."""
    reader = snapshot.array(array)
    layout = reader.layout
    if layout.raw or not layout.row_bytes or not rows.size:
        return rows.size * layout.row_bytes

    def bytes_in(shard: int) -> int:
        sizes = np.maximum(reader.shard(shard).content[:, 1], 0)
        before = np.append(0, sizes.cumsum())
        first = shard * layout.shard_rows
        runs = slice(rows.stops.searchsorted(first), rows.starts.searchsorted(first + len(sizes)))
        starts = (rows.starts[runs] - first).clip(0, len(sizes))
        stops = (rows.stops[runs] - first).clip(0, len(sizes))
        return int((before[stops] - before[starts]).sum())

    shards = RowSet.of([(rows.starts // layout.shard_rows, (rows.stops - 1) // layout.shard_rows + 1)])
    return _sum_over(snapshot, [shard for first, stop in shards.runs() for shard in range(first, stop)], bytes_in)


def _sum_over(snapshot: Snapshot, shards: Sequence[int], measure: Callable[[int], int]) -> int:
    """In a bucket each shard costs a request, so those are made together."""
    return sum(threads.together(measure, shards) if snapshot.folder.remote else map(measure, shards))
