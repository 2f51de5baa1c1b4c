"""What a buffer does about the episodes in its folder that are not its run's.

A store frees rows only at its front. Other episodes that lie there, such as demos, would keep every later row, so
they are copied to the back once the dead rows behind them outnumber their own. That costs at most one row copied
for each row added.
"""

import numpy as np

from episodestore.edits.copying import copies
from episodestore.edits.links import are_continued
from episodestore.storage import runs, table
from episodestore.storage.change import Change
from episodestore.storage.eviction import in_row_order, retire_before
from episodestore.storage.extent import STEPS, arrays_on
from episodestore.storage.origins import were_cut
from episodestore.storage.runs import Run
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot


def adopt(change: Change, run: Run) -> None:
    """Mark every unmarked episode as this run's, so that its capacity counts and evicts them."""
    base = change.base
    positions = np.flatnonzero(runs.unmarked(base.records)).tolist()
    if not positions:
        return
    is_cut = were_cut(base.records[:, table.ORIGIN]) | are_continued(base)
    for position, mark in zip(positions, run.marks()):
        origin = mark | runs.CUT if is_cut[position] else mark
        change.put(base.record(position)._replace(origin=origin), base.checksums(position))


def others_hold_too_much(snapshot: Snapshot, run: Run) -> bool:
    """Say whether moving the episodes that are not this run's would free more rows than it copies."""
    records = snapshot.records
    own = run.owns(records)
    if own.all() or not own.any():
        return False
    others = records[~own]
    rows = others[:, [table.LENGTH, table.FINAL, table.LEAD]].sum(axis=1)
    oldest_own = records[own, table.START].min()
    front = snapshot.commit.arrays[arrays_on(STEPS, snapshot.signature)[0]].start
    dead = oldest_own - front - rows[others[:, table.START] < oldest_own].sum()
    return bool(dead > rows.sum())


def move_others_back(change: Change, run: Run) -> None:
    """Copy the episodes that are not this run's to the back, with their ids and labels, and free the front."""
    base = change.base
    change.arrays.forget_untagged()
    own = run.owns(base.records)
    positions = in_row_order(base.records, ~own)
    for position, draft in zip(positions.tolist(), copies(Selection(base, positions), base.signature)):
        change.add(draft, base.record(position).id)
    retire_before(change, base.records[own], base.places[own])
