"""A store's files in a bucket: fetched into the cache and mapped, or read by ranges."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import CorruptStoreError, StorageError, UsageError
from episodestore.io import cache
from episodestore.io.folder import File, Folder, is_url
from episodestore.io.remote.bucket import Bucket, Reply
from episodestore.io.threads import together

#: The first request for an object asks for this much, which is often all that is needed of it.
_FIRST = 64 << 10
#: Ranges this near are one request, since the bytes between cost less than another; no request is larger than a part.
_NEAR, _PART = 64 << 10, 4 << 20


class Range(NamedTuple):
    file: "RemoteFile"
    offset: int
    size: int


class Changed(StorageError):
    """An object is no longer the one that was opened."""

    def __init__(self, message: str, file: "RemoteFile | None" = None) -> None:
        super().__init__(message)
        self.file = file


class RemoteFile(File):
    """One version of an object. Its first `kept` bytes are mapped, and the rest is fetched when asked for."""

    def __init__(self, bucket: Bucket, name: str, kept: int) -> None:
        if (first := bucket.call("get", name, (0, _FIRST))) is None:
            raise FileNotFoundError(name)
        self._bucket, self.name = bucket, name
        self.version, self.size, self.mark = first.version, first.size, first.mark
        self._bytes = np.frombuffer(first.data, np.uint8)
        if min(kept, self.size) > len(self._bytes):
            descriptor = self.cached(min(kept, self.size))
            try:
                self._bytes = File(descriptor)._bytes
            finally:
                os.close(descriptor)
        elif len(self._bytes) == self.size:
            self._check_whole(zlib.crc32(first.data))

    def cached(self, size: int) -> int:
        """Return a descriptor of a local copy of the first `size` bytes."""
        return cache.descriptor(f"{self._bucket.url}/{self.name} {self.version} {size}", size, self._content(size))

    def _content(self, size: int) -> Iterator[memoryview]:
        crc, step = 0, 4 * _PART
        for start, stop in itertools.pairwise([0, *range(min(len(self._bytes), size), size, step), size]):
            yield (part := self.view(start, stop - start).data)
            crc = zlib.crc32(part, crc)
        if size == self.size:
            self._check_whole(crc)

    def _check_whole(self, crc: int) -> None:
        if self.mark.crc not in (None, crc):
            raise CorruptStoreError(
                f"{self._bucket.url}: {self.name} lacks the checksum that it was published with; "
                "if that happens again, delete the object and publish the store again"
            )

    def view(self, offset: int, size: int) -> Array:
        if min(offset + size, self.size) <= len(self._bytes):
            return super().view(offset, size)
        return np.frombuffer(self.pieces([offset], [size])[0], np.uint8)

    def pieces(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        if len(self._bytes) == self.size:
            return super().pieces(offsets, sizes)
        return fetch([(self, offset, size) for offset, size in zip(offsets, sizes)])()

    def _checked(self, reply: Reply | None) -> memoryview:
        if reply is None or (reply.version, reply.size) != (self.version, self.size):
            raise Changed(f"{self._bucket.url}/{self.name} changed while it was being read; try again", self)
        return reply.data


def fetch(ranges: Sequence[Range]) -> Callable[[], list[memoryview]]:
    """Start reading (file, offset, size) ranges of one bucket, and return the function that waits for them.

    Ranges that follow each other closely share a request. Each is cut short at its file's end.
    """
    spans: list[tuple[RemoteFile, list[int]]] = []
    places = []
    for file, offset, size in ranges:
        stop = min(offset + size, file.size)
        if stop <= offset:
            places.append((-1, 0, 0))
            continue
        if not spans or spans[-1][0] is not file or not (span := spans[-1][1])[0] <= offset <= span[1] + _NEAR:
            spans.append((file, span := [offset, stop]))
        span[1] = max(span[1], stop)
        places.append((len(spans) - 1, offset - span[0], stop - span[0]))
    parts = [[(at, min(at + _PART, stop)) for at in range(start, stop, _PART)] for _, (start, stop) in spans]
    calls = [("get", file.name, part) for (file, _), some in zip(spans, parts) for part in some]
    replies: Callable[[], list[Any]] = spans[0][0]._bucket.start(calls) if spans else list

    def wait() -> list[memoryview]:
        arrived, bodies = iter(replies()), []
        for (file, _), some in zip(spans, parts):
            found = [file._checked(next(arrived)) for _ in some]
            bodies.append(found[0] if len(found) == 1 else memoryview(b"".join(found)))
        bodies.append(memoryview(b""))
        return [bodies[span][start:stop] for span, start, stop in places]

    return wait


class RemoteFolder(Folder):
    """A URL. Nothing is listed: the commit names every file."""

    remote = True

    def __init__(self, url: str, options: Mapping[str, Any] | None = None, timeout: str = "30s") -> None:
        self.bucket = Bucket(url, options, timeout)
        self.path = self.bucket.url
        self._admitted: dict[int, int] = {}
        self._sealed = False

    def locate(self, name: str) -> str:
        raise UsageError(f"{self.path} is read-only; work on a local store, then publish it")

    def admit(self, key: int, size: int) -> bool:
        """Say whether this many bytes fit into the cache beside those admitted before, and leave room for indexes."""
        fits = sum(held for other, held in self._admitted.copy().items() if other != key) + size <= cache.limit() * 0.7
        self._admitted[key] = size * fits
        return fits

    def read(self, name: str, most: int) -> bytes:
        if (reply := self.bucket.call("get", name, (0, most))) is None:
            raise FileNotFoundError(name)
        self._sealed |= reply.mark == self.bucket.seal
        return bytes(reply.data)

    def open(self, name: str, kept: int = 1 << 62) -> RemoteFile:
        try:
            file = RemoteFile(self.bucket, name, kept)
        except Changed:  # It was published again between two requests.
            file = RemoteFile(self.bucket, name, kept)
        if self._sealed and file.mark.uid is None:
            file.flaw = "has been overwritten since it was published"
        return file

    def _descriptors(self, names: Sequence[str]) -> Iterator[int]:
        for at in range(0, len(names), 16):
            for file in together(self.open, names[at : at + 16]):
                if file.flaw:
                    raise CorruptStoreError(f"{self.path}: {file.name} {file.flaw}; publish the store again")
                yield file.cached(file.size)


def folder_at(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Folder:
    """Return the reader of a path or a URL."""
    if is_url(path):
        return RemoteFolder(os.fspath(path), options)
    if options:
        raise UsageError("storage_options are for a URL such as s3://bucket/demos.zarr, given as a str, not a folder")
    return Folder(path)
