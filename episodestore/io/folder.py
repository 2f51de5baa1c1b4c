"""Reading a store's files by name, from a local folder. `remote/folder.py` does the same from a bucket."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence

from episodestore.aliases import Array, PathLike
from episodestore.errors import UsageError
from episodestore.io import advice, files, maps

_SCHEME = re.compile(r"\w\w+://")  # One letter would be a drive.


def is_url(path: PathLike) -> bool:
    """Say whether a store's path is a URL. Raises if it is no path at all."""
    if not isinstance(path, str | os.PathLike):
        remedy = "; pass its .path" if hasattr(path, "path") else ""
        raise UsageError(f"a store's path must be a str or a Path, got {type(path).__name__}{remedy}")
    return bool(_SCHEME.match(os.fspath(path)))


class File:
    """One mapped file. It keeps its bytes even if the file is unlinked."""

    #: What is known to be wrong with it, whatever it holds.
    flaw: str | None = None

    def __init__(self, descriptor: int) -> None:
        self._bytes = maps.map_file(descriptor)
        self.size = len(self._bytes)

    def view(self, offset: int, size: int) -> Array:
        """Return a range as a read-only uint8 array, cut short at the file's end."""
        return self._bytes[offset : offset + size]

    def pieces(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        """Return many ranges, each cut short at the file's end."""
        data = self._bytes.data
        return [data[offset : offset + size] for offset, size in zip(offsets, sizes)]

    def prefetch(self, offsets: Array, sizes: Array) -> None:
        """Start reading ranges that will be asked for soon."""
        advice.will_need(self._bytes, offsets, sizes)


class Folder:
    """A local folder. Names are relative, with forward slashes; a missing one is a FileNotFoundError."""

    remote = False

    def __init__(self, path: PathLike) -> None:
        if is_url(path):
            raise UsageError("this needs a local folder, not a URL; work on a local store, then publish it")
        self.path = os.path.abspath(os.path.expanduser(path))

    def locate(self, name: str) -> str:
        """Return the system's path for a name."""
        return os.path.join(self.path, name.replace("/", os.sep))

    def read(self, name: str, most: int) -> bytes:
        """Return a small file's content, up to `most` bytes."""
        descriptor = self._open(name)
        try:
            return os.read(descriptor, min(most, os.fstat(descriptor).st_size))
        finally:
            os.close(descriptor)

    def open(self, name: str) -> File:
        """Map a file. No descriptor stays open."""
        descriptor = self._open(name)
        try:
            return File(descriptor)
        finally:
            os.close(descriptor)

    def join(
        self, names: Sequence[str], offset: int, sizes: Sequence[int], check: Callable[[int, File], None]
    ) -> Array | None:
        """Return `sizes[i]` bytes from `offset` of each file as one array, or None if that cannot be had.

        `check(i, file)` sees the very file that gets mapped, and must raise if it is too short.
        """

        def checked_descriptors() -> Iterator[int]:
            for place, descriptor in enumerate(self._descriptors(names)):
                try:
                    check(place, File(descriptor))
                    yield descriptor
                finally:
                    os.close(descriptor)

        return maps.map_joined(checked_descriptors(), offset, sizes)

    def _descriptors(self, names: Sequence[str]) -> Iterator[int]:
        """Open each file in turn. The caller closes it."""
        return map(self._open, names)

    def _open(self, name: str) -> int:
        try:
            descriptor = files.open_to_read(self.locate(name))
        except NotADirectoryError:
            raise FileNotFoundError(name) from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise FileNotFoundError(name)
        return descriptor
