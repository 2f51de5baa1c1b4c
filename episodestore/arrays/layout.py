"""Where an array's bytes lie: its shards, their index, their stamp and their CRCs.

A shard is one file, with `shard_rows` rows once it is full:

    | index: a slot (offset, size) for each chunk | stamp | a CRC for each block | padding, if raw | the chunks |

A raw chunk holds `chunk_rows` rows, so a raw shard's rows are one block to map. An encoded chunk is one row.
The chunks lie back to back, and raw ones start on a page.

A block is `block_rows` rows, checked as one: some KB if raw, else one row. The header has the CRCs of full blocks
only. That of the last, open one is in the commit, so an append continues it without reading a row, and never changes
a byte that a reader relies on. Arrays of format 1, and those that check themselves, have no blocks.
"""

import dataclasses
import functools
import itertools
import math
import re
import secrets
import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.codecs import codec_for
from episodestore.codecs.base import Codec
from episodestore.codecs.text import CheckedText
from episodestore.fields.field import Field, row_bytes
from episodestore.io.folder import File

SHARD_BYTES = 1 << 30
CHUNK_BYTES = 256 << 10
BLOCK_BYTES = 16 << 10
MAX_SHARD_ROWS = 1 << 20
MAX_ENCODED_ROWS = 1 << 14
MAX_CHUNKS = 1 << 14
ALIGNMENT = 16 << 10  # The page size of Apple silicon, and a multiple of x86's.
SHARD_NAME = re.compile(r"c\.(\d+)(\.0)*")

#: The bytes of a slot, which is two numbers of `SLOT_DTYPE`. Both are `NO_CHUNK` where there is none.
SLOT = 16
SLOT_DTYPE = np.dtype("<i8")
NO_CHUNK = -1
#: The magic, the array's uid, the shard's number, and a CRC of the array's form.
STAMP = struct.Struct("<8sQQQ")
STAMP_MAGIC = b"EPSTORE1"
CRC_DTYPE = np.dtype("<u4")

_RAW_CHUNKS_PER_SHARD = 512
# Every JSON reader gets the numbers of a layout exactly.
_UID_BITS = 52
_NUMBER_LIMIT = 1 << 53
_PATH = re.compile(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)+", re.ASCII)


class Tail(NamedTuple):
    """The place and the CRC of an array's newest bytes that are not zeros. A torn copy lacks them."""

    shard: int
    offset: int
    size: int
    crc: int

    def is_in(self, file: File) -> bool:
        """Say whether this file of the tail's shard holds these bytes."""
        return zlib.crc32(file.view(self.offset, self.size).data) == self.crc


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
    #: For an encoded array, where the committed bytes of the last shard end. 0 if that is not known.
    end: int = 0
    tail: Tail | None = None
    #: Whether the rows are the store's own text, which checks itself.
    checked: bool = False
    #: Ascending runs of shards before `shards`, as (first, stop), that stay because an earlier version needs them.
    held: tuple[tuple[int, int], ...] = ()
    #: How many rows share a CRC, or 0 if the shards have none.
    block_rows: int = 0
    #: The CRC of the rows after the last full block.
    open_crc: int = 0

    @property
    def raw(self) -> bool:
        """Whether the rows lie in a shard as they do in memory."""
        return self.codec.mapped

    @functools.cached_property
    def codec(self) -> Codec:
        return CheckedText(self.field) if self.checked else codec_for(self.field)

    @functools.cached_property
    def row_bytes(self) -> int:
        """The size of a row in memory."""
        return row_bytes(self.field)

    @property
    def index_bytes(self) -> int:
        return self.shard_rows // self.chunk_rows * SLOT

    def crc_offset(self, row: int) -> int:
        """Return where the CRC of a row's block lies. The row is counted from its shard's first."""
        blocks = row // self.block_rows if self.block_rows else 0
        return self.index_bytes + STAMP.size + blocks * CRC_DTYPE.itemsize

    def crcs_in(self, shard: int, file: File) -> Array:
        """Return a view of the CRCs of a shard's full, committed blocks. It is short if the file is."""
        start = self.crc_offset(0)
        data = file.view(start, self.crc_offset(self.rows_in(shard)) - start)
        return data[: len(data) - len(data) % CRC_DTYPE.itemsize].view(CRC_DTYPE)

    @functools.cached_property
    def body(self) -> int:
        """The offset of a shard's first row."""
        header = self.crc_offset(self.shard_rows)
        return _round_up(header, ALIGNMENT) if self.raw else header

    @property
    def shards(self) -> range:
        """The shards that hold committed rows. Rows of no bytes need none."""
        if not self.row_bytes:
            return range(0)
        return blocks_holding(self.start, self.stop, self.shard_rows)

    def parts(self) -> list["Layout"]:
        """Return a layout for each run of shards that is on disk: the held ones, and then this one's own."""
        held = [self.as_of(first * self.shard_rows, stop * self.shard_rows) for first, stop in self.held]
        return [*held, self]

    def as_of(self, start: int, stop: int) -> "Layout":
        """Return the array as it was when it had these rows. Its end and its open CRC of then are not known."""
        if stop == self.stop:
            return dataclasses.replace(self, start=start, held=())
        return dataclasses.replace(self, start=start, stop=stop, end=0, tail=None, held=(), open_crc=0)

    def covering(self, start: int, stop: int) -> "Layout":
        """Return `as_of`, but with the later rows of its last shard too, so that every block is whole."""
        return self.as_of(start, min(self.stop, _round_up(stop, self.shard_rows)))

    def holding(self, needed: Iterable[range]) -> "Layout":
        """Return the layout with just these runs of shards held, as far as they lie before its own."""
        runs: list[tuple[int, int]] = []
        for first, stop in sorted((shards.start, min(shards.stop, self.shards.start)) for shards in needed):
            if first >= stop:
                continue
            if runs and first <= runs[-1][1]:
                runs[-1] = (runs[-1][0], max(stop, runs[-1][1]))
            else:
                runs.append((first, stop))
        return dataclasses.replace(self, held=tuple(runs))

    def rows_in(self, shard: int) -> int:
        """Return how many rows a shard has, retired ones included."""
        return min(self.shard_rows, self.stop - shard * self.shard_rows)

    def shard_name(self, shard: int) -> str:
        """Return a shard's path within the store. It is Zarr's key: a number for each axis."""
        row_shape = self.field.shape if self.raw else self.codec.metadata().shape
        return f"{self.path}/c.{shard}" + ".0" * len(row_shape)

    def stamp(self, shard: int) -> bytes:
        return STAMP.pack(STAMP_MAGIC, self.uid, shard, self._form)

    @functools.cached_property
    def _form(self) -> int:
        """A CRC of all that gives the bytes their meaning, so that no commit can have them read another way."""
        field = self.field
        flags = (int(bool(flag)) for flag in (field.ragged, field.per_episode, field.observation))
        parts = (field.dtype.name, field.codec, *flags, self.shard_rows, self.chunk_rows, *field.shape)
        blocks = ("blocks", self.block_rows) if self.block_rows else ()
        return zlib.crc32(" ".join(map(str, parts + blocks)).encode())

    def head(self, shard: int, slots: bytes = b"") -> bytes:
        """Return a shard's index, with these slots and the others empty, and its stamp."""
        return slots.ljust(self.index_bytes, b"\xff") + self.stamp(shard)

    def raw_size(self, rows: int) -> int:
        """Return the size of a raw shard with this many rows: Zarr needs its last chunk whole."""
        return self.body + _round_up(rows, self.chunk_rows) * self.row_bytes

    def raw_slots(self, first_row: int, stop_row: int) -> Array:
        """Return the slots of the chunks that hold these rows of a raw shard, shaped [chunks, 2]."""
        chunks = blocks_holding(first_row, stop_row, self.chunk_rows)
        chunk_bytes = self.chunk_rows * self.row_bytes
        slots = np.full((len(chunks), 2), chunk_bytes, SLOT_DTYPE)
        slots[:, 0] = self.body + np.arange(chunks.start, chunks.stop) * chunk_bytes
        return slots

    def problem(self, shard: int, file: File) -> str | None:
        """Return what is wrong with a shard's file as a whole. An encoded shard's index is checked on use."""
        if not self.stamp(shard).startswith(file.view(self.index_bytes, STAMP.size).tobytes()):
            return "is not stamped as this array's (has another program, such as zarr, written to it?)"
        size = self._least_size(shard)
        if file.size < size:
            return f"is cut short: it has {file.size:,} bytes of {size:,}"
        return None

    def is_torn(self, shard: int, file: File) -> bool:
        """Say whether a shard's file should have the array's newest bytes, and lacks them."""
        return self.tail is not None and self.tail.shard == shard and not self.tail.is_in(file)

    def _least_size(self, shard: int) -> int:
        if self.raw:
            return self.raw_size(self.rows_in(shard))
        return self.end if shard == self.shards[-1] else self.body

    def to_json(self) -> list[Json]:
        """Return the array's entry in a commit."""
        tail = self.tail or ()
        entry: list[Json] = [
            self.path,
            self.uid,
            self.shard_rows,
            self.chunk_rows,
            self.start,
            self.stop,
            self.end,
            tail,
        ]
        options = {name: getattr(self, name) for name in ("held", "block_rows", "open_crc") if getattr(self, name)}
        return [*entry, options] if options else entry

    @classmethod
    def from_json(cls, field: Field, entry: list[Json], checked: bool) -> "Layout":
        """Raises ValueError or TypeError unless every number is sane and the path stays inside the store."""
        path, uid, shard_rows, chunk_rows, start, stop, end, tail, *rest = entry
        options = rest[0] if rest else {}
        held = tuple((first, last) for first, last in options.get("held", ()))
        blocks = {name: options.get(name, 0) for name in ("block_rows", "open_crc")}
        numbers = (uid, shard_rows, chunk_rows, start, stop, end, *tail, *itertools.chain(*held), *blocks.values())
        if not all(type(number) is int and 0 <= number < _NUMBER_LIMIT for number in numbers):
            raise ValueError("an array has a number out of range")
        if not _PATH.fullmatch(path) or any(part.endswith(".") for part in path.split("/")):
            raise ValueError(f"the path {path!r} is not allowed")
        layout = cls(
            field=field,
            path=path,
            uid=uid,
            shard_rows=shard_rows,
            chunk_rows=chunk_rows,
            start=start,
            stop=stop,
            end=end,
            tail=Tail(*tail) if len(tail) == len(Tail._fields) else None,
            checked=checked,
            held=held,
            **blocks,
        )
        if not _is_possible(layout) or (tail and not layout.tail):
            raise ValueError(f"the array {path!r} has an impossible layout")
        return layout


def _is_possible(layout: Layout) -> bool:
    most_chunk_rows = layout.shard_rows if layout.raw else 1
    return (
        1 <= layout.chunk_rows <= most_chunk_rows
        and layout.shard_rows <= min(MAX_SHARD_ROWS, layout.chunk_rows * MAX_CHUNKS)
        and layout.shard_rows.bit_count() == layout.chunk_rows.bit_count() == 1
        and layout.block_rows <= most_chunk_rows
        and layout.block_rows.bit_count() <= 1
        and layout.open_crc < 1 << 32
        and layout.start <= layout.stop
        and all(first < stop <= layout.shards.start for first, stop in layout.held)
        and (layout.tail is None or layout.row_bytes > 0)  # Rows of no bytes have no file to hold a tail.
    )


def plan(field: Field, path: str, most_rows: int, checked: bool = False) -> Layout:
    """Choose the layout of a new array. Row counts are powers of two, so locating a row is a shift."""
    size = max(1, row_bytes(field))
    codec = codec_for(field)
    fitting_rows = SHARD_BYTES * codec.usual_ratio // size
    if codec.mapped:
        shard_rows = _power_of_two(min(most_rows, MAX_SHARD_ROWS, fitting_rows))
        # Both the index and the padding of the last chunk are overhead: this keeps each small.
        balanced_rows = max(shard_rows // _RAW_CHUNKS_PER_SHARD, math.isqrt(shard_rows))
        chunk_rows = _power_of_two(min(CHUNK_BYTES // size, balanced_rows))
    else:
        shard_rows = _power_of_two(min(most_rows, MAX_ENCODED_ROWS, fitting_rows))
        chunk_rows = 1
    uid = secrets.randbits(_UID_BITS)
    return Layout(field=field, path=path, uid=uid, shard_rows=shard_rows, chunk_rows=chunk_rows, checked=checked)


def with_blocks(layout: Layout) -> Layout:
    """Return the layout of a new array with CRCs in its shards. Rows of no bytes need none."""
    if not layout.row_bytes:
        return layout
    return dataclasses.replace(layout, block_rows=usual_block_rows(layout))


def usual_block_rows(layout: Layout) -> int:
    return _power_of_two(min(BLOCK_BYTES // max(1, layout.row_bytes), layout.shard_rows)) if layout.raw else 1


def blocks_holding(start: int, stop: int, block_rows: int) -> range:
    """Return the numbers of the shards, chunks or blocks, of `block_rows` each, that these rows lie in."""
    return range(start // block_rows, (stop + block_rows - 1) // block_rows)


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, or 1."""
    return 1 << (max(1, most).bit_length() - 1)
