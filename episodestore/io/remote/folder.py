"""A store's folder in a bucket or on the Hub, and the choice between that and a local one."""

import os
import sys
from collections.abc import Iterator, Sequence

from episodestore.aliases import PathLike
from episodestore.errors import CorruptStoreError, FormatError, UsageError
from episodestore.io import cache, threads
from episodestore.io.folder import Folder, is_url
from episodestore.io.remote.bucket import Bucket, Objects, Options
from episodestore.io.remote.file import Changed, RemoteFile
from episodestore.io.remote.hub.repository import Repository, is_hub_address
from episodestore.io.remote.hub.revision import Revision
from episodestore.io.retry import retried

#: The share of the cache that a store's whole arrays may take. The rest is for the indexes of its others.
_SHARE_FOR_ARRAYS = 0.7
_FILES_AT_ONCE = 16


class RemoteFolder(Folder):
    """A URL. Nothing is listed: the commit names every file."""

    remote = True

    def __init__(self, bucket: Objects) -> None:
        self.bucket = bucket
        self.path = self.bucket.url
        #: The bytes of each array that goes into the cache, by its uid.
        self._admitted: dict[int, int] = {}
        #: Whether a commit was read that says that all of its shards have marks.
        self._sealed = False

    def locate(self, name: str) -> str:
        raise UsageError(f"{self.path} is read-only; work on a local store, then publish it")

    def admit(self, uid: int, size: int) -> bool:
        """Say whether an array of this size fits into the cache beside those admitted before, and count it if so."""
        admitted = self._admitted.copy()  # Another thread may be adding to it.
        others = sum(admitted.values()) - admitted.get(uid, 0)
        fits = others + size <= cache.limit() * _SHARE_FOR_ARRAYS
        self._admitted[uid] = size if fits else 0
        return fits

    def read(self, name: str, most: int) -> bytes:
        reply = self.bucket.get(name, most)
        if reply is None:
            raise FileNotFoundError(name)
        if reply.mark == self.bucket.seal:
            self._sealed = True
        return bytes(reply.data)

    def open(self, name: str, kept: int = sys.maxsize) -> RemoteFile:
        """Fetch an object's first `kept` bytes, by default all of them, through the cache."""
        # It may be published again between two requests.
        file = retried(lambda: RemoteFile(self.bucket, name, kept), on=Changed, attempts=2)
        if self._sealed and file.mark.uid is None:
            file.flaw = "has been overwritten since it was published"
        return file

    def _descriptors(self, names: Sequence[str]) -> Iterator[int]:
        for start in range(0, len(names), _FILES_AT_ONCE):
            for file in threads.together(self.open, names[start : start + _FILES_AT_ONCE]):
                if file.flaw:
                    raise CorruptStoreError(f"{self.path}: {file.name} {file.flaw}; publish the store again")
                yield file.cached(file.size)


class HubFolder(RemoteFolder):
    """An address on the Hub. A file stays that of the commit at which it was opened."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._revision = Revision(repository, repository.head().commit)
        self._is_unread = True
        super().__init__(self._revision)

    def read(self, name: str, most: int) -> bytes:
        """Only a store's commit is read so, and that is asked for to learn its current state."""
        if self._is_unread:
            self._is_unread = False
            return self._read_first(name, most)
        commit = self._repository.head().commit
        if commit != self._revision.commit:
            self.bucket = self._revision = Revision(self._repository, commit)
        return super().read(name, most)

    def _read_first(self, name: str, most: int) -> bytes:
        try:
            return super().read(name, most)
        except FileNotFoundError:
            raise FormatError(
                f"{self.path} is not an episode store; if it is a dataset of another kind, such as LeRobot's, "
                "convert it with `episodestore import`"
            ) from None


def folder_at(path: PathLike, options: Options | None = None) -> Folder:
    """Return the reader of a path or a URL."""
    if is_hub_address(path):
        return HubFolder(Repository(os.fspath(path), options))
    if is_url(path):
        return RemoteFolder(Bucket(os.fspath(path), options, timeout="30s"))
    if options:
        raise UsageError("storage_options are for a URL such as s3://bucket/demos.zarr, given as a str, not a folder")
    return Folder(path)
