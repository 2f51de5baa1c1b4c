"""Text, as Zarr's vlen-utf8."""

import struct
import zlib
from typing import Any

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, Codec

MAX_TEXT_BYTES = 16 << 20


class Text(Codec):
    heavy = False

    def metadata(self) -> dict[str, Any]:
        return {
            "data_type": "string",
            "fill_value": "",
            "shape": list(self.field.shape),
            "codecs": [{"name": "vlen-utf8"}],
            "attributes": {},
        }

    def encode(self, value: Any) -> bytes:
        items = [text.encode() for text in value.flat]
        return struct.pack("<I", len(items)) + b"".join(struct.pack("<I", len(item)) + item for item in items)

    def decode(self, chunk: Chunk, out: Array) -> None:
        flat, at = out.reshape(-1), 4
        for item in range(len(flat)):
            size = int.from_bytes(chunk[at : at + 4], "little")
            flat[item] = str(chunk[at + 4 : at + 4 + size], "utf-8")
            at += 4 + size
        if at != len(chunk) or int.from_bytes(chunk[:4], "little") != len(flat):
            raise ValueError("its length prefixes do not match its size")


class CheckedText(Text):
    """One string under gzip, whose CRC makes a damaged task, key or attribute an error when it is read."""

    def metadata(self) -> dict[str, Any]:
        gzip = {"name": "gzip", "configuration": {"level": 1}}
        return super().metadata() | {"codecs": [{"name": "vlen-utf8"}, gzip]}

    def encode(self, value: Any) -> bytes:
        text = str(value).encode()
        # A small window keeps zlib's set-up cost, which dominates for short text, low.
        packer = zlib.compressobj(1, wbits=25, memLevel=1) if len(text) < 512 else zlib.compressobj(1, wbits=31)
        return packer.compress(struct.pack("<II", 1, len(text)) + text) + packer.flush()

    def decode(self, chunk: Chunk, out: Array) -> None:
        out[()] = self.text(chunk)

    @staticmethod
    def text(chunk: Chunk) -> str:
        unpacker = zlib.decompressobj(31)
        try:
            data = unpacker.decompress(chunk, MAX_TEXT_BYTES + 9)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        if not unpacker.eof:
            raise ValueError("it is cut short")
        return data[8:].decode()
