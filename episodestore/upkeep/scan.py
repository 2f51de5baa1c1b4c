"""Finding damage: in the commit, the files, the history, and every episode of every version that is kept."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from episodestore.arrays import metadata
from episodestore.edits.retention import span_of
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.commit_file import read_or_spare
from episodestore.storage.extent import extents
from episodestore.storage.names import ABOUT, TABLE, TASKS, payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.upkeep.damage import Findings, Versions, field_of
from episodestore.upkeep.episodes import TEXT_COLUMNS, EpisodeScan
from episodestore.upkeep.records import SalvagedEra, salvaged_eras
from episodestore.upkeep.salvage import SalvagedHistory
from episodestore.upkeep.shards import ShardScan, Span
from episodestore.wording import listing


class DamageScan:
    """Reads a whole store without trusting it, and keeps what repair needs.

    Attributes:
        damage: The faults.
        needs_rebuilding: Whether any is in an array, as opposed to the commit or a zarr.json.
        next_id: The first id that no record has.
        about_row: The newest row of the store's attrs that can be read, or -1.
    """

    def __init__(self, folder: Folder) -> None:
        commit, self.commit_lost = read_or_spare(folder)
        self.snapshot = Snapshot(folder, commit, salvage=True)
        self.next_id = commit.next_id
        self._findings = Findings()
        self.shards = ShardScan(self.snapshot)
        self.history = SalvagedHistory(self.shards, self._findings)
        self.eras = list(salvaged_eras(self.history, self.shards, self._findings))
        self.episodes = EpisodeScan(self.eras, self.shards, self._findings)
        self.about_row = self._check_about()
        self._report_shards()
        if self.commit_lost:
            self._check_spare()
        self.needs_rebuilding = bool(self._findings)
        if self.commit_lost:
            self._findings.add(f"the commit is damaged; its spare copy is number {commit.sequence}")
        for path, array in self.shards.undescribed.items():
            self._findings.add(
                f"{path}/{metadata.NAME} is missing or damaged".lstrip("/"), field=field_of(array) or None
            )
        tags = {name: tag.version for name, tag in self.history.tags.items()}
        self.damage = self._findings.listed(commit.version, tags)

    def tasks(self) -> list[str]:
        """Return the tasks, with a stand-in for each that is lost."""
        if not self.snapshot.signature:
            return []
        layout = self.snapshot.commit.arrays[TASKS]
        stored = (max(self.shards.present[TASKS], default=-1) + 1) * layout.shard_rows
        used = max(int(era.ledger[era.counts, table.TASK].max(initial=-1)) + 1 for era in self.eras)
        texts = (self.shards.text(TASKS, row) for row in range(min(layout.stop, max(stored, used))))
        return [f"(lost task {row})" if text is None else text for row, text in enumerate(texts)]

    def _check_about(self) -> int:
        newest = self.snapshot.commit.arrays[ABOUT].stop - 1
        readable = (-1, 0)
        for era in self.eras:
            for position, entry in enumerate(era.entries):
                row = span_of(self.history, entry, ABOUT)[1] - 1
                if self.shards.has_text(ABOUT, row):
                    readable = (row, entry.version)
                    continue
                era.spoiled[position] = True
                era.incomplete[position] = True
                problem = "the store's attrs cannot be read"
                if row == newest and readable[1]:
                    problem += f"; repair goes back to those of version {readable[1]}"
                self._findings.add(problem, [(entry.version, entry.version)])
        return readable[0]

    def _report_shards(self) -> None:
        for fault in itertools.chain.from_iterable(self.shards.faults.values()):
            if not (fault.is_block and any(map(fault.rows.overlaps, self.episodes.damaged))):
                hits = [hit for era in self.eras for hit in self._versions_using(era, fault.rows)]
                self._findings.add(fault.problem, hits, field=field_of(fault.array))

    def _versions_using(self, era: SalvagedEra, rows: Span) -> Iterator[Versions]:
        commit = era.snapshot.commit
        array = commit.names_by_uid().get(rows.uid)
        if array is None or array.startswith("history/"):
            return
        layout = commit.arrays[array]
        column = next((column for column, name in TEXT_COLUMNS.items() if name == array != TASKS), None)
        if array in payload_arrays(commit.signature):
            starts, stops = extents(commit.signature, array, layout.field, era.ledger.T)
        elif column is not None:
            starts = era.ledger[:, column]
            stops = starts + 1
        else:
            if rows.overlaps(Span(rows.uid, layout.start, layout.stop)):
                yield era.entries[0].version, era.entries[-1].version
            return
        places = np.flatnonzero(era.counts & (np.maximum(starts, rows.start) < np.minimum(stops, rows.stop)))
        if len(places):
            yield era.versions(places)

    def _check_spare(self) -> None:
        """Look for records past the spare's last, which a later commit may have held."""
        layout = self.snapshot.commit.arrays.get(TABLE)
        if layout is None:
            return
        shard, row = divmod(layout.stop, layout.shard_rows)
        with contextlib.suppress(FileNotFoundError):
            file = self.snapshot.folder.open(layout.shard_name(shard))
            data = file.view(layout.body + row * layout.row_bytes, (layout.shard_rows - row) * layout.row_bytes)
            whole_rows = data[: len(data) - len(data) % layout.row_bytes]
            records = whole_rows.view(np.int64).reshape(-1, *layout.field.shape)
            ids = records[table.intact(records, layout.stop), table.ID].tolist()
            if ids:
                self.next_id = max(self.next_id, max(ids) + 1)
                self._findings.add(f"the spare lacks a later change, to episodes {listing(ids)}")
