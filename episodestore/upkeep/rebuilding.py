"""Writing what survives into new files. It is a compaction, which reads the store as repair has pieced it together."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from episodestore.arrays.rows import StoredRows
from episodestore.edits.retention import LastingAxis, Needs, needs_of
from episodestore.edits.rewriting import Plan, rewrite
from episodestore.storage.commit import Commit, Tag
from episodestore.storage.history import History
from episodestore.storage.names import payload_arrays
from episodestore.storage.row_sets import RowSet
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction
from episodestore.storage.versions import Entry, Schema
from episodestore.upkeep.healing import Healer
from episodestore.upkeep.scan import DamageScan
from episodestore.upkeep.shards import Span
from episodestore.upkeep.survivors import Survivors


class _Healed(Snapshot):
    """A version whose damaged rows are read from their second copies."""

    def __init__(self, damaged: Snapshot, healer: Healer) -> None:
        super().__init__(damaged.folder, damaged.commit, salvage=True)
        self._healer = healer

    def rows_unchecked(self, array: str, start: int, stop: int) -> Iterator[StoredRows]:
        return self._healer.healed(Span(self.commit.arrays[array].uid, start, stop))


class _Surviving(History):
    """The history as far as `rewrite` reads it: the schemas, and the tags that stay."""

    def __init__(self, scan: DamageScan, survivors: Survivors) -> None:
        super().__init__(_Healed(scan.snapshot, scan.episodes.healer))
        self.head.tasks = scan.tasks()
        self._salvaged = scan.history
        self._views = list(survivors.tags.values())
        self.tags = {
            name: Tag(name=name, version=entry.version, row=row)
            for row, (name, entry) in enumerate(survivors.tags.items())
        }

    def schema(self, entry: Entry) -> Schema:
        return self._salvaged.schema(entry)

    def tagged(self, tag: Tag) -> Entry:
        return self._views[tag.row]


def rebuild(scan: DamageScan, survivors: Survivors) -> Commit:
    """Commit the survivors alone. The caller holds the lock."""
    history = _Surviving(scan, survivors)
    eras = [dataclasses.replace(era, snapshot=_Healed(era.snapshot, scan.episodes.healer)) for era in survivors.eras]
    needs = needs_of(history, eras)
    copied = set(needs.payload)
    same_numbers = _same_numbers(scan.snapshot.commit, needs)
    if same_numbers:
        needs = needs._replace(shared=same_numbers)
        faulty = [fault.rows for faults in scan.shards.faults.values() for fault in faults]
        copied &= {rows.uid for rows in (*faulty, *scan.episodes.damaged)}
    plan = Plan(eras=eras, recent=survivors.recent, needs=needs, copied=copied, erased_tasks=set())
    # A rewrite makes no version itself, so it starts from the number that the survivors end with.
    base = dataclasses.replace(scan.snapshot.commit, version=survivors.recent[-1], next_id=scan.next_id)
    arrays = Transaction(Snapshot(scan.snapshot.folder, base, salvage=True))
    try:
        arrays.migrate()
        rewrite(arrays, history, plan)
        return arrays.commit()
    except BaseException:
        arrays.abort()
        raise


def _same_numbers(commit: Commit, needs: Needs) -> dict[LastingAxis, RowSet] | None:
    """Return the `Needs.shared` with which every row keeps its number, so that sound arrays need no copy.

    There is none after an eviction, when a copy would need filler for every row that is gone.
    """
    if any(layout.start for layout in commit.arrays.values() if layout.uid in needs.payload):
        return None
    stops = {axis: int(rows.stops.max(initial=0)) for axis, rows in needs.shared.items()}
    for array in payload_arrays(commit.signature):
        layout = commit.arrays[array]
        if stops[needs.axes[layout.uid]] > layout.stop:
            return None
        stops[needs.axes[layout.uid]] = layout.stop
    return {axis: RowSet.of([(np.array([0]), np.array([stop]))]) for axis, stop in stops.items()}
