"""PNG rows. Pillow decodes them; they are encoded here, for speed."""

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, MediaCodec
from episodestore.extras import require
from episodestore.fields.field import Field

MAGIC = b"\x89PNG\r\n\x1a\n"
# After the magic, a file is a series of sections (PNG's "chunks"): a size, a kind, the content, and a CRC of those two.
_SECTION_START = struct.Struct(">I4s")
_NUMBER_BYTES = 4
#: The content of the first section. Its last three bytes choose methods, and 0 is the plain one of each.
_IHDR = struct.Struct(">IIBB3x")
_FILE_START = MAGIC + _SECTION_START.pack(_IHDR.size, b"IHDR")

_COLOUR_NAMES = {0: "grey", 2: "RGB", 3: "palette", 4: "grey and alpha", 6: "RGBA"}
_COLOUR_BY_CHANNELS = {1: 0, 3: 2, 4: 6}
_FILTER_UP = 2


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour: int

    def __str__(self) -> str:
        return f"[{self.height}, {self.width}] in {self.bits}-bit {_COLOUR_NAMES.get(self.colour, 'unknown colour')}"


class Png(MediaCodec):
    """`codec="png"`: uint8 grey, RGB or RGBA, or uint16 grey, each a whole PNG file. It needs the `images` extra.

    It is lossless. Use it for depth in millimetres, and for PNG files that you already have. Of the codecs for
    pictures it is the slowest to encode.

    In place of an array, a step may give the bytes of a file, which are stored unchanged. The file must be whole, and
    have the field's size, channels and bit depth. Decode any other, such as one with a palette, and give the array.
    """

    media_type = "image/png"

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._header = _Header(
            width=self.size.width,
            height=self.size.height,
            bits=8 * field.dtype.itemsize,
            colour=_COLOUR_BY_CHANNELS[self.size.channels],
        )

    def encode(self, value: Array | bytes) -> bytes:
        if isinstance(value, bytes):
            return self.wrap(value)
        header = _section(b"IHDR", _IHDR.pack(*self._header))
        pixels = _section(b"IDAT", _compress(value))
        return self.wrap(MAGIC + header + pixels + _section(b"IEND", b""))

    def decode(self, chunk: Chunk, out: Array) -> None:
        data = self.unwrap(chunk)
        self.check(data)
        plugin = require("PIL.PngImagePlugin", "images")
        try:
            with plugin.PngImageFile(io.BytesIO(data)) as image:
                np.copyto(out, np.asarray(image).reshape(out.shape))
        except (OSError, SyntaxError) as error:
            raise ValueError(f"the PNG is damaged ({error})") from error

    def check(self, data: Chunk) -> None:
        if data[: len(_FILE_START)] != _FILE_START:
            raise ValueError("the bytes are not a PNG file")
        _check_sums(memoryview(data))
        found = _IHDR.unpack_from(data, len(_FILE_START))
        if found != self._header:
            raise ValueError(f"the PNG must be {self._header}, got {_Header(*found)}")


def _compress(picture: Array) -> bytes:
    """Return a picture's pixels as a PNG holds them.

    Pillow tries every filter on every line, which is too slow for a recording. Subtracting the line above and coding
    runs takes under half the time, for about the same size.
    """
    big_endian = picture.astype(picture.dtype.newbyteorder(">"), copy=False)
    lines = big_endian.reshape(len(picture), -1).view(np.uint8)
    filtered = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
    filtered[:, 0] = _FILTER_UP
    filtered[0, 1:] = lines[0]
    np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
    deflate = zlib.compressobj(level=1, memLevel=9, strategy=zlib.Z_RLE)
    return deflate.compress(filtered.data) + deflate.flush()


def _section(kind: bytes, content: bytes) -> bytes:
    crc = zlib.crc32(content, zlib.crc32(kind))
    return _SECTION_START.pack(len(content), kind) + content + crc.to_bytes(_NUMBER_BYTES)


def _check_sums(data: memoryview) -> None:
    """Pillow does not check the pixels' CRC, and a global setting makes it accept a cut file."""
    start = len(MAGIC)
    has_pixels = False
    while start + _SECTION_START.size + _NUMBER_BYTES <= len(data):
        size, kind = _SECTION_START.unpack_from(data, start)
        end = start + _SECTION_START.size + size
        crc = zlib.crc32(data[start + _NUMBER_BYTES : end])
        if data[end : end + _NUMBER_BYTES] != crc.to_bytes(_NUMBER_BYTES):
            break
        if kind == b"IEND" and has_pixels:
            return
        if kind == b"IDAT":
            has_pixels = True
        start = end + _NUMBER_BYTES
    raise ValueError(f"the PNG is damaged or cut short after byte {start}")
