"""Lossless compression of numbers, with Zarr's standard codecs."""

import struct
import sys
from typing import Any

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, Codec
from episodestore.fields.field import Field, row_bytes


class _Compressed(Codec):
    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self.heavy = row_bytes(field) >= 16 << 10

    def _metadata(self, name: str, **configuration: Any) -> dict[str, Any]:
        return plain_metadata(self.field, {"name": name, "configuration": configuration})


def plain_metadata(field: Field, *compressors: dict[str, Any]) -> dict[str, Any]:
    """Return the Zarr metadata of rows of numbers."""
    return {
        "data_type": field.dtype.name,
        "fill_value": {"b": False, "c": [0, 0]}.get(field.dtype.kind, 0),
        "shape": list(field.shape),
        "codecs": [{"name": "bytes", "configuration": {"endian": sys.byteorder}}, *compressors],
        "attributes": {},
    }


def _bytes_of(value: Array) -> Array:
    return value.reshape(-1).view("uint8")


class Zstd(_Compressed):
    def metadata(self) -> dict[str, Any]:
        return self._metadata("zstd", level=3, checksum=True)

    def encode(self, value: Any) -> bytes:
        from numcodecs import zstd

        return bytes(zstd.compress(_bytes_of(value), 3, True))

    def decode(self, chunk: Chunk, out: Array) -> None:
        from numcodecs import zstd

        # numcodecs would leave the rest of a larger `out` as it was.
        if _content_size(chunk) != out.nbytes:
            raise ValueError("its zstd header gives another size")
        try:
            zstd.decompress(chunk, _bytes_of(out))
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def _content_size(frame: Chunk) -> int:
    """Return the size in a zstd frame's header (RFC 8878, 3.1.1.1), or -1."""
    if len(frame) < 6:
        return -1
    single = frame[4] >> 5 & 1
    width, at = (single, 2, 4, 8)[frame[4] >> 6], 6 - single + (0, 1, 2, 4)[frame[4] & 3]
    return int.from_bytes(frame[at : at + width], "little") + 256 * (width == 2) if width else -1


class Lz4(_Compressed):
    def metadata(self) -> dict[str, Any]:
        size = self.field.dtype.itemsize
        return self._metadata("blosc", cname="lz4", clevel=5, shuffle="shuffle", typesize=size, blocksize=0)

    def encode(self, value: Any) -> bytes:
        return bytes(_blosc().compress(value.reshape(-1), b"lz4", 5, 1))

    def decode(self, chunk: Chunk, out: Array) -> None:
        # Blosc trusts the sizes in its header, and would read past a shorter chunk.
        if len(chunk) < 16 or struct.unpack_from("<4xI4xI", chunk) != (out.nbytes, len(chunk)):
            raise ValueError("its Blosc header gives another size")
        try:
            _blosc().decompress(chunk, _bytes_of(out))
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def _blosc() -> Any:
    from numcodecs import blosc

    # Blosc's own threads do not survive a fork. zarr-python makes the same setting when it is imported.
    blosc.use_threads = False
    return blosc
