"""Checking every file that a commit names, whichever version needs it: its form, its CRCs and its texts."""

import dataclasses
from typing import NamedTuple

from episodestore.arrays import metadata
from episodestore.arrays.layout import Layout, blocks_holding
from episodestore.arrays.reader import Reader
from episodestore.errors import CorruptStoreError
from episodestore.storage.paths import folders_to
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import runs_of

_MOST_MISSING = 10_000  # A damaged count of rows must not set off a search for millions of files.


class Span(NamedTuple):
    """Consecutive rows of the array with this uid."""

    uid: int
    start: int
    stop: int

    def overlaps(self, other: "Span") -> bool:
        return self.uid == other.uid and self.start < other.stop and other.start < self.stop


class ShardFault(NamedTuple):
    array: str
    #: The rows that it puts in doubt, all of one shard.
    rows: Span
    problem: str
    #: Whether it is only a block that fails its CRC, of which an episode's checksum may say more.
    is_block: bool = False


class ShardScan:
    """The state of the files of `head`, which is a salvaging snapshot. Arrays go by their names there."""

    def __init__(self, head: Snapshot) -> None:
        self.head = head
        self.names = head.commit.names_by_uid()
        #: By array and shard.
        self.faults: dict[tuple[str, int], list[ShardFault]] = {}
        #: The shards of each array that have a file, however damaged.
        self.present: dict[str, set[int]] = {array: set() for array in head.commit.arrays}
        #: The array, or "" for a group, at each path whose zarr.json is missing or damaged.
        self.undescribed: dict[str, str] = {}
        self._bad_texts: set[tuple[str, int]] = set()
        groups = {""}
        for array, layout in head.commit.arrays.items():
            for part in layout.parts():
                self._check_part(array, part)
            if not metadata.describes(head.folder, layout):
                self.undescribed[layout.path] = array
            groups.update(folders_to(layout.path)[:-1])
        self.undescribed |= {path: "" for path in sorted(groups) if not metadata.is_group(head.folder, path)}

    def text(self, array: str, row: int) -> str | None:
        """Return a row of one of the store's own text arrays, or None if it cannot be read."""
        return self.head.text(array, row) if self.has_text(array, row) else None

    def has_text(self, array: str, row: int) -> bool:
        """Say whether a row can be read. The row -1, which stands for no text, always can."""
        rows = Span(self.head.commit.arrays[array].uid, row, row + 1)
        return row < 0 or (self.has_files(rows) and (array, row) not in self._bad_texts)

    def has_files(self, rows: Span) -> bool:
        array = self.names[rows.uid]
        is_committed = rows.stop <= self.head.commit.arrays[array].stop
        return is_committed and all(shard in self.present[array] for shard in self._shards_of(rows))

    def is_sound(self, rows: Span) -> bool:
        """Say whether nothing that was found puts these rows in doubt."""
        faults = (
            fault for shard in self._shards_of(rows) for fault in self.faults.get((self.names[rows.uid], shard), ())
        )
        return not any(fault.rows.overlaps(rows) for fault in faults)

    def _shards_of(self, rows: Span) -> range:
        layout = self.head.commit.arrays[self.names[rows.uid]]
        return blocks_holding(rows.start, rows.stop, layout.shard_rows) if layout.row_bytes else range(0)

    def _check_part(self, array: str, part: Layout) -> None:
        # Earlier versions may need the retired rows of its first shard.
        layout = dataclasses.replace(part, start=part.start - part.start % part.shard_rows)
        commit = dataclasses.replace(self.head.commit, arrays=self.head.commit.arrays | {array: layout})
        reader = Snapshot(self.head.folder, commit).array(array)
        for count, shard in enumerate(layout.shards):
            if count - len(self.present[array]) >= _MOST_MISSING:
                raise self.head.corrupt(f"most files of {layout.path} are missing")
            faults = self._check_shard(array, reader, shard)
            if faults:
                self.faults[array, shard] = faults

    def _check_shard(self, array: str, reader: Reader, shard: int) -> list[ShardFault]:
        layout = self.head.commit.arrays[array]
        name = layout.shard_name(shard)
        first = shard * layout.shard_rows
        rows = Span(layout.uid, first, first + layout.rows_in(shard))
        try:
            self.head.folder.open(name)
        except FileNotFoundError:
            return [ShardFault(array=array, rows=rows, problem=f"{name} is missing")]
        self.present[array].add(shard)
        bad_texts = self._check_texts(array, rows) if layout.checked else []
        try:
            reader.check_shard(shard)
            bad_blocks = reader.failing_blocks(shard)
        except CorruptStoreError as error:
            return [ShardFault(array=array, rows=rows, problem=error.problem)]
        problem = f"{name} has rows that fail their CRC"
        runs = runs_of(bad_texts) or [(block.start, block.stop) for block in bad_blocks]
        return [
            ShardFault(array=array, rows=Span(layout.uid, start, stop), problem=problem, is_block=not layout.checked)
            for start, stop in runs
        ]

    def _check_texts(self, array: str, rows: Span) -> list[int]:
        """Return the rows that cannot be read."""
        if self._can_read(array, rows.start, rows.stop):
            return []
        bad = [row for row in range(rows.start, rows.stop) if not self._can_read(array, row, row + 1)]
        self._bad_texts.update((array, row) for row in bad)
        return bad

    def _can_read(self, array: str, start: int, stop: int) -> bool:
        try:
            self.head.texts(array, start, stop)
        except CorruptStoreError:
            return False
        return True
