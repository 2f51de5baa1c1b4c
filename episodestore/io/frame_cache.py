"""A folder of resized frames, kept raw. Any number of processes share it, and it may be deleted at any time.

    <folder>/episodestore-frames/<store's identity and place>/<array's uid>-<options>/<n>

File n has a slot for each of a run of rows: the pixels, a tag that says which content they are of, the row and a CRC.
So nothing is synced and no write is locked: a slot that is empty, torn, or of other content is just a miss.
"""

import contextlib
import itertools
import os
import shutil
import struct
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import google_crc32c

from episodestore.aliases import Array
from episodestore.io import locks

_ROOT = "episodestore-frames"
#: The lock on the count of bytes that files may grow to, and the count.
_LOCK = "lock"
_RESERVED = "reserved"
_TRAILER = struct.Struct("<QII")
_FILE_BYTES = 4 << 20
#: The cache leaves at least this much of its disk free.
_LEFT_FREE = 1 << 30
#: A full cache is asked again after this long, in case room was made.
_FULL_SECONDS = 30


class CacheFolder:
    """Gives out room a file at a time, up to `limit` bytes, or else half of what the disk has without the cache."""

    def __init__(self, path: str, limit: int | None) -> None:
        self.root = os.path.join(path, _ROOT)
        self._limit = limit
        #: None until this process has measured the files, which the count alone may no longer describe.
        self._default_limit: int | None = None
        self._full_until = 0.0

    def __reduce__(self) -> tuple[type["CacheFolder"], tuple[str, int | None]]:
        return CacheFolder, (os.path.dirname(self.root), self._limit)

    @property
    def is_full(self) -> bool:
        return time.monotonic() < self._full_until

    def stop_filling(self) -> None:
        self._full_until = time.monotonic() + _FULL_SECONDS

    def make_file(self, path: str, size: int) -> bool:
        """Make an empty file of this size, unless there is no room for it. Say whether it is there now."""
        if os.path.exists(path):
            return True
        if self.is_full:
            return False
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with locks.locked(os.path.join(self.root, _LOCK)):
                if not os.path.exists(path):
                    self._reserve(path, size)
        except OSError:
            self.stop_filling()
        return os.path.exists(path)

    def _reserve(self, path: str, size: int) -> None:
        count = Path(self.root, _RESERVED)
        text = count.read_text(errors="replace") if count.exists() else ""
        free = shutil.disk_usage(self.root).free
        if self._default_limit is None or not text.isdecimal():
            reserved, on_disk = self._sizes()
            self._default_limit = (free + on_disk) // 2
        else:
            reserved = int(text)
        limit = self._default_limit if self._limit is None else self._limit
        if reserved + size > limit or free - size < _LEFT_FREE:
            self.stop_filling()
            self._default_limit = None
            return
        count.write_text(str(reserved + size))
        with open(path, "wb") as file:
            file.truncate(size)

    def _sizes(self) -> tuple[int, int]:
        """Return the bytes that the files will take once they are filled, and those that they take now."""
        reserved = 0
        on_disk = 0
        for file in Path(self.root).glob("*/*/*"):
            with contextlib.suppress(FileNotFoundError):
                status = file.stat()
                reserved += status.st_size
                on_disk += min(status.st_size, 512 * getattr(status, "st_blocks", status.st_size))
        return reserved, on_disk

    def drop_others(self, store: str, uids: Collection[int]) -> None:
        """Remove a store's frames of all but these arrays, as after a compaction."""
        folder = os.path.join(self.root, store)
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if name.partition("-")[0] not in {f"{uid:x}" for uid in uids}:
                    shutil.rmtree(os.path.join(folder, name), ignore_errors=True)


class FrameSlots:
    """One array's frames at one size. No call raises for a fault of the disk."""

    def __init__(self, cache: CacheFolder, *, store: str, uid: int, options: str, frame_bytes: int) -> None:
        self._cache = cache
        self._prefix = os.path.join(cache.root, store, f"{uid:x}-{options}", "")
        self._slot_bytes = frame_bytes + _TRAILER.size
        self._rows_in_file = max(1, _FILE_BYTES // self._slot_bytes)

    def has_room_for(self, row: int) -> bool:
        return self._cache.make_file(self._path(row), self._rows_in_file * self._slot_bytes)

    def _path(self, row: int) -> str:
        return f"{self._prefix}{row // self._rows_in_file}"

    def _offset(self, row: int) -> int:
        return row % self._rows_in_file * self._slot_bytes

    def get(self, rows: Sequence[int], tags: Sequence[int], outs: Sequence[Array]) -> list[bool]:
        """Read the frames of ascending rows into `outs`, and say for each whether it was there, whole, with its tag."""
        found = [False] * len(rows)
        for _, places in itertools.groupby(range(len(rows)), lambda place: rows[place] // self._rows_in_file):
            first, *others = places
            with contextlib.suppress(OSError), open(self._path(rows[first]), "rb", buffering=0) as file:
                for place in (first, *others):
                    file.seek(self._offset(rows[place]))
                    file.readinto(outs[place].data.cast("B"))
                    found[place] = file.read(_TRAILER.size) == _trailer(rows[place], tags[place], outs[place])
        return found

    def put(self, row: int, tag: int, frame: Array) -> None:
        """Keep a frame, if `has_room_for` its row."""
        try:
            with open(self._path(row), "r+b") as file:
                file.seek(self._offset(row))
                file.write(frame.data.cast("B"))
                file.write(_trailer(row, tag, frame))
        except FileNotFoundError:
            pass
        except OSError:
            self._cache.stop_filling()

    def prefetch(self, rows: Sequence[int]) -> None:
        """Have the system start to read these slots."""
        for row in rows if hasattr(os, "posix_fadvise") else ():
            with contextlib.suppress(OSError), open(self._path(row), "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), self._offset(row), self._slot_bytes, os.POSIX_FADV_WILLNEED)


def _trailer(row: int, tag: int, frame: Array) -> bytes:
    return _TRAILER.pack(tag, row & 0xFFFFFFFF, google_crc32c.value(frame))
