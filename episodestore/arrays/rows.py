"""Rows in the form in which they are stored, and their checksum."""

import zlib
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk

#: Rows on their way to or from a file: an array if raw, else a chunk for each row, with None for filler.
StoredRows = Array | list[Chunk | None]

_STEP_BYTES = 16 << 20


def steps_of(start: int, stop: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield the starts and stops of parts of these rows, each small enough to hold in memory."""
    step = max(1, _STEP_BYTES // max(16, row_bytes))
    for at in range(start, stop, step):
        yield at, min(at + step, stop)


def as_bytes(rows: Array) -> memoryview:
    """Return a C-contiguous array's memory."""
    return rows.reshape(-1).view(np.uint8).data


def checksum(rows: StoredRows, crc: int = 0) -> int:
    """Continue a CRC-32 over rows. A chunk's size counts too, so that bytes cannot move between rows unnoticed."""
    if isinstance(rows, np.ndarray):
        return zlib.crc32(as_bytes(rows), crc)
    for chunk in rows:
        data = chunk or b""
        crc = zlib.crc32(len(data).to_bytes(4, "little"), crc)
        crc = zlib.crc32(data, crc)
    return crc
