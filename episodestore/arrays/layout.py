"""Where an array's bytes lie: its shards, their index and stamp, and its Zarr metadata."""

import dataclasses
import functools
import math
import re
import secrets
import struct
import zlib
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.codecs.base import Chunk, Codec
from episodestore.codecs.compressed import plain_metadata
from episodestore.codecs.text import CheckedText
from episodestore.fields.field import Field, row_bytes
from episodestore.io.folder import File

#: Rows on their way to or from a file: an array if raw, else a chunk for each row, with None for filler.
Rows = Array | list[Chunk | None]

SHARD_BYTES = 1 << 30
CHUNK_BYTES = 256 << 10
MAX_SHARD_ROWS = 1 << 20
MAX_ENCODED_ROWS = 1 << 14
MAX_CHUNKS = 1 << 14
ALIGNMENT = 16 << 10  # The page size of Apple silicon, and a multiple of x86's.
SLOT = 16
STAMP = struct.Struct("<8sQQQ")
SHARD_NAME = re.compile(r"c\.(\d+)(\.0)*")
_PATH = re.compile(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)+", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Layout:
    """One array as of one commit. Rows from `start` to `stop` are committed; those before are retired."""

    field: Field
    path: str
    #: Stamped into every shard, so that no other array's file is ever read as this one's.
    uid: int
    shard_rows: int
    chunk_rows: int
    start: int = 0
    stop: int = 0
    #: For an encoded array, where the committed bytes of the last shard end.
    end: int = 0
    #: Shard, offset, size and CRC of the newest bytes that are not zeros: a torn copy lacks them.
    tail: tuple[int, ...] = ()
    #: Whether the rows are the store's own text, which checks itself.
    checked: bool = False

    @property
    def raw(self) -> bool:
        return self.field.codec == "raw"

    @functools.cached_property
    def codec(self) -> Codec:
        return CheckedText(self.field) if self.checked else codec_for(self.field)

    @functools.cached_property
    def row_bytes(self) -> int:
        return row_bytes(self.field)

    @property
    def index_bytes(self) -> int:
        return self.shard_rows // self.chunk_rows * SLOT

    @property
    def body(self) -> int:
        """The offset of a shard's first row."""
        header = self.index_bytes + STAMP.size
        return header + -header % ALIGNMENT if self.raw else header

    @property
    def shards(self) -> range:
        """The shards that hold committed rows. Rows of no bytes need none."""
        if not self.row_bytes:
            return range(0)
        return range(self.start // self.shard_rows, -(-self.stop // self.shard_rows))

    def rows_in(self, shard: int) -> int:
        return min(self.shard_rows, self.stop - shard * self.shard_rows)

    def shard_name(self, shard: int) -> str:
        axes = len(self.field.shape if self.raw else self.codec.metadata()["shape"])
        return f"{self.path}/c.{shard}" + ".0" * axes

    def stamp(self, shard: int) -> bytes:
        return STAMP.pack(b"EPSTORE1", self.uid, shard, self._form)

    @functools.cached_property
    def _form(self) -> int:
        """A CRC of all that gives the bytes their meaning, so that no commit can have them read another way."""
        field = self.field
        flags = (int(bool(flag)) for flag in (field.ragged, field.per_episode, field.observation))
        parts = (field.dtype.name, field.codec, *flags, self.shard_rows, self.chunk_rows, *field.shape)
        return zlib.crc32(" ".join(map(str, parts)).encode())

    def raw_size(self, rows: int) -> int:
        """The size of a raw shard with this many rows: Zarr needs its last chunk whole."""
        return self.body + (rows + -rows % self.chunk_rows) * self.row_bytes

    def raw_slots(self, first_row: int, stop_row: int) -> Array:
        """The index entries of the chunks that hold these rows of a raw shard."""
        chunks = np.arange(first_row // self.chunk_rows, -(-stop_row // self.chunk_rows))
        slots = np.full((len(chunks), 2), self.chunk_rows * self.row_bytes, "<i8")
        slots[:, 0] = self.body + chunks * slots[:, 1]
        return slots

    def problem(self, shard: int, file: File) -> str | None:
        """Return what is wrong with a shard's file as a whole. An encoded shard's index is checked on use."""
        last = shard == self.shards[-1]
        size = self.raw_size(self.rows_in(shard)) if self.raw else self.end if last else self.body
        if not self.stamp(shard).startswith(file.view(self.index_bytes, STAMP.size).tobytes()):
            return "is not stamped as this array's (has another program, such as zarr, written to it?)"
        if file.size < size:
            return f"is cut short: it has {file.size:,} bytes of {size:,}"
        if self.tail and self.tail[0] == shard and zlib.crc32(file.view(*self.tail[1:3]).data) != self.tail[3]:
            return "lacks its newest rows, or they are damaged (was it copied while being written?)"
        return None

    def zarr_metadata(self) -> dict[str, Any]:
        rows = plain_metadata(self.field) if self.raw else self.codec.metadata()
        edges = [max(1, edge) for edge in rows["shape"]]
        sharding = {
            "chunk_shape": [self.chunk_rows, *edges],
            "codecs": rows["codecs"],
            # Without a checksum, and at the start, the index lets a shard grow in place.
            "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "index_location": "start",
        }
        return {
            "shape": [self.stop, *rows["shape"]],
            "zarr_format": 3,
            "node_type": "array",
            "data_type": rows["data_type"],
            "fill_value": rows["fill_value"],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [self.shard_rows, *edges]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": rows["attributes"] | {"episodestore_uid": f"{self.uid:x}"},
        }

    def to_json(self) -> list[Any]:
        return [self.path, self.uid, self.shard_rows, self.chunk_rows, self.start, self.stop, self.end, self.tail]

    @classmethod
    def from_json(cls, field: Field, entry: list[Any], checked: bool) -> "Layout":
        """Raises ValueError or TypeError unless every number is sane and the path stays inside the store."""
        path, uid, shard_rows, chunk_rows, start, stop, end, tail = entry
        if not all(type(n) is int and 0 <= n < 1 << 53 for n in (*entry[1:7], *tail)):
            raise ValueError("an array has a number out of range")
        if not _PATH.fullmatch(path) or any(part.endswith(".") for part in path.split("/")):
            raise ValueError(f"the path {path!r} is not allowed")
        layout = cls(field, path, uid, shard_rows, chunk_rows, start, stop, end, tuple(tail), checked)
        if not (
            1 <= chunk_rows <= (shard_rows if layout.raw else 1)
            and shard_rows <= min(MAX_SHARD_ROWS, chunk_rows * MAX_CHUNKS)
            and shard_rows.bit_count() == chunk_rows.bit_count() == 1
            and start <= stop
            and len(tail) in (0, 4 if layout.row_bytes else 0)  # Rows of no bytes have no file to bear a stamp.
        ):
            raise ValueError(f"the array {path!r} has an impossible layout")
        return layout


def plan(field: Field, path: str, most_rows: int, checked: bool = False) -> Layout:
    """Choose the layout of a new array. Row counts are powers of two, so locating a row is a shift."""
    size = max(1, row_bytes(field))
    if field.codec == "raw":
        shard_rows = _power_of_two(min(most_rows, MAX_SHARD_ROWS, SHARD_BYTES // size))
        # Both the index and the padding of the last chunk are overhead: this keeps each small.
        chunk_rows = _power_of_two(min(CHUNK_BYTES // size, max(shard_rows // 512, math.isqrt(shard_rows))))
    else:
        shrinks = 8 if field.codec in ("jpeg", "video") else 2
        shard_rows = _power_of_two(min(most_rows, MAX_ENCODED_ROWS, SHARD_BYTES * shrinks // size))
        chunk_rows = 1
    return Layout(field, path, secrets.randbits(52), shard_rows, chunk_rows, checked=checked)


def _power_of_two(most: int) -> int:
    return 1 << max(1, most).bit_length() - 1


def as_bytes(rows: Array) -> memoryview:
    """Return a C-contiguous array's memory."""
    return rows.reshape(-1).view(np.uint8).data


def checksum(rows: Rows, crc: int = 0) -> int:
    """Continue a CRC-32 over rows as they are stored."""
    if isinstance(rows, np.ndarray):
        return zlib.crc32(as_bytes(rows), crc)
    for chunk in rows:
        crc = zlib.crc32(chunk or b"", zlib.crc32(len(chunk or b"").to_bytes(4, "little"), crc))
    return crc
