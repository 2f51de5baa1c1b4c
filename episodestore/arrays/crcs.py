"""The CRC-32C of a block of rows, as a shard's header has it."""

from collections.abc import Iterable

import google_crc32c
import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import CRC_DTYPE
from episodestore.codecs.base import Chunk

# Older releases of google-crc32c take bytes and arrays, but no memoryview.


def extend(crc: int, data: Array) -> int:
    """Continue a CRC, which starts as 0, over more bytes."""
    return int(google_crc32c.extend(crc, data))


def of_blocks(blocks: Iterable[Array]) -> Array:
    """Return the CRC of each contiguous block of raw rows."""
    return np.fromiter(map(google_crc32c.value, blocks), CRC_DTYPE)


def of_chunks(chunks: Iterable[Chunk | None]) -> Array:
    """Return the CRC of each encoded row. It starts as the row's size, so that of filler is 0."""
    return np.fromiter(map(_of_chunk, chunks), CRC_DTYPE)


def _of_chunk(chunk: Chunk | None) -> int:
    if not chunk:
        return 0
    data = chunk if isinstance(chunk, bytes) else np.frombuffer(chunk, np.uint8)
    return int(google_crc32c.extend(len(data) & 0xFFFFFFFF, data))
