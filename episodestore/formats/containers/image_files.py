"""Pictures found inside a source: their field and kind, and their files as they are where a store can hold them."""

import contextlib
import dataclasses
import functools
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.fields.field import Field, Kind, can_be_picture
from episodestore.fields.roles import kind_of

if TYPE_CHECKING:
    from PIL.Image import Image

#: How each kind of file starts.
PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8"
#: A PNG's first chunk, after those 8 bytes and its length: its name, width, height, bits and colour type.
_PNG_HEADER = struct.Struct(">12x4sIIBB")
_PNG_CHANNELS = {(8, 0): 1, (16, 0): 1, (8, 2): 3, (8, 6): 4}  # By bits and colour type.
_DEEP_COLOURS = (2, 6)  # The colour types RGB and RGBA.
_JPEG_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}

_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP"]
#: Pillow's mode for each number of 8-bit channels.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
#: Its modes of one deeper channel, and their dtypes.
_DEEP_MODES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "int32", "F": "float32"}

#: Making a field takes longer than reading a header, and a source's images have few.
_cached_field = functools.lru_cache(64)(Field)


class _PngHeader(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int


def _png_header(data: bytes) -> _PngHeader:
    name, width, height, bits, colour_type = _PNG_HEADER.unpack_from(data)
    if name != b"IHDR":
        raise ValueError("it does not start with its header")
    return _PngHeader(width=width, height=height, bits=bits, colour_type=colour_type)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator["Image"]:
    """Open an image. Any fault in it, also one that the block meets, raises `FormatError`."""
    pillow = require("PIL.Image", "images")
    try:
        with pillow.open(io.BytesIO(data), formats=_FORMATS) as image:
            if _has_deep_colours(data) and _png_header(data).colour_type not in _DEEP_COLOURS:
                raise ValueError("Pillow would narrow its 16-bit greys")
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "it is not an image" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise FormatError(f"an image cannot be read ({cause}); get the file again, or use --exclude") from error


def decode(data: bytes, channels: int | None = None) -> Array:
    """Return the pixels as (height, width, channels), converted to that many channels if given."""
    with _opened(data) as image:
        if _has_deep_colours(data):
            return _deep_colours(data, image, channels)
        if image.mode in _DEEP_MODES:  # Pillow would clip these to 255 on the way to any other mode.
            grey = np.atleast_3d(np.asarray(image, _DEEP_MODES[image.mode]))
            return grey.repeat(channels or 1, axis=2)
        mode = _MODES.get(channels, "RGB") if channels else _lossless_mode(image)
        converted = image if mode == image.mode else image.convert(mode)
        return np.atleast_3d(np.asarray(converted))


def _has_deep_colours(data: bytes) -> bool:
    return data.startswith(PNG) and _png_header(data).bits == 16 and _png_header(data).colour_type != 0


def _deep_colours(data: bytes, image: "Image", channels: int | None) -> Array:
    """Return a PNG of 16-bit colours. Pillow keeps the high bytes, or if told that they come second, the low ones."""
    high = np.asarray(image, np.uint16)
    if channels not in (None, high.shape[2]):
        raise ValueError(f"it has {high.shape[2]} channels of 16 bits, not {channels}")
    with _opened(data) as again:
        again.tile = [tile._replace(args=f"{again.mode};16L") for tile in again.tile]  # type: ignore[attr-defined]
        return np.asarray(high << 8 | np.asarray(again))


def _lossless_mode(image: "Image") -> str:
    """Return the mode of 1, 3 or 4 channels that keeps all that an 8-bit image shows."""
    if image.mode in ("L", "RGB", "RGBA"):
        return image.mode
    return "RGBA" if image.has_transparency_data else "RGB"


def keep(data: bytes, channels: int | None = None) -> tuple[Field, bytes | Array]:
    """Return the field for this image and its value: the bytes themselves, or else the pixels."""
    field = _storable(data)
    if field and channels in (None, field.shape[2]):
        return field, data
    pixels = decode(data, channels)
    return Field(pixels.shape, pixels.dtype, codec="zstd"), pixels


def _storable(data: bytes) -> Field | None:
    """Return the field that holds this file as it is, from its header: Pillow takes far longer to open one."""
    with contextlib.suppress(KeyError, ValueError, struct.error):  # `decode` converts it, or says what is wrong.
        if data.startswith(PNG):
            header = _png_header(data)
            shape = (header.height, header.width, _PNG_CHANNELS[header.bits, header.colour_type])
            return _cached_field(shape, f"uint{header.bits}", codec="png")
        if data.startswith(_JPEG):
            height, width, colours, _ = require("simplejpeg", "images").decode_jpeg_header(data)
            return _cached_field((height, width, _JPEG_CHANNELS[colours]), "uint8", codec="jpeg")
    return None


def with_kind(field: Field, name: str, stated: Kind | None) -> Field:
    """Return the field with the `stated` kind, unless its name says that it is depth or labels.

    The name wins because sources send depth and segmentations as ordinary grey or colour images.
    """
    if stated is None or not can_be_picture(field):
        return field
    named = kind_of(Field(field.shape, "uint8"), name)
    if named == "depth" or (named == "labels" and field.dtype.kind != "f"):
        return dataclasses.replace(field, kind=named)
    return dataclasses.replace(field, kind=stated)
