"""PNG rows. Pillow decodes them."""

import io
import struct
import zlib

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, MediaCodec
from episodestore.extras import require

MAGIC = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {0: "grey", 2: "RGB", 3: "palette", 4: "grey and alpha", 6: "RGBA"}
_TYPE_BY_CHANNELS = {1: 0, 3: 2, 4: 6}
_FILTER_UP = 2


class Png(MediaCodec):
    """Each row is a whole PNG file: 8-bit grey, RGB or RGBA, or 16-bit grey."""

    media_type = "image/png"

    def encode(self, value: Array | bytes) -> bytes:
        if isinstance(value, bytes):
            return self.wrap(value)
        # Pillow tries every filter on every line, which is too slow for a recording. Subtracting the line
        # above and coding runs takes under half the time, for about the same size.
        lines = value.astype(value.dtype.newbyteorder(">"), copy=False).reshape(len(value), -1).view(np.uint8)
        filtered = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
        filtered[:, 0], filtered[0, 1:] = _FILTER_UP, lines[0]
        np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
        deflate = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_RLE)
        header, pixels = struct.pack(">IIBB3x", *self._header), deflate.compress(filtered.data) + deflate.flush()
        return self.wrap(MAGIC + _chunk(b"IHDR" + header) + _chunk(b"IDAT" + pixels) + _chunk(b"IEND"))

    def decode(self, chunk: Chunk, out: Array) -> None:
        data = self.unwrap(chunk)
        self.check(data)
        try:
            with require("PIL.PngImagePlugin", "images").PngImageFile(io.BytesIO(data)) as image:
                np.copyto(out, np.asarray(image).reshape(out.shape))
        except (OSError, SyntaxError) as error:
            raise ValueError(f"the PNG is damaged ({error})") from error

    def check(self, data: Chunk) -> None:
        if data[:16] != MAGIC + b"\0\0\0\rIHDR":
            raise ValueError("the bytes are not a PNG file")
        _check_sums(memoryview(data))
        if (got := struct.unpack_from(">IIBB", data, 16)) != self._header:
            raise ValueError(f"the PNG must be {_describe(*self._header)}, got {_describe(*got)}")

    @property
    def _header(self) -> tuple[int, int, int, int]:
        height, width, channels = (*self.field.shape, 1)[:3]
        return width, height, 8 * self.field.dtype.itemsize, _TYPE_BY_CHANNELS[channels]


def _chunk(content: bytes) -> bytes:
    return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)


def _check_sums(data: memoryview) -> None:
    """Pillow does not check the pixels' CRC, and a global setting makes it accept a cut file."""
    at, has_pixels = len(MAGIC), False
    while at + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if data[end : end + 4] != zlib.crc32(data[at + 4 : end]).to_bytes(4):
            break
        if kind == b"IEND" and has_pixels:
            return
        at, has_pixels = end + 4, has_pixels or kind == b"IDAT"
    raise ValueError(f"the PNG is damaged or cut short after byte {at}")


def _describe(width: int, height: int, bits: int, colour: int) -> str:
    return f"[{height}, {width}] in {bits}-bit {_COLOUR_TYPES.get(colour, 'unknown colour')}"
