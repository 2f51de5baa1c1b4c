"""An object in a bucket, read as a file is: from a copy in the cache, or by range requests."""

import dataclasses
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import CorruptStoreError, StorageError
from episodestore.io import cache, maps
from episodestore.io.folder import File
from episodestore.io.remote.bucket import Objects, Reply, Span

#: The first request for an object asks for this much, which is often all that is needed of it.
_FIRST_BYTES = 64 << 10
#: Ranges this near share a request, since the bytes between them cost less than another.
_NEAR_BYTES = 64 << 10
_MOST_REQUEST_BYTES = 4 << 20
#: How much of a download is in memory at once.
_DOWNLOAD_STEP = 4 * _MOST_REQUEST_BYTES


class Changed(StorageError):
    """An object is no longer the one that was opened."""

    def __init__(self, message: str, file: "RemoteFile | None" = None) -> None:
        super().__init__(message)
        self.file = file


class RemoteFile(File):
    """One version of an object. Its first `kept` bytes are mapped, and the rest is fetched when asked for.

    A read that meets another version raises Changed.
    """

    def __init__(self, bucket: Objects, name: str, kept: int) -> None:
        first = bucket.get(name, _FIRST_BYTES)
        if first is None:
            raise FileNotFoundError(name)
        self.bucket = bucket
        self.name = name
        self.version = first.version
        self.size = first.size
        self.mark = first.mark
        self._bytes = np.frombuffer(first.data, np.uint8)
        kept = min(kept, self.size)
        if kept > len(self._bytes):
            descriptor = self.cached(kept)
            try:
                self._bytes = maps.map_file(descriptor)
            finally:
                os.close(descriptor)
        elif len(self._bytes) == self.size:
            self._check_whole(zlib.crc32(first.data))

    def view(self, offset: int, size: int) -> Array:
        if min(offset + size, self.size) <= len(self._bytes):
            return super().view(offset, size)
        return np.frombuffer(self.pieces([offset], [size])[0], np.uint8)

    def pieces(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        if len(self._bytes) == self.size:
            return super().pieces(offsets, sizes)
        wait = fetch([Range(file=self, offset=offset, size=size) for offset, size in zip(offsets, sizes)])
        return wait()

    def cached(self, size: int) -> int:
        """Return a descriptor of a local copy of the first `size` bytes. The caller closes it."""
        key = f"{self.bucket.url}/{self.name} {self.version} {size}"
        return cache.descriptor(key, size, self._download(size))

    def data_of(self, reply: Reply | None) -> memoryview:
        """Return a reply's bytes. Raises Changed unless they are of this version."""
        if reply is None or reply.version != self.version or reply.size != self.size:
            raise Changed(f"{self.bucket.url}/{self.name} changed while it was being read; try again", self)
        return reply.data

    def _download(self, size: int) -> Iterator[memoryview]:
        """Yield the first `size` bytes in parts, of which the first is what is here already."""
        here = min(len(self._bytes), size)
        crc = 0
        for start, stop in itertools.pairwise([0, *range(here, size, _DOWNLOAD_STEP), size]):
            part = self.view(start, stop - start).data
            crc = zlib.crc32(part, crc)
            yield part
        if size == self.size:
            self._check_whole(crc)

    def _check_whole(self, crc: int) -> None:
        if self.mark.crc not in (None, crc):
            raise CorruptStoreError(
                f"{self.bucket.url}: {self.name} lacks the checksum that it was published with; "
                "if that happens again, delete the object and publish the store again"
            )


class Range(NamedTuple):
    file: RemoteFile
    offset: int
    size: int


@dataclasses.dataclass(slots=True, eq=False)
class _Stretch:
    """Bytes of one file that are fetched together, and hold one range or more."""

    file: RemoteFile
    start: int
    stop: int

    def spans(self) -> list[Span]:
        """Return the span of each of its requests."""
        return list(itertools.pairwise([*range(self.start, self.stop, _MOST_REQUEST_BYTES), self.stop]))

    def body(self, replies: Iterator[memoryview]) -> memoryview:
        """Take the replies to its requests, and return its bytes."""
        parts = [next(replies) for _ in self.spans()]
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def fetch(ranges: Sequence[Range], *, checks_bytes: bool = False) -> Callable[[], list[memoryview]]:
    """Start reading ranges, and return the function that waits for them.

    Ranges that follow each other closely share a request. Each is cut short at its file's end.
    A caller that `checks_bytes`, against the CRCs of the version that it opened, may get some of a newer one.
    """
    holders = _holders(ranges)
    stretches = list(dict.fromkeys(filter(None, holders)))
    if not stretches:
        return lambda: [memoryview(b"")] * len(ranges)
    requests = [(stretch.file, span) for stretch in stretches for span in stretch.spans()]
    start = _start_checked_by_caller if checks_bytes else _start
    # On the Hub, files that were opened before and after a refresh belong to different commits.
    waits = [start(list(alike)) for _, alike in itertools.groupby(requests, lambda request: request[0].bucket)]

    def wait() -> list[memoryview]:
        replies = itertools.chain.from_iterable(wait_for_replies() for wait_for_replies in waits)
        bodies = {stretch: stretch.body(replies) for stretch in stretches}
        pieces = []
        for wanted, stretch in zip(ranges, holders):
            if stretch is None:
                pieces.append(memoryview(b""))
            else:
                start = wanted.offset - stretch.start
                pieces.append(bodies[stretch][start : start + wanted.size])
        return pieces

    return wait


def _start(requests: Sequence[tuple[RemoteFile, Span]]) -> Callable[[], list[memoryview]]:
    files = [file for file, _ in requests]
    wait = files[0].bucket.start_getting([(file.name, span) for file, span in requests])
    return lambda: [file.data_of(reply) for file, reply in zip(files, wait())]


def _start_checked_by_caller(requests: Sequence[tuple[RemoteFile, Span]]) -> Callable[[], list[memoryview]]:
    """Ask for the version only in one request for each file, which makes the others cheaper."""
    files = [file for file, _ in requests]
    is_first = [file is not before for file, before in zip(files, [None, *files])]
    wait_for_firsts = _start(list(itertools.compress(requests, is_first)))
    others = [(file.name, span) for (file, span), first in zip(requests, is_first) if not first]
    wait_for_others = files[0].bucket.start_getting_bytes(others)

    def wait() -> list[memoryview]:
        firsts = iter(wait_for_firsts())
        found = wait_for_others()
        if found is None:
            return _start(requests)()  # Which says what is wrong.
        rest = iter(found)
        return [next(firsts if first else rest) for first in is_first]

    return wait


def _holders(ranges: Sequence[Range]) -> list[_Stretch | None]:
    """Return the stretch that holds each range, or None for one that has no bytes."""
    holders: list[_Stretch | None] = []
    last = None
    for file, offset, size in ranges:
        stop = min(offset + size, file.size)
        if stop <= offset:
            holders.append(None)
            continue
        if last is not None and last.file is file and last.start <= offset <= last.stop + _NEAR_BYTES:
            last.stop = max(last.stop, stop)
        else:
            last = _Stretch(file=file, start=offset, stop=stop)
        holders.append(last)
    return holders
