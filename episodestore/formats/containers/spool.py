"""Sorting what one pass over a file finds by field, without holding it all in memory."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator

from episodestore.formats.source import Value
from episodestore.io import files

_HELD_BYTES = 4 << 20
#: About what Python needs for an object, however small its value.
_OVERHEAD = 200


class Spool:
    """Keeps values under keys, in order. Beyond a few megabytes they wait in a temporary file, which has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 (`close` closes it)
        self._offsets: dict[Hashable, list[int]] = defaultdict(list)
        self._held: dict[Hashable, list[Value]] = defaultdict(list)
        self._held_bytes = 0

    def add(self, key: Hashable, value: Value, size: int) -> None:
        self._held[key].append(value)
        self._held_bytes += size + _OVERHEAD
        if self._held_bytes >= _HELD_BYTES:
            self._write()

    def blocks(self, key: Hashable) -> Iterator[list[Value]]:
        """Yield a key's values, some at a time. Call it once all are added."""
        for offset in self._offsets[key]:
            self._file.seek(offset)
            yield pickle.load(self._file)
        if self._held[key]:
            yield self._held[key]

    def close(self) -> None:
        self._file.close()

    def _write(self) -> None:
        with files.explained(f"write to {tempfile.gettempdir()}", "TMPDIR chooses another folder"):
            for key, values in self._held.items():
                self._offsets[key].append(self._file.tell())
                pickle.dump(values, self._file, pickle.HIGHEST_PROTOCOL)
        self._held.clear()
        self._held_bytes = 0
