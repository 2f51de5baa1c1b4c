"""A local shard as the object that it becomes in a bucket."""

import dataclasses
import zlib

import numpy as np

from episodestore.arrays.reader import Reader, Shard
from episodestore.io.folder import File
from episodestore.io.remote.bucket import Upload
from episodestore.storage.snapshot import Snapshot


def check_rows(source: Snapshot, array: str, number: int, *, replaces: bool) -> None:
    """Raise if a shard has damaged rows in the current version.

    Rows of earlier versions count too if the upload `replaces` an object, which may still have them right.
    """
    layout = source.commit.arrays[array]
    first = number * layout.shard_rows
    stop = first + layout.rows_in(number)
    reader = source.array(array)
    if layout.checked:
        source.texts(array, first, stop)
    elif not layout.block_rows or _has_failing_block(source, array, number):
        if number in layout.shards:
            reader.check_between(max(first, layout.start), stop)  # It names the episode, and needs no CRCs.
        if layout.block_rows and replaces:
            raise reader.damaged(number, "has rows that fail their CRC")
    reader.close_shards()


def _has_failing_block(source: Snapshot, array: str, number: int) -> bool:
    """Retired rows count too, since earlier versions may need them."""
    layout = source.commit.arrays[array]
    from_first_row = dataclasses.replace(layout, start=min(number * layout.shard_rows, layout.start))
    commit = dataclasses.replace(source.commit, arrays=source.commit.arrays | {array: from_first_row})
    return bool(Snapshot(source.folder, commit).array(array).failing_blocks(number))


def committed_part(reader: Reader, number: int, shard: Shard) -> Upload:
    """Return a local shard as its commit has it, without the rows and the slots that a writer is adding."""
    layout = reader.layout
    rows = layout.rows_in(number)
    if layout.raw:
        slots = layout.raw_slots(0, rows)
        stop = layout.body + rows * layout.row_bytes
        size = layout.raw_size(rows)
    else:
        slots = shard.content
        stop = layout.body + int(np.maximum(slots[:, 1], 0).sum())
        size = stop
    crcs = layout.crcs_in(number, shard.file).tobytes()
    return Upload(
        head=(layout.head(number, slots.tobytes()) + crcs).ljust(layout.crc_offset(layout.shard_rows), b"\0"),
        path=reader.folder.locate(layout.shard_name(number)),
        stamp=slice(layout.index_bytes, layout.crc_offset(0)),
        stop=stop,
        size=size,
    )


def crc_of(upload: Upload, file: File) -> int:
    """Return the checksum of the object that an upload from this file makes."""
    crc = zlib.crc32(upload.head)
    crc = zlib.crc32(file.view(len(upload.head), upload.stop - len(upload.head)).data, crc)
    return zlib.crc32(bytes(upload.size - upload.stop), crc)
