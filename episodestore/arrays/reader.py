"""What the readers of raw and encoded arrays share: finding shards, and telling damage from retirement."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.arrays.layout import Layout
from episodestore.arrays.rows import StoredRows
from episodestore.errors import CorruptStoreError, EpisodeStoreError, StaleSnapshotError, corrupt_store
from episodestore.fields.field import memory_dtype
from episodestore.io import files, threads
from episodestore.io.folder import File, Folder

# Linux allows a process 65,530 maps, but in a bucket, opening a shard again takes a request.
_MOST_OPEN_LOCAL = 1 << 12
_MOST_OPEN_REMOTE = 1 << 14


class Fate(Protocol):
    """Knows what later commits have done to an array."""

    def path_now(self) -> str | None:
        """Return the array's folder, if the store still has it. An edit can move it."""

    def why_gone(self, shard: int) -> str | None:
        """Say what has become of a shard, or return None if the store should still have it."""


class Shard(NamedTuple):
    """A shard that is open and checked."""

    file: File
    #: A view of the committed rows if they are raw, else of their slots in the index.
    content: Array


class Reader(ABC):
    """Reads an array's committed rows. Callers pass only rows that exist: bounds are not checked here.

    Shards are opened on first use. One that cannot be read raises CorruptStoreError, or StaleSnapshotError if the
    store has retired it. With `salvage`, it gives whatever rows it still has, for a caller that checks them itself.
    """

    def __init__(self, folder: Folder, layout: Layout, fate: Fate, salvage: bool = False) -> None:
        self.folder = folder
        self.layout = layout
        self._fate = fate
        self._salvage = salvage
        self._dtype = memory_dtype(layout.field)
        #: `row >> _shift` is the number of a row's shard.
        self._shift = layout.shard_rows.bit_length() - 1
        self._open: dict[int, Shard] = {}
        self._most_open = _MOST_OPEN_REMOTE if folder.remote else _MOST_OPEN_LOCAL

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Return a new array of these rows, shaped [len(rows), ...]."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Return consecutive rows, which may be a read-only view."""

    @abstractmethod
    def stored(self, start: int, stop: int) -> StoredRows:
        """Return consecutive rows as they are stored."""

    @abstractmethod
    def prefetch(self, rows: Array) -> None:
        """Start reading rows that will be taken soon."""

    @abstractmethod
    def _content(self, number: int, file: File) -> Array:
        """Return the `Shard.content` of a checked file."""

    def shard(self, number: int) -> Shard:
        """Return a shard, which stays open for the next call."""
        shard = self._open.get(number)
        if shard is None:
            if len(self._open) >= self._most_open:
                self._open = {}
            shard = self.open_shard(number)
            self._open[number] = shard
        return shard

    def open_shard(self, number: int) -> Shard:
        """Open and check a shard anew, without keeping it: for a caller that goes through them all once."""
        file = self.file(number)
        return Shard(file=file, content=self._content(number, file))

    def check_shard(self, number: int) -> None:
        """Raise unless a shard's size, stamp and index are sound, for other Zarr readers too. Its rows are not read."""
        self.shard(number)

    def file(self, number: int) -> File:
        """Open a shard's file, and check it as a whole."""
        path = self.layout.path
        try:
            return self._file(number)
        except CorruptStoreError:
            if not self._follow_move(path):
                raise
        return self.file(number)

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

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each shard's number, and the start and the stop of these rows within it."""
        while start < stop:
            number, row = divmod(start, self.layout.shard_rows)
            count = min(stop - start, self.layout.shard_rows - row)
            yield number, row, row + count
            start += count
