"""Rows compressed with Zstandard. numcodecs is imported on use, because it is slow to load."""

from episodestore.aliases import Array, Json
from episodestore.codecs.base import Chunk, NumbersCodec, bytes_of

_LEVEL = 3
_CHECKSUM = True
_MAGIC_BYTES = 4


class Zstd(NumbersCodec):
    """`codec="zstd"`: any numbers, compressed without loss, each row by itself and with a checksum.

    Use it for rendered scenes, masks and float depth.
    """

    def compressors(self) -> list[dict[str, Json]]:
        return [{"name": "zstd", "configuration": {"level": _LEVEL, "checksum": _CHECKSUM}}]

    def encode(self, value: Array | bytes) -> bytes:
        from numcodecs import zstd

        assert not isinstance(value, bytes)
        return bytes(zstd.compress(bytes_of(value), _LEVEL, _CHECKSUM))

    def decode(self, chunk: Chunk, out: Array) -> None:
        from numcodecs import zstd

        # numcodecs would leave the rest of a larger `out` as it was.
        if _content_size(chunk) != out.nbytes:
            raise ValueError("its zstd header gives another size")
        try:
            zstd.decompress(chunk, bytes_of(out))
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def _content_size(frame: Chunk) -> int | None:
    """Return the size that a frame's header states, if any (RFC 8878, 3.1.1.1)."""
    if len(frame) < _MAGIC_BYTES + 2:
        return None
    flags = frame[_MAGIC_BYTES]
    single_segment = flags >> 5 & 1
    window_bytes = 1 - single_segment
    dictionary_id_bytes = (0, 1, 2, 4)[flags & 3]
    size_bytes = (single_segment, 2, 4, 8)[flags >> 6]
    if not size_bytes:
        return None
    start = _MAGIC_BYTES + 1 + window_bytes + dictionary_id_bytes
    size = int.from_bytes(frame[start : start + size_bytes], "little")
    return size + 256 if size_bytes == 2 else size
