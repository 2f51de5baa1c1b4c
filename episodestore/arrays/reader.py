"""What the readers of both layouts share: finding shards, and telling damage from retirement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.arrays.layout import Layout, Rows
from episodestore.errors import EpisodeStoreError, StaleSnapshotError, corrupt_store
from episodestore.fields.field import memory_dtype
from episodestore.io import files
from episodestore.io.folder import File, Folder
from episodestore.io.threads import together

S = TypeVar("S")


class Reader(ABC, Generic[S]):
    """Reads an array's committed rows. Callers pass only rows that exist: bounds are not checked here.

    `why_gone` says what has become of a shard, or None if it should be there. With `salvage`, a damaged shard gives
    whatever rows it still has, for a caller that checks them itself.
    """

    def __init__(
        self, folder: Folder, layout: Layout, why_gone: Callable[[int], str | None], salvage: bool = False
    ) -> None:
        self.folder, self.layout, self._why_gone, self._salvage = folder, layout, why_gone, salvage
        self._shift = layout.shard_rows.bit_length() - 1
        self._open: dict[int, S] = {}
        # Linux allows a process 65,530 maps, but in a bucket, opening a shard again takes a request.
        self._most_open = 1 << 14 if folder.remote else 4096

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Return a new array of these rows, shaped [len(rows), ...]."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Return consecutive rows, which may be a read-only view."""

    @abstractmethod
    def stored(self, start: int, stop: int) -> Rows:
        """Return consecutive rows as they are stored."""

    @abstractmethod
    def prefetch(self, rows: Array) -> None:
        """Start reading rows that will be taken soon."""

    @abstractmethod
    def _load(self, number: int, file: File) -> S:
        """Return what reading needs of a checked file."""

    def shard(self, number: int) -> S:
        """Return a shard, opening and checking it on first use."""
        shard = self._open.get(number)
        if shard is None:
            if len(self._open) >= self._most_open:
                self._open = {}
            shard = self._open[number] = self._load(number, self.file(number))
        return shard

    def file(self, number: int) -> File:
        """Open and check a shard's file."""
        name = self.layout.shard_name(number)
        with files.explained(f"read {name} in {self.folder.path}", "check the disk and the permissions"):
            try:
                file = self._open_file(name)
            except FileNotFoundError:
                raise self.damaged(number, "is missing") from None
        self._check(number, file)
        return file

    def _open_file(self, name: str) -> File:
        return self.folder.open(name)

    def _check(self, number: int, file: File) -> None:
        if not self._salvage and (problem := self.layout.problem(number, file) or file.flaw):
            raise self.damaged(number, problem)

    def damaged(self, number: int, problem: str) -> EpisodeStoreError:
        """Return the error for a shard that cannot be read."""
        reason = self._why_gone(number)
        if reason:
            return StaleSnapshotError(f"{self.folder.path}: {reason}")
        remedy = "`episodestore verify` names the damaged episodes, and `episodestore repair` keeps the rest"
        if self.folder.remote:
            remedy = "publish the store again, and open it anew"
        return corrupt_store(self.folder.path, f"{self.layout.shard_name(number)} {problem}", remedy)

    def _empty(self, count: int) -> Array:
        return buffers.empty((count, *self.layout.field.shape), memory_dtype(self.layout.field))

    def _by_shard(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each shard's number, the places in `rows` that lie in it, and their rows within it."""
        numbers = rows >> self._shift
        if self.folder.remote:
            together(self.shard, [number for number in np.unique(numbers).tolist() if number not in self._open])
        order = np.argsort(numbers, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(rows) else ():
            yield int(numbers[places[0]]), places, rows[places] & (self.layout.shard_rows - 1)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each shard's number and the range within it."""
        while start < stop:
            number, row = divmod(start, self.layout.shard_rows)
            count = min(stop - start, self.layout.shard_rows - row)
            yield number, row, row + count
            start += count
