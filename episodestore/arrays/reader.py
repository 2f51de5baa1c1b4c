"""What all readers of arrays share: finding shards, checking rows, and telling damage from retirement."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.arrays.checks import Passed, Witness, rows_remembered
from episodestore.arrays.layout import Layout, blocks_holding
from episodestore.arrays.rows import StoredRows, steps_of
from episodestore.errors import CorruptStoreError, EpisodeStoreError, StaleSnapshotError, corrupt_store
from episodestore.fields.field import memory_dtype
from episodestore.io import files, threads
from episodestore.io.folder import File, Folder

# Linux allows a process 65,530 maps, but in a bucket, opening a shard again takes a request.
_MOST_OPEN_LOCAL = 1 << 12
_MOST_OPEN_REMOTE = 1 << 14
_TORN = "lacks its newest rows, or they are damaged (was it copied while being written?)"


class Fate(Protocol):
    """Knows what later commits have done to an array."""

    def path_now(self) -> str | None:
        """Return the array's folder, if the store still has it. An edit can move it."""

    def why_gone(self, shard: int) -> str | None:
        """Say what has become of a shard, or return None if the store should still have it."""


class ValueReader(Protocol):
    """The part of a `Reader` that gives values, which is all that one of resized pictures has."""

    @property
    def layout(self) -> Layout: ...

    def take(self, rows: Array) -> Array: ...

    def read(self, start: int, stop: int) -> Array: ...

    def prefetch(self, rows: Array) -> None: ...


class Shard(NamedTuple):
    """A shard that is open and checked."""

    file: File
    #: A view of the committed rows if they are raw, else of their slots in the index.
    content: Array


class Reader(ABC):
    """Reads an array's committed rows. Callers pass only rows that exist: bounds are not checked here.

    Shards are opened on first use. One that cannot be read raises CorruptStoreError, or StaleSnapshotError if the
    store has retired it. With `salvage`, it gives whatever rows it still has, for a caller that checks them itself.

    With a `witness`, every row but those of `stored` is checked on first touch: by its block's CRC, and where that
    fails or the array has none, by the witness, which raises if the row is damaged.
    """

    def __init__(
        self, folder: Folder, layout: Layout, fate: Fate, salvage: bool = False, witness: Witness | None = None
    ) -> None:
        self.folder = folder
        self.layout = layout
        self._fate = fate
        self._salvage = salvage
        self._dtype = memory_dtype(layout.field)
        #: `row >> _shift` is the number of a row's shard.
        self._shift = layout.shard_rows.bit_length() - 1
        self._open: dict[int, Shard] = {}
        self._most_open = _MOST_OPEN_REMOTE if folder.remote else _MOST_OPEN_LOCAL
        self._witness = witness
        rows_to_check = (layout.start, layout.stop) if witness and layout.row_bytes else (0, 0)
        self.passed = Passed(*rows_to_check, rows_remembered(layout))
        #: The shard that lacks the array's newest bytes. It may be a copy's, so its own CRCs prove nothing.
        self._torn: int | None = None

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Return a new array of these rows, shaped [len(rows), ...]."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Return consecutive rows, which may be a read-only view."""

    @abstractmethod
    def _stored(self, start: int, stop: int) -> StoredRows:
        """Return `stored`, from a torn shard too."""

    @abstractmethod
    def _crcs_now(self, number: int, blocks: Array) -> Array:
        """Return the CRCs of the bytes that some ascending blocks of a shard have, counted from its first."""

    @abstractmethod
    def prefetch(self, rows: Array) -> None:
        """Start reading rows that will be taken soon."""

    @abstractmethod
    def _content(self, number: int, file: File) -> Array:
        """Return the `Shard.content` of a checked file."""

    def stored(self, start: int, stop: int) -> StoredRows:
        """Return consecutive rows as they are stored, unchecked."""
        rows = self._stored(start, stop)
        if self._torn is not None and self._torn in blocks_holding(start, stop, self.layout.shard_rows):
            raise self.damaged(self._torn, _TORN)
        return rows

    def check(self, rows: Array) -> None:
        """Raise if any of these rows is damaged."""
        blocks = None if self.passed.complete else self.passed.missing(rows)
        if blocks is not None:
            failing = self._check_blocks(blocks)
            if len(failing):
                self._ask_witness(rows[np.isin(rows >> self.passed.shift, failing)])

    def check_between(self, start: int, stop: int) -> None:
        """Raise if any of these consecutive rows is damaged."""
        blocks = None if self.passed.complete else self.passed.missing_between(start, stop)
        if blocks is not None:
            failing = self._check_blocks(blocks)
            if len(failing):
                rows = np.add.outer(failing << self.passed.shift, np.arange(1 << self.passed.shift))
                self._ask_witness(rows[(rows >= start) & (rows < stop)])

    def _check_ahead(self) -> None:
        """Check a few blocks that no one has asked for, if that is due. Damage there is left for who does."""
        blocks = self.passed.due()
        if blocks is not None:
            with contextlib.suppress(EpisodeStoreError):
                self._check_blocks(blocks)

    def _ask_witness(self, rows: Array) -> None:
        assert self._witness
        self._witness.require(self._read_for_witness, rows)

    def _read_for_witness(self, start: int, stop: int) -> StoredRows:
        return self._stored(start, stop)

    def _check_blocks(self, blocks: Array) -> Array:
        """Remember those of these ascending blocks that pass, and return the others."""
        firsts = blocks << self.passed.shift
        if self.layout.block_rows:
            fails = np.empty(len(blocks), bool)
            for number, part, within in self._by_shard_ascending(firsts):
                within >>= self.passed.shift
                fails[part] = self._differ(number, within, self._crcs_now(number, within))
                if number == self._torn:
                    fails[part] = True
        else:
            fails = self._doubted(firsts)
        self.passed.add(blocks[~fails])
        failing: Array = blocks[fails]
        return failing

    def _doubted(self, firsts: Array) -> Array:
        assert self._witness
        try:
            return self._witness.doubts(self._read_for_witness, firsts, firsts + (1 << self.passed.shift))
        except (CorruptStoreError, StaleSnapshotError):  # It may be only a neighbour of what is wanted.
            return np.ones(len(firsts), bool)

    def _differ(self, number: int, blocks: Array, found: Array) -> Array:
        """Say for each of some ascending blocks of a shard whether it was written with another CRC than this."""
        full = self._full_crcs(number)
        count = int(blocks.searchsorted(len(full)))
        differ: Array = found != self.layout.open_crc
        differ[:count] = found[:count] != full[blocks[:count]]
        return differ

    def _full_crcs(self, number: int) -> Array:
        return self.layout.crcs_in(number, self.shard(number).file)

    def failing_blocks(self, number: int) -> list[range]:
        """Read a whole shard, and return the rows of each block that does not match its CRC.

        Either the rows or the CRC may be what is damaged. Retired rows count only where they share a block with others,
        and an array without CRCs has no such block. Nothing remembered is used. Raises if the shard cannot be read.
        """
        layout = self.layout
        if not layout.block_rows:
            return []
        first = number * layout.shard_rows
        blocks = blocks_holding(max(0, layout.start - first), layout.rows_in(number), layout.block_rows)
        starts: list[int] = []
        for part in steps_of(blocks.start, blocks.stop, layout.block_rows * layout.row_bytes):
            within = np.arange(*part)
            failing = within[self._differ(number, within, self._crcs_now(number, within))]
            starts += (first + failing * layout.block_rows).tolist()
        return [range(start, min(start + layout.block_rows, layout.stop)) for start in starts]

    def shard(self, number: int) -> Shard:
        """Return a shard, which stays open for the next call. If its rows get checked, it may be torn."""
        shard = self._open.get(number)
        if shard is None:
            if len(self._open) >= self._most_open:
                self.close_shards()
            file = self._find(number)
            shard = Shard(file=file, content=self._content(number, file))
            self._open[number] = shard
        return shard

    def close_shards(self) -> None:
        """Let go of the shards that `shard` has kept open."""
        self._open = {}

    def open_shard(self, number: int) -> Shard:
        """Open and check a shard anew, without keeping it: for a caller that goes through them all once."""
        file = self.file(number)
        return Shard(file=file, content=self._content(number, file))

    def check_shard(self, number: int) -> None:
        """Raise unless a shard's size, stamp and index are sound, for other Zarr readers too. Its rows are not read."""
        self.shard(number)
        self._refuse_torn(number)

    def file(self, number: int) -> File:
        """Open a shard's file, and check it as a whole."""
        file = self._find(number)
        self._refuse_torn(number)
        return file

    def _refuse_torn(self, number: int) -> None:
        if number == self._torn:
            raise self.damaged(number, _TORN)

    def _find(self, number: int) -> File:
        path = self.layout.path
        try:
            return self._file(number)
        except CorruptStoreError:
            if not self._follow_move(path):
                raise
        return self._find(number)

    def _follow_move(self, tried: str) -> bool:
        """Go on where the array is now, and say whether that is not the path that was tried."""
        path = self._fate.path_now()
        if path is None or path == tried:
            return False
        self.layout = dataclasses.replace(self.layout, path=path)
        return True

    def _file(self, number: int) -> File:
        name = self.layout.shard_name(number)
        with files.explained(f"read {name} in {self.folder.path}", "check the disk and the permissions"):
            try:
                file = self._open_file(name)
            except FileNotFoundError:
                raise self.damaged(number, "is missing") from None
        self._check_file(number, file)
        return file

    def _open_file(self, name: str) -> File:
        return self.folder.open(name)

    def _check_file(self, number: int, file: File) -> None:
        if self._salvage:
            return
        problem = self.layout.problem(number, file) or file.flaw
        if problem:
            raise self.damaged(number, problem)
        if self.layout.is_torn(number, file):
            if not self._witness:
                raise self.damaged(number, _TORN)
            self._torn = number

    def damaged(self, number: int, problem: str) -> EpisodeStoreError:
        """Return the error for a shard that cannot be read."""
        reason = self._fate.why_gone(number)
        if reason:
            return StaleSnapshotError(f"{self.folder.path}: {reason}")
        if self.folder.remote:
            remedy = "publish the store again, and open it anew"
        else:
            remedy = "`episodestore verify` names the damaged episodes, and `episodestore repair` keeps the rest"
        return corrupt_store(self.folder.path, f"{self.layout.shard_name(number)} {problem}", remedy)

    def _empty(self, count: int) -> Array:
        if count * self.layout.row_bytes < buffers.SMALLEST:
            return np.empty((count, *self.layout.field.shape), self._dtype)
        return buffers.empty((count, *self.layout.field.shape), self._dtype)

    def _by_shard(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each shard's number, the places in `rows` that lie in it, and their rows within it."""
        if not len(rows):
            return
        numbers = rows >> self._shift
        if self.folder.remote:
            unopened = [number for number in np.unique(numbers).tolist() if number not in self._open]
            threads.together(self.shard, unopened)
        order = np.argsort(numbers, kind="stable")
        borders = np.flatnonzero(np.diff(numbers[order])) + 1
        for places in np.split(order, borders):
            yield int(numbers[places[0]]), places, rows[places] & (self.layout.shard_rows - 1)

    def _by_shard_ascending(self, rows: Array) -> Iterator[tuple[int, slice, Array]]:
        """Yield the same for ascending rows, which is faster."""
        start = 0
        while start < len(rows):
            number = int(rows[start]) >> self._shift
            stop = int(rows.searchsorted((number + 1) << self._shift))
            yield number, slice(start, stop), rows[start:stop] & (self.layout.shard_rows - 1)
            start = stop

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each shard's number, and the start and the stop of these rows within it."""
        while start < stop:
            number, row = divmod(start, self.layout.shard_rows)
            count = min(stop - start, self.layout.shard_rows - row)
            yield number, row, row + count
            start += count
