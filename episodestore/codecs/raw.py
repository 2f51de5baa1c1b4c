"""Rows that lie on disk as they do in memory."""

from episodestore.aliases import Array, Json
from episodestore.codecs.base import Chunk, NumbersCodec, bytes_of


class Raw(NumbersCodec):
    """`codec="raw"`, the default: any numbers, uncompressed and mapped into memory.

    Nothing reads faster. Use it for states and actions, and for small pictures while the store fits the page cache.
    """

    # Readers and appenders move many raw rows at once, so they take only the metadata from here.
    usual_ratio = 1

    def compressors(self) -> list[dict[str, Json]]:
        return []

    def encode(self, value: Array | bytes) -> bytes:
        return value if isinstance(value, bytes) else value.tobytes()

    def decode(self, chunk: Chunk, out: Array) -> None:
        bytes_of(out).data[:] = chunk  # A ValueError if the sizes differ.
