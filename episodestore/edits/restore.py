"""Making an earlier version's content the current one. Its rows are still there, so only records are written."""

import dataclasses
from collections.abc import Mapping

from episodestore.fields.signature import Signature
from episodestore.storage.change import Change
from episodestore.storage.extent import EPISODES, STEPS, arrays_on, axis_of
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import ATTRS, KEYS, payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction


class EvictedRowsError(Exception):
    """A tag holds the version's rows, but they lie before the first that the store may use. Compaction mends that."""


def restore(change: Change, at: int | str) -> int:
    """Restore a version, or the view that a tag names, and return that version's number."""
    base = change.base
    episodes = History(base).selection(at)
    past = episodes.snapshot
    positions = episodes.snapshot_positions.tolist()
    if _is_evicted(past, base):
        raise EvictedRowsError
    change.begin_edit(f"restore version {past.commit.version}", restores=past.commit.version)
    if past is base and episodes.chosen is None:
        return past.commit.version
    change.set_about(past.about())
    if not base.signature:
        return past.commit.version
    # A store never goes back to having no fields: from before it had any, it gets only no episodes.
    ledger = Ledger(past if past.signature else base)
    bring_back(change.arrays, ledger.snapshot.signature, ledger.uids)
    even_out(change.arrays, ledger.snapshot.signature)
    change.restart_table(ledger.snapshot.signature)
    change.arrays.first_id = min(change.arrays.first_id, past.commit.first_id)
    for line in map(ledger.line, positions):
        change.put(line.record, list(line.checksums.values()), line.earlier)
    return past.commit.version


def _is_evicted(past: Snapshot, head: Snapshot) -> bool:
    if not past.signature:
        return False
    starts = {layout.uid: layout.start for layout in head.commit.arrays.values()}
    needed = [past.commit.arrays[array] for array in (*payload_arrays(past.signature), KEYS, ATTRS)]
    return any(layout.start < starts[layout.uid] for layout in needed)


def bring_back(arrays: Transaction, signature: Signature, uids: Mapping[str, int]) -> None:
    """Make the arrays with these uids the payload of `signature`, and set aside those that were."""
    for name in payload_arrays(arrays.signature):
        if arrays.arrays[name].uid != uids.get(name):
            arrays.set_aside(name)
    names = {layout.uid: name for name, layout in arrays.arrays.items()}
    for name, field in payload_arrays(signature).items():
        if name not in arrays.arrays:
            arrays.rename(names[uids[name]], name)
        arrays.arrays[name] = dataclasses.replace(arrays.arrays[name], field=field)


def even_out(arrays: Transaction, signature: Signature) -> None:
    """Add filler to the arrays that missed episodes while they were set aside, so that all share their row numbers."""
    axes = {name: axis_of(name, field) for name, field in payload_arrays(signature).items()}
    stops = dict.fromkeys(axes.values(), 0)
    for axis in (STEPS, EPISODES):
        for name in arrays_on(axis, arrays.base.signature):
            stops[axis] = arrays.base.commit.arrays[name].stop
    for name, axis in axes.items():
        stops[axis] = max(stops[axis], arrays.stop(name))
    for name, axis in axes.items():
        if arrays.stop(name) < stops[axis]:
            arrays.appender(name).skip(stops[axis] - arrays.stop(name))
