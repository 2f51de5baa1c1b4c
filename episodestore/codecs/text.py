"""Text, as Zarr's vlen-utf8: the number of strings, then each one's size and its UTF-8.

`numcodecs.VLenUTF8` gives the same bytes. But on a row of one string, the usual kind, it takes twice as long, and it
accepts a chunk with bytes left over.
"""

import struct
import zlib

from episodestore.aliases import Array
from episodestore.codecs.base import VLEN_PREFIX, Chunk, Codec, RowMetadata

MAX_TEXT_BYTES = 16 << 20

_COUNT = struct.Struct("<I")
_GZIP_LEVEL = 1
# zlib's `wbits`: 16 asks for gzip's framing, and the rest is the logarithm of the window's size.
_GZIP = 16 + 15
_GZIP_SMALL_WINDOW = 16 + 9
_SMALL_WINDOW_BYTES = 1 << 9


class Text(Codec):
    """The codec of every field whose dtype is "str". Strings have any length, and are read as object arrays.

    It is not chosen by name: leave `codec` out.
    """

    heavy = False

    def metadata(self) -> RowMetadata:
        return RowMetadata(
            data_type="string",
            fill_value="",
            shape=list(self.field.shape),
            codecs=[{"name": "vlen-utf8"}],
            attributes={},
        )

    def encode(self, value: Array | bytes) -> bytes:
        assert not isinstance(value, bytes)
        items = [text.encode() for text in value.flat]
        return _COUNT.pack(len(items)) + b"".join(_COUNT.pack(len(item)) + item for item in items)

    def decode(self, chunk: Chunk, out: Array) -> None:
        texts = out.reshape(-1)
        end = _COUNT.size
        for place in range(len(texts)):
            start = end + _COUNT.size
            end = start + int.from_bytes(chunk[end:start], "little")
            texts[place] = str(chunk[start:end], "utf-8")
        if end != len(chunk) or int.from_bytes(chunk[: _COUNT.size], "little") != len(texts):
            raise ValueError("its length prefixes do not match its size")


class CheckedText(Text):
    """One string under gzip, whose CRC makes a damaged task, key or attribute an error when it is read."""

    def metadata(self) -> RowMetadata:
        plain = super().metadata()
        gzip = {"name": "gzip", "configuration": {"level": _GZIP_LEVEL}}
        return plain._replace(codecs=[*plain.codecs, gzip])

    def encode(self, value: Array | bytes) -> bytes:
        return self.chunk(str(value))

    def decode(self, chunk: Chunk, out: Array) -> None:
        out[()] = self.text(chunk)

    @staticmethod
    def chunk(text: str) -> bytes:
        """Return the chunk that holds a string."""
        data = text.encode()
        if len(data) < _SMALL_WINDOW_BYTES:  # This keeps zlib's set-up cost, which dominates for short text, low.
            packer = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_SMALL_WINDOW, memLevel=1)
        else:
            packer = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP)
        return packer.compress(VLEN_PREFIX.pack(1, len(data)) + data) + packer.flush()

    @staticmethod
    def text(chunk: Chunk) -> str:
        """Return the string that a chunk holds."""
        unpacker = zlib.decompressobj(_GZIP)
        try:
            data = unpacker.decompress(chunk, VLEN_PREFIX.size + MAX_TEXT_BYTES + 1)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        if not unpacker.eof:
            raise ValueError("it is cut short")
        return data[VLEN_PREFIX.size :].decode()
