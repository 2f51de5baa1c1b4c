"""Finding damage: in the commit, the files' structure, the table, and each episode's checksums."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import metadata
from episodestore.arrays.layout import Layout
from episodestore.errors import CorruptStoreError, StaleSnapshotError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.io.remote.folder import folder_at
from episodestore.storage import table
from episodestore.storage.commit import ABOUT, ATTRS, KEYS, LEDGER, TABLE, TASKS, Commit, payload_arrays, read_or_spare
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import listing

_MOST_MISSING = 10_000  # A damaged count of rows must not set off a search for millions of files.


@dataclasses.dataclass(frozen=True)
class Damage:
    """One fault. `episode` is an id, or None where no single episode is to blame; likewise `field`."""

    episode: int | None
    field: str | None
    problem: str

    def __str__(self) -> str:
        place = [f"episode {self.episode}"] * (self.episode is not None) + [repr(self.field)] * bool(self.field)
        return f"{', '.join(place)}: {self.problem}" if place else self.problem


def _field_of(array: str) -> str | None:
    return None if array.startswith("episodes/") else array.partition("/")[2]


class Survey:
    """Reads a whole store without trusting it, and keeps what repair needs."""

    def __init__(self, folder: Folder) -> None:
        self.damage: list[Damage] = []
        #: Whether files must be written anew, as opposed to episodes being dropped from the table.
        self.structural = False
        self.metadata_lost = False
        commit, self.commit_lost = read_or_spare(folder)
        self.snapshot, self._strict = Snapshot(folder, commit, salvage=True), Snapshot(folder, commit)
        #: The first id that no record has.
        self.next_id = commit.next_id
        if self.commit_lost:
            self.damage.append(Damage(None, None, f"the commit is damaged; its spare copy is number {commit.sequence}"))
            self._check_spare()
        self._found = {array: self._check_files(array, layout) for array, layout in commit.arrays.items()}
        parents = (itertools.accumulate(a.path.split("/")[:-1], "{}/{}".format) for a in commit.arrays.values())
        for path in sorted({"", *itertools.chain(*parents)}):
            if not metadata.is_group(folder, path):
                self._undescribed(None, path)
        #: The record and checksums of each episode whose steps are all there, and of each that is lost.
        self.whole: list[tuple[Array, list[int]]] = []
        self.lost: list[tuple[Array, list[int]]] = []
        self.about = self._text(ABOUT, commit.arrays[ABOUT].stop - 1, None, "the store's attrs")
        self.tasks: list[str] = []
        self.origins: set[int] = set()
        if commit.signature:
            records = list(self._records())
            self._read_tasks(max((int(record[table.TASK]) for record, _ in records), default=-1))
            for record, checksums in records:
                (self.whole if self._check_episode(record, checksums) else self.lost).append((record, checksums))

    def _broken(self, episode: int | None, field: str | None, problem: str) -> None:
        self.structural = True
        self.damage.append(Damage(episode, field, problem))

    def _undescribed(self, field: str | None, path: str) -> None:
        self.metadata_lost = True
        self.damage.append(Damage(None, field, f"{path}/{metadata.NAME} is missing or damaged".lstrip("/")))

    def _reason(self, error: CorruptStoreError) -> str:
        return str(error).removeprefix(f"{self.snapshot.folder.path}: ").rpartition("; ")[0]

    def _check_spare(self) -> None:
        """Look for records past the spare's last, which a later commit may have held."""
        if not (layout := self.snapshot.commit.arrays.get(TABLE)):
            return
        shard, row = divmod(layout.stop, layout.shard_rows)
        with contextlib.suppress(FileNotFoundError):
            file = self.snapshot.folder.open(layout.shard_name(shard))
            data = file.view(layout.body + row * layout.row_bytes, (layout.shard_rows - row) * layout.row_bytes)
            rows = data[: len(data) - len(data) % layout.row_bytes].view(np.int64).reshape(-1, len(table.COLUMNS))
            if len(ids := rows[table.intact(rows, layout.stop), table.ID]):
                self.next_id = max(self.next_id, int(ids.max()) + 1)
                self._broken(None, None, f"the spare lacks a later change, to episodes {listing(ids.tolist())}")

    def _check_files(self, array: str, layout: Layout) -> list[int]:
        """Return the shards that have a file, however damaged."""
        reader = self._strict.array(array)
        found: list[int] = []
        for count, shard in enumerate(layout.shards):
            if count - len(found) >= _MOST_MISSING:
                raise self.snapshot.corrupt(f"most files of {layout.path} are missing")
            try:
                self.snapshot.folder.open(layout.shard_name(shard))
                found.append(shard)
                file = reader.shard(shard)[0]
                slots = layout.raw_slots(0, layout.rows_in(shard)).tobytes() if layout.raw else b""
                if file.view(0, len(slots)).tobytes() != slots:
                    raise reader.damaged(shard, "has a damaged index")
            except FileNotFoundError:
                self._broken(None, _field_of(array), f"{layout.shard_name(shard)} is missing")
            except CorruptStoreError as error:
                self._broken(None, _field_of(array), self._reason(error))
        if not metadata.describes(self.snapshot.folder, layout):
            self._undescribed(_field_of(array), layout.path)
        return found

    def _read_tasks(self, last_used: int) -> None:
        layout = self.snapshot.commit.arrays[TASKS]
        stored = (max(self._found[TASKS], default=-1) + 1) * layout.shard_rows
        for row in range(min(layout.stop, max(stored, last_used + 1))):
            task = self._text(TASKS, row, None, f"the text of task {row}")
            self.tasks.append(f"(lost task {row})" if task is None else task)

    def _text(self, array: str, row: int, episode: int | None, what: str) -> str | None:
        try:
            return self.snapshot.text(array, row)
        except CorruptStoreError:
            self._broken(episode, None, f"{what} cannot be read")
            return None

    def labels(self, record: Array) -> tuple[str, str | None, str | None]:
        """Return an episode's task, key and attrs, as far as they can be read."""
        id_ = int(record[table.ID])
        key = self._text(KEYS, record[table.KEY], id_, "its key")
        return self.tasks[record[table.TASK]], key, self._text(ATTRS, record[table.ATTRS], id_, "its attrs")

    def _salvaged(self, array: str) -> tuple[Array, Array]:
        """Return the intact rows of the table or the ledger, and their row numbers."""
        layout = self.snapshot.commit.arrays[array]
        parts, numbers = [np.empty((0, *layout.field.shape), np.int64)], [np.empty(0, np.int64)]
        for shard in self._found[array]:
            rows, first = self.snapshot.array(array).shard(shard)[1], shard * layout.shard_rows
            places = np.flatnonzero(table.intact(rows, first) & (first + np.arange(len(rows)) >= layout.start))
            parts.append(rows[places])
            numbers.append(first + places)
        if damaged := layout.stop - layout.start - sum(map(len, parts)):
            self._broken(None, None, f"{damaged:,} record(s) of {array} are damaged")
        return np.concatenate(parts), np.concatenate(numbers)

    def _records(self) -> Iterator[tuple[Array, list[int]]]:
        """Yield each live record, from the ledger or else the table, with its checksums if they are known."""
        (plain, in_table), (ledger, in_ledger) = self._salvaged(TABLE), self._salvaged(LEDGER)
        known, layout = np.union1d(in_table, in_ledger), self.snapshot.commit.arrays[TABLE]
        if gone := layout.stop - layout.start - len(known):
            self._broken(None, None, f"{gone:,} record(s) are lost in both arrays, each an episode or an edit")
        records, sums = np.zeros((len(known), len(table.COLUMNS)), np.int64), np.full(len(known), -1)
        records[known.searchsorted(in_table)] = plain
        records[known.searchsorted(in_ledger), : table.CHECK] = ledger[:, : table.CHECK]
        sums[known.searchsorted(in_ledger)] = np.arange(len(ledger))
        if differ := (records[known.searchsorted(in_table)] != plain).any(axis=1).sum():
            self._broken(None, None, f"{differ:,} record(s) of {TABLE} differ from those of {LEDGER}")
        self.origins = set(records[:, table.ORIGIN].tolist())
        places = table.live(records, self.snapshot.commit.first_id)
        for place, inside in zip(places.tolist(), self.snapshot.in_bounds(records[places])):
            if inside:
                yield records[place], ledger[sums[place], table.CHECK : -1].tolist() if sums[place] >= 0 else []
            else:
                self._broken(int(records[place, table.ID]), None, "its record points outside the store")

    def _check_episode(self, record: Array, checksums: list[int]) -> bool:
        id_, before = int(record[table.ID]), len(self.damage)
        if not checksums:
            self._broken(id_, None, "its checksums are lost, so its steps cannot be checked")
            before += 1
        for column, array in enumerate(payload_arrays(self.snapshot.signature)):
            try:
                # Without a checksum, only a shard that is sound as a whole can be trusted.
                found = (self.snapshot if checksums else self._strict).checksum(array, record)
                if checksums and found != checksums[column]:
                    self.damage.append(Damage(id_, _field_of(array), "its bytes fail their checksum"))
            except CorruptStoreError as error:
                self.damage.append(Damage(id_, _field_of(array), self._reason(error)))
        whole = len(self.damage) == before
        self.labels(record)
        return whole


def survey_unlocked(folder: Folder) -> Survey:
    """Survey a store that may be in use: files that a writer removes meanwhile are no damage."""
    for _ in range(10):
        with contextlib.suppress(StaleSnapshotError), files.explained(f"read {folder.path}", "check the disk"):
            survey = Survey(folder)
            if not survey.damage or _files_of(survey.snapshot.commit) <= _files_of(read_or_spare(folder)[0]):
                return survey
    raise StaleSnapshotError(f"{folder.path} keeps being compacted or evicted; check it once its writers rest")


def _files_of(commit: Commit) -> set[tuple[str, int, int]]:
    return {(layout.path, layout.uid, layout.shards.start) for layout in commit.arrays.values()}


def verify(path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> list[Damage]:
    """Read the whole store, and return its faults: none if it is sound. It takes no lock and writes nothing."""
    return survey_unlocked(folder_at(path, storage_options)).damage
