"""Image messages, as the pictures that ROS's own subscribers show. Colours come in RGB order."""

import dataclasses
import functools
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.errors import FormatError
from episodestore.fields.field import Field, Kind
from episodestore.formats.containers import image_files
from episodestore.formats.ros import colours
from episodestore.formats.ros.messages import Message

_RAW = ("sensor_msgs/msg/Image", "foxglove.RawImage")
PICTURE_TYPES = (*_RAW, "sensor_msgs/msg/CompressedImage", "foxglove.CompressedImage", "foxglove.CompressedVideo")

_NAMED = re.compile(r"(?P<layout>mono|rgba?|bgra?|bayer_(?P<pattern>rggb|bggr|gbrg|grbg))(?P<bits>8|16)")
_OPENCV = re.compile(r"(?P<bits>8|16|32|64)(?P<number>[USF])(C(?P<channels>[1-9]\d?)?)?")
_NUMBERS = {"U": "u", "S": "i", "F": "f"}
_LUMA_FIRST = {"yuv422": False, "uyvy": False, "yuv422_yuy2": True, "yuyv": True}
_DEPTHS = ("16UC1", "32FC1")
_DEPTH_HEADER = struct.Struct("<4xff")


class EmptyPictureError(FormatError):
    """The message holds no pixels, as when its publisher failed to encode a frame."""


@dataclasses.dataclass(frozen=True)
class Picture:
    """One frame. `load` gives its pixels or its file, and is put off since many frames belong to no step."""

    field: Field
    kind: Kind | None
    load: Callable[[], Array | bytes]


class _Encoding(NamedTuple):
    """How a raw image lays out a pixel, and how that becomes the `shown` channels."""

    dtype: Dtype
    channels: int
    shown: int
    kind: Kind | None = "image"
    convert: Callable[[Array], Array] = np.asarray


def picture(message: Message) -> Picture:
    """Return the frame of a message of one of `PICTURE_TYPES`, or raise FormatError if it has no whole one."""
    if not len(message["data"]):
        raise EmptyPictureError("the image is empty")
    if message.type == "foxglove.CompressedVideo":
        raise FormatError(f"video encoded as {message['format']!r} cannot be read")
    data = np.asarray(message["data"], np.uint8)
    if message.type in _RAW:
        return _raw(message, data)
    if "compressedDepth" in message["format"]:
        return _compressed_depth(message["format"], data.tobytes())
    return _compressed(message["format"], data.tobytes())


def _encoding(name: str) -> _Encoding:
    if name in _LUMA_FIRST:
        convert = functools.partial(colours.from_yuv422, luma_first=_LUMA_FIRST[name])
        return _Encoding(np.dtype("uint8"), channels=2, shown=3, convert=convert)
    typed = _OPENCV.fullmatch(name)
    if typed:
        dtype = np.dtype(f"{_NUMBERS[typed['number']]}{int(typed['bits']) // 8}")
        channels = int(typed["channels"] or 1)
        return _Encoding(dtype, channels=channels, shown=channels, kind="depth" if name in _DEPTHS else None)
    named = _NAMED.fullmatch(name)
    if not named:
        raise FormatError(f"images encoded as {name!r} cannot be read")
    dtype = np.dtype(f"uint{named['bits']}")
    if named["pattern"]:
        return _Encoding(dtype, channels=1, shown=3, convert=functools.partial(_demosaiced, named["pattern"]))
    channels = 1 if named["layout"] == "mono" else len(named["layout"])
    return _Encoding(dtype, channels, shown=channels, convert=_swapped if name.startswith("bgr") else np.asarray)


def _swapped(pixels: Array) -> Array:
    """Exchange red and blue."""
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def _demosaiced(pattern: str, pixels: Array) -> Array:
    return colours.from_bayer(pixels[..., 0], pattern)


def _raw(message: Message, data: Array) -> Picture:
    encoding = _encoding(message["encoding"])
    height = int(message["height"])
    width = int(message["width"])
    row_bytes = int(message["step"])
    used_bytes = width * encoding.channels * encoding.dtype.itemsize
    if not 0 < used_bytes <= row_bytes or len(data) != height * row_bytes:
        raise FormatError(f"an image of {height}x{width} has {len(data):,} bytes")
    if message["encoding"] in _LUMA_FIRST and width % 2:
        raise FormatError(f"a YUV image must have an even width, got {width}")
    as_sent = encoding.dtype.newbyteorder(">" if message.members.get("is_bigendian") else "<")

    def load() -> Array:
        rows = np.ascontiguousarray(data.reshape(height, row_bytes)[:, :used_bytes])
        pixels = rows.view(as_sent).reshape(height, width, encoding.channels)
        return encoding.convert(pixels.astype(encoding.dtype, copy=False))

    return Picture(_pixels_field((height, width, encoding.shown), encoding.dtype), encoding.kind, load)


def _compressed(form: str, data: bytes) -> Picture:
    """Follow compressed_image_transport, whose formats read like "rgb8; jpeg compressed bgr8"."""
    as_stored = _file(data, "image")
    height, width, channels = as_stored.field.shape
    original, semicolon, compression = form.partition(";")
    named = _NAMED.fullmatch(original) if semicolon else None
    if not named:
        return dataclasses.replace(as_stored, kind="depth" if original in _DEPTHS else None)
    if named["pattern"] and channels == 1:
        field = _pixels_field((height, width, 3), as_stored.field.dtype)
        return Picture(field, "image", lambda: _demosaiced(named["pattern"], image_files.decode(data)))
    # OpenCV's encoder takes its input for BGR. A publisher that handed it RGB wrote a file with red and blue swapped.
    if named["layout"].startswith(("rgb", "bgr")) and "compressed bgr" not in compression and channels >= 3:
        field = _pixels_field(as_stored.field.shape, as_stored.field.dtype)
        return Picture(field, "image", lambda: _swapped(image_files.decode(data)))
    return as_stored


def _compressed_depth(form: str, data: bytes) -> Picture:
    """Follow compressed_depth_image_transport, which puts a header before a PNG file."""
    if data.startswith(image_files.PNG):
        return _file(data, "depth")
    png = data[_DEPTH_HEADER.size :]
    if not png.startswith(image_files.PNG):
        raise FormatError(f"depth compressed as {form!r} cannot be read; only PNG can")
    as_stored = _file(png, "depth")
    if not form.startswith("32FC1"):
        return as_stored
    scale, offset = _DEPTH_HEADER.unpack_from(data)

    def load() -> Array:
        # Float depth is sent as a quantised inverse, in which 0 means no reading.
        inverse = image_files.decode(png).astype(np.float32)
        return np.asarray(np.divide(scale, inverse - offset, out=np.full_like(inverse, np.nan), where=inverse != 0))

    return Picture(_pixels_field(as_stored.field.shape, np.dtype("float32")), "depth", load)


def _file(data: bytes, kind: Kind) -> Picture:
    is_cut_png = data.startswith(image_files.PNG) and data.rfind(b"IEND") < 0
    is_cut_jpeg = data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") <= data.rfind(b"\xff\xda")
    if is_cut_png or is_cut_jpeg:
        raise FormatError("the image lacks its end")
    field, value = image_files.keep(data)
    return Picture(field, kind, lambda: value)


@functools.lru_cache(64)
def _pixels_field(shape: tuple[int, ...], dtype: Dtype) -> Field:
    return Field(shape, dtype, codec="zstd")
