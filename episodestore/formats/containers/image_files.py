"""Image files found inside a source, kept as they are where a store can hold them."""

import contextlib
import functools
import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.fields.field import Field

PNG = b"\x89PNG\r\n\x1a\n"
_MODES = {"L": 1, "RGB": 3, "RGBA": 4}
_DEEP_MODES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "int32", "F": "float32"}
_PNG_CHANNELS = {(8, 0): 1, (16, 0): 1, (8, 2): 3, (8, 6): 4}  # By bits and colour type.
_JPEG_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_field = functools.lru_cache(64)(Field)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    pillow = require("PIL.Image", "images")
    try:
        with pillow.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"]) as image:
            if image.format == "PNG" and data[24] == 16 and image.mode != "I;16":
                raise ValueError("Pillow would narrow its 16-bit colours")
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "it is not an image" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise FormatError(f"an image cannot be read ({cause}); get the file again, or use --exclude") from error


def decode(data: bytes, channels: int | None = None) -> Array:
    """Return the pixels as (height, width, channels), converted to that many channels if given."""
    with _opened(data) as image:
        if image.mode in _DEEP_MODES:  # Pillow would clip these to 255 on the way to any other mode.
            grey = np.atleast_3d(np.asarray(image, _DEEP_MODES[image.mode]))
            return grey.repeat(channels or 1, axis=2)
        have = _MODES.get(image.mode)
        if have is None or channels not in (None, have):
            usual = "RGBA" if channels is None and image.has_transparency_data else "RGB"
            image = image.convert({1: "L", 2: "LA", 4: "RGBA"}.get(channels or 3, usual))
        return np.atleast_3d(np.asarray(image))


def keep(data: bytes, channels: int | None = None) -> tuple[Field, bytes | Array]:
    """Return the field for this image and its value: the bytes themselves, or else the pixels."""
    if (field := _storable(data)) and channels in (None, field.shape[2]):
        return field, data
    pixels = decode(data, channels)
    return Field(pixels.shape, pixels.dtype, codec="zstd"), pixels


def _storable(data: bytes) -> Field | None:
    """Return the field that holds this file as it is, from its header: Pillow takes far longer to open one."""
    with contextlib.suppress(KeyError, ValueError, struct.error):  # `decode` converts it, or says what is wrong.
        if data.startswith(PNG) and data[12:16] == b"IHDR":
            width, height, bits, colour = struct.unpack_from(">IIBB", data, 16)
            return _field((height, width, _PNG_CHANNELS[bits, colour]), f"uint{bits}", codec="png")
        if data.startswith(b"\xff\xd8"):
            height, width, colours, _ = require("simplejpeg", "images").decode_jpeg_header(data)
            return _field((height, width, _JPEG_CHANNELS[colours]), "uint8", codec="jpeg")
    return None
