"""Files of frames, each with a CRC, that are appended to with no sync. They outlive a crash; a torn frame ends one.

A crash log has a frame for each step or reading. A replay buffer's journal has one for each episode.
"""

import itertools
import json
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from episodestore.aliases import Json
from episodestore.arrays.rows import StoredRows, as_bytes
from episodestore.fields.field import Field, is_mapped
from episodestore.io import files

#: The size and the CRC of a frame's body.
FRAME_HEAD = struct.Struct("<QI")

Piece = bytes | memoryview
Frame = list[memoryview]


def _framed(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the bytes of a frame, whose body is the number of the pieces, their sizes, and then the pieces."""
    sizes = struct.pack(f"<{len(pieces) + 1}I", len(pieces), *map(len, pieces))
    crc = zlib.crc32(sizes)
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return [FRAME_HEAD.pack(len(sizes) + sum(map(len, pieces)), crc), sizes, *pieces]


def bytes_before_pieces(count: int) -> int:
    """Return where the first piece lies in a frame that has this many."""
    return FRAME_HEAD.size + 4 * (count + 1)


def read_frames(file: BinaryIO) -> Iterator[Frame]:
    """Yield each frame's pieces, up to the first that is torn."""
    file_size = os.fstat(file.fileno()).st_size
    while True:
        head = file.read(FRAME_HEAD.size)
        if len(head) < FRAME_HEAD.size:
            return
        size, crc = FRAME_HEAD.unpack(head)
        if not 4 <= size <= file_size - file.tell():
            return
        body = file.read(size)
        if zlib.crc32(body) != crc:
            return
        (count,) = struct.unpack_from("<I", body)
        sizes = struct.unpack_from(f"<{count}I", body, 4)
        edges = itertools.accumulate(sizes, initial=4 + 4 * count)
        yield [memoryview(body)[start:stop] for start, stop in itertools.pairwise(edges)]


def json_piece(value: Json) -> bytes:
    return json.dumps(value).encode()


def pieces_of(rows: StoredRows) -> list[Piece]:
    """Return raw rows as one piece, and encoded ones as a piece each."""
    return [as_bytes(rows)] if isinstance(rows, np.ndarray) else [chunk or b"" for chunk in rows]


def rows_of(field: Field, pieces: Sequence[memoryview], count: int) -> StoredRows:
    """Return the `count` rows that these pieces hold."""
    if is_mapped(field):
        return np.frombuffer(b"".join(pieces), field.dtype).reshape(count, *field.shape)
    return list(pieces)


class Written(NamedTuple):
    """The two are one value, so that Ctrl-C cannot part them."""

    frames: int
    bytes: int


class LogFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.written = Written(frames=0, bytes=0)

    def append(self, *frames: Sequence[Piece]) -> None:
        """Add frames with one write and no sync. A failed write is overwritten by the next."""
        data = b"".join([piece for frame in frames for piece in _framed(frame)])
        count, offset = self.written
        self._write(offset, data)
        self.written = Written(frames=count + len(frames), bytes=offset + len(data))

    def _write(self, offset: int, data: bytes) -> None:
        files.write(self.path, [(offset, data)])


class OpenLogFile(LogFile):
    """One that stays open until `close`. Each call to the system lets another thread in, and this makes only one."""

    _descriptor: int | None = None

    def _write(self, offset: int, data: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = files.open_to_write(self.path)
        files.write_into(self._descriptor, offset, data)

    def close(self) -> None:
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            files.close(descriptor)

    def start_over(self, path: str) -> None:
        """Go on in another file, which must not be there yet."""
        self.close()
        self.path = path
        self.written = Written(frames=0, bytes=0)

    def rename(self, path: str) -> None:
        self.close()
        files.replace(self.path, path)
        self.path = path
