"""Finding damage: in the commit, the files' structure, the table, and each episode's checksums."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import metadata
from episodestore.arrays.layout import Layout
from episodestore.errors import CorruptStoreError
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.commit import ABOUT, ATTRS, KEYS, LEDGER, TABLE, TASKS, payload_arrays, read_or_spare
from episodestore.storage.paths import folders_to
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import listing

_MOST_MISSING = 10_000  # A damaged count of rows must not set off a search for millions of files.


@dataclasses.dataclass(frozen=True)
class Damage:
    """One fault. `episode` is an id, or None where no single episode is to blame; likewise `field`."""

    episode: int | None
    field: str | None
    problem: str

    def __str__(self) -> str:
        place = []
        if self.episode is not None:
            place.append(f"episode {self.episode}")
        if self.field:
            place.append(repr(self.field))
        return f"{', '.join(place)}: {self.problem}" if place else self.problem


class Found(NamedTuple):
    """A live episode. It has no checksums if the ledger has lost them."""

    record: Record
    checksums: list[int]


def _field_of(array: str) -> str | None:
    return None if array.startswith("episodes/") else array.partition("/")[2]


class DamageScan:
    """Reads a whole store without trusting it, and keeps what repair needs."""

    def __init__(self, folder: Folder) -> None:
        commit, self.commit_lost = read_or_spare(folder)
        self.snapshot = Snapshot(folder, commit, salvage=True)
        self._strict = Snapshot(folder, commit)
        self.damage: list[Damage] = []
        #: Whether files must be written anew, as opposed to episodes being dropped from the table.
        self.structural = False
        self.metadata_lost = False
        #: The first id that no record has.
        self.next_id = commit.next_id
        #: The episodes whose steps are all there, and the others.
        self.whole: list[Found] = []
        self.lost: list[Found] = []
        self.tasks: list[str] = []
        self.origins: set[int] = set()
        if self.commit_lost:
            self._check_spare()
        self._shards = {array: self._check_files(array, layout) for array, layout in commit.arrays.items()}
        self._check_groups()
        self.about = self._text(ABOUT, commit.arrays[ABOUT].stop - 1, None, "the store's attrs")
        if commit.signature:
            self._check_episodes()

    def _broken(self, problem: str, *, episode: int | None = None, field: str | None = None) -> None:
        self.structural = True
        self.damage.append(Damage(episode=episode, field=field, problem=problem))

    def _undescribed(self, path: str, field: str | None = None) -> None:
        self.metadata_lost = True
        problem = f"{path}/{metadata.NAME} is missing or damaged".lstrip("/")
        self.damage.append(Damage(episode=None, field=field, problem=problem))

    def _check_spare(self) -> None:
        """Look for records past the spare's last, which a later commit may have held."""
        commit = self.snapshot.commit
        problem = f"the commit is damaged; its spare copy is number {commit.sequence}"
        self.damage.append(Damage(episode=None, field=None, problem=problem))
        layout = commit.arrays.get(TABLE)
        if layout is None:
            return
        shard, row = divmod(layout.stop, layout.shard_rows)
        with contextlib.suppress(FileNotFoundError):
            file = self.snapshot.folder.open(layout.shard_name(shard))
            data = file.view(layout.body + row * layout.row_bytes, (layout.shard_rows - row) * layout.row_bytes)
            whole_rows = data[: len(data) - len(data) % layout.row_bytes]
            records = whole_rows.view(np.int64).reshape(-1, len(table.COLUMNS))
            ids = records[table.intact(records, layout.stop), table.ID].tolist()
            if ids:
                self.next_id = max(self.next_id, max(ids) + 1)
                self._broken(f"the spare lacks a later change, to episodes {listing(ids)}")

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
                reader.check_shard(shard)
            except FileNotFoundError:
                self._broken(f"{layout.shard_name(shard)} is missing", field=_field_of(array))
            except CorruptStoreError as error:
                self._broken(error.problem, field=_field_of(array))
        if not metadata.describes(self.snapshot.folder, layout):
            self._undescribed(layout.path, _field_of(array))
        return found

    def _check_groups(self) -> None:
        groups = {""}
        for layout in self.snapshot.commit.arrays.values():
            groups.update(folders_to(layout.path)[:-1])
        for path in sorted(groups):
            if not metadata.is_group(self.snapshot.folder, path):
                self._undescribed(path)

    def _check_episodes(self) -> None:
        episodes = list(self._live())
        self._read_tasks(max((record.task for record, _ in episodes), default=-1))
        for episode in episodes:
            faults = list(self._faults(episode))
            self.damage += faults
            (self.lost if faults else self.whole).append(episode)
            self.labels(episode.record)

    def _read_tasks(self, last_used: int) -> None:
        layout = self.snapshot.commit.arrays[TASKS]
        stored = (max(self._shards[TASKS], default=-1) + 1) * layout.shard_rows
        for row in range(min(layout.stop, max(stored, last_used + 1))):
            task = self._text(TASKS, row, None, f"the text of task {row}")
            self.tasks.append(f"(lost task {row})" if task is None else task)

    def _text(self, array: str, row: int, episode: int | None, what: str) -> str | None:
        try:
            return self.snapshot.text(array, row)
        except CorruptStoreError:
            self._broken(f"{what} cannot be read", episode=episode)
            return None

    def labels(self, record: Record) -> tuple[str, str | None, str | None]:
        """Return an episode's task, key and attrs, as far as they can be read."""
        key = self._text(KEYS, record.key, record.id, "its key")
        attrs = self._text(ATTRS, record.attrs, record.id, "its attrs")
        return self.tasks[record.task], key, attrs

    def _salvaged(self, array: str) -> tuple[Array, Array]:
        """Return the intact rows of the table or the ledger, and their row numbers."""
        layout = self.snapshot.commit.arrays[array]
        parts = [np.empty((0, *layout.field.shape), np.int64)]
        numbers = [np.empty(0, np.int64)]
        for shard in self._shards[array]:
            rows = self.snapshot.array(array).shard(shard).content
            first = shard * layout.shard_rows
            is_committed = first + np.arange(len(rows)) >= layout.start
            places = np.flatnonzero(table.intact(rows, first) & is_committed)
            parts.append(rows[places])
            numbers.append(first + places)
        damaged = layout.stop - layout.start - sum(map(len, parts))
        if damaged:
            self._broken(f"{damaged:,} record(s) of {array} are damaged")
        return np.concatenate(parts), np.concatenate(numbers)

    def _live(self) -> Iterator[Found]:
        """Yield each live episode, with its record from the ledger or else the table."""
        table_rows, table_numbers = self._salvaged(TABLE)
        ledger_rows, ledger_numbers = self._salvaged(LEDGER)
        known = np.union1d(table_numbers, ledger_numbers)
        layout = self.snapshot.commit.arrays[TABLE]
        gone = layout.stop - layout.start - len(known)
        if gone:
            self._broken(f"{gone:,} record(s) are lost in both arrays, each an episode or an edit")
        from_table = known.searchsorted(table_numbers)
        from_ledger = known.searchsorted(ledger_numbers)
        records = np.zeros((len(known), len(table.COLUMNS)), np.int64)
        records[from_table] = table_rows
        records[from_ledger, : table.CHECK] = ledger_rows[:, : table.CHECK]
        differing = (records[from_table] != table_rows).any(axis=1).sum()
        if differing:
            self._broken(f"{differing:,} record(s) of {TABLE} differ from those of {LEDGER}")
        self.origins = set(records[:, table.ORIGIN].tolist())
        ledger_row_of = dict(zip(from_ledger.tolist(), ledger_rows))
        places = table.live(records, self.snapshot.commit.first_id)
        for place, inside in zip(places.tolist(), self.snapshot.in_bounds(records[places])):
            record = table.record_from(records[place])
            if inside:
                checksums = ledger_row_of[place][table.CHECK : -1].tolist() if place in ledger_row_of else []
                yield Found(record, checksums)
            else:
                self._broken("its record points outside the store", episode=record.id)
                self.lost.append(Found(record, []))

    def _faults(self, episode: Found) -> Iterator[Damage]:
        """Read an episode, and yield what makes it lost."""
        record, checksums = episode
        if not checksums:
            self._broken("its checksums are lost, so its steps cannot be checked", episode=record.id)
        # Without a checksum, only a shard that is sound as a whole can be trusted.
        snapshot = self.snapshot if checksums else self._strict
        for column, array in enumerate(payload_arrays(snapshot.signature)):
            try:
                found = snapshot.checksum(array, record)
            except CorruptStoreError as error:
                yield Damage(episode=record.id, field=_field_of(array), problem=error.problem)
                continue
            if checksums and found != checksums[column]:
                yield Damage(episode=record.id, field=_field_of(array), problem="its bytes fail their checksum")
