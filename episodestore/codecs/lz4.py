"""Rows compressed with LZ4, inside Blosc."""

import struct
from types import ModuleType

from episodestore.aliases import Array, Json
from episodestore.codecs.base import Chunk, NumbersCodec, bytes_of

_LEVEL = 5
_BYTE_SHUFFLE = 1
#: Of a Blosc header, the sizes before and after compression.
_HEADER = struct.Struct("<4xI4xI")


class Lz4(NumbersCodec):
    """`codec="lz4"`: any numbers, compressed without loss, each row by itself.

    It serves as `zstd` does, and gives up some size for speed.
    """

    def compressors(self) -> list[dict[str, Json]]:
        size = self.field.dtype.itemsize
        settings = {"cname": "lz4", "clevel": _LEVEL, "shuffle": "shuffle", "typesize": size, "blocksize": 0}
        return [{"name": "blosc", "configuration": settings}]

    def encode(self, value: Array | bytes) -> bytes:
        assert not isinstance(value, bytes)
        return bytes(_blosc().compress(value.reshape(-1), b"lz4", _LEVEL, _BYTE_SHUFFLE))

    def decode(self, chunk: Chunk, out: Array) -> None:
        # Blosc trusts the sizes in its header, and would read past a shorter chunk.
        if len(chunk) < _HEADER.size or _HEADER.unpack_from(chunk) != (out.nbytes, len(chunk)):
            raise ValueError("its Blosc header gives another size")
        try:
            _blosc().decompress(chunk, bytes_of(out))
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def _blosc() -> ModuleType:
    from numcodecs import blosc  # It is slow to load.

    # Blosc's own threads do not survive a fork. zarr-python makes the same setting when it is imported.
    blosc.use_threads = False
    module: ModuleType = blosc
    return module
