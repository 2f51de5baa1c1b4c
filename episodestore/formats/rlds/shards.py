"""TFRecord files, called shards: their names, and the checksummed records in them."""

import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from episodestore.errors import FormatError
from episodestore.formats.source import natural

# EnvLogger writes one shard after another, so their names have no count.
_NAME = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-(?P<index>\d+)(-of-(?P<count>\d+))?")
_SIZE_BYTES = 8
_CHECKSUM_BYTES = 4


class Shard(NamedTuple):
    """What a name such as bridge-train.tfrecord-00003-of-01024 tells."""

    name: str
    split: str
    number: int
    count_in_split: int | None


class Record(NamedTuple):
    """Where a record's data lies. With no `size`, the shard is damaged from `start` on."""

    shard: Shard
    start: int
    size: int | None = None
    checksum: bytes = b""


def shards_at(path: Path) -> Iterator[Shard]:
    """Yield the shards in a folder, or the one that a file is."""
    names = sorted((file.name for file in path.iterdir()), key=natural) if path.is_dir() else [path.name]
    for name in names:
        parts = _NAME.fullmatch(name)
        if parts:
            count = int(parts["count"]) if parts["count"] else None
            yield Shard(name=name, split=parts["split"], number=int(parts["index"]), count_in_split=count)


def records(folder: Path, shard: Shard, expected: int = 0) -> Iterator[Record]:
    """Yield a shard's records, unread. The last stands for any damage, or for fewer records than `expected`."""
    end = (folder / shard.name).stat().st_size
    with (folder / shard.name).open("rb", buffering=0) as file:
        for count in itertools.count():
            start = file.tell()
            if start == end and count >= expected:
                return
            header = file.read(_SIZE_BYTES + _CHECKSUM_BYTES)
            size = int.from_bytes(header[:_SIZE_BYTES], "little")
            data_start = start + len(header)
            if header[_SIZE_BYTES:] != _checksum(header[:_SIZE_BYTES]) or data_start + size + _CHECKSUM_BYTES > end:
                yield Record(shard, start)
                return
            file.seek(data_start + size)
            yield Record(shard, data_start, size=size, checksum=file.read(_CHECKSUM_BYTES))


def read_record(folder: Path, record: Record) -> bytes:
    """Return a record's data, or raise FormatError if it is damaged."""
    if record.size is None:
        raise FormatError(f"the shard is cut short or damaged from byte {record.start:,} on; download it again")
    with (folder / record.shard.name).open("rb") as file:
        file.seek(record.start)
        data = file.read(record.size)
        if file.read(_CHECKSUM_BYTES) != _checksum(data):
            raise FormatError("the record fails its checksum; download the shard again")
    return data


def _checksum(data: bytes) -> bytes:
    """Return TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
