"""A field's values as standard ROS 2 messages in CDR, and back again without loss."""

import abc
import functools
import json
import math
from typing import Any

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.extras import require
from episodestore.fields.field import Field, is_media, is_sequential, is_text
from episodestore.fields.roles import channels_last, has_channels_first, is_picture, kind_of, picture_shape
from episodestore.formats.source import Value
from episodestore.storage.times import SECOND

#: The dtype in which those are sent that ROS lacks.
_SENT_AS = {"bool": "uint8", "float16": "float32"}
_OPENCV_TYPES = {
    "uint8": "8U", "int8": "8S", "uint16": "16U", "int16": "16S", "int32": "32S", "float32": "32F", "float64": "64F",
}  # fmt: skip
_NAMED_ENCODINGS = {"8UC1": "mono8", "8UC3": "rgb8", "8UC4": "rgba8", "16UC1": "mono16", "16UC3": "rgb16"}
_LAST_STAMP = (1 << 31) * SECOND - 1


@functools.cache
def _types() -> Any:
    typesys = require("rosbags.typesys", "ros")
    return typesys.get_typestore(typesys.Stores.LATEST)


def _message(type_name: str, /, **members: object) -> Any:
    return _types().types[type_name](**members)


class Form(abc.ABC):
    """How one field's values are sent: as messages of the ROS type `type`."""

    def __init__(self, field: Field, type_name: str) -> None:
        self.field = field
        self.type = type_name

    def definition(self) -> str:
        """Return the type's schema, as ros2msg."""
        text, _ = _types().generate_msgdef(self.type, ros_version=2)
        return str(text)

    def encode(self, value: Value, time: int) -> bytes:
        message = _message(self.type, **self._members(value, time))
        return bytes(_types().serialize_cdr(message, self.type))

    def decode(self, data: bytes) -> Value:
        return self._value(_types().deserialize_cdr(data, self.type))

    @abc.abstractmethod
    def _members(self, value: Value, time: int) -> dict[str, object]: ...

    @abc.abstractmethod
    def _value(self, message: Any) -> Value: ...


def form_of(field: Field) -> Form:
    if is_text(field):
        return _Text(field, "std_msgs/msg/String")
    if is_file(field):
        return _File(field, "sensor_msgs/msg/CompressedImage")
    if is_picture(field) and _sent_dtype(field).name in _OPENCV_TYPES:
        return _Pixels(field, "sensor_msgs/msg/Image")
    number = _number_dtype(field).name.capitalize().replace("Uint", "UInt")
    if field.shape or field.dtype.kind in "fc":
        return _Numbers(field, f"std_msgs/msg/{number}MultiArray")
    return _Number(field, f"std_msgs/msg/{'Bool' if field.dtype.kind == 'b' else number}")


def is_file(field: Field) -> bool:
    """Say whether the field's values are sent as the JPEG or PNG files that the store holds."""
    return is_media(field) and not is_sequential(field)


def _sent_dtype(field: Field) -> Dtype:
    return np.dtype(_SENT_AS.get(field.dtype.name, field.dtype.name))


def _number_dtype(field: Field) -> Dtype:
    """Every float goes in a Float64MultiArray, which Rerun plots unasked. A complex number is two."""
    return np.dtype("float64") if field.dtype.kind in "fc" else _sent_dtype(field)


def _header(time: int) -> Any:
    seconds, rest = divmod(min(time, _LAST_STAMP), SECOND)
    stamp = _message("builtin_interfaces/msg/Time", sec=seconds, nanosec=rest)
    return _message("std_msgs/msg/Header", stamp=stamp, frame_id="")


class _Text(Form):
    """An array of texts is JSON."""

    def _members(self, value: Value, time: int) -> dict[str, object]:
        plain = np.asarray(value, object).tolist()
        return {"data": json.dumps(plain) if self.field.shape else plain}

    def _value(self, message: Any) -> Value:
        return np.array(json.loads(message.data), object) if self.field.shape else message.data


class _Number(Form):
    def _members(self, value: Value, time: int) -> dict[str, object]:
        return {"data": np.asarray(value).item()}

    def _value(self, message: Any) -> Value:
        return self.field.dtype.type(message.data)


class _Numbers(Form):
    """The layout gives the shape, which for a ragged value is that of its real rows."""

    def _members(self, value: Array, time: int) -> dict[str, object]:
        if value.dtype.kind == "c":
            value = np.stack([value.real, value.imag], axis=-1)
        return {"layout": _layout(value.shape), "data": value.astype(_number_dtype(self.field)).ravel()}

    def _value(self, message: Any) -> Value:
        numbers = message.data.reshape([axis.size for axis in message.layout.dim])
        if self.field.dtype.kind == "c":
            return numbers.astype(np.finfo(self.field.dtype).dtype).view(self.field.dtype)[..., 0]
        return numbers.astype(self.field.dtype)


@functools.lru_cache(256)
def _layout(shape: tuple[int, ...]) -> Any:
    axes = [
        _message("std_msgs/msg/MultiArrayDimension", label="", size=size, stride=math.prod(shape[axis:]))
        for axis, size in enumerate(shape)
    ]
    return _message("std_msgs/msg/MultiArrayLayout", dim=axes, data_offset=0)


class _File(Form):
    def _members(self, value: bytes, time: int) -> dict[str, object]:
        return {"header": _header(time), "format": self.field.codec, "data": np.frombuffer(value, np.uint8)}

    def _value(self, message: Any) -> Value:
        return message.data.tobytes()


class _Pixels(Form):
    """Channels are last, and numbers little-endian."""

    def _members(self, value: Array, time: int) -> dict[str, object]:
        pixels = np.ascontiguousarray(channels_last(self.field, value), self._dtype)
        height, width, _ = pixels.shape
        return {
            "header": _header(time),
            "height": height,
            "width": width,
            "encoding": self._encoding,
            "is_bigendian": 0,
            "step": pixels[0].nbytes,
            "data": pixels.reshape(-1).view(np.uint8),
        }

    def _value(self, message: Any) -> Value:
        pixels = message.data.view(self._dtype).reshape(picture_shape(self.field))
        if has_channels_first(self.field):
            pixels = np.moveaxis(pixels, -1, 0)
        return pixels.reshape(self.field.shape).astype(self.field.dtype)

    @functools.cached_property
    def _dtype(self) -> Dtype:
        return _sent_dtype(self.field).newbyteorder("<")

    @functools.cached_property
    def _encoding(self) -> str:
        typed = f"{_OPENCV_TYPES[self._dtype.name]}C{picture_shape(self.field).channels}"
        return typed if kind_of(self.field) == "depth" else _NAMED_ENCODINGS.get(typed, typed)
